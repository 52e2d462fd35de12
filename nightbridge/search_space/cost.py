"""What a configuration will cost, from its shape alone, so that decisions based on cost repeat from run to run.

Work is in seconds of one fast CPU core. Only its ratios matter. A family's COST counts multiplications: `fit` for a
whole fit, and to translate, `step` for each time step that it reads and `video` after pooling. A network has as many
weights as `step` and `video` together, and keeps `activations` numbers for each step.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from nightbridge.search_space.family import Family, evaluate
from nightbridge.search_space.family_file import FIRST, built_in_families
from nightbridge.search_space.shape import FRAMES, DataShape

MAX_BANK = 10_000  # training captions in a query bank
MAX_BALANCING_VIDEOS = 1_000  # training videos against which a bank is balanced
REFINE_CAPTIONS, REFINE_VIDEOS = 2_048, 1_024  # in one step of the second stage
_PRODUCTS_A_SECOND = 4e10
_SECONDS_A_STEP = 1e-3
_SECONDS_A_WEIGHT = 2e-9  # the optimiser's update
_SCORING_SHARE = 0.25  # of training time, at most
_MIN_SCORINGS = 3
_UNDECLARED_NETWORK = {"step": "inputs * outputs", "video": "outputs * outputs", "activations": "inputs + 6 * outputs"}


def steps_per_epoch(config: Mapping[str, Any], examples: int) -> int:
    return math.ceil(examples / config["batch"])


def starts_from_ridge(family: Family, config: Mapping[str, Any]) -> bool:
    return family.is_network and config["start"] == FIRST


@dataclass(frozen=True)
class Cost:
    """The estimates for one configuration."""

    family: Family
    config: Mapping[str, Any]
    shape: DataShape

    def work(self, epochs: int | None = None) -> float:
        """The whole trial, or one that ends after `epochs`."""
        total = 0.02 + 3 * self._scoring(0) + (self._fit() + self._second_stage()) / _PRODUCTS_A_SECOND
        if self.family.is_network:
            scoring = self._scoring(self._products()) / self.scoring_interval()
            total += (self.config["epochs"] if epochs is None else epochs) * (self._epoch() + scoring)
        return total

    def spent(self, epochs: int | None, seconds: float) -> float:
        """The work of a finished trial. For a family that declares no cost, only its clock can tell."""
        return self.work(epochs) if self.family.cost else seconds

    def scoring_interval(self) -> int:
        """Epochs between validation scores: often enough to stop early, seldom enough to stay cheap."""
        affordable = math.ceil(self._scoring(self._products()) / (_SCORING_SHARE * self._epoch()))
        return max(1, min(affordable, self.config["epochs"] // _MIN_SCORINGS, self.config["patience"]))

    def memory(self) -> float:
        """Bytes that the trial needs at its peak, beside the features."""
        values: float = self.shape.size(self.config["variant"])[1] ** 2 if self._fit() else 0
        if self.family.is_network:
            batch = min(self.config["batch"], max(self.shape.examples, 1))
            activations = self._sum("activations", each_step=True)
            values += 1.5 * self.weights() + batch * activations / 2 + 2 * batch**2
        return 16.0 * values  # four bytes each, and as much again for gradients and two moments

    def weights(self) -> float:
        """How many numbers a network trains."""
        return self._sum("step") + self._sum("video") if self.family.is_network else 0

    def _sum(self, key: str, *, each_step: bool = False, family: Family | None = None) -> float:
        """One of the family's formulas, over the arrays that it is fitted on."""
        family, config, shape = family or self.family, self.config, self.shape
        undeclared = _UNDECLARED_NETWORK if family.is_network else built_in_families()[FIRST].cost
        formula, total = (family.cost or undeclared).get(key, "0"), 0.0
        for variant in [config["variant"], *([FRAMES] if config.get("appearance") == "trained" else [])]:
            steps, inputs = shape.size(variant)
            steps = min(steps, config.get("tokens", steps)) if family.reads_tokens(config) else 1
            sizes = {"steps": steps, "inputs": inputs, "outputs": shape.clip_width, "examples": shape.examples}
            sizes["extras"] = steps * self._unlabelled + self._stills
            total += evaluate(formula, {**config, **sizes}) * (steps if each_step else 1)
        return total

    @property
    def _unlabelled(self) -> int:
        return self.shape.unlabelled if self.config.get("unlabelled_weight") else 0

    @property
    def _stills(self) -> int:
        return self.shape.stills if self.config.get("still_weight") else 0

    def _fit(self) -> float:
        if starts_from_ridge(self.family, self.config):
            return self._sum("fit", family=built_in_families()[FIRST])
        return 0 if self.family.is_network else self._sum("fit")

    def _second_stage(self) -> float:
        steps = 0 if self.family.is_network else self.config.get("refine", 0)
        videos, width = min(self.shape.examples, REFINE_VIDEOS), self.shape.clip_width
        return steps * 2 * videos * width * (min(self.shape.captions, REFINE_CAPTIONS) + width)

    def _products(self) -> float:
        """To translate one video."""
        return self._sum("step", each_step=True) + self._sum("video")

    def _epoch(self) -> float:
        examples = max(1, self.shape.examples + self._unlabelled)
        updates = steps_per_epoch(self.config, examples) * (_SECONDS_A_STEP + self.weights() * _SECONDS_A_WEIGHT)
        batches = 1 + bool(self._unlabelled) + bool(self._stills)
        return updates + 3 * self._products() * examples * batches / _PRODUCTS_A_SECOND

    def _scoring(self, products: float) -> float:
        config, shape = self.config, self.shape
        bank = min(shape.captions, MAX_BANK) * (config["bank"] != "none")
        videos = shape.candidates + min(shape.examples, MAX_BALANCING_VIDEOS) * (config["bank"] == "balanced")
        comparisons = bank * videos + shape.queries * (shape.candidates if shape.task == "videos" else 32)
        return 2e-3 + (videos * products + comparisons * shape.clip_width) / _PRODUCTS_A_SECOND
