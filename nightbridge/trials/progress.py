"""What steers a network's training, and how far it has come. These cross between processes, so they need no torch."""

import math

from msgspec import Struct


class Limits(Struct, frozen=True):
    """When a network's training is scored, pruned, paused and ended."""

    seconds: float = math.inf  # end here, and keep the best epoch so far
    pause_after: float = math.inf  # seconds, after which a snapshot is handed back
    score_every: int = 1  # epochs
    pruning_thresholds: list[tuple[float, float]] = []  # an epoch, and the score that must be reached by then


class Point(Struct, frozen=True):
    """One point of a learning curve."""

    epoch: int
    loss: float | None
    score: float


class Progress(Struct):
    """The epochs so far."""

    epoch: int = 0
    best_epoch: int = 0
    curve: list[Point] = []
    ended: str | None = None  # why; None while it is paused

    @property
    def best(self) -> float:
        return max((point.score for point in self.curve), default=-1.0)
