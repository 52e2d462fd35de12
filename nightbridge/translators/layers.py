"""Layers that several networks use."""

from functools import lru_cache

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from nightbridge.translators.interface import Span

_MASK_STARTS = 1 << 19


class Dropout(nn.Module):
    """Like nn.Dropout. Drawing a lot for each unit is slow on a CPU, so a mask is a random stretch of a long one."""

    def __init__(self, rate: float) -> None:
        super().__init__()
        self.rate = rate

    def forward(self, x: Tensor) -> Tensor:
        if not self.training or not self.rate:
            return x
        if x.device.type != "cpu":
            return F.dropout(x, self.rate)
        start = int(torch.randint(_MASK_STARTS, ()))
        return x * _long_mask(self.rate, x.numel(), x.dtype)[start : start + x.numel()].view(x.shape)


@lru_cache(8)
def _long_mask(rate: float, units: int, dtype: torch.dtype) -> Tensor:
    """Always the same, so that only the starts depend on a trial's seed."""
    lots = np.random.default_rng(0).random(units + _MASK_STARTS, np.float32)
    return torch.from_numpy(lots >= rate).to(dtype) / (1 - rate)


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
