"""What one branch of a translator sees of a video or a span."""

from collections.abc import Hashable, Mapping
from typing import Any

import torch
from torch import Tensor

from nightbridge.blocks import blocks
from nightbridge.search_space.family import Family
from nightbridge.translators.interface import Batch, Span
from nightbridge.trials.feature_cache import FeatureCache, Spans


class BatchLoader:
    """One array, through the sampler, standardised, in the form that a family reads."""

    def __init__(self, features: FeatureCache, variant: str, family: Family, config: Mapping[str, Any]) -> None:
        self.features, self.variant, self.takes_span = features, variant, family.takes_span
        self.sampling = config.get("sampler", "all"), config.get("tokens", 0)
        self.reads_tokens = family.reads_tokens(config)
        self.stored_steps, self.width = features.size(variant)
        self.picks = features.picks(variant, *self.sampling)
        kept = self.stored_steps if self.picks is None else self.picks.shape[1]
        self.steps = kept if self.reads_tokens else 1
        self._pooled = features.pooled(variant, *self.sampling)
        self._video_means = features.pooled(variant) if self.takes_span else None
        self.mean: Tensor | None = None  # of each input feature in training, if they are standardised
        self.scale: Tensor | None = None

    def raw_means(self, spans: Spans) -> Tensor:
        """spans x width, not standardised."""
        return self._pooled[spans.video] if spans.bounds is None else span_means(self.features, self.variant, spans)

    def standardise_like(self, spans: Spans, key: Hashable) -> None:
        """Take each feature's mean and deviation from these training examples, which `key` names."""

        def compute() -> tuple[Tensor, Tensor]:
            means = self.raw_means(spans)
            centre = means.mean(0)
            deviation = ((means - centre).square_().sum(0) / (len(means) - 1)).sqrt()  # quicker than `std`
            return centre, torch.where(deviation > 1e-6 * deviation.max(), deviation, 1)

        self.mean, self.scale = self.features.cached(("standard", key, self.variant, self.sampling), compute)

    def standardised(self, x: Tensor) -> Tensor:
        if self.mean is None or self.scale is None:
            return x
        return torch.addcmul(-self.mean / self.scale, x, 1 / self.scale)

    def batch(self, spans: Spans) -> Batch:
        weights = None
        if spans.bounds is None:
            means = self._pooled.index_select(0, spans.video)
            tokens = self.features.tokens(self.variant, spans.video, self.picks) if self.reads_tokens else None
        else:
            tokens = self.features.tokens(self.variant, spans.video)
            weights = step_shares(spans.bounds, self.stored_steps)
            means = (weights[:, None] @ tokens)[:, 0]
            if self.reads_tokens and not self.takes_span:
                tokens = zoomed(tokens, spans.bounds)
        means = self.standardised(means)
        tokens = self.standardised(tokens) if tokens is not None and self.reads_tokens else means[:, None]
        if self._video_means is None:
            return Batch(tokens, means)
        bounds = whole_bounds(means) if spans.bounds is None else spans.bounds
        video_mean = self.standardised(self._video_means[spans.video])
        return Batch(tokens, means, Span(video_mean, bounds, weights if self.reads_tokens else None))


def whole_bounds(rows: Tensor) -> Tensor:
    """(0, 1) for each row."""
    return torch.arange(2.0, device=rows.device).expand(len(rows), 2)


def step_shares(bounds: Tensor, steps: int) -> Tensor:
    """... x (start, end) -> ... x steps: each time step's share of the span."""
    edges = torch.linspace(0, 1, steps + 1, device=bounds.device)
    covered = torch.minimum(bounds[..., 1:], edges[1:]) - torch.maximum(bounds[..., :1], edges[:-1])
    covered = covered.clamp_min(0) + 1e-9
    return covered / covered.sum(-1, keepdim=True)


def zoomed(tokens: Tensor, bounds: Tensor) -> Tensor:
    """Each span as a video of its own, with as many time steps as the whole one."""
    steps = tokens.shape[1]
    edges = torch.lerp(bounds[:, :1], bounds[:, 1:], torch.linspace(0, 1, steps + 1, device=bounds.device))
    return step_shares(torch.stack([edges[:, :-1], edges[:, 1:]], -1), steps) @ tokens


def span_means(features: FeatureCache, variant: str, spans: Spans) -> Tensor:
    """spans x width: the mean of the time steps that each covers."""
    if spans.bounds is None:
        return features.pooled(variant)[spans.video]
    steps, width = features.size(variant)
    parts = [
        step_shares(spans.bounds[block], steps)[:, None] @ features.tokens(variant, spans.video[block])
        for block in blocks(len(spans), steps * width)
    ]
    return torch.cat(parts)[:, 0]
