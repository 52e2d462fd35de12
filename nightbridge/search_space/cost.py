"""What a configuration will cost, from its shape alone, so that decisions based on cost repeat from run to run.

Work is in seconds of one fast CPU core. Only its ratios matter.
"""

import math
from collections.abc import Mapping
from typing import Any

from nightbridge.search_space.declaration import CLOSED_FORMS
from nightbridge.search_space.shape import FRAMES, DataShape

MAX_BANK = 10_000  # training captions in a query bank
MAX_RIVALS = 1_000  # training videos against which a bank is balanced
MAX_LANDMARKS = 2_048  # of the kernel
_PRODUCTS_A_SECOND = 4e10
_SECONDS_A_STEP = 1e-3
_SECONDS_A_WEIGHT = 2e-9  # the optimiser's update
_SCORING_SHARE = 0.25  # of training time, at most
_MIN_SCORINGS = 3


def variants_fitted(config: Mapping[str, Any]) -> list[str]:
    return [config["variant"], *([FRAMES] if config.get("appearance") == "trained" else [])]


def reads_tokens(config: Mapping[str, Any]) -> bool:
    return config["family"] == "transformer" or bool(config.get("per_token"))


def steps_per_epoch(config: Mapping[str, Any], examples: int) -> int:
    return math.ceil(examples / config["batch"])


def _network(config: Mapping[str, Any], shape: DataShape) -> tuple[float, float, float]:
    """Trained weights, and for one example, multiplications and activations."""
    weights = products = activations = 0.0
    for variant in variants_fitted(config):
        steps, inputs = shape.size(variant)
        steps = min(steps, config.get("tokens", steps)) if reads_tokens(config) else 1
        width, depth = config.get("width", 0), config.get("depth", 1)
        squares = {"mlp": depth - 1, "residual": 2 * depth, "transformer": 8 * depth + 2 * config.get("blocks", 0)}
        layers = squares.get(config["family"], 1)
        body = (inputs * width + layers * width**2) * (2 if config.get("gated") else 1)
        last = (width or inputs) * shape.clip_width
        weights += body + last
        products += steps * body + last
        activations += steps * (inputs + 3 * (layers + 1) * width + 8 * depth * steps)
    return weights, products, activations


def _epoch_work(config: Mapping[str, Any], shape: DataShape) -> float:
    weights, products, _ = _network(config, shape)
    updates = steps_per_epoch(config, shape.examples) * (_SECONDS_A_STEP + weights * _SECONDS_A_WEIGHT)
    return updates + 3 * products * shape.examples / _PRODUCTS_A_SECOND


def _scoring_work(config: Mapping[str, Any], shape: DataShape, products: float) -> float:
    bank = min(shape.captions, MAX_BANK) * (config["bank"] != "none")
    videos = shape.candidates + min(shape.examples, MAX_RIVALS) * (config["bank"] == "balanced")
    comparisons = bank * videos + shape.queries * (shape.candidates if shape.task == "videos" else 32)
    return 2e-3 + (videos * products + comparisons * shape.clip_width) / _PRODUCTS_A_SECOND


def scoring_interval(config: Mapping[str, Any], shape: DataShape) -> int:
    """Epochs between validation scores: often enough to stop early, seldom enough to stay cheap."""
    scoring = _scoring_work(config, shape, _network(config, shape)[1])
    affordable = math.ceil(scoring / (_SCORING_SHARE * _epoch_work(config, shape)))
    return max(1, min(affordable, config["epochs"] // _MIN_SCORINGS, config["patience"]))


def work(config: Mapping[str, Any], shape: DataShape, epochs: int | None = None) -> float:
    """The whole trial, or one that ends after `epochs`."""
    total = 0.02 + 3 * _scoring_work(config, shape, 0)
    for variant in variants_fitted(config) if "penalty" in config else ():
        width = min(shape.examples, MAX_LANDMARKS) if config["family"] == "kernel" else shape.size(variant)[1]
        total += (shape.examples * width * (width + shape.clip_width) + width**3 / 3) / _PRODUCTS_A_SECOND
    if config["family"] not in CLOSED_FORMS:
        scoring = _scoring_work(config, shape, _network(config, shape)[1]) / scoring_interval(config, shape)
        total += (config["epochs"] if epochs is None else epochs) * (_epoch_work(config, shape) + scoring)
    return total


def memory(config: Mapping[str, Any], shape: DataShape) -> float:
    """Bytes that the trial needs at its peak, beside the features."""
    needed = 4.0 * shape.size(config["variant"])[1] ** 2 * ("penalty" in config)
    if config["family"] not in CLOSED_FORMS:
        weights, _, activations = _network(config, shape)
        batch = min(config["batch"], shape.examples)
        needed += 6 * weights + 2 * batch * activations + 8 * batch**2  # gradients, two moments, the best, a snapshot
    return 4 * needed
