"""Ridge regression and the Gaussian kernel, for the closed forms."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from nightbridge.blocks import blocks
from nightbridge.translators.algebra import product, scatter_of, solved
from nightbridge.translators.interface import Moments, Train

State = dict[str, Tensor]


def linear_moments(train: Train, config: Mapping[str, Any]) -> Moments:
    """The videos' means, their time steps by `steadiness` and the extra examples, with the penalty on the diagonal."""
    count = len(train.means)
    scatter = train.scatter.clone()
    cross = product(centred(train.means).T, centred(train.targets))
    variance = scatter.trace() / count
    if steadiness := config.get("steadiness"):
        scatter.add_(train.step_moments.scatter, alpha=steadiness * count)
        cross.add_(train.step_moments.cross, alpha=steadiness * config.get("distil", 0) * count)
    if extra := train.extra_moments:
        scatter += extra.scatter
        cross += extra.cross
    penalise(scatter, config["penalty"], variance)
    return Moments(scatter, cross)


def add_rows(moments: Moments, inputs: Tensor, targets: Tensor, weight: float) -> None:
    """Add these examples, around their own mean, to the sums. It centres `inputs` in place, since they may be many."""
    inputs -= inputs.mean(0)
    targets = centred(targets)
    moments.scatter.add_(scatter_of(inputs), alpha=weight)
    for block in blocks(*inputs.shape):
        moments.cross.add_(product(inputs[block].T, targets[block]), alpha=weight)


def penalise(scatter: Tensor, penalty: float, variance: Tensor) -> None:
    """In place. The penalty is relative to the inputs' total variance."""
    scatter.diagonal().add_(penalty * variance.clamp_min(1e-12) + 1e-6 * scatter.diagonal().mean())


def solve(moments: Moments) -> Tensor:
    """inputs x outputs"""
    return solved(moments.scatter, moments.cross)


def with_intercept(weight: Tensor, inputs: Tensor, targets: Tensor) -> State:
    return {"weight": weight, "offset": targets.mean(0) - inputs.mean(0) @ weight}


def affine(state: State, inputs: Tensor) -> Tensor:
    return product(inputs, state["weight"], state["offset"])


def centred(rows: Tensor) -> Tensor:
    return rows - rows.mean(0)


def deviations(tokens: Tensor) -> Tensor:
    """videos x steps x width -> (videos * steps) x width: each step less its video's mean."""
    return (tokens - tokens.mean(1, keepdim=True)).flatten(0, 1)


def gaussian(inputs: Tensor, landmarks: Tensor, sharpness: Tensor) -> Tensor:
    """rows x width and landmarks x width -> rows x landmarks"""
    closeness = product(inputs, (2 * landmarks).T, -landmarks.square().sum(1)).sub_(
        inputs.square().sum(1, keepdim=True)
    )
    return closeness.clamp_max_(0).mul_(sharpness).exp_()  # it was minus the squared distance


def eigen(matrix: Tensor) -> tuple[Tensor, Tensor]:
    """Of a scatter matrix. MPS has no solver for it, and CUDA's for small float32 matrices is slow and inexact."""
    values, vectors = torch.linalg.eigh(matrix.double() if matrix.is_cuda else matrix.cpu())
    return values.clamp_min(0).to(matrix), vectors.to(matrix)
