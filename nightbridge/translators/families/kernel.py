"""Gaussian kernel ridge from the mean over time, with at most 2,048 landmarks.

Nystroem's method: exact while every example is a landmark, and linear in their number beyond that.
"""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from nightbridge.blocks import blocks
from nightbridge.features.samplers import spaced
from nightbridge.translators.algebra import cholesky, divided
from nightbridge.translators.interface import Moments, Train
from nightbridge.translators.least_squares import (
    State,
    add_rows,
    affine,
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
    groups = [(e.tokens[:, 0], e.targets, e.weight) for e in train.extras]
    landmarks = torch.cat([train.means, *(inputs for inputs, _, _ in groups)])
    landmarks = landmarks[spaced(len(landmarks), min(len(landmarks), MAX_LANDMARKS))]
    sharpness = config["gamma"] / (train.scatter.trace() / max(1, len(train.means) - 1)).clamp_min(1e-12)[None]
    among = gaussian(landmarks, landmarks, sharpness)
    among.diagonal().add_(1e-4 + 1e-6 * len(among))
    root = cholesky(among).T

    def features_of(inputs: Tensor) -> Tensor:
        """rows x landmarks: their dot products are the kernel."""
        features = inputs.new_empty(len(inputs), len(landmarks))
        for block in blocks(len(inputs), len(landmarks)):
            features[block] = divided(gaussian(inputs[block], landmarks, sharpness), root, upper=True)
        return features

    moments = Moments(root.new_zeros(root.shape), root.new_zeros(len(root), train.targets.shape[1]))
    own = features_of(train.means)
    own_mean = own.mean(0, keepdim=True)
    add_rows(moments, own, train.targets, 1)
    variance = moments.scatter.trace() / len(own)
    for inputs, targets, weight in groups:
        add_rows(moments, features_of(inputs), targets, weight)
    penalise(moments.scatter, config["penalty"], variance)
    state = with_intercept(solve(moments), own_mean, train.targets)
    state["weight"] = divided(state["weight"].T, root.T, upper=False).T
    return state | {"landmarks": landmarks, "sharpness": sharpness}


def translate(state: State, tokens: Tensor, config: Mapping[str, Any]) -> Tensor:
    return affine(state, gaussian(tokens[:, 0], state["landmarks"], state["sharpness"]))
