"""Ridge, CCA and kernel ridge. Each gives the weight and offset of an affine map from a branch's features."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from nightbridge.features.samplers import spaced
from nightbridge.features.store import FRAMES
from nightbridge.trials.examples import Examples, eigen
from nightbridge.trials.feature_cache import blocks, spread

MAX_STEPS = 16_384  # time steps whose scatter is taken
_KERNEL_JITTER = 1e-4


def solve(
    config: Mapping[str, Any], inputs: Tensor, targets: Tensor, steps: tuple[Tensor, Tensor] | None
) -> tuple[Tensor, Tensor]:
    """Ridge regression with an intercept. The penalty is relative to the inputs' total variance."""
    centre, offset = inputs.mean(0), targets.mean(0)
    inputs, targets = inputs - centre, targets - offset
    scatter, cross = inputs.T @ inputs, inputs.T @ targets
    penalty = config["penalty"] * (scatter.trace() / len(inputs)).clamp_min(1e-12)
    if steps is not None:
        scatter.add_(steps[0], alpha=config["steadiness"] * len(inputs))
        cross.add_(steps[1], alpha=config["steadiness"] * config.get("distil", 0) * len(inputs))
    scatter.diagonal().add_(penalty + 1e-6 * scatter.diagonal().mean())
    weight = torch.cholesky_solve(cross, torch.linalg.cholesky(scatter))
    if config["family"] == "cca":
        weight = weight @ _canonical(config, cross.T @ weight, targets.T @ targets)
    return weight, offset - centre @ weight


def _canonical(config: Mapping[str, Any], explained: Tensor, scatter: Tensor) -> Tensor:
    """The map that keeps a ridge prediction's best-correlated directions and reweighs them."""
    values, vectors = eigen(scatter)
    root = (values + config["whiten_floor"] * values.mean().clamp_min(1e-12)).sqrt()
    squares, directions = eigen((vectors / root).T @ explained @ (vectors / root))
    squares, directions = squares[-config["rank"] :], directions[:, -config["rank"] :]
    weights = (squares / squares.max().clamp_min(1e-12)).clamp_min(1e-3) ** ((config["power"] - 1) / 2)
    return (vectors / root) @ (directions * weights) @ directions.T @ (vectors * root).T


def step_scatter(examples: Examples, variant: str, scale: Tensor) -> tuple[Tensor, Tensor]:
    """The mean scatter of time steps around their video's mean, and its product with the CLIP frames' deviations.

    A video is one example, but each of its steps shows what changes while the captions stay the same.
    """
    clips = examples.clips
    steps, width = clips.size(variant)

    def compute() -> tuple[Tensor, Tensor]:
        videos = examples.spans.video.unique()
        videos = videos[spread(len(videos), max(1, MAX_STEPS // steps))]
        scatter, cross = scale.new_zeros(width, width), scale.new_zeros(width, examples.width)
        for block in blocks(len(videos), steps * width):
            tokens = _deviations(clips.tokens(variant, videos[block]))
            scatter.addmm_(tokens.T, tokens)
            if FRAMES in clips.store.arrays:
                frames = clips.tokens(FRAMES, videos[block])
                cross.addmm_(tokens.T, _deviations(frames[:, spaced(frames.shape[1], steps)]))
        return scatter / (len(videos) * steps), cross / (len(videos) * steps)

    scatter, cross = clips.cached(("steps", examples.key, variant), compute)
    return scatter / scale / scale[:, None], cross / scale[:, None]


def _deviations(tokens: Tensor) -> Tensor:
    return (tokens - tokens.mean(1, keepdim=True)).flatten(0, 1)


def gaussian(inputs: Tensor, landmarks: Tensor, sharpness: Tensor) -> Tensor:
    squares = inputs.square().sum(1, keepdim=True) + landmarks.square().sum(1) - 2 * inputs @ landmarks.T
    return torch.exp(-sharpness * squares.clamp_min(0))


def solve_kernel(
    config: Mapping[str, Any], inputs: Tensor, targets: Tensor, landmarks: Tensor, sharpness: Tensor
) -> tuple[Tensor, Tensor]:
    """Nystroem's method: exact while every example is a landmark, and linear in their number beyond that."""
    among = gaussian(landmarks, landmarks, sharpness)
    among.diagonal().add_(_KERNEL_JITTER + 1e-6 * len(among))
    root = torch.linalg.cholesky(among).T
    features = inputs.new_empty(len(inputs), len(landmarks))
    for block in blocks(len(inputs), len(landmarks)):
        similar = gaussian(inputs[block], landmarks, sharpness)
        features[block] = torch.linalg.solve_triangular(root, similar, upper=True, left=False)
    weight, offset = solve(config, features, targets, None)
    return torch.linalg.solve_triangular(root, weight, upper=True), offset
