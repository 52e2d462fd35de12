"""Recall and rank when scores tie: the expected value over every order of the tied candidates."""

from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class RankCounts:
    """Where each query's best true candidate stands. Every array has one entry per query."""

    better: np.ndarray  # candidates that score strictly higher
    tied: np.ndarray  # candidates with the same score, the true ones included
    true: np.ndarray  # true candidates among the tied

    def recall(self, k: int) -> np.ndarray:
        """The chance that a true candidate is in the top k. With one true candidate: clamp((k - better) / tied)."""
        hit = (self.better < k).astype(np.float64)
        unsure = np.flatnonzero((self.better < k) & (self.better + self.tied > k))
        places, tied, true = k - self.better[unsure], self.tied[unsure], self.true[unsure]
        miss = np.ones(len(unsure))
        for place in range(k if len(unsure) else 0):
            false_next = np.maximum(tied - true - place, 0) / np.maximum(tied - place, 1)
            miss *= np.where(place < places, false_next, 1)
        hit[unsure] = 1 - miss
        return hit

    def rank(self) -> np.ndarray:
        return self.better + (self.tied + 1) / (self.true + 1)
