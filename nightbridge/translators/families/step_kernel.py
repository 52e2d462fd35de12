"""Gaussian kernel ridge on single time steps and stills, averaged over a video's steps.

Distances are taken after damping what changes within a video, and stretching what a first, linear fit reads.
The kernel's centres are drawn at random, as in Nystroem's method but not from the rows themselves.
"""

from collections.abc import Iterator, Mapping
from typing import Any

import torch
from torch import Tensor

from nightbridge.blocks import blocks
from nightbridge.features.samplers import spaced
from nightbridge.translators.algebra import cholesky, product, scatter_of
from nightbridge.translators.interface import Extra, Moments, Train
from nightbridge.translators.least_squares import (
    State,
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


def fit(train: Train, config: Mapping[str, Any]) -> State:
    metric = _metric(train, config)
    groups = [Extra(train.tokens, train.targets, train.frames, 1.0), *train.extras]
    rows = torch.cat([_evenly(group.tokens.flatten(0, 1), MAX_STEPS) for group in groups])
    landmarks = product(_drawn_like(rows, config["landmarks"]), metric)
    spread = product(_evenly(train.tokens.flatten(0, 1), MAX_STEPS), metric).var(0).sum()
    state = {"metric": metric, "centres": landmarks, "sharpness": config["gamma"] / spread.clamp_min(1e-12)[None]}

    scatter = gaussian(landmarks, landmarks, state["sharpness"]) * (config["penalty"] * config["gamma"])
    moments = Moments(scatter, scatter.new_zeros(len(scatter), train.targets.shape[1]))
    means = [_add_group(moments, state, group, config) for group in groups]
    scatter.diagonal().add_(2e-5 * scatter.diagonal().mean())  # what float32 needs
    return state | with_intercept(solve(moments), means[0], train.targets)


def translate(state: State, tokens: Tensor, config: Mapping[str, Any]) -> Tensor:
    return affine(state, torch.cat([similar.mean(1) for _, similar in _similarities(state, tokens)]))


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


def _add_group(moments: Moments, state: State, group: Extra, config: Mapping[str, Any]) -> Tensor:
    """Add its rows and some of their time steps to the sums. Returns rows x landmarks: each row's mean similarity."""
    rows, steps, _ = group.tokens.shape
    kept = min(rows, max(1, MAX_STEPS // steps)) if steps > 1 and config.get("steadiness") else 0
    is_kept = torch.zeros(rows, dtype=torch.bool, device=group.tokens.device)
    is_kept[spaced(rows, kept) if kept else []] = True
    means = []
    for block, similar in _similarities(state, group.tokens):
        means.append(similar.mean(1))
        if kept:
            changes = deviations(similar[is_kept[block]])
            weight = group.weight * config["steadiness"] * rows / (kept * steps)
            moments.scatter.add_(scatter_of(changes), alpha=weight)
            if group.frames is not None:
                seen = deviations(group.frames[block][is_kept[block]])
                moments.cross.add_(product(changes.T, seen), alpha=weight * config.get("distil", 0))
    features = torch.cat(means)
    inputs = centred(features)
    moments.scatter.add_(scatter_of(inputs), alpha=group.weight)
    moments.cross.add_(product(inputs.T, centred(group.targets)), alpha=group.weight)
    return features


def _similarities(state: State, tokens: Tensor) -> Iterator[tuple[slice, Tensor]]:
    """Runs of rows, each with rows x steps x landmarks."""
    rows, steps, _ = tokens.shape
    for block in blocks(rows, steps * len(state["centres"])):
        inputs = product(tokens[block].flatten(0, 1), state["metric"])
        similar = gaussian(inputs, state["centres"], state["sharpness"])
        yield block, similar.unflatten(0, (-1, steps))


def _evenly(rows: Tensor, most: int) -> Tensor:
    return rows[spaced(len(rows), min(len(rows), most))]
