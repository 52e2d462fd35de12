"""`init`: a commented study file that fits a store."""

import json
import math
import os
from pathlib import Path

from jinja2 import StrictUndefined, Template

from nightbridge.agent.registration import chance, encoders_in
from nightbridge.errors import InputError
from nightbridge.features.splits import make_splits
from nightbridge.features.store import FRAMES, open_store
from nightbridge.files import write_atomically
from nightbridge.measures.moments import DIDEMO, Chunking
from nightbridge.measures.names import DEFAULT_OBJECTIVE, HEADLINE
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
    text = Template(Path(__file__).with_name("study.yaml.jinja").read_text(), undefined=StrictUndefined).render(
        features=json.dumps(os.path.relpath(opened.folder.resolve(), output.resolve().parent), ensure_ascii=False),
        sizes={name: len(ids) for name, ids in splits.items()},
        task=task,
        chunking=chunking,
        objective=DEFAULT_OBJECTIVE[task],
        encoder=json.dumps("vjepa2" if "vjepa2" in encoders else encoders[0]),
        arrays=one_line(", ".join(name for encoder in encoders for name in opened.variants(encoder))),
        can_fuse=FRAMES in opened.arrays and encoders != ["clip"],
        thresholds=[
            (name, math.ceil(100 * (level + way * (1 - level))), percent(level))
            for (name, level), way in zip(levels.items(), _WAY_FROM_CHANCE, strict=True)
            if level < 0.99
        ],
    )
    output.parent.mkdir(parents=True, exist_ok=True)
    write_atomically(output, f"{text}\n".encode())
    return output
