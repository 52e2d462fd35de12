"""Damping the directions in which a scatter matrix is large."""

import torch
from torch import Tensor

from nightbridge.translators.algebra import product
from nightbridge.translators.least_squares import eigen


class Whitening:
    """One eigendecomposition, for any power and floor."""

    def __init__(self, scatter: Tensor) -> None:
        values, self._vectors = eigen(scatter)
        self._values = values / values.mean().clamp_min(1e-12)

    def matrix(self, power: float, floor: float) -> Tensor:
        """(scatter + floor x its mean eigenvalue) ^ -power, which is symmetric."""
        if power == 0:
            return torch.eye(len(self._values), device=self._values.device)
        return product(self._vectors * (self._values + floor) ** -power, self._vectors.T)
