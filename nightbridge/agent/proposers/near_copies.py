"""Recognising a configuration that differs from a tried one by too little to be worth a trial."""

import math
from collections.abc import Hashable

import numpy as np

from nightbridge.search_space.parameter import Config, Parameter

NEAR = 0.1  # of a number's range


class NearCopies:
    """Of one family. A near copy makes the same choices, and has every number within a tenth of its range."""

    def __init__(self, parameters: list[Parameter]) -> None:
        self._ranges = {parameter.name: parameter for parameter in parameters if parameter.span}
        self._tried: dict[Hashable, np.ndarray] = {}  # for each set of choices: trials x numbers, scaled to 0..1

    def add(self, config: Config) -> None:
        choices, numbers = self._parts(config)
        self._tried[choices] = np.vstack([self._tried.get(choices, np.empty((0, len(numbers)))), numbers])

    def __contains__(self, config: Config) -> bool:
        choices, numbers = self._parts(config)
        return choices in self._tried and bool((abs(self._tried[choices] - numbers) < NEAR).all(1).any())

    def _parts(self, config: Config) -> tuple[Hashable, np.ndarray]:
        names = sorted(config)
        choices = tuple((name, None if name in self._ranges else config[name]) for name in names)
        return choices, np.array([_scaled(self._ranges[name], config[name]) for name in names if name in self._ranges])


def _scaled(parameter: Parameter, value: float) -> float:
    assert parameter.span
    low, high = parameter.span
    if parameter.log:
        low, high, value = math.log(low), math.log(high), math.log(value)
    return (value - low) / (high - low) if high > low else 0.0
