"""Moment retrieval on joined clips: python -m benchmarks.moments DATA

msrvtt800's clips are joined, split by split, into videos of six chunks, and each caption's span is its clip's place.
Every system is a real search, whose winner is exported and then ranks the spans of the test videos.
"""

import argparse
import json
import os
import tempfile
from collections.abc import Iterator, Mapping
from itertools import islice, product
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch

import nightbridge
from nightbridge.evaluation.evaluator import Evaluator
from nightbridge.evaluation.intervals import Tally, difference
from nightbridge.evaluation.metrics import MOMENT_MEASURES
from nightbridge.evaluation.protocol import EvaluationProtocol
from nightbridge.features.chunking import Chunking
from nightbridge.features.samplers import spaced
from nightbridge.features.store import TEXT, Store, open_store
from nightbridge.report.formatting import points_between
from nightbridge.search_space.family_file import built_in_families
from nightbridge.study.splits import SPLITS
from nightbridge.text import percent
from nightbridge.trials.feature_cache import FeatureCache
from nightbridge.trials.progress import Limits
from nightbridge.trials.training import Training
from nightbridge.trials.translator import Translator

CHUNK_SECONDS, STEPS_A_CHUNK = 5, 2
CHUNKS_OF_CLIPS = ((1, 2, 3), (1, 1, 4), (1, 1, 2, 2), (1, 1, 1, 3), (2, 4))
NOTE = "The videos are unrelated clips joined end to end, which is an easier task than finding a moment in real video."
SEEDS = 3
Scores = dict[str, Tally]


def layouts(clips: np.ndarray, rng: np.random.Generator) -> Iterator[list[tuple[int, int]]]:
    """Each video's clips with their lengths in chunks. A clip is used once, and the last few may be left over."""
    order = iter(rng.permutation(clips).tolist())
    while True:
        lengths = rng.permutation(CHUNKS_OF_CLIPS[rng.integers(len(CHUNKS_OF_CLIPS))]).tolist()
        if len(taken := list(islice(order, len(lengths)))) < len(lengths):
            return
        yield list(zip(taken, lengths, strict=True))


def join(source: Store, folder: Path, seed: int = 0) -> Path:
    """Write a store of joined videos. A clip gives evenly spaced time steps, so its captions stay true."""
    rng, videos, captions = np.random.default_rng(seed), [], []
    arrays: dict[str, list[np.ndarray]] = {name: [] for name in source.arrays if name != TEXT}
    rows, sentences = source.videos["row"].to_numpy(), dict(iter(source.captions.groupby("video")))
    for split in SPLITS:
        for layout in layouts(np.flatnonzero(source.videos["split"] == split), rng):
            id, start = f"joined{len(videos):03d}", 0
            for clip, chunks in layout:
                captions.append(sentences[clip].assign(video_id=id, start=start, end=start + chunks * CHUNK_SECONDS))
                start += chunks * CHUNK_SECONDS
            videos.append({"video_id": id, "split": split, "seconds": start})
            for name, joined in arrays.items():
                array = source.arrays[name]
                steps = [array[rows[clip], spaced(array.shape[1], STEPS_A_CHUNK * chunks)] for clip, chunks in layout]
                joined.append(np.concatenate(steps))
    folder.mkdir(parents=True)
    table = pd.concat(captions)
    table[["video_id", "caption", "start", "end"]].to_csv(folder / "captions.csv", index=False)
    pd.DataFrame(videos).to_csv(folder / "videos.csv", index=False)
    for name, array in (arrays | {TEXT: source.arrays[TEXT][table["row"]]}).items():
        np.save(folder / f"{name}.npy", array)
    (folder / "encoders.json").write_text(json.dumps({"clip": source.encoders["clip"]}))
    (folder / "benchmark.json").write_text(json.dumps({"note": NOTE}))
    return folder


def evaluator_of(store: Store, held: str) -> Evaluator:
    train, held_out = (np.flatnonzero(store.videos["split"] == name) for name in ("train", held))
    registration = EvaluationProtocol(task="moments", objective="moment_r1")
    return Evaluator(FeatureCache(store, torch.device("cpu")), registration, train, held_out)


def scores_of(model: Path, test: Evaluator) -> Scores:
    """`embed` would refuse the model of single clips, which saw another number of time steps."""
    index = nightbridge.load_model(model).translate(test.features.store.take(test.gallery.videos), Chunking())
    return test.gallery.measure(torch.tensor(index.vectors), torch.tensor(index.bias))[0]


def search(folder: Path, trials: int, features: Path, task: str, **keys: Any) -> Path:
    """The exported winner of a search with one worker, so that it repeats."""
    threshold = {"moments": "moment_r1", "videos": "t2v_r1"}[task]
    study = {"features": features, "task": task, "thresholds": {threshold: "50%"}, "llm": "none"} | keys
    run = nightbridge.run(study | {"confirmation": {"finalists": 0}}, folder, trials=trials, workers=1, quiet=True)
    if run.reason not in ("trials", "exhausted"):
        raise SystemExit(f"The search in {folder} stopped early: {run.reason}.")
    return nightbridge.export(run.path, folder / "model", replace=True)


def ablation(config: Mapping[str, Any], store: Store, test: Evaluator) -> dict[str, Scores]:
    """The context network with and without its parts. Each is trained with several seeds, whose hits are pooled."""
    validation, found = evaluator_of(store, "val"), {}
    for context, time_span in product((True, False), repeat=2):
        runs = []
        for seed in range(SEEDS):
            changed, examples = {**config, "context": context, "time_span": time_span}, validation.training_set
            translator = Translator(
                built_in_families()["context"], changed, validation.features, examples.width, seed=seed
            )
            training = Training(translator, examples)
            training.run(Limits(), validation.score)
            runs.append(test.gallery.measure(*training.translator.embed(test.gallery.spans))[0])
        videos = np.tile(test.gallery.videos, SEEDS)
        name = " + ".join(["local", *["context"] * context, *["time span"] * time_span])
        found[name] = {measure: Tally.joined([run[measure] for run in runs]).by(videos) for measure in MOMENT_MEASURES}
    return found


def report(systems: Mapping[str, Scores], first: str) -> None:
    print(f"\n| system | {' | '.join(MOMENT_MEASURES)} | lead of {first} in moment_r1 |\n" + "|---" * 5 + "|")
    for name, scores in systems.items():
        lead = "" if name == first else points_between(difference(systems[first]["moment_r1"], scores["moment_r1"]))
        print(f"| {name} | {' | '.join(percent(scores[measure].value) for measure in MOMENT_MEASURES)} | {lead} |")


def compare(source: Path, folder: Path, trials: int) -> None:
    joined = folder / "joined"
    store = open_store(joined if joined.exists() else join(open_store(source), joined))
    test, ridge = evaluator_of(store, "test"), {"space": {"family": ["ridge"]}}
    network = {"space": {"family": ["context"], "start": ["scratch"], "context": [True], "time_span": [True]}}
    studies = {
        "whole-video ridge, from the joined videos": (joined, "videos", ridge),
        "whole-video ridge, from the single clips": (source, "videos", ridge),
        "motion": (joined, "moments", {"inputs": ["vjepa2"]}),
        "appearance": (joined, "moments", {"inputs": ["clip"]}),
        "fused": (joined, "moments", {"inputs": ["vjepa2", "clip"]}),
        "motion, context network": (joined, "moments", network),
    }
    print(f"{NOTE}\nVideos: {store.videos['split'].value_counts().to_dict()}; {trials} trials for each search.")
    systems = test.references()
    for number, (name, (features, task, keys)) in enumerate(studies.items()):
        model = search(folder / f"run{number}", trials, features, task, **keys)
        systems[name] = scores_of(model, test)
        print(f"{name}: {nightbridge.load_model(model).config}", flush=True)
    print(f"{systems['fused']['moment_r1'].counts.sum():.0f} test queries, in per cent:")
    report(systems, "fused")
    default = nightbridge.show(folder / f"run{len(studies) - 1}", 0)["config"]  # tuned for none of the variants
    report(ablation(default, store, test), "local + context + time span")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, nargs="?", default=os.environ.get("NIGHTBRIDGE_DATA", "."))
    parser.add_argument("--trials", type=int, default=40, help="for each search")
    parser.add_argument("--dir", type=Path, help="keep the store and the runs here, and carry on from them")
    options = parser.parse_args()
    torch.set_num_threads(1)
    with tempfile.TemporaryDirectory() as scratch:
        compare(options.data.resolve() / "msrvtt800", (options.dir or Path(scratch)).resolve(), options.trials)


if __name__ == "__main__":
    main()
