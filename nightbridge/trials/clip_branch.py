"""The appearance side of a fused model: the mean of CLIP's own frames, through linear maps that take no epochs."""

from collections.abc import Mapping
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from nightbridge.blocks import blocks
from nightbridge.features.store import FRAMES
from nightbridge.translators.algebra import product
from nightbridge.translators.least_squares import centred
from nightbridge.trials.batch_loader import span_means
from nightbridge.trials.branch import present, times
from nightbridge.trials.extras import fit_map
from nightbridge.trials.feature_cache import FeatureCache, Spans
from nightbridge.trials.heads import Tensors
from nightbridge.trials.training_set import TrainingSet

_RIDGE_PENALTY = 2.5
_RIDGE_WHITENING = 0.6  # the power for its targets, the captions


class ClipBranch:
    """With none of the `clip_` parameters, it is untrained CLIP."""

    def __init__(self, config: Mapping[str, Any], features: FeatureCache) -> None:
        self._config, self._features = config, features
        self._offset = torch.zeros(1, device=features.device)
        self._damping: Tensor | None = None  # `clip_damp` and `clip_ridge` as one matrix
        self._query_side: Tensor | None = None

    def fit(self, training_set: TrainingSet) -> None:
        config = self._config
        self._offset = config.get("clip_centre", 0) * F.normalize(training_set.frame_mean, dim=1).mean(0)
        if power := config.get("clip_damp"):
            self._damping = training_set.frame_whitening.matrix(power, 1)
        if share := config.get("clip_ridge"):
            towards = self._towards_captions(training_set, share)
            self._damping = towards if self._damping is None else product(self._damping, towards)
        if power := config.get("clip_whiten"):
            self._query_side = training_set.whitening(power, config["whiten_floor"])

    def vectors(self, spans: Spans) -> Tensor:
        """spans x CLIP's width"""
        return times(F.normalize(times(self._frames(spans), self._query_side), dim=1), self._query_side)

    def tensors(self) -> Tensors:
        return present({"offset": self._offset, "damping": self._damping, "query_side": self._query_side})

    def restore(self, tensors: Tensors) -> None:
        self._offset, self._query_side = tensors["offset"], tensors.get("query_side")
        self._damping = tensors.get("damping")

    def _frames(self, spans: Spans) -> Tensor:
        if sharpness := self._config.get("clip_distinct"):
            means = _distinct_means(self._features, sharpness)[spans.video]
        else:
            means = span_means(self._features, FRAMES, spans)
        return times(F.normalize(means, dim=1) - self._offset, self._damping)

    def _towards_captions(self, training_set: TrainingSet, share: float) -> Tensor:
        """width x width: the identity, blended with a ridge from the training videos' frames to their captions."""
        captions = F.normalize(centred(F.normalize(training_set.caption_mean, dim=1)), dim=1)
        captions = product(captions, training_set.whitening(_RIDGE_WHITENING, self._config["whiten_floor"]))
        fitted = fit_map(self._frames(training_set.spans), captions, _RIDGE_PENALTY)
        identity = torch.eye(len(fitted), device=fitted.device)
        return identity.lerp(fitted * (identity.norm() / fitted.norm().clamp_min(1e-12)), share)


def _distinct_means(features: FeatureCache, sharpness: float) -> Tensor:
    """videos x width, of any length. Frames that look alike share one vote, so a short shot counts like a long one."""
    steps, width = features.size(FRAMES)

    def compute() -> Tensor:
        videos, means = torch.arange(len(features.store.videos)), []
        for block in blocks(len(videos), steps * max(steps, width)):
            frames = features.tokens(FRAMES, videos[block])
            lookalikes = (sharpness * (frames @ frames.mT - 1)).exp().sum(2, keepdim=True)
            means.append((frames / lookalikes.clamp_min(1)).sum(1))
        return torch.cat(means)

    return features.cached(("distinct", sharpness), compute)
