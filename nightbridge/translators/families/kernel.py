"""Gaussian kernel ridge from the mean over time, with at most 2,048 landmarks.

Nystroem's method: exact while every example is a landmark, and linear in their number beyond that.
"""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from nightbridge.blocks import blocks
from nightbridge.features.samplers import spaced
from nightbridge.translators.algebra import cholesky, divided, product, scatter_of
from nightbridge.translators.interface import Moments, Train
from nightbridge.translators.least_squares import (
    State,
    affine,
    centred,
    gaussian,
    penalise,
    solve,
    with_intercept,
)

USES = ["penalty", "gamma"]
POOLED = True
COST = {
    "fit": "(examples + extras) * min(examples + extras, 2048) * (min(examples + extras, 2048) + outputs)"
    " + min(examples + extras, 2048) * min(examples + extras, 2048) * min(examples + extras, 2048) / 3"
}
MAX_LANDMARKS = 2048


def fit(train: Train, config: Mapping[str, Any]) -> State:
    groups = [(train.means, train.targets, 1.0), *((e.tokens.mean(1), e.targets, e.weight) for e in train.extras)]
    rows = torch.cat([inputs for inputs, _, _ in groups])
    landmarks = rows[spaced(len(rows), min(len(rows), MAX_LANDMARKS))]
    sharpness = config["gamma"] / (train.scatter.trace() / max(1, len(train.means) - 1)).clamp_min(1e-12)[None]
    among = gaussian(landmarks, landmarks, sharpness)
    among.diagonal().add_(1e-4 + 1e-6 * len(among))
    root = cholesky(among).T

    def features_of(inputs: Tensor) -> Tensor:
        """rows x landmarks: their dot products are the kernel."""
        similar = (gaussian(inputs[block], landmarks, sharpness) for block in blocks(len(inputs), len(landmarks)))
        return torch.cat([divided(part, root, upper=True) for part in similar])

    own = features_of(train.means)
    scatter, cross = root.new_zeros(root.shape), root.new_zeros(len(root), train.targets.shape[1])
    for inputs, targets, weight in groups:
        features = centred(own if inputs is train.means else features_of(inputs))
        scatter.add_(scatter_of(features), alpha=weight)
        cross.add_(product(features.T, centred(targets)), alpha=weight)
    penalise(scatter, config["penalty"], centred(own).square().sum() / len(own))
    state = with_intercept(solve(Moments(scatter, cross)), own, train.targets)
    state["weight"] = divided(state["weight"].T, root.T, upper=False).T
    return state | {"landmarks": landmarks, "sharpness": sharpness}


def translate(state: State, tokens: Tensor, config: Mapping[str, Any]) -> Tensor:
    return affine(state, gaussian(tokens[:, 0], state["landmarks"], state["sharpness"]))
