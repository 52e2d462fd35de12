"""`--where`: a test like `family=ridge` or `t2v_r1>=30%`, as SQL. The page's filter.js gives it the same meaning."""

import difflib
import operator
import re
from collections.abc import Sequence
from typing import Any

from sqlalchemy import ColumnElement, func, or_, select

from nightbridge.db.record import T
from nightbridge.errors import InputError
from nightbridge.evaluation.metrics import is_fraction
from nightbridge.report.overview import Overview
from nightbridge.text import one_line

LONGEST_TEST = 500
NUMBER_FIELDS = {"trial": T.number, "score": T.score, "seconds": T.seconds}
WORD_FIELDS = {"source": T.source, "arm": T.arm, "status": T.status}
_ORDERINGS = {"<=": operator.le, ">=": operator.ge, "<": operator.lt, ">": operator.gt}
_TEST = re.compile(r"([^<>=!]+)(<=|>=|!=|==?|<|>)([^<>=]+)")
_SAME_NUMBER = 1e-12


def known(given: str, names: Sequence[str], flag: str) -> str:
    """The name that `given` spells, in any letter case."""
    by_case = {name.lower(): name for name in names}
    if found := by_case.get(given.strip().lower()):
        return found
    close = difflib.get_close_matches(given[:50].lower(), names, 1)
    hint = f"Did you mean {close[0]}? " if close else ""
    raise InputError(f"{flag} does not know {one_line(given, 40)!r}. {hint}Choose from {', '.join(names)}.")


def sql_value(name: str, holder: ColumnElement[Any] = T.metrics) -> ColumnElement[Any]:
    """A trial's own field, or a key of one of its JSON columns. SQLite reads these far faster than Python does."""
    fields = NUMBER_FIELDS | WORD_FIELDS
    if name in fields:
        return fields[name]
    pairs = func.json_each(holder).table_valued("key", "value")
    return select(pairs.c.value).where(pairs.c.key == name).scalar_subquery()


def is_share(view: Overview, name: str) -> bool:
    """Whether tables show it in per cent, so that a value above 1 means per cent too."""
    return name == "score" or (name in view.all_metrics and is_fraction(name))


def sql_test(view: Overview, test: str) -> ColumnElement[bool]:
    """A trial that lacks the parameter or metric passes `!=` alone."""
    parts = _TEST.fullmatch(test) if len(test) <= LONGEST_TEST else None
    if not parts:
        raise InputError(f"--where takes a test like family=ridge or 't2v_r1>=30%', not {one_line(test, 60)!r}.")
    name = known(parts[1], [*view.parameters, *view.all_metrics, *NUMBER_FIELDS, *WORD_FIELDS], "--where")
    sign, given = parts[2], parts[3]
    parameter = view.parameters.get(name)
    found = sql_value(name, T.config if parameter else T.metrics)
    is_word = name in WORD_FIELDS or (parameter is not None and isinstance(parameter.default, str | bool))
    if sign in _ORDERINGS:
        if is_word:
            raise InputError(f"--where: {name} is not a number, so test it with = or !=.")
        return _ORDERINGS[sign](found, _number(view, name, given.strip()))
    matches = []
    for text in map(str.strip, given.split(",")):
        if not is_word:
            matches.append(func.abs(found - _number(view, name, text)) < _SAME_NUMBER)
        elif parameter is None or name == "variant":
            matches.append(func.lower(found) == text.lower())
        else:
            matches.append(found == parameter.read(text))
    return or_(*matches).is_not(True) if sign == "!=" else or_(*matches)


def _number(view: Overview, name: str, text: str) -> float:
    try:
        value = float(text.removesuffix("%"))
    except ValueError:
        raise InputError(f"--where: {name} needs a number, not {one_line(text, 40)!r}.") from None
    in_per_cent = text.endswith("%") or (is_share(view, name) and value > 1)
    return value / 100 if in_per_cent else value
