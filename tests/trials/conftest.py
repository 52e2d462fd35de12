import numpy as np
import pytest
import torch

from nightbridge.evaluation.evaluator import Evaluator
from nightbridge.search_space.shape import DataShape
from nightbridge.search_space.space import Space
from nightbridge.study.register import register
from nightbridge.study.splits import open_splits
from nightbridge.study.study_file import settings_of
from nightbridge.trials.feature_cache import FeatureCache
from tests.tools import make_store


def bench_of(store, held="val", device="cpu", **keys):
    """The bench that a worker would make for this store, and the study's space."""
    torch.set_num_threads(1)
    study = register(settings_of({"features": store, "thresholds": {"t2v_r1": 0.5}, "llm": "none"} | keys))
    splits = {name: study["splits"][name] for name in ("train", held)}
    clips = FeatureCache(open_splits(store, splits, study["registration"]), torch.device(device))
    train, rest = np.split(np.arange(len(clips.store.videos)), [len(splits["train"])])
    return Evaluator(clips, study["registration"], train, rest), Space(DataShape(**study["facts"]["shape"]))


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    return make_store(tmp_path_factory.mktemp("trials") / "store", videos=300)


@pytest.fixture(scope="module")
def small(store):
    return bench_of(store)
