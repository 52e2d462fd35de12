"""Holding scores against the registered thresholds. Whatever shows a verdict takes it from `verdict_of`."""

import math
from collections.abc import Collection, Mapping
from typing import Any, Literal

from nightbridge.evaluation.metrics import is_recall

Verdict = Literal["PASS", "FAIL", "INCONCLUSIVE"]
Bounds = tuple[float | None, float | None]
Result = Mapping[str, Any]  # as `nightbridge verdict --format json` prints it
_ROUNDING = 1e-9  # 40 hits in 160 must meet a threshold of 25%, however the sum was rounded
_LEAST_GAIN = 1e-6


def verdict_of(result: Result) -> Verdict:
    """PASS if every interval clears its threshold and, in a model that reads CLIP's frames, the translator helps."""
    return _worst([judge(result["thresholds"], _bounds(result)), gain_outcome(result)])


def judge(thresholds: Mapping[str, float], intervals: Mapping[str, Bounds]) -> Verdict:
    """The thresholds' part in a verdict. Nothing passes without a Recall threshold."""
    if not any(is_recall(name) for name in thresholds):
        return "FAIL"
    return _worst(_outcomes(thresholds, intervals).values())


def threshold_outcomes(result: Result) -> dict[str, Verdict]:
    """How each threshold fares."""
    return _outcomes(result["thresholds"], _bounds(result))


def gain_outcome(result: Result) -> Verdict:
    """Whether the translator is shown to help. A model that reads no CLIP frames has nothing to show."""
    if gain := result.get("gain"):
        return _outcome(_LEAST_GAIN, (gain["low"], gain["high"]))
    return "INCONCLUSIVE" if result.get("reads_clip") or "clip_alone" in result["metrics"] else "PASS"


def reaches(threshold: float, value: float | None) -> bool:
    return _outcome(threshold, (value, value)) == "PASS"


def meets(thresholds: Mapping[str, float], metrics: Mapping[str, float | None]) -> bool:
    """Whether point values, such as a trial's validation scores, reach every threshold."""
    return judge(thresholds, {name: (value, value) for name, value in metrics.items()}) == "PASS"


def _outcome(threshold: float, bounds: Bounds) -> Verdict:
    """An interval that lies wholly short of its threshold fails, as does one that is missing or not finite."""
    low, high = bounds
    if low is None or high is None or not math.isfinite(low + high) or high < threshold - _ROUNDING:
        return "FAIL"
    return "INCONCLUSIVE" if low < threshold - _ROUNDING else "PASS"


def _outcomes(thresholds: Mapping[str, float], intervals: Mapping[str, Bounds]) -> dict[str, Verdict]:
    return {name: _outcome(threshold, intervals.get(name, (None, None))) for name, threshold in thresholds.items()}


def _bounds(result: Result) -> dict[str, Bounds]:
    return {name: (found["low"], found["high"]) for name, found in result["metrics"].items() if found}


def _worst(outcomes: Collection[Verdict]) -> Verdict:
    if "FAIL" in outcomes:
        return "FAIL"
    return "INCONCLUSIVE" if "INCONCLUSIVE" in outcomes else "PASS"
