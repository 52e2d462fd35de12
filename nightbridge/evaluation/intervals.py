"""95% intervals. The pool stays fixed and the queries are resampled by group, since a video's captions go together."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TypedDict

import numpy as np

RESAMPLES = 2000


class Interval(TypedDict):
    value: float
    low: float
    high: float


@dataclass(frozen=True)
class Tally:
    """A measure as a ratio of sums, with one entry per video or group: hits over queries, for Recall."""

    hits: np.ndarray
    counts: np.ndarray

    @classmethod
    def of(cls, credit: np.ndarray, owner: np.ndarray, owners: int) -> "Tally":
        """Sum each query's credit into the video that owns it."""
        return cls(np.bincount(owner, credit, owners), np.bincount(owner, minlength=owners).astype(np.float64))

    @classmethod
    def joined(cls, parts: Sequence["Tally"]) -> "Tally":
        return cls(np.concatenate([part.hits for part in parts]), np.concatenate([part.counts for part in parts]))

    @property
    def value(self) -> float:
        total = self.counts.sum()
        return float(self.hits.sum() / total) if total > 0 else float("nan")

    def by(self, groups: np.ndarray) -> "Tally":
        _, group = np.unique(groups, return_inverse=True)
        return Tally(np.bincount(group, self.hits), np.bincount(group, self.counts))


def interval(tally: Tally, seed: int = 0) -> Interval:
    """The percentile bootstrap interval of a tally whose entries are independent of each other."""
    rng, size = np.random.default_rng(seed), len(tally.hits)
    values = []
    for _ in range(RESAMPLES // 100):
        drawn = rng.integers(size, size=(100, size))
        values.append(tally.hits[drawn].sum(1) / np.maximum(tally.counts[drawn].sum(1), 1e-12))
    low, high = np.quantile(np.concatenate(values), [0.025, 0.975])
    return Interval(value=tally.value, low=float(low), high=float(high))


def difference(first: Tally, second: Tally, seed: int = 0) -> Interval:
    """`first` minus `second` on the same queries, by a paired bootstrap."""
    return interval(Tally(first.hits - second.hits, first.counts), seed)


def standard_error(tally: Tally) -> float:
    """Of the tally's value, if its entries are independent of each other. Infinite where there is only one."""
    size = np.count_nonzero(tally.counts)
    if size < 2:
        return float("inf")
    residuals = (tally.hits - tally.value * tally.counts) / tally.counts.sum()
    return float(np.sqrt(residuals @ residuals * size / (size - 1)))


def paired_error(first: Tally, second: Tally) -> float:
    """The standard error of `first` minus `second` on the same queries. It takes microseconds."""
    return standard_error(Tally(first.hits - second.hits, first.counts))


def mean_of_runs(values: Sequence[float]) -> Interval:
    """Student's interval for the mean of a few independent runs, where a bootstrap would be far too narrow."""
    from scipy import stats

    mean = float(np.mean(values))
    margin = float(stats.t.ppf(0.975, len(values) - 1) * stats.sem(values))
    return Interval(value=mean, low=mean - margin, high=mean + margin)
