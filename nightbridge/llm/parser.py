"""The form of a proposal, and checking one against the space."""

import math
import re
from collections.abc import Callable, Container, Iterable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from nightbridge.errors import InputError
from nightbridge.search_space.parameter import Config, Parameter
from nightbridge.search_space.space import Space
from nightbridge.study.values import fraction_of
from nightbridge.text import one_line

MAX_HYPOTHESIS = 600
MAX_CHANGES = 100
_SENTENCE = "^[A-Z][a-z]{0,11}( [a-z0-9_]{1,14}){4,13}[.]$"  # left free, a tiny model writes dots or never ends
_TYPES = {bool: "boolean", int: "integer", float: "number", str: "string"}


@dataclass
class Proposal:
    """A row of the proposals table."""

    status: str  # waiting, invalid or repeated
    config: Config | None = None
    hypothesis: str | None = None
    predicted: float | None = None
    reason: str | None = None
    base: int | None = None


def _object(**properties: Any) -> dict[str, Any]:
    return {"type": "object", "properties": properties, "required": list(properties), "additionalProperties": False}


def _values(parameter: Parameter) -> dict[str, Any]:
    kind = type(parameter.default)
    if parameter.span is None:
        return {"type": _TYPES[kind], "enum": list(parameter.choices)}
    return {"type": _TYPES[kind], "minimum": kind(parameter.span[0]), "maximum": kind(parameter.span[1])}


def schema(
    parameters: Iterable[Parameter], bases: list[int | None] | None, count: int, *, terse: bool
) -> dict[str, Any]:
    """A strict schema needs every key of an object, so each change is an object of its own and replies stay short."""
    options = [_object(**{parameter.name: _values(parameter)}) for parameter in parameters]
    proposal = _object(
        hypothesis={"type": "string", **({"pattern": _SENTENCE} if terse else {"minLength": 1, "maxLength": 400})},
        base={"type": ["integer", "null"], **({"enum": bases} if bases else {})},
        changes={"type": "array", "items": {"anyOf": options}, "minItems": 1, "maxItems": 2 if terse else 24},
        predicted={"type": "integer" if terse else "number", "minimum": 0, "maximum": 100},
    )
    proposals = {"type": "array", "items": proposal, "minItems": count, "maxItems": count}
    return _object(proposals=proposals) if terse else _object(notebook={"type": "string"}, proposals=proposals)


def _changes(given: object) -> dict[str, object]:
    parts: list[Any] = given if isinstance(given, list) else [given]
    if not all(isinstance(part, dict) for part in parts) or sum(map(len, parts)) > MAX_CHANGES:
        raise InputError('"changes" must be a list like [{"name": value}].')
    changes = {name.strip().lower(): value for part in parts for name, value in part.items()}
    if any(isinstance(value, list | dict) for value in changes.values()):
        raise InputError("a change takes one plain value.")
    return changes


def _predicted(given: object) -> float | None:
    """A prediction that cannot be read is left out of the record; it does not make a configuration wrong."""
    with suppress(ValueError):
        if isinstance(given, int | float | str) and math.isfinite(fraction := fraction_of(given)):
            return fraction
    return None


def _declaration(parameter: Parameter) -> tuple[object, ...]:
    return parameter.name, parameter.default, parameter.choices, parameter.span


class ProposalParser:
    """Turns the objects of a reply into rows of `proposals`. `config_of` gives a trial that the LLM may build on."""

    def __init__(self, space: Space, config_of: Callable[[int], Config | None]) -> None:
        self._space, self._config_of = space, config_of

    def read(self, listed: Iterable[object], *tried: Container[str]) -> list[Proposal]:
        """A configuration whose key is in any of `tried`, or earlier in the list, is a repeat."""
        keys: set[str] = set()
        proposals = []
        for given in listed:
            proposals.append(proposal := self._one(given, (keys, *tried)))
            if proposal.config:
                keys.add(self._space.key(proposal.config))
        return proposals

    def _base(self, given: object) -> tuple[int | None, Config]:
        if given is None:
            return None, {}
        digits = re.fullmatch(r"#?([0-9]{1,10})", str(given)) if isinstance(given, int | str) else None
        if not digits or (config := self._config_of(int(digits[1]))) is None:
            raise InputError('"base" must be the number of a listed trial, or null.')
        return int(digits[1]), config

    def _changed(self, base: Config, changes: dict[str, object]) -> Config:
        """Another family takes those of the base's values that it declares in the same way and does not set itself."""
        named = changes.get("family") or base.get("family")
        family = self._space.family(self._space.validate({"family": named})["family"])
        parameters = {parameter.name: parameter for parameter in self._space.of_family(family.name)}
        kept = set(base) & set(parameters)
        if base and base["family"] != family.name:
            theirs = {_declaration(parameter) for parameter in self._space.of_family(base["family"])}
            kept = {name for name in kept if _declaration(parameters[name]) in theirs} - set(family.defaults)
        values = {name: parameters[name].nearest(base[name]) for name in kept}  # a user's may lie outside the space
        return self._space.validate(values | changes | {"family": family.name})

    def _one(self, given: object, tried: Iterable[Container[str]]) -> Proposal:
        if not isinstance(given, dict) or not isinstance(given.get("hypothesis"), str):
            return Proposal("invalid", reason='a proposal is an object that starts with a "hypothesis" in words.')
        hypothesis, predicted = one_line(given["hypothesis"], MAX_HYPOTHESIS), _predicted(given.get("predicted"))
        try:
            changes = _changes(given.get("changes"))
            base, values = self._base(given.get("base"))
            config = self._changed(values, changes)
        except InputError as error:
            return Proposal("invalid", None, hypothesis, predicted, one_line(error, 400))
        if not any(self._space.key(config) in keys for keys in tried):
            return Proposal("waiting", config, hypothesis, predicted, base=base)
        idle = [name for name in changes if name not in config]
        why = f"{', '.join(idle)} cannot apply to it" if idle else "choose values that no trial has"
        return Proposal(
            "repeated", config, hypothesis, predicted, f"this configuration was already tried: {why}.", base
        )
