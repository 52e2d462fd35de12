"""`init`: a commented study file that fits a store."""

import json
import math
import os
from dataclasses import asdict
from pathlib import Path

import numpy as np
from jinja2 import StrictUndefined, Template

from nightbridge.errors import InputError
from nightbridge.evaluation.metrics import DEFAULT_OBJECTIVE, HEADLINE
from nightbridge.features.chunking import DIDEMO, Chunking
from nightbridge.features.store import FRAMES, open_store
from nightbridge.files import write_atomically
from nightbridge.study.register import chance, encoders_in, register
from nightbridge.study.settings import Settings
from nightbridge.study.splits import make_splits, open_splits
from nightbridge.study.study_file import settings_of
from nightbridge.text import one_line, percent

_WAY_FROM_CHANCE = (0.2, 0.5)  # where the two suggested thresholds lie between chance and 100%


def init(store: Path | str, output: Path | str = "study.yaml") -> Path:
    """Write a study file for a feature store. An existing file is never overwritten."""
    output, opened = Path(output), open_store(store)
    if output.exists():
        raise InputError(f"{output} exists already. Name another file with -o.")
    splits = make_splits(opened, 0)
    task = "moments" if opened.captions[["start", "end"]].notna().all(axis=None) else "videos"
    chunking = DIDEMO if opened.benchmark.get("name") == "DiDeMo moments" else Chunking()
    levels = {name: chance(name, opened.select(splits["test"]), chunking) for name in HEADLINE[task][:2]}
    encoders = encoders_in(opened) or ["clip"]
    encoder = "vjepa2" if "vjepa2" in encoders else encoders[0]
    thresholds = {
        name: math.ceil(100 * (level + way * (1 - level)))
        for (name, level), way in zip(levels.items(), _WAY_FROM_CHANCE, strict=True)
        if level < 0.99
    }
    study = {"features": store, "task": task, "inputs": [encoder], "moments": asdict(chunking), "llm": "none"}
    clip = _untrained_clip(settings_of(study | {"thresholds": thresholds})) if FRAMES in opened.arrays else {}
    text = Template(Path(__file__).with_name("study.yaml.jinja").read_text(), undefined=StrictUndefined).render(
        features=json.dumps(os.path.relpath(opened.folder.resolve(), output.resolve().parent), ensure_ascii=False),
        sizes={name: len(ids) for name, ids in splits.items()},
        task=task,
        chunking=chunking,
        objective=DEFAULT_OBJECTIVE[task],
        encoder=json.dumps(encoder),
        arrays=one_line(", ".join(name for encoder in encoders for name in opened.variants(encoder))),
        can_fuse=FRAMES in opened.arrays and encoders != ["clip"],
        thresholds=[
            (name, value, percent(levels[name]), clip and percent(clip[name])) for name, value in thresholds.items()
        ],
    )
    output.parent.mkdir(parents=True, exist_ok=True)
    write_atomically(output, f"{text}\n".encode())
    return output


def _untrained_clip(settings: Settings) -> dict[str, float]:
    """Its scores on validation. Thresholds cannot change later, so the user should see them first."""
    import torch

    from nightbridge.evaluation.evaluator import Evaluator
    from nightbridge.trials.feature_cache import FeatureCache

    study = register(settings)
    splits = {name: study["splits"][name] for name in ("train", "val")}
    features = FeatureCache(open_splits(settings.features, splits, study["registration"]), torch.device("cpu"))
    train, held = np.split(np.arange(len(features.store.videos)), [len(splits["train"])])
    found = Evaluator(features, study["registration"], train, held).references()["untrained CLIP"]
    return {name: tally.value for name, tally in found.items()}
