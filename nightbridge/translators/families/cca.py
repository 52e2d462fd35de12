"""Ridge regression that keeps its best-correlated canonical directions and reweighs them."""

from collections.abc import Mapping
from typing import Any

from torch import Tensor

from nightbridge.translators.algebra import cholesky, divided, product, scatter_of
from nightbridge.translators.interface import Train
from nightbridge.translators.least_squares import (
    State,
    affine,
    centred,
    eigen,
    linear_moments,
    with_intercept,
)

USES = ["penalty", "steadiness", "distil", "whiten_floor"]
PARAMETERS = {
    "rank": {
        "low": 16,
        "high": 512,
        "log": True,
        "default": 256,
        "limits": [1, 8192],
        "about": "canonical directions kept",
    },
    "power": {
        "low": 0,
        "high": 4,
        "default": 1.0,
        "limits": [0, 16],
        "about": "exponent on the canonical correlations",
    },
}
POOLED = True
COST = {"fit": "examples * inputs * (inputs + outputs) + inputs * inputs * inputs / 3"}


def fit(train: Train, config: Mapping[str, Any]) -> State:
    moments = linear_moments(train, config)
    inputs_root, scatter = cholesky(moments.scatter), scatter_of(centred(train.targets))
    scatter.diagonal().add_(config["whiten_floor"] * scatter.diagonal().mean().clamp_min(1e-12))
    root = cholesky(scatter).T  # dividing by it whitens the targets
    cross = divided(divided(moments.cross, root, upper=True).T, inputs_root.T, upper=True).T  # both sides whitened
    squares, directions = eigen(scatter_of(cross))
    squares, directions = squares[-config["rank"] :], directions[:, -config["rank"] :]
    weights = (squares / squares.max().clamp_min(1e-12)).clamp_min(1e-3) ** ((config["power"] - 1) / 2)
    into = divided(product(cross, directions * weights).T, inputs_root, upper=False).T  # inputs x rank
    return with_intercept(product(into, product(directions.T, root)), train.means, train.targets)


def translate(state: State, tokens: Tensor, config: Mapping[str, Any]) -> Tensor:
    return affine(state, tokens[:, 0])
