"""Residual blocks, for each time step or after pooling."""

from collections.abc import Mapping
from typing import Any, cast

from torch import Tensor, nn

from nightbridge.translators.interface import Span
from nightbridge.translators.layers import Block

USES = ["width", "depth", "dropout"]
PARAMETERS = {
    "per_token": {"choices": [True, False], "default": False, "off": False, "about": "residual blocks before pooling"}
}
POOLED = "not per_token"
COST = {
    "step": "inputs * width + 2 * depth * width * width",
    "video": "width * outputs",
    "activations": "inputs + 3 * (2 * depth + 1) * width",
}


class Network(nn.Module):
    """videos x steps x inputs -> videos x width"""

    def __init__(self, config: Mapping[str, Any], steps: int, inputs: int, outputs: int) -> None:
        super().__init__()
        width = self.hidden_features = config["width"]
        layers = [Block(width, width, config["dropout"]) for _ in range(config["depth"])]
        self.layers = nn.Sequential(nn.Linear(inputs, width), *layers)

    def forward(self, tokens: Tensor, span: Span) -> Tensor:
        last = cast(Block, self.layers[-1])
        return last.pooled(self.layers[:-1](tokens), span)
