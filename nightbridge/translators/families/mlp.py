"""Hidden layers, plain or gated, on the mean over time."""

from collections.abc import Mapping
from typing import Any

from torch import Tensor, nn

from nightbridge.translators.layers import Dropout

USES = ["width", "depth", "dropout"]
PARAMETERS = {"gated": {"choices": [True, False], "default": False, "off": False, "about": "gated hidden layers"}}
POOLED = True
COST = {
    "step": "(inputs * width + (depth - 1) * width * width) * (1 + gated)",
    "video": "width * outputs",
    "activations": "inputs + 3 * depth * width",
}


class Network(nn.Module):
    """videos x 1 x inputs -> videos x width"""

    def __init__(self, config: Mapping[str, Any], steps: int, inputs: int, outputs: int) -> None:
        super().__init__()
        width, gated = config["width"], config["gated"]
        layers: list[nn.Module] = []
        for layer in range(config["depth"]):
            layers.append(nn.Linear(width if layer else inputs, 2 * width if gated else width))
            layers += [nn.GLU() if gated else nn.GELU(), Dropout(config["dropout"])]
        self.layers, self.hidden_features = nn.Sequential(*layers), width

    def forward(self, tokens: Tensor) -> Tensor:
        return self.layers(tokens[:, 0])
