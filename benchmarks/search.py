"""Whole searches beside the yardstick, scored on test: python -m benchmarks.search DATA YARDSTICK.py OUT

Each search leaves its result in OUT, and one that is there already is not run again.
"""

import argparse
import json
import os
import re
import shutil
import subprocess
import sys
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from statistics import mean
from typing import Any

import numpy as np
import pandas as pd
from msgspec.structs import replace

import nightbridge
from nightbridge.agent.winner import final_weights
from nightbridge.db.families import family_of
from nightbridge.db.record import read_run
from nightbridge.evaluation.held_out import HeldOut
from nightbridge.study.splits import open_splits
from nightbridge.trials.heads import local_head
from tests.tools import COMMAND, write_study

STILLS = ["msrvtt800-crops", "photos1000"]
STUDIES: dict[str, dict[str, Any]] = {
    "everything": {"extra": STILLS},
    "fused": {"extra": STILLS, "inputs": ["vjepa2", "clip"]},
    "quarter": {"refit": False},  # on a copy of the store in which every fourth training video has captions
    "same-data": {"refit": False},  # as the yardstick has
}
Row = dict[str, Any]


def yardstick(options: argparse.Namespace, seed: int) -> Row:
    command = [sys.executable, options.yardstick, options.store, "--seconds", str(options.seconds), "--seed", str(seed)]
    trace = [json.loads(line) for line in subprocess.check_output(command).splitlines()]
    last = trace[-1]
    reached = next(row["seconds"] for row in trace if row["best_val"] == last["best_val"])
    scores = {"val": last["best_val"], "test": last["best_test"], "test_r1": last["best_test_r1"]}
    return {"trials": len(trace), **scores, "reached": reached}


def with_fewer_captions(store: Path, copy: Path) -> Path:
    if not copy.exists():
        shutil.copytree(store, copy, copy_function=shutil.copyfile).chmod(0o755)
        videos, captions = (
            pd.read_csv(store / f"{name}.csv", keep_default_na=False) for name in ("videos", "captions")
        )
        training = videos["video_id"][videos["split"] == "train"]
        kept = ~captions["video_id"].isin(training.drop(training.index[::4]))
        captions[kept].to_csv(copy / "captions.csv", index=False)
        np.save(copy / "clip_captions.npy", np.load(store / "clip_captions.npy")[kept])
    return copy


def search(options: argparse.Namespace, name: str, seed: int) -> Row:
    """Through the command line, timed from before the process starts."""
    run = options.out / f"{name}-{seed}"
    store = with_fewer_captions(options.store, options.out / "quarter") if name == "quarter" else options.store
    keys = STUDIES[name] | {"extra": [str(options.data / extra) for extra in STUDIES[name].get("extra", ())]}
    study = write_study(run.with_suffix(".yaml"), store, seed=seed, **keys)
    budget: tuple[str, ...] = ("--trials", str(options.trials)) if options.trials else ("--time", str(options.seconds))
    budget += ("--workers", str(options.workers)) if options.workers else ()
    command, bests, began = [*COMMAND, "run", study, "--dir", run, *budget], [], time.monotonic()
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True) as process:
        for line in process.stderr or ():
            if found := re.match(r"New best: \w+ ([\d.]+)%", line):
                bests.append((time.monotonic() - began, float(found[1])))
    wall, trials = time.monotonic() - began, nightbridge.leaderboard(run)
    verdict = nightbridge.verdict(run)
    default = nightbridge.verdict(run, trial=int(trials[trials["source"] == "default"]["trial"].iloc[0]))
    test = {name: 100 * found["value"] for name, found in verdict["metrics"].items()}
    return {
        "trials": len(trials),
        "seconds": wall,
        "val": 100 * verdict["drop"]["validation"],
        "test": test["t2v_mean"],
        "test_r1": test["t2v_r1"],
        "best_default": 100 * default["metrics"]["t2v_mean"]["value"],
        **({"clip_alone": test["clip_alone"]} if "clip_alone" in test else {}),
        "bests": bests,
        "winner": nightbridge.show(run)["config"],
        "ended": nightbridge.status(run)["stop_reason"],
    }


def one_right_video(run: Path) -> Row:
    """The judged weights under the yardstick's rule, where another video with a caption's very words is no hit."""
    with read_run(run) as record:
        study, splits, winner = record.study, record.splits(), record.chosen()
        family = family_of(record, winner.config)
        weights = final_weights(record, winner, family).content
    store = open_splits(study.facts["store"], splits, study.registration)
    protocol = replace(study.registration, same_words_hit=False)
    rest, test = np.split(np.arange(len(store.videos)), [-len(splits["test"])])
    found = HeldOut(store, protocol, winner.config, weights, family, local_head).measure(rest, test).tallies
    return {"strict": 100 * found["t2v_mean"].value, "strict_r1": 100 * found["t2v_r1"].value}


def kept(path: Path, compute: Callable[[], Row]) -> Row:
    if not path.exists():
        path.write_text(json.dumps(compute()))
    return dict(json.loads(path.read_text()))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("data", "yardstick", "out"):
        parser.add_argument(name, type=lambda text: Path(text).resolve())
    parser.add_argument("--seconds", type=float, default=300)
    parser.add_argument("--trials", type=int, help="in place of the seconds, for nightbridge")
    parser.add_argument("--workers", type=int, help="for nightbridge")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--parts", nargs="+", choices=["yardstick", *STUDIES], default=["yardstick", *STUDIES])
    options = parser.parse_args()
    options.store = options.data / "msrvtt800"
    options.out.mkdir(parents=True, exist_ok=True)
    os.environ["NIGHTBRIDGE_STATE"] = str(options.out / "state")  # these openings are not the user's
    results: dict[str, list[Row]] = {part: [] for part in options.parts}
    for seed in options.seeds:
        for part, rows in results.items():
            compute = partial(yardstick, options) if part == "yardstick" else partial(search, options, part)
            rows.append(kept(options.out / f"{part}-{seed}.json", partial(compute, seed)))
            if part != "yardstick":
                run = options.out / f"{part}-{seed}"
                rows[-1] |= kept(run.with_suffix(".strict.json"), partial(one_right_video, run))
    for ours, theirs in zip(results.get("same-data", ()), results.get("yardstick", ()), strict=False):
        ours["reached"] = next((seconds for seconds, score in ours["bests"] if score >= theirs["val"]), float("inf"))
    for part, rows in results.items():
        print(part)
        for name in (name for name in rows[0] if name not in ("bests", "winner", "ended")):
            values = [row[name] for row in rows]
            print(f"  {name:14}{mean(values):8.2f}   seeds: {', '.join(f'{value:.1f}' for value in values)}")


if __name__ == "__main__":
    main()
