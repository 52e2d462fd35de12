"""Finished weights on held-out videos. Videos are given as positions in the store."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from nightbridge.evaluation.evaluator import Evaluator, task_of
from nightbridge.evaluation.intervals import Tally
from nightbridge.evaluation.metrics import FRAME_DIRECTIONS, direction_of
from nightbridge.evaluation.protocol import EvaluationProtocol
from nightbridge.evaluation.scores import Measured
from nightbridge.evaluation.tasks.task import Gallery
from nightbridge.features.store import FRAMES, TEXT, Store
from nightbridge.search_space.family import Family
from nightbridge.trials.branch import HeadMaker
from nightbridge.trials.feature_cache import FeatureCache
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
        family: Family,
        make_head: HeadMaker,
    ) -> None:
        self._cache, self._protocol = FeatureCache(store, torch.device("cpu")), protocol
        width = store.arrays[TEXT].shape[1]
        self._translator = Translator(family, config, self._cache, width, make_head=make_head).load(weights)

    def measure(self, train: np.ndarray, held: np.ndarray) -> Measured:
        """Every metric on `held`. The references and `clip_alone` learn from `train`, as the weights did."""
        if not len(train):
            gallery = task_of(self._cache, self._protocol).gallery(held)
            self._translator.require_independent_rows(gallery.spans)
            found = gallery.measure(*self._translator.embed(gallery.spans))
            return Measured(*found, _untrained_references(self._cache, gallery))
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


def measure_vectors(
    store: Store, protocol: EvaluationProtocol, vectors: np.ndarray, bias: np.ndarray, text: np.ndarray | None = None
) -> Measured:
    """Another system's vectors for all of the store's videos, with its own `text` array if it has one."""

    def gallery_of(videos: Store) -> tuple[FeatureCache, Gallery]:
        cache = FeatureCache(videos, torch.device("cpu"))
        return cache, task_of(cache, protocol).gallery(np.arange(len(vectors)))

    cache, gallery = gallery_of(store)
    own = gallery if text is None else gallery_of(replace(store, arrays={TEXT: text}))[1]
    return Measured(*own.measure(torch.tensor(vectors), torch.tensor(bias)), _untrained_references(cache, gallery))


def _untrained_references(cache: FeatureCache, gallery: Gallery) -> dict[str, dict[str, Tally]]:
    """The references that need no training videos."""
    width = cache.store.arrays[TEXT].shape[1]
    nothing = torch.zeros(len(gallery.spans), width)
    found = {"chance": gallery.measure(nothing, nothing[:, 0])[0]}
    if FRAMES in cache.store.arrays:
        tallies = gallery.measure(*Translator(None, {"bank": "none"}, cache, width).embed(gallery.spans))[0]
        found["untrained CLIP"] = {
            name: tallies[name] for name in tallies if direction_of(name) not in FRAME_DIRECTIONS
        }
    return found
