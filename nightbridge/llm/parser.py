"""The form of a reply, and reading one. A reply is data: it is checked against the space and never run."""

import json
import math
import re
from collections.abc import Callable, Container, Iterable
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from typing import Any

from nightbridge.errors import InputError
from nightbridge.search_space.parameter import Config, Parameter
from nightbridge.search_space.space import Space, key_of
from nightbridge.study.values import fraction_of
from nightbridge.text import one_line

MAX_REPLY_CHARACTERS = 100_000
MAX_HYPOTHESIS = 600
MAX_CHANGES = 100
_OPENINGS_TRIED = 20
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


def _object(**properties: Any) -> dict[str, Any]:
    return {"type": "object", "properties": properties, "required": list(properties), "additionalProperties": False}


def _values(parameter: Parameter) -> dict[str, Any]:
    kind = type(parameter.default)
    if parameter.span is None:
        return {"type": _TYPES[kind], "enum": list(parameter.choices)}
    return {"type": _TYPES[kind], "minimum": kind(parameter.span[0]), "maximum": kind(parameter.span[1])}


def schema(parameters: Iterable[Parameter], bases: list[int | None], count: int, *, terse: bool) -> dict[str, Any]:
    """A strict schema needs every key of an object, so each change is an object of its own and replies stay short."""
    options = [_object(**{parameter.name: _values(parameter)}) for parameter in parameters]
    proposal = _object(
        hypothesis={"type": "string", **({"pattern": _SENTENCE} if terse else {"minLength": 1, "maxLength": 200})},
        base={"type": ["integer", "null"], "enum": bases},
        changes={"type": "array", "items": {"anyOf": options}, "minItems": 1, "maxItems": 2 if terse else 12},
        predicted={"type": "integer" if terse else "number", "minimum": 0, "maximum": 100},
    )
    return _object(proposals={"type": "array", "items": proposal, "minItems": count, "maxItems": count})


def _listed(reply: str) -> list[Any]:
    """The proposals, also from behind a model's thinking, a code fence or a sentence."""
    if len(reply) > MAX_REPLY_CHARACTERS:
        raise InputError(f"the reply was oversized: more than {MAX_REPLY_CHARACTERS:,} characters.")
    text = reply.rpartition("</think>")[2] if not reply.lstrip().startswith("{") else reply
    for opening in islice(re.finditer(r"\{", text), _OPENINGS_TRIED):
        with suppress(ValueError, RecursionError):
            found = json.JSONDecoder(strict=False).raw_decode(text, opening.start())[0].get("proposals")
            if isinstance(found, list) and found:
                return found
    raise InputError('the reply held no JSON object with a list of "proposals".')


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


class Reader:
    def __init__(self, space: Space, config_of: Callable[[int], Config | None]) -> None:
        self._space, self._config_of = space, config_of

    def read(self, reply: str, most: int, *tried: Container[str]) -> list[Proposal]:
        """At most `most` proposals. A configuration whose key is in any of `tried` is a repeat."""
        try:
            listed = _listed(reply)
        except InputError as error:
            return [Proposal("invalid", reason=str(error))]
        keys: set[str] = set()
        proposals = []
        for given in listed[:most]:
            proposals.append(proposal := self._one(given, (keys, *tried)))
            keys.add(key_of(proposal.config or {}))
        return proposals

    def _base(self, number: object) -> Config:
        if number is None:
            return {}
        digits = re.fullmatch(r"#?([0-9]{1,10})", str(number)) if isinstance(number, int | str) else None
        if not digits or (config := self._config_of(int(digits[1]))) is None:
            raise InputError('"base" must be the number of a listed trial, or null.')
        known = self._space.parameters  # a user's trial may lie outside the space
        return {name: known[name].nearest(value) for name, value in config.items() if name in known}

    def _one(self, given: object, tried: Iterable[Container[str]]) -> Proposal:
        if not isinstance(given, dict) or not isinstance(given.get("hypothesis"), str):
            return Proposal("invalid", reason='a proposal is an object that starts with a "hypothesis" in words.')
        hypothesis, predicted = one_line(given["hypothesis"], MAX_HYPOTHESIS), _predicted(given.get("predicted"))
        try:
            changes = _changes(given.get("changes"))
            config = self._space.validate(self._base(given.get("base")) | changes)
        except InputError as error:
            return Proposal("invalid", None, hypothesis, predicted, one_line(error, 400))
        if not any(key_of(config) in keys for keys in tried):
            return Proposal("waiting", config, hypothesis, predicted)
        idle = [name for name in changes if name not in config]
        why = f"{', '.join(idle)} cannot apply to it" if idle else "choose values that no trial has"
        return Proposal("repeated", config, hypothesis, predicted, f"this configuration was already tried: {why}.")
