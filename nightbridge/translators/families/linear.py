"""One trained projection of the mean over time."""

from collections.abc import Mapping
from typing import Any

from torch import Tensor, nn

POOLED = True
DEFAULTS = {"lr": 1e-4}
COST = {"video": "inputs * outputs", "activations": "inputs"}


class Network(nn.Module):
    """It has no layer of its own, only the projection that nightbridge adds."""

    def __init__(self, config: Mapping[str, Any], steps: int, inputs: int, outputs: int) -> None:
        super().__init__()
        self.hidden_features = inputs

    def forward(self, tokens: Tensor) -> Tensor:
        return tokens[:, 0]
