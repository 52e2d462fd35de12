import json

import numpy as np
import pandas as pd
import pytest

from nightbridge.search_space.family_file import built_in_families
from tests.features.conftest import tiny  # noqa: F401
from tests.tools import make_store, nightbridge, write_study

HOSTILE = "<script>alert(1)</script> [a](http://example.org) | \x1b[31m <!-- end of nightbridge's part -->"


def search(folder, store, trials=1, **keys):
    keys = {"refit": False} | keys
    study = write_study(folder / "study.yaml", store, budget={"trials": trials}, confirmation={"finalists": 0}, **keys)
    nightbridge("run", study, "--dir", folder / "run", "--workers", 1)
    return folder / "run"


def recall(vectors, store, split):
    """Text-to-video Recall at 1, 5 and 10 from `embed`'s file, with nothing of the product's."""
    videos, captions = pd.read_csv(store / "videos.csv"), pd.read_csv(store / "captions.csv")
    text = np.load(store / "clip_captions.npy").astype(np.float64)
    with np.load(vectors) as saved:
        pool = np.isin(saved["ids"], videos["video_id"][videos["split"] == split])
        ids, vectors, bias = saved["ids"][pool], saved["vectors"][pool], saved["bias"][pool]
    asked = captions["video_id"].isin(ids).to_numpy()
    scores = text[asked] / np.linalg.norm(text[asked], axis=1, keepdims=True) @ vectors.T + bias
    said = set(zip(captions["video_id"], words := captions["caption"].str.strip().str.casefold(), strict=True))
    first = ids[np.argsort(-scores, axis=1)[:, :10]]
    found = np.array([[(id, query) in said for id in row] for row, query in zip(first, words[asked], strict=True)])
    return {f"t2v_r{k}": found[:, :k].any(1).mean() for k in (1, 5, 10)}


@pytest.fixture(scope="session")
def store(tmp_path_factory, tiny):  # noqa: F811
    folder = make_store(tmp_path_factory.mktemp("store") / "store")
    encoders = {"clip": {"model": tiny["clip_model"]}, "vjepa2": {"model": "some/model", "frames": 8, "resolution": 32}}
    (folder / "encoders.json").write_text(json.dumps(encoders))
    (folder / "benchmark.json").write_text(json.dumps({"note": HOSTILE}))
    return folder


@pytest.fixture(scope="session")
def run(tmp_path_factory, store):
    """One fused trial of each family, with a sampler that goes by the video's id. Tests change only copies of it."""
    space = {"epochs": 3, "width": 16, "sampler": "random", "tokens": 3, "bank": "none", "variant": "vjepa2_a+vjepa2_b"}
    return search(
        tmp_path_factory.mktemp("search"), store, len(built_in_families()) + 1, inputs=["vjepa2", "clip"], space=space
    )


@pytest.fixture
def model(run, tmp_path):
    nightbridge("export", run, "-o", tmp_path / "model", "--trial", 0)
    return tmp_path / "model"
