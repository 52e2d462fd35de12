"""The one function that holds scores against the registered thresholds."""

import math
from collections.abc import Mapping
from typing import Literal

from nightbridge.evaluation.metrics import is_recall

Verdict = Literal["PASS", "FAIL", "INCONCLUSIVE"]
_ROUNDING = 1e-9  # 40 hits in 160 must meet a threshold of 25%, however the sum was rounded


def judge(thresholds: Mapping[str, float], intervals: Mapping[str, tuple[float | None, float | None]]) -> Verdict:
    """PASS if every interval clears its threshold, FAIL if any lies wholly short of it, otherwise INCONCLUSIVE.

    A measure that is missing or not finite fails, and nothing passes without a Recall threshold.
    """
    if not any(is_recall(name) for name in thresholds):
        return "FAIL"
    verdict: Verdict = "PASS"
    for name, threshold in thresholds.items():
        low, high = intervals.get(name, (None, None))
        if low is None or high is None or not math.isfinite(low + high) or high < threshold - _ROUNDING:
            return "FAIL"
        if low < threshold - _ROUNDING:
            verdict = "INCONCLUSIVE"
    return verdict


def meets(thresholds: Mapping[str, float], metrics: Mapping[str, float | None]) -> bool:
    """Whether point values, such as a trial's validation scores, reach every threshold."""
    return judge(thresholds, {name: (value, value) for name, value in metrics.items()}) == "PASS"
