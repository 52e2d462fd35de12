"""One parameter: its values, when it applies, and how a value from a user or an LLM is read."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from nightbridge.errors import InputError
from nightbridge.text import one_line

Value = str | bool | int | float
Config = dict[str, Any]
_WORDS = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}


def spelled(value: object) -> str:
    if isinstance(value, bool):
        return str(value).lower()
    return f"{value:g}" if isinstance(value, float) else str(value)


@dataclass(frozen=True)
class Parameter:
    """It has `choices` or a `span`. The type of `default` is the type of its values."""

    name: str
    default: Value
    about: str
    choices: tuple[Value, ...] = ()
    span: tuple[float, float] | None = None
    log: bool = False
    limits: tuple[float, float] | None = None  # how far a study may widen a number
    when: Mapping[str, tuple[Value, ...]] = field(default_factory=dict)  # every condition must hold
    needs: tuple[str, ...] = ()  # it does nothing unless one of these is other than 0
    off: Value | None = None  # the value that switches a part of the model off

    def applies(self, config: Mapping[str, Any]) -> bool:
        return all(name in config and config[name] in values for name, values in self.when.items())

    def is_idle(self, config: Mapping[str, Any]) -> bool:
        return bool(self.needs) and not any(config.get(name) for name in self.needs)

    @property
    def is_fixed(self) -> bool:
        return len(self.choices) == 1

    def describe(self) -> str:
        if self.span is None:
            return "|".join(map(spelled, self.choices))
        return f"{self.span[0]:g}..{self.span[1]:g}" + (" log" if self.log else "")

    def widest(self) -> Parameter:
        return replace(self, choices=(), span=self.limits) if self.limits else self

    def holds(self, value: Value) -> bool:
        if self.span is None:
            return value in self.choices
        return not isinstance(value, str) and self.span[0] <= value <= self.span[1]

    def read(self, given: object) -> Value:
        """`given` as one of this parameter's values. Text is accepted for any kind, in any letter case."""
        text = str(given).strip().lower()
        value: Value | None
        if isinstance(self.default, bool):
            value = _WORDS.get(text)
        elif isinstance(self.default, str):
            value = next((choice for choice in self.choices if str(choice).lower() == text), None)
        else:
            try:
                number = float(text)
                value = number if isinstance(self.default, float) else int(number) if number.is_integer() else None
            except ValueError:
                value = None
        if value is None or not self.holds(value):
            kind = "one of" if self.span is None else "a whole number in" if isinstance(self.default, int) else "in"
            raise InputError(f"{self.name} must be {kind} {self.describe()}, not {one_line(given, 40)!r}")
        return value

    def nearest(self, value: Value) -> Value:
        """The allowed value closest to `value`. Floats keep three digits, so that near-repeats are repeats."""
        if self.span is not None:
            number = round(float(value)) if isinstance(self.default, int) else float(f"{value:.3g}")
            return type(self.default)(min(max(number, self.span[0]), self.span[1]))
        if value in self.choices:
            return value
        if isinstance(value, str):
            return self.choices[0]
        return min(self.choices, key=lambda choice: abs(float(choice) - value))

    def draw(self, rng: np.random.Generator) -> Value:
        if self.span is None:
            return self.choices[rng.integers(len(self.choices))]
        low, high = self.span
        if isinstance(self.default, int):
            low, high = low - 0.49, high + 0.49
        return self.nearest(
            math.exp(rng.uniform(math.log(low), math.log(high))) if self.log else rng.uniform(low, high)
        )

    def adjusted(self, given: object) -> Parameter:
        """This parameter as a study file sets it: one value, a list of values, or {low, high}."""
        widest = self.widest()
        if isinstance(given, Mapping):
            if self.limits is None or not given or not set(given) <= {"low", "high"}:
                forms = "a value, a list or {low: ..., high: ...}" if self.limits else f"a list from {self.describe()}"
                raise InputError(f"{self.name} takes {forms}")
            usual = self.span or (min(self.choices), max(self.choices))
            low, high = (float(widest.read(given.get(end, usual[i]))) for i, end in enumerate(("low", "high")))
            if low > high:
                raise InputError(f"{self.name} has low {low:g} above high {high:g}")
            if low == high:
                return self.adjusted(low)
            changed = replace(self, choices=(), span=(low, high), log=self.log and low > 0)
        else:
            values = given if isinstance(given, list | tuple) else [given]
            if not values:
                raise InputError(f"{self.name} needs at least one value from {widest.describe()}")
            changed = replace(self, choices=tuple(dict.fromkeys(map(widest.read, values))), span=None)
        return replace(changed, default=changed.nearest(self.default))
