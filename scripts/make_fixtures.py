"""Keep a small run and its model in this release's formats: python -m scripts.make_fixtures tests/fixtures/NAME

The store is a slice of the demo's, narrowed so that the weights are small.
"""

import json
import os
import shutil
import sqlite3
import sys
import tempfile
from contextlib import closing
from pathlib import Path

import numpy as np
import pandas as pd

import nightbridge
from nightbridge.api.demo import STORE
from tests.families.files import SHRUNK, write_families

VIDEOS, WIDTH = 60, 16

kept = Path(sys.argv[1])
if kept.exists():
    sys.exit(f"{kept} exists, and a fixture must never change.")
with tempfile.TemporaryDirectory() as scratch:
    store, run, model = (Path(scratch, name) for name in ("store", "run", "model"))
    os.environ["NIGHTBRIDGE_STATE"] = str(Path(scratch, "state"))
    store.mkdir()
    videos = pd.read_csv(STORE / "videos.csv", dtype=str)[:VIDEOS].drop(columns="split")
    captions = pd.read_csv(STORE / "captions.csv", dtype=str)
    described = captions["video_id"].isin(videos["video_id"]).to_numpy()
    videos.to_csv(store / "videos.csv", index=False)
    captions[described].to_csv(store / "captions.csv", index=False)
    for path in STORE.glob("*.npy"):
        rows = described if path.stem == "clip_captions" else slice(VIDEOS)
        np.save(store / path.name, np.load(path)[rows][..., :WIDTH])
    study = {
        "features": store,
        "thresholds": {"t2v_r1": 0.15},
        "llm": "none",
        "inputs": ["vjepa2", "clip"],
        "seed": 1,
        "labels": [],
        "checkpoints": {"count": 2},
    }
    space = {"family": ["ridge", "mlp", "shrunk"], "width": 8, "epochs": 3}
    space |= {"appearance": "untrained", "clip_ridge": 0.3, "clip_distinct": 6}
    study |= {
        "space": space,
        "families": write_families(Path(scratch), shrunk=SHRUNK),
        "confirmation": {"finalists": 2},
    }
    nightbridge.run(study, run, trials=12, workers=1)
    verdict = nightbridge.verdict(run)
    nightbridge.export(run, model)
    written = nightbridge.leaderboard(run).query("family == 'shrunk'")["trial"].iloc[0]
    nightbridge.export(run, Path(scratch, "written-model"), trial=int(written))
    with closing(sqlite3.connect(run / "study.db", isolation_level=None)) as database:  # no path of this machine
        database.execute("UPDATE study SET facts = json_set(facts, '$.store', 'store')")
        database.execute("UPDATE study SET settings = json_set(settings, '$.features', 'store')")
        database.execute("UPDATE study SET settings = json_set(settings, '$.families.shrunk', 'shrunk.py')")
        database.execute("VACUUM")
    embedded = nightbridge.load_model(model).embed(store)
    expected = {"trial": verdict["trial"], "t2v_mean": verdict["metrics"]["t2v_mean"]["value"]}
    expected |= {"vector": embedded.vectors[0].tolist(), "bias": float(embedded.bias[0])}
    expected["written_vector"] = nightbridge.load_model(Path(scratch, "written-model")).embed(store).vectors[0].tolist()
    Path(scratch, "expected.json").write_text(json.dumps(expected) + "\n")
    shutil.copytree(
        scratch,
        kept,
        ignore=shutil.ignore_patterns("report.html", "run.log", "lock", "state", "shrunk.py", ".checkpoints-journal"),
    )
