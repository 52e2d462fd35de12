"""95% intervals. The pool stays fixed, and groups of videos are the independent units.

Each end of an interval is taken as if one more group had been seen, and had been as bad (or as good) as a group can
be. That keeps a width where groups are few or all agree. It is Gaffke's bound, approximated by a beta distribution;
for groups of one size that each hit or miss it is exactly Clopper and Pearson's.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TypedDict

import numpy as np

from nightbridge.evaluation.metrics import RETENTION

TAIL = 0.025
_FEW_GROUPS = 14  # set by benchmarks/intervals.py
_ROUNDING = 1e-6


class Interval(TypedDict):
    """A value with its 95% interval."""

    value: float
    low: float
    high: float


@dataclass(frozen=True)
class Tally:
    """A measure as a ratio of sums, with one entry per video or group: hits over queries, for Recall."""

    hits: np.ndarray
    counts: np.ndarray

    @classmethod
    def of(cls, credit: np.ndarray, owner: np.ndarray, owners: int) -> Tally:
        """Sum each query's credit into the video that owns it."""
        return cls(np.bincount(owner, credit, owners), np.bincount(owner, minlength=owners).astype(np.float64))

    @classmethod
    def joined(cls, parts: Sequence[Tally]) -> Tally:
        return cls(np.concatenate([part.hits for part in parts]), np.concatenate([part.counts for part in parts]))

    @property
    def value(self) -> float:
        total = self.counts.sum()
        return float(self.hits.sum() / total) if total > 0 else float("nan")

    def by(self, groups: np.ndarray) -> Tally:
        """One entry for each group, in the order of the groups' names."""
        _, group = np.unique(groups, return_inverse=True)
        return Tally(np.bincount(group, self.hits), np.bincount(group, self.counts))


def metric_interval(name: str, by_video: Tally, groups: np.ndarray) -> Interval:
    """The interval that suits a metric, from its tally by video and each video's group."""
    if name.startswith(RETENTION):
        return retention_interval(by_video, groups)
    return unbounded_interval(by_video.by(groups)) if name == "cosine" else interval(by_video.by(groups))


def interval(tally: Tally) -> Interval:
    """For a share such as Recall or IoU, from a tally by group. Any other tally gets `unbounded_interval`."""
    if (tally.hits < 0).any() or (tally.hits > tally.counts * (1 + _ROUNDING)).any():
        return unbounded_interval(tally)
    found = _between(0, 1, *_means(tally))
    # Groups that agree by luck are worth no more than independent queries.
    hits, misses = tally.hits.sum(), (tally.counts - tally.hits).sum()
    found["low"] = min(found["low"], _clopper_pearson_low(hits, misses))
    found["high"] = max(found["high"], 1 - _clopper_pearson_low(misses, hits))
    return found


def difference(first: Tally, second: Tally) -> Interval:
    """`first` minus `second` on the same queries, by group.

    The unseen group differs by as much as any seen one, in either direction, and by at least one query.
    """
    gaps, sizes = _means(Tally(first.hits - second.hits, first.counts))
    reach = max(np.abs(gaps).max(initial=0), 1 / sizes.max(initial=1))
    return _between(-reach, reach, gaps, sizes)


def unbounded_interval(tally: Tally) -> Interval:
    """For a continuous measure, such as cosine, whose own limits lie too far off to be of use.

    The unseen group lies twice as far from the mean as any seen one, and further where few are seen, since those
    say little of the tails. The result is no narrower than Student's.
    """
    from scipy.special import stdtrit

    values, sizes = _linearised(tally, tally.counts if (tally.counts >= 0).all() else np.ones(len(tally.counts)))
    if len(values) < 2:
        return Interval(value=tally.value, low=np.nan, high=np.nan)
    effective_groups = max(sizes.sum() ** 2 / (sizes @ sizes), 2)
    reach = max((2 + _FEW_GROUPS / effective_groups) * np.abs(values - tally.value).max(), _ROUNDING)
    found = _between(tally.value - reach, tally.value + reach, values, sizes)
    margin = float(stdtrit(effective_groups - 1, 1 - TAIL)) * standard_error(tally)
    low, high = min(found["low"], tally.value - margin), max(found["high"], tally.value + margin)
    return Interval(value=tally.value, low=low, high=high)


def retention_interval(by_video: Tally, groups: np.ndarray) -> Interval:
    """For (after - chance) / (before - chance). In the unseen group the translator loses, or gains, every label."""
    sizes = np.unique(groups, return_counts=True)[1].astype(np.float64)
    values, sizes = _linearised(by_video.by(groups), sizes)
    reach = max(np.abs(values - by_video.value).max(), 1 / by_video.counts.mean())
    return _between(by_video.value - reach, by_video.value + reach, values, sizes)


def _means(tally: Tally) -> tuple[np.ndarray, np.ndarray]:
    """The value and the size of each group that has queries."""
    asked = tally.counts > 0
    return tally.hits[asked] / tally.counts[asked], tally.counts[asked]


def _linearised(tally: Tally, sizes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """`_means` for a ratio whose denominators may be negative: values whose weighted mean varies as the ratio does."""
    residuals = (tally.hits - tally.value * tally.counts) * sizes.sum() / tally.counts.sum()
    return _means(Tally(tally.value * sizes + residuals, sizes))


def _between(floor: float, ceiling: float, values: np.ndarray, sizes: np.ndarray) -> Interval:
    """The interval for the weighted mean of groups whose values can lie from `floor` to `ceiling`."""
    if not len(values):
        return Interval(value=np.nan, low=np.nan, high=np.nan)
    value = float(values @ sizes / sizes.sum())
    low, high = floor + _lower_end(values - floor, sizes), ceiling - _lower_end(ceiling - values, sizes)
    return Interval(value=value, low=float(min(low, value)), high=float(max(high, value)))


def _lower_end(values: np.ndarray, sizes: np.ndarray) -> float:
    """The 2.5% point of the groups' mean under random (Dirichlet) weights, with one more group that scores 0."""
    from scipy.special import betaincinv

    if not (largest := values.max()) > 0:
        return 0.0
    unseen_size = (sizes @ sizes) / sizes.sum()  # of the group that a typical query belongs to
    shares, weights = np.append(values / largest, 0), np.append(sizes, unseen_size) / (sizes.sum() + unseen_size)
    mean, evenness = weights @ shares, weights @ weights
    leverage = (1 - evenness) / (1 - weights)  # a large group pulls the mean towards itself; 1 for even groups
    variance = (weights**2 * leverage) @ (shares - mean) ** 2 / (1 + evenness)
    effective_size = max(mean * (1 - mean) / variance - 1, 1)
    return float(largest * betaincinv(mean * effective_size, (1 - mean) * effective_size, TAIL))


def _clopper_pearson_low(hits: float, misses: float) -> float:
    from scipy.special import betaincinv

    return float(betaincinv(hits, misses + 1, TAIL)) if hits > _ROUNDING else 0.0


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
