"""One path from an array into CLIP's space: standardise, translate, normalise, whiten."""

from collections.abc import Mapping
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from nightbridge.search_space.cost import MAX_LANDMARKS, reads_tokens
from nightbridge.trials import closed_forms
from nightbridge.trials.examples import Examples
from nightbridge.trials.feature_cache import FeatureCache, spread
from nightbridge.trials.networks import NETWORKS
from nightbridge.trials.reader import Reader, View

_START_SIZE = 0.5  # of a closed form's outputs when a network joins it: about that of a new layer's
_BUFFERS = ("mean", "scale", "landmarks", "sharpness", "weight", "offset", "query_side")


class Branch(nn.Module):
    """Its buffers are empty until it is fitted, and those that its configuration has no use for stay so."""

    mean: Tensor
    scale: Tensor
    landmarks: Tensor
    sharpness: Tensor
    weight: Tensor  # the closed form
    offset: Tensor
    query_side: Tensor  # the whitening of queries, folded into the video's vector

    def __init__(self, config: Mapping[str, Any], variant: str, steps: int, inputs: int, outputs: int) -> None:
        super().__init__()
        self.config, self.variant = config, variant
        for name in _BUFFERS:
            self.register_buffer(name, torch.empty(0))
        kind = NETWORKS.get(config["family"])
        self.network = kind(config, steps, inputs) if kind else None
        self.projection = nn.Linear(self.network.width, outputs) if self.network else None

    def reader(self, clips: FeatureCache) -> Reader:
        config = self.config
        sampling = config.get("sampler", "all"), config.get("tokens", 0)
        return Reader(clips, self.variant, *sampling, tokens=reads_tokens(config), whole=config.get("context", False))

    def _standardised(self, x: Tensor) -> Tensor:
        return torch.addcmul(-self.mean / self.scale, x, 1 / self.scale) if self.scale.numel() else x

    def forward(self, view: View) -> Tensor:
        """Unit vectors, in the whitened space where losses are taken."""
        view = view.map(self._standardised)
        outputs = []
        if self.weight.numel():
            x = view.local
            x = closed_forms.gaussian(x, self.landmarks, self.sharpness) if self.landmarks.numel() else x
            outputs.append(torch.addmm(self.offset, x, self.weight))
        if self.network is not None and self.projection is not None:
            outputs.append(self.projection(self.network(view)))
        return F.normalize(sum(outputs[1:], outputs[0]).float(), dim=1)

    def towards_queries(self, x: Tensor) -> Tensor:
        """Queries into the whitened space, or outputs out of it: the matrix is symmetric."""
        return x @ self.query_side if self.query_side.numel() else x

    @torch.no_grad()
    def fit(self, reader: Reader, examples: Examples) -> None:
        """Everything that takes no gradient steps."""
        config, inputs = self.config, reader.local(examples.spans)
        if config["standardise"]:
            deviation = inputs.std(0)
            self.mean, self.scale = inputs.mean(0), torch.where(deviation > 1e-6 * deviation.max(), deviation, 1)
            inputs = self._standardised(inputs)
        if power := config["whiten"] + config["whiten_query"]:
            self.query_side = examples.whitening(power, config["whiten_floor"])
        if "penalty" not in config:
            return
        targets = examples.targets(config)
        targets = targets - targets.mean(0) if config["centre"] else targets
        weight, offset = self._solve(examples, inputs, targets)
        whitening = examples.whitening(config["whiten"], config["whiten_floor"])
        self.weight, self.offset = weight @ whitening, offset @ whitening
        if self.projection is not None:
            size = torch.addmm(self.offset, inputs, self.weight).square().mean().sqrt().clamp_min(1e-12) / _START_SIZE
            self.weight, self.offset = self.weight / size, self.offset / size
            self.projection.weight.zero_()
            self.projection.bias.zero_()

    def _solve(self, examples: Examples, inputs: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
        config = self.config
        if config["family"] == "kernel":
            self.landmarks = inputs[spread(len(inputs), MAX_LANDMARKS)]
            self.sharpness = config["gamma"] / inputs.var(0).sum().clamp_min(1e-12)[None]
            return closed_forms.solve_kernel(config, inputs, targets, self.landmarks, self.sharpness)
        steps = None
        if config.get("steadiness"):
            scale = self.scale if self.scale.numel() else torch.ones_like(inputs[0])
            steps = closed_forms.step_scatter(examples, self.variant, scale)
        return closed_forms.solve(config, inputs, targets, steps)


class ClipBranch(Branch):
    """The mean of CLIP's own frames, untrained."""

    def __init__(self, config: Mapping[str, Any], variant: str, steps: int, inputs: int, outputs: int) -> None:
        kept = {name: config.get(name, 0.0) for name in ("clip_centre", "clip_whiten", "whiten_floor")}
        super().__init__({"family": "clip", **kept}, variant, steps, inputs, outputs)

    def forward(self, view: View) -> Tensor:
        return F.normalize(self.towards_queries(F.normalize(view.local, dim=1) - self.offset), dim=1)

    def fit(self, reader: Reader, examples: Examples) -> None:
        self.offset = self.config["clip_centre"] * F.normalize(examples.frame_mean, dim=1).mean(0)
        if power := self.config["clip_whiten"]:
            self.query_side = examples.whitening(power, self.config["whiten_floor"])
