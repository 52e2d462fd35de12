"""What one branch of a translator sees of a video or a span."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from nightbridge.trials.feature_cache import FeatureCache, Spans, blocks


@dataclass(frozen=True)
class View:
    local: Tensor  # spans x width: the mean of the span's, or the sampler's, time steps
    whole: Tensor | None  # spans x width: the mean of the whole video
    tokens: Tensor | None  # spans x time x width
    weights: Tensor | None  # spans x time: each token's share of the span; None if they are equal
    bounds: Tensor | None  # spans x (start, end); None for whole videos

    def map(self, change: Callable[[Tensor], Tensor]) -> "View":
        whole, tokens = (None if part is None else change(part) for part in (self.whole, self.tokens))
        return View(change(self.local), whole, tokens, self.weights, self.bounds)

    def pool(self, tokens: Tensor) -> Tensor:
        return tokens.mean(1) if self.weights is None else (tokens * self.weights[:, :, None]).sum(1)


class Reader:
    def __init__(
        self,
        clips: FeatureCache,
        variant: str,
        sampler: str = "all",
        count: int = 0,
        *,
        tokens: bool = False,
        whole: bool = False,
    ) -> None:
        self.clips, self.variant = clips, variant
        self.steps, self.width = clips.size(variant)
        self._wants_tokens = tokens
        self._picks = clips.picks(variant, sampler, count)
        self._pooled = clips.pooled(variant, sampler, count)
        self._whole = clips.pooled(variant) if whole else None

    def view(self, spans: Spans) -> View:
        whole = None if self._whole is None else self._whole[spans.video]
        if spans.bounds is None:
            tokens = self.clips.tokens(self.variant, spans.video, self._picks) if self._wants_tokens else None
            return View(self._pooled.index_select(0, spans.video), whole, tokens, None, None)
        tokens, weights = self.clips.tokens(self.variant, spans.video), spans.weights(self.steps)
        local = (weights[:, None] @ tokens)[:, 0]
        return View(local, whole, tokens if self._wants_tokens else None, weights, spans.bounds)

    def local(self, spans: Spans) -> Tensor:
        if spans.bounds is None:
            return self._pooled[spans.video]
        return torch.cat([self.view(spans[block]).local for block in blocks(len(spans), self.steps * self.width)])
