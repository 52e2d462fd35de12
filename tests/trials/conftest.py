import msgspec
import numpy as np
import pytest
import torch

from nightbridge.evaluation.evaluator import Evaluator
from nightbridge.search_space.family_file import read_family_file
from nightbridge.search_space.shape import DataShape
from nightbridge.search_space.space import Space
from nightbridge.study.extras import open_extras
from nightbridge.study.register import register
from nightbridge.study.splits import open_splits
from nightbridge.study.study_file import settings_of
from nightbridge.trials.extras import groups_of
from nightbridge.trials.feature_cache import FeatureCache
from nightbridge.trials.progress import Limits
from nightbridge.trials.training import Training
from nightbridge.trials.translator import Translator
from tests.tools import make_store

needs_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no CUDA device")
DEVICES = ["cpu", pytest.param("cuda", marks=needs_cuda)]


class Lab:
    """What a worker would make of a store, in this process."""

    def __init__(self, store, held="val", device="cpu", official=False, **keys):
        torch.set_num_threads(1)
        settings = settings_of({"features": store, "thresholds": {"t2v_r1": 0.5}, "llm": "none"} | keys)
        study = register(settings)
        registration, device = study["registration"], torch.device(device)
        splits = {name: study["splits"][name] for name in ("train", held)}
        self.features = FeatureCache(open_splits(store, splits, registration), device)
        train, rest = np.split(np.arange(len(self.features.store.videos)), [len(splits["train"])])
        steps = self.features.size(registration.variants[0])[0]
        extras = [group for extra in open_extras(store, registration) for group in groups_of(extra, steps, device)]
        protocol = msgspec.structs.replace(registration, same_words_hit=not official)
        self.evaluator = Evaluator(self.features, protocol, train, rest, None, extras)
        self.training_set, self.gallery, self.score = (
            self.evaluator.training_set,
            self.evaluator.gallery,
            self.evaluator.score,
        )
        written = [read_family_file(name, path) for name, path in settings.families.items()]
        self.space = Space(DataShape(**study["facts"]["shape"]), None, written)

    def config(self, values):
        return self.space.validate(values, widest=True)

    def translator(self, config, seed=0, family=None, **options):
        family = family or self.space.family_of(config)
        return Translator(family, config, self.features, self.training_set.width, seed=seed, **options)

    def training(self, config, snapshot=None, **options):
        return Training(self.translator(config, **options), self.training_set, snapshot)

    def trained(self, config, **limits):
        training = self.training(config)
        return training.run(Limits(**limits), self.score), training.translator

    def metrics(self, values):
        return self.evaluator.metrics(self.trained(self.config(values))[1])[0]


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    return make_store(tmp_path_factory.mktemp("trials") / "store", videos=300)


@pytest.fixture(scope="module")
def small(store):
    return Lab(store)
