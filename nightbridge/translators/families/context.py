"""The local, context and time-span features of Hendricks et al. 2017."""

import math
from collections.abc import Mapping
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from nightbridge.translators.interface import Span
from nightbridge.translators.layers import Dropout

USES = ["width", "dropout"]
PARAMETERS = {
    "context": {"choices": [True, False], "default": True, "off": False, "about": "read the whole video's mean too"},
    "time_span": {
        "choices": [True, False],
        "default": True,
        "off": False,
        "about": "read the span's start and end too",
    },
}
POOLED = True
DEFAULTS = {"start": "scratch", "loss": "ranking"}
COST = {"step": "inputs * width + width * width", "video": "width * outputs", "activations": "inputs + 6 * width"}


class Network(nn.Module):
    """The first layer is shared by the local and the context features."""

    def __init__(self, config: Mapping[str, Any], steps: int, inputs: int, outputs: int) -> None:
        super().__init__()
        self.context, self.time_span = config["context"], config["time_span"]
        self.shared = nn.Sequential(nn.Linear(inputs, config["width"]), nn.ReLU(), Dropout(config["dropout"]))
        self.hidden_features = config["width"] * (1 + self.context) + 2 * self.time_span

    def forward(self, tokens: Tensor, span: Span) -> Tensor:
        size = math.sqrt(tokens.shape[2])  # unit length would start the layer far below its biases
        means = [tokens[:, 0], span.video_mean] if self.context else [tokens[:, 0]]
        parts = [self.shared(size * F.normalize(mean, dim=1)) for mean in means]
        if self.time_span:
            parts.append(span.bounds.to(parts[0].dtype))
        return torch.cat(parts, 1)
