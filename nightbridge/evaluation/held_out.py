"""Finished weights on held-out videos. Videos are given as positions in the store."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch

from nightbridge.evaluation.evaluator import Evaluator, task_of
from nightbridge.evaluation.protocol import EvaluationProtocol
from nightbridge.evaluation.scores import Measured
from nightbridge.features.store import TEXT, Store
from nightbridge.search_space.family import Family
from nightbridge.search_space.family_file import built_in_families
from nightbridge.trials.branch import HeadMaker
from nightbridge.trials.feature_cache import FeatureCache
from nightbridge.trials.heads import local_head
from nightbridge.trials.translator import Translator

SUBSAMPLES = 10  # of the larger split, to compare it with the smaller on pools of one size


class HeldOut:
    """One configuration's weights, scored on the CPU."""

    def __init__(
        self,
        store: Store,
        protocol: EvaluationProtocol,
        config: Mapping[str, Any],
        weights: bytes,
        family: Family | None = None,
        make_head: HeadMaker = local_head,
    ) -> None:
        self._cache, self._protocol = FeatureCache(store, torch.device("cpu")), protocol
        family, width = family or built_in_families()[config["family"]], store.arrays[TEXT].shape[1]
        self._translator = Translator(family, config, self._cache, width, make_head=make_head).load(weights)

    def measure(self, train: np.ndarray, held: np.ndarray) -> Measured:
        """Every metric on `held`. The references and `clip_alone` learn from `train`, as the weights did."""
        evaluator = Evaluator(self._cache, self._protocol, train, held)
        return Measured(*evaluator.measure(self._translator), evaluator.references())

    def objective(self, videos: np.ndarray, size: int) -> float:
        """The objective on pools of at most `size` of these videos."""
        task, rng = task_of(self._cache, self._protocol), np.random.default_rng(0)
        draws = [np.sort(rng.permutation(videos)[:size]) for _ in range(SUBSAMPLES)] if size < len(videos) else [videos]
        scores = []
        for gallery in map(task.gallery, draws):
            scores.append(gallery.tally(*self._translator.embed(gallery.spans), self._protocol.objective).value)
        return float(np.mean(scores))
