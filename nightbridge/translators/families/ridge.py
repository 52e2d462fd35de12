"""Ridge regression from the mean over time, in closed form."""

from collections.abc import Mapping
from typing import Any

from torch import Tensor

from nightbridge.translators.interface import Train
from nightbridge.translators.least_squares import (
    State,
    affine,
    linear_moments,
    solve,
    with_intercept,
)

USES = ["penalty", "steadiness", "distil"]
POOLED = True
COST = {"fit": "examples * inputs * (inputs + outputs) + inputs * inputs * inputs / 3"}


def fit(train: Train, config: Mapping[str, Any]) -> State:
    return with_intercept(solve(linear_moments(train, config)), train.means, train.targets)


def translate(state: State, tokens: Tensor, config: Mapping[str, Any]) -> Tensor:
    return affine(state, tokens[:, 0])
