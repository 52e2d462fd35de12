"""Spearman's rank correlation."""

from collections.abc import Sequence


def rank_correlation(first: Sequence[float], second: Sequence[float]) -> float | None:
    """None where it is undefined."""
    from scipy.stats import spearmanr  # half a second to import, which most commands do without

    if len(first) < 3 or len(set(first)) < 2 or len(set(second)) < 2:
        return None
    return float(spearmanr(first, second).statistic)
