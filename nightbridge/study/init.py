"""`init`: a commented study file that fits a store. It needs no torch."""

import json
import math
import os
import sys
from dataclasses import asdict
from pathlib import Path

from jinja2 import StrictUndefined, Template

from nightbridge.errors import InputError
from nightbridge.evaluation.metrics import DEFAULT_OBJECTIVE, HEADLINE
from nightbridge.features.chunking import DIDEMO, Chunking
from nightbridge.features.crops import CROPS
from nightbridge.features.store import FRAMES, open_store
from nightbridge.files import write_atomically
from nightbridge.study.clip_reference import untrained_clip
from nightbridge.study.inputs import encoders_in
from nightbridge.study.measures import chance, most_provable
from nightbridge.study.register import plan
from nightbridge.study.study_file import settings_of
from nightbridge.text import one_line, percent

_WAY_FROM_CHANCE = (0.2, 0.5)  # where the two suggested thresholds lie between chance and 100%


def init(store: Path | str, output: Path | str = "study.yaml") -> Path:
    """Write a study file for a feature store, and say which videos are related. No file is ever overwritten."""
    output, opened = Path(output), open_store(store)
    if output.exists():
        raise InputError(f"{output} exists already. Name another file with -o.")
    task = "moments" if opened.captions[["start", "end"]].notna().all(axis=None) else "videos"
    chunking = DIDEMO if opened.benchmark.get("name") == "DiDeMo moments" else Chunking()
    encoders = encoders_in(opened) or ["clip"]
    encoder = "vjepa2" if "vjepa2" in encoders else encoders[0]
    measures = HEADLINE[task][:2]
    study = {"features": store, "task": task, "inputs": [encoder], "moments": asdict(chunking), "llm": "none"}
    registration, splits = plan(opened, settings_of(study | {"thresholds": {measures[0]: "100%"}}))

    # Thresholds cannot change later, so the user should first see what chance and untrained CLIP score.
    clip = untrained_clip(opened.select(splits.ids["val"]), registration) if FRAMES in opened.arrays else {}
    test, thresholds = opened.select(splits.ids["test"]), []
    for name, way in zip(measures, _WAY_FROM_CHANCE, strict=True):
        level, most = chance(name, test, registration), most_provable(name, test, splits.groups_of("test", opened))
        suggested = math.ceil(100 * (level + way * (1 - level)))
        if suggested > 100 * most:  # too few test videos to prove that
            suggested = math.ceil(100 * (level + way * (most - level)))
        if 100 * level < suggested <= 100 * most:
            thresholds.append((name, suggested, percent(level), percent(clip[name]) if clip else None))

    def written(folder: Path) -> str:
        return json.dumps(os.path.relpath(folder.resolve(), output.resolve().parent), ensure_ascii=False)

    crops, notes = opened.folder / CROPS, [one_line(note, 400) for note in splits.notes]
    text = Template(Path(__file__).with_name("study.yaml.jinja").read_text(), undefined=StrictUndefined).render(
        features=written(opened.folder),
        crops=written(crops) if (crops / "videos.csv").is_file() else None,
        sizes={name: len(ids) for name, ids in splits.ids.items()},
        notes=notes,
        task=task,
        chunking=chunking,
        objective=DEFAULT_OBJECTIVE[task],
        encoder=json.dumps(encoder),
        arrays=one_line(", ".join(name for encoder in encoders for name in opened.variants(encoder))),
        can_fuse=FRAMES in opened.arrays and encoders != ["clip"],
        thresholds=thresholds,
    )
    output.parent.mkdir(parents=True, exist_ok=True)
    write_atomically(output, f"{text}\n".encode())
    for note in notes:
        print(note, file=sys.stderr)
    return output
