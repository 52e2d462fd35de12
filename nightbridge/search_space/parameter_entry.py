"""One entry of a family's PARAMETERS, as a Parameter."""

import math
import re
from dataclasses import replace
from typing import Any

from nightbridge.errors import InputError
from nightbridge.search_space.parameter import Parameter
from nightbridge.text import one_line

MAX_CHOICES = 200
_KEYS = ("choices", "low", "high", "log", "default", "about", "limits", "when", "off")
_ANY_NUMBER = (-1e12, 1e12)


def read_entry(name: str, entry: Any, above: dict[str, Parameter]) -> Parameter:
    """`above` holds the parameters that its condition may name."""
    if not isinstance(entry, dict) or ("choices" in entry) == ("low" in entry and "high" in entry):
        raise InputError('write {"choices": [...], "default": ...} or {"low": ..., "high": ..., "default": ...}')
    if unknown := [key for key in entry if key not in _KEYS]:
        raise InputError(f"unknown key {one_line(unknown[0], 40)!r}; allowed: {', '.join(_KEYS)}")
    if "default" not in entry:
        raise InputError("it needs a default")
    values = entry["choices"] if "choices" in entry else [entry["low"], entry["high"]]
    if not isinstance(values, list | tuple) or not 1 <= len(values) <= MAX_CHOICES:
        raise InputError(f"choices is a list of 1 to {MAX_CHOICES} values")
    kind = _kind_of([*values, entry["default"]], is_range="choices" not in entry)
    about, log = one_line(entry.get("about", ""), 200), bool(entry.get("log"))
    parameter = Parameter(name, kind(entry["default"]), about, log=log, when=_conditions(entry.get("when", {}), above))
    if kind in (int, float):
        limits = entry.get("limits", _ANY_NUMBER)
        if not isinstance(limits, list | tuple) or len(limits) != 2 or not _kind_of(list(limits), is_range=True):
            raise InputError("limits is [lowest, highest]")
        parameter = replace(parameter, limits=(min(limits[0], *values), max(limits[1], *values)))
    if "choices" in entry or values[0] == values[1]:
        parameter = replace(parameter, choices=tuple(dict.fromkeys(map(kind, values))))
    elif values[0] > values[1] or (log and values[0] <= 0):
        raise InputError("low must be below high, and with log above 0")
    else:
        parameter = replace(parameter, span=(values[0], values[1]))
    if not parameter.holds(parameter.default):
        raise InputError(f"its default, {parameter.default!r}, is not in {parameter.describe()}")
    return replace(parameter, off=parameter.widest().read(entry["off"])) if "off" in entry else parameter


def _kind_of(values: list[Any], *, is_range: bool) -> type:
    """Whole numbers make a whole-number parameter, except for the range 0 to 1, which is a share."""
    kinds = set(map(type, values))
    if kinds <= {int, float} and all(abs(value) <= _ANY_NUMBER[1] and math.isfinite(value) for value in values):
        is_share = is_range and values[:2] == [0, 1]
        return int if kinds == {int} and not is_share else float
    if not is_range and kinds == {bool}:
        return bool
    if not is_range and kinds == {str} and all(re.fullmatch(r"[\w.+-]{1,60}", value) for value in values):
        return str
    raise InputError("a range is of numbers" if is_range else "choices are all numbers, all words or True and False")


def _conditions(given: Any, above: dict[str, Parameter]) -> dict[str, tuple[Any, ...]]:
    if not isinstance(given, dict) or not all(name in above and above[name].choices for name in given):
        raise InputError('when is like {"kind": ["a", "b"]}, and names parameters with choices above this one')
    listed = {name: values if isinstance(values, list | tuple) else [values] for name, values in given.items()}
    return {name: tuple(map(above[name].read, values)) for name, values in listed.items()}


def in_place_of(supplied: Parameter, own: Parameter) -> Parameter:
    """The trainer reads this one too, so it keeps the trainer's type and limits."""
    given = {"low": own.span[0], "high": own.span[1]} if own.span else list(own.choices)
    adjusted = supplied.adjusted(given)
    return replace(adjusted, default=adjusted.read(own.default), log=own.log, when={})
