"""Finished weights on held-out videos. Videos are given as positions in the store."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch

from nightbridge.evaluation.evaluator import Evaluator, task_of
from nightbridge.evaluation.protocol import EvaluationProtocol
from nightbridge.evaluation.scores import Measured
from nightbridge.features.store import TEXT, Store
from nightbridge.trials.feature_cache import FeatureCache
from nightbridge.trials.translator import load_translator

SUBSAMPLES = 10  # of the larger split, to compare it with the smaller on pools of one size


class HeldOut:
    """One configuration's weights, scored on the CPU."""

    def __init__(self, store: Store, protocol: EvaluationProtocol, config: Mapping[str, Any], weights: bytes) -> None:
        self._cache, self._protocol = FeatureCache(store, torch.device("cpu")), protocol
        self._translator = load_translator(config, self._cache, store.arrays[TEXT].shape[1], weights)

    def measure(self, train: np.ndarray, held: np.ndarray) -> Measured:
        """Every metric on `held`. The references and `clip_alone` learn from `train`, as the weights did."""
        evaluator = Evaluator(self._cache, self._protocol, train, held)
        return Measured(*evaluator.measure(self._translator), evaluator.references())

    def objective(self, videos: np.ndarray, size: int) -> float:
        """The objective on pools of at most `size` of these videos."""
        task, rng = task_of(self._cache, self._protocol), np.random.default_rng(0)
        draws = [np.sort(rng.permutation(videos)[:size]) for _ in range(SUBSAMPLES)] if size < len(videos) else [videos]
        scores = []
        for pool in map(task.pool, draws):
            scores.append(pool.tally(*self._translator.embed(pool.spans), self._protocol.objective).value)
        return float(np.mean(scores))
