"""From tallies on held-out videos to the intervals that a verdict shows."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from nightbridge.evaluation.intervals import Interval, Tally, difference, metric_interval

CLIP_ALONE = "clip_alone"


@dataclass(frozen=True)
class Measured:
    """One system and its references on the same videos. Each tally has an entry for each video."""

    tallies: dict[str, Tally]
    diagnostics: dict[str, float]  # metrics that have no interval
    references: dict[str, dict[str, Tally]]  # a reference may lack a metric

    def scores(self, groups: np.ndarray, objective: str, shown: Collection[str]) -> dict[str, Any]:
        """`metrics`, `diagnostics`, the `references` in the metrics `shown`, and the paired lead `against` each."""

        def intervals(tallies: Mapping[str, Tally], names: Collection[str]) -> dict[str, Interval]:
            return {name: metric_interval(name, tally, groups) for name, tally in tallies.items() if name in names}

        groups = _numbered(groups)
        comparable = {system: found[objective] for system, found in self.references.items() if objective in found}
        return {
            "metrics": intervals(self.tallies, self.tallies),
            "diagnostics": self.diagnostics,
            "references": {system: intervals(found, shown) for system, found in self.references.items()},
            "against": {system: self._lead(other, groups, objective) for system, other in comparable.items()},
        }

    def gain(self, groups: np.ndarray, objective: str) -> Interval | None:
        """For a model that reads CLIP's frames: what it adds to the same model without the translator.

        Where no such model was measured, the best reference stands in. None if no CLIP system has the objective.
        """
        alone = self.tallies.get(CLIP_ALONE)
        if alone is None:
            clips = [
                found[objective] for name, found in self.references.items() if "CLIP" in name and objective in found
            ]
            alone = max(clips, key=lambda tally: tally.value, default=None)
        return None if alone is None else self._lead(alone, _numbered(groups), objective)

    def _lead(self, other: Tally, groups: np.ndarray, objective: str) -> Interval:
        return difference(self.tallies[objective].by(groups), other.by(groups))


def _numbered(groups: np.ndarray) -> np.ndarray:
    """Each group by its first video, so that not even rounding depends on the groups' names."""
    _, first, inverse = np.unique(groups, return_index=True, return_inverse=True)
    return first[inverse]
