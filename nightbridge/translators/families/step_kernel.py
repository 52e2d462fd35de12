"""Gaussian kernel ridge on single time steps and stills, averaged over a video's steps.

Distances are taken after damping what changes within a video, and stretching what a first, linear fit reads.
The kernel's centres are drawn at random, as in Nystroem's method but not from the rows themselves.
"""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import torch
from torch import Tensor

from nightbridge.blocks import blocks
from nightbridge.features.samplers import spaced
from nightbridge.translators.algebra import cholesky, product, scatter_of
from nightbridge.translators.interface import Extra, Moments, Train
from nightbridge.translators.least_squares import (
    State,
    add_rows,
    affine,
    centred,
    deviations,
    gaussian,
    linear_moments,
    solve,
    with_intercept,
)
from nightbridge.translators.whitening import Whitening

USES = ["penalty", "steadiness", "distil", "gamma"]
PARAMETERS = {
    "landmarks": {
        "choices": [1024, 2048],
        "default": 2048,
        "limits": [8, 16384],
        "about": "drawn points that the kernel compares with",
    },
    "damp": {
        "low": 0,
        "high": 0.8,
        "default": 0.5,
        "limits": [0, 2],
        "off": 0,
        "about": "power that damps what changes within a video",
    },
    "stretch": {
        "low": 0,
        "high": 0.4,
        "default": 0,
        "limits": [0, 2],
        "off": 0,
        "about": "power that stretches what a linear fit reads",
    },
}
DEFAULTS = {
    "steadiness": 1,
    "distil": 0.8,
    "penalty": 0.1,
    "gamma": 0.4,
    "scale_targets": True,
    "whiten": 0.2,
    "whiten_query": 0.2,
    "whiten_floor": 0.8,
    "beta": 26,
    "refine": 10,
}
COST = {
    "fit": "(examples * steps + extras) * landmarks * inputs + landmarks * landmarks * landmarks"
    " + (examples + min(examples * steps, 8192) + extras) * landmarks * (landmarks + outputs)"
    " + 8 * inputs * inputs * inputs"
}
MAX_STEPS = 8192  # of each kind of video, whose deviations from their video's mean are examples


class _Group(NamedTuple):
    """Examples of one kind. They are read in blocks, since all their time steps may not fit in memory."""

    tokens_of: Callable[[Tensor], Tensor]
    frames_of: Callable[[Tensor], Tensor | None]
    targets: Tensor
    weight: float

    @classmethod
    def of(cls, extra: Extra) -> _Group:
        frames = extra.frames
        return cls(
            extra.tokens.__getitem__, lambda rows: None if frames is None else frames[rows], extra.targets, extra.weight
        )

    @property
    def steps(self) -> int:
        return self.tokens_of(torch.arange(1)).shape[1]

    def some_steps(self) -> Tensor:
        """At most MAX_STEPS x inputs, evenly spaced."""
        steps = self.steps
        total = len(self.targets) * steps
        chosen = torch.from_numpy(spaced(total, min(total, MAX_STEPS))).split(256)
        return torch.cat([self.tokens_of(part // steps)[torch.arange(len(part)), part % steps] for part in chosen])


def fit(train: Train, config: Mapping[str, Any]) -> State:
    metric = _metric(train, config)
    groups = [_Group(train.tokens_of, train.frames_of, train.targets, 1.0), *map(_Group.of, train.extras)]
    samples = [group.some_steps() for group in groups]
    landmarks = product(_drawn_like(torch.cat(samples), config["landmarks"]), metric)
    spread = product(samples[0], metric).var(0).sum()
    state = {"metric": metric, "centres": landmarks, "sharpness": config["gamma"] / spread.clamp_min(1e-12)[None]}

    scatter = gaussian(landmarks, landmarks, state["sharpness"]) * (config["penalty"] * config["gamma"])
    moments = Moments(scatter, scatter.new_zeros(len(scatter), train.targets.shape[1]))
    means = [_add_group(moments, state, group, config) for group in groups]
    scatter.diagonal().add_(2e-5 * scatter.diagonal().mean())  # what float32 needs
    return state | with_intercept(solve(moments), means[0], train.targets)


def translate(state: State, tokens: Tensor, config: Mapping[str, Any]) -> Tensor:
    runs = blocks(len(tokens), tokens.shape[1] * len(state["centres"]))
    return affine(state, torch.cat([_similarities(state, tokens[run]).mean(1) for run in runs]))


def _metric(train: Train, config: Mapping[str, Any]) -> Tensor:
    """inputs x inputs"""
    metric = Whitening(train.step_moments.scatter).matrix(config["damp"], 1)
    if config["stretch"]:
        weight = solve(linear_moments(train, config))
        metric = product(metric, Whitening(scatter_of(weight.T)).matrix(-config["stretch"], 1))
    return metric


def _drawn_like(rows: Tensor, count: int) -> Tensor:
    """Gaussian points with the rows' mean and covariance. Unlike the rows, they give away no video in an export."""
    covariance = scatter_of(centred(rows)) / len(rows)
    covariance.diagonal().add_(1e-4 * covariance.diagonal().mean() + 1e-12)
    return product(torch.randn(count, rows.shape[1]).to(rows.device), cholesky(covariance).T, rows.mean(0))


def _add_group(moments: Moments, state: State, group: _Group, config: Mapping[str, Any]) -> Tensor:
    """Add its rows and some of their time steps to the sums. Returns 1 x landmarks: their mean similarity."""
    count, steps = len(group.targets), group.steps
    kept = min(count, max(1, MAX_STEPS // steps)) if steps > 1 and config.get("steadiness") else 0
    is_kept = torch.zeros(count, dtype=torch.bool)
    is_kept[spaced(count, kept) if kept else []] = True
    features, changes = group.targets.new_empty(count, len(state["centres"])), []
    for block in blocks(count, steps * len(state["centres"])):
        similar = _similarities(state, group.tokens_of(torch.arange(block.start, block.stop)))
        features[block] = similar.mean(1)
        changes.append(deviations(similar[is_kept[block]]))
    if kept:
        inputs, frames = torch.cat(changes), group.frames_of(is_kept.nonzero()[:, 0])
        seen = inputs.new_zeros(len(inputs), group.targets.shape[1]) if frames is None else deviations(frames)
        weight = group.weight * config["steadiness"] * count / (kept * steps)
        add_rows(moments, inputs, config.get("distil", 0) * seen, weight)
    mean = features.mean(0, keepdim=True)
    add_rows(moments, features, group.targets, group.weight)
    return mean


def _similarities(state: State, tokens: Tensor) -> Tensor:
    """rows x steps x inputs -> rows x steps x landmarks"""
    inputs = product(tokens.flatten(0, 1), state["metric"])
    return gaussian(inputs, state["centres"], state["sharpness"]).unflatten(0, tokens.shape[:2])
