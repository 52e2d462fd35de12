"""What every task provides."""

from collections.abc import Hashable
from typing import Any, Protocol

import numpy as np
from torch import Tensor

from nightbridge.evaluation.intervals import Tally
from nightbridge.trials.feature_cache import Spans
from nightbridge.trials.training_set import TrainingSet

SHOWN_QUERIES = 5  # of those that succeed, and of those that fail
Embedded = tuple[Tensor, Tensor]  # vectors and biases


class Gallery(Protocol):
    """Some videos with their queries. `vectors` and `bias` go row for row with `spans`; tallies with `videos`."""

    videos: np.ndarray
    spans: Spans

    def tally(self, vectors: Tensor, bias: Tensor, name: str) -> Tally:
        """One measure, at the least cost."""

    def measure(self, vectors: Tensor, bias: Tensor) -> tuple[dict[str, Tally], dict[str, float]]:
        """Every measure that has an interval, and those that have none."""

    def shown_queries(self, vectors: Tensor, bias: Tensor) -> list[dict[str, Any]]:
        """A few of the best and the worst: `caption`, `video`, `rank`, and `top`, which came first."""


class Task(Protocol):
    """What is to be found: it decides what an example is, and how a translator is measured."""

    def training_set(self, videos: np.ndarray, key: Hashable) -> TrainingSet: ...

    def gallery(self, videos: np.ndarray, *, rough: bool = False) -> Gallery:
        """A `rough` one serves only to estimate the objective, and may hold a sample of the queries."""

    def references(self, training_set: TrainingSet, gallery: Gallery, clip: dict[str, Embedded]) -> dict[str, Embedded]:
        """The task's own reference systems, beside chance and CLIP's. `clip` is empty for a store without frames."""


def extremes(ranks: np.ndarray, owner: np.ndarray) -> list[int]:
    """The best and the worst queries, each of another video."""
    order = np.argsort(ranks, kind="stable")
    ends = [end[np.sort(np.unique(owner[end], return_index=True)[1])][:SHOWN_QUERIES] for end in (order, order[::-1])]
    return list(dict.fromkeys(np.concatenate(ends).tolist()))


def captions_of(owner: np.ndarray, videos: np.ndarray, total: int) -> tuple[np.ndarray, np.ndarray]:
    """The positions of these videos' captions, video by video, and each one's place in `videos`."""
    place = np.full(total, -1)
    place[videos] = np.arange(len(videos))
    found = np.flatnonzero(place[owner] >= 0)
    found = found[np.argsort(place[owner[found]], kind="stable")]
    return found, place[owner[found]]
