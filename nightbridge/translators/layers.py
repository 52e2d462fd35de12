"""Layers that several networks use."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from nightbridge.translators.interface import Span


class Dropout(nn.Module):
    """Like nn.Dropout with the rate rounded to 1/32768, but it draws four units' lots at once, which a CPU feels."""

    def __init__(self, rate: float) -> None:
        super().__init__()
        self.cut = round(rate * 32768)

    def forward(self, x: Tensor) -> Tensor:
        if not self.training or not self.cut:
            return x
        if x.device.type != "cpu":
            return F.dropout(x, self.cut / 32768)
        lots = torch.empty(math.ceil(x.numel() / 4), dtype=torch.int64).random_().view(torch.int16)[: x.numel()]
        kept = (lots & 32767).sub_(self.cut - 1).clamp_(0, 1).view(x.shape).to(x.dtype)
        return x * kept.mul_(32768 / (32768 - self.cut))


class Block(nn.Module):
    """A residual block of two layers, normalised first."""

    def __init__(self, width: int, hidden: int, dropout: float) -> None:
        super().__init__()
        self.body = nn.Sequential(
            nn.LayerNorm(width), nn.Linear(width, hidden), nn.GELU(), Dropout(dropout), nn.Linear(hidden, width)
        )

    def forward(self, x: Tensor) -> Tensor:
        return x + self.body(x)

    def pooled(self, x: Tensor, span: Span) -> Tensor:
        """The same as `span.pool(self(x))`. The last layer is linear, so it need see only the mean."""
        return span.pool(x) + self.body[-1](span.pool(self.body[:-1](x)))
