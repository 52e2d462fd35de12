"""Which parameters go with the score, over the trials so far. It shows association, not cause."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

BINS = 4
MIN_TRIALS = 12


def rank_correlation(first: Sequence[float], second: Sequence[float]) -> float | None:
    """Spearman's correlation, or None where it is undefined."""
    from scipy.stats import spearmanr  # half a second to import, which most commands do without

    if len(first) < 3 or len(set(first)) < 2 or len(set(second)) < 2:
        return None
    return float(spearmanr(first, second).statistic)


def importance(configs: Sequence[Mapping[str, Any]], scores: Sequence[float]) -> dict[str, float]:
    """For each parameter, the share of the variance in score ranks that it explains alone; largest first.

    It is taken among the trials that have the parameter, with numbers in quartiles, less what chance would explain.
    """
    from scipy.stats import rankdata as ranks

    shares = {}
    for name in sorted({name for config in configs for name in config}):
        values = [config[name] for config in configs if name in config]
        ranked = ranks([score for config, score in zip(configs, scores, strict=True) if name in config])
        if len(values) < MIN_TRIALS or ranked.var() == 0:
            continue
        _, level, counts = np.unique(values, return_inverse=True, return_counts=True)
        if len(counts) > BINS and not isinstance(values[0], str):
            quartile = ((ranks(values) - 1) * BINS / len(values)).astype(int)
            _, level, counts = np.unique(quartile, return_inverse=True, return_counts=True)
        if 1 < len(counts) < len(values):
            within = ((ranked - (np.bincount(level, ranked) / counts)[level]) ** 2).sum()
            shares[name] = max(0.0, float(1 - within / (len(values) - len(counts)) / ranked.var(ddof=1)))
    return dict(sorted(shares.items(), key=lambda item: -item[1]))
