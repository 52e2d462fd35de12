"""Attention over the time steps, with positions."""

import math
from collections.abc import Mapping
from typing import Any, cast

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from nightbridge.translators.interface import Span
from nightbridge.translators.layers import Block, Dropout

USES = ["width", "depth", "dropout"]
PARAMETERS = {
    "blocks": {
        "choices": [0, 1],
        "default": 0,
        "limits": [0, 48],
        "off": 0,
        "about": "residual blocks before attention",
    }
}
DEFAULTS = {"start": "scratch", "width": 128}
COST = {
    "step": "inputs * width + (8 * depth + 2 * blocks) * width * width",
    "video": "width * outputs",
    "activations": "inputs + 3 * (8 * depth + 2 * blocks + 1) * width + 8 * depth * steps",
}
HEADS = 8


class Attention(nn.Module):
    """Residual self-attention, normalised first."""

    def __init__(self, width: int, dropout: float) -> None:
        super().__init__()
        self.heads = math.gcd(width, HEADS)
        self.enter = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, 3 * width))
        self.leave = nn.Sequential(nn.Linear(width, width), Dropout(dropout))

    def forward(self, x: Tensor) -> Tensor:
        query, key, value = self.enter(x).unflatten(-1, (3, self.heads, -1)).permute(2, 0, 3, 1, 4)
        if query.is_cpu and query.dtype == torch.bfloat16:  # there torch's fused attention is several times slower
            attended = (query @ key.mT / math.sqrt(query.shape[-1])).softmax(-1) @ value
        else:
            attended = F.scaled_dot_product_attention(query, key, value)
        return x + self.leave(attended.transpose(1, 2).flatten(2))


class Network(nn.Module):
    """videos x steps x inputs -> videos x width"""

    def __init__(self, config: Mapping[str, Any], steps: int, inputs: int, outputs: int) -> None:
        super().__init__()
        width, dropout = config["width"], config["dropout"]
        self.enter = nn.Linear(inputs, width)
        self.positions = nn.Parameter(0.3 * torch.randn(steps, width))
        layers: list[nn.Module] = [Block(width, width, dropout) for _ in range(config["blocks"])]
        for _ in range(config["depth"]):
            layers += [Attention(width, dropout), Block(width, 2 * width, dropout)]
        self.layers, self.hidden_features = nn.Sequential(*layers), width

    def forward(self, tokens: Tensor, span: Span) -> Tensor:
        steps = self.enter(tokens)
        steps = steps + self.positions[: tokens.shape[1]].to(steps.dtype)  # so that bfloat16 stays bfloat16
        last = cast(Block, self.layers[-1])
        return last.pooled(self.layers[:-1](steps), span)
