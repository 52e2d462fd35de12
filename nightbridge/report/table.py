"""The leaderboard as data: which trials, in what order, with which keys."""

import csv
import difflib
import io
import operator
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from sqlalchemy import ColumnElement, case, func, or_, select

from nightbridge.db.record import BEST_FIRST, T, read_run
from nightbridge.db.rows import FINISHED, Trial
from nightbridge.errors import InputError
from nightbridge.evaluation.metrics import is_fraction
from nightbridge.report.overview import Overview
from nightbridge.text import one_line, spreadsheet_cell

if TYPE_CHECKING:
    import pandas as pd

Entry = dict[str, Any]
DEFAULT_TOP = 20
LONGEST_TEST = 500
COLUMNS = ["trial", "status", "arm", "source", "score", "meets_thresholds", "seconds", "winner", "tied_with_winner"]
COLUMNS += ["interrupted", "error", "split", "pool", "notes"]
_OWN_FIELDS = {"trial": "number", "score": "score", "seconds": "seconds"}
_COMPARISONS = {"<=": operator.le, ">=": operator.ge, "<": operator.lt, ">": operator.gt}
_CONDITION = re.compile(r"([^<>=!]+)(<=|>=|!=|==?|<|>)([^<>=]+)")
_BY_STATUS = case({"complete": 0, "pruned": 1, "failed": 3}, value=T.status, else_=2)


@dataclass(frozen=True)
class Selection:
    everything: bool = False  # every status, and no limit unless `top` sets one
    top: int | None = None
    sort: str | None = None
    where: Sequence[str] = ()
    arm: str | None = None
    source: str | None = None
    status: str | None = None
    meets: bool = False


def smaller_is_better(name: str) -> bool:
    return "_rank" in name or name in ("hubness", "collapse", "seconds", "trial")


def _value(name: str, holder: ColumnElement[Any] = T.metrics) -> ColumnElement[Any]:
    """A trial's own field, or a key of one of its JSON columns. SQLite reads these far faster than Python does."""
    if name in _OWN_FIELDS:
        return T[_OWN_FIELDS[name]]
    pairs = func.json_each(holder).table_valued("key", "value")
    return select(pairs.c.value).where(pairs.c.key == name).scalar_subquery()


def status_of(view: Overview, trial: Trial) -> str:
    """The status in words for people. A dead run has nothing running."""
    return trial.status if trial.status in FINISHED else "running" if view.alive else "interrupted"


def measure_names(view: Overview) -> list[str]:
    return list(dict.fromkeys([*view.measures, *(view.winner.metrics if view.winner else ())]))


def known(given: str, names: Sequence[str], flag: str) -> str:
    """The name that `given` spells, in any letter case."""
    by_case = {name.lower(): name for name in names}
    if found := by_case.get(given.strip().lower()):
        return found
    close = difflib.get_close_matches(given[:50].lower(), names, 1)
    hint = f"Did you mean {close[0]}? " if close else ""
    raise InputError(f"{flag} does not know {one_line(given, 40)!r}. {hint}Choose from {', '.join(names)}.")


def _test(view: Overview, condition: str) -> ColumnElement[bool]:
    from nightbridge.search_space.declaration import PARAMETERS  # it brings numpy, which the plain views do without

    if len(condition) > LONGEST_TEST or not (parts := _CONDITION.fullmatch(condition)):
        raise InputError(f"--where takes a test like family=ridge or 't2v_r1>=30%', not {one_line(condition, 60)!r}.")
    measures, parameters = measure_names(view), {parameter.name: parameter for parameter in PARAMETERS}
    name, sign = known(parts[1], [*parameters, *measures, *_OWN_FIELDS], "--where"), parts[2]

    def read(text: str) -> Any:
        if name in parameters and isinstance(parameters[name].default, str | bool):
            if sign in _COMPARISONS:
                raise InputError(f"--where: {name} is not a number, so test it with = or !=.")
            return text.lower() if name == "variant" else parameters[name].read(text)
        try:
            value = float(text.removesuffix("%"))
        except ValueError:
            raise InputError(f"--where: {name} needs a number, not {one_line(text, 40)!r}.") from None
        is_share = name == "score" or (name in measures and is_fraction(name))
        return value / 100 if text.endswith("%") or (is_share and value > 1) else value

    found = _value(name, T.config if name in parameters else T.metrics)
    if sign in _COMPARISONS:
        return _COMPARISONS[sign](found, read(parts[3].strip()))
    wanted = [read(text.strip()) for text in parts[3].split(",")]
    equal = or_(*(func.lower(found) == v if isinstance(v, str) else func.abs(found - float(v)) < 1e-12 for v in wanted))
    return equal.is_not(True) if sign == "!=" else equal


def sort_key(view: Overview, given: str) -> str:
    return known(given, [*measure_names(view), *_OWN_FIELDS], "--sort")


def select_trials(view: Overview, selection: Selection) -> list[Trial]:
    """Best first. A pruned trial was stopped early, so it never ranks above a complete one unless `sort` says so."""
    status = selection.status or (None if selection.everything else "complete")
    where = [column == value for column, value in ((T.arm, selection.arm), (T.source, selection.source)) if value]
    if status:
        where.append(T.status.not_in(FINISHED) if status == "running" else T.status == status)
    if not view.alive:
        where.append(T.status != "queued")
    where += [_test(view, condition) for condition in selection.where]
    order: list[Any] = [*BEST_FIRST] if status else [_BY_STATUS, *BEST_FIRST]
    if selection.sort:
        found = _value(name := sort_key(view, selection.sort))
        order.insert(0, (found.asc() if smaller_is_better(name) else found.desc()).nulls_last())
    top = selection.top or (None if selection.everything else DEFAULT_TOP)
    trials = view.record.trials(*where, order=order, limit=top)
    if selection.meets and not all(map(view.study.met_by, trials)):
        return list(filter(view.study.met_by, view.record.trials(*where, order=order)))[:top]
    return trials


def entry(view: Overview, trial: Trial) -> Entry:
    """One trial under the keys that scripts depend on."""
    return {
        "trial": trial.number,
        "status": trial.status if trial.status in FINISHED else "running",
        "arm": trial.arm,
        "source": trial.source,
        "config": trial.config,
        "metrics": trial.metrics,
        "meets_thresholds": view.study.met_by(trial),
        "seconds": trial.seconds,
        "score": trial.score,
        "winner": bool(view.winner and trial.number == view.winner.number),
        "tied_with_winner": trial.number in view.tied,
        "interrupted": status_of(view, trial) == "interrupted",
        "error": trial.error,
        "split": "val",
        "pool": view.study.facts["videos"]["val"],
        "notes": view.notes,
    }


def flat_rows(entries: Sequence[Entry]) -> tuple[list[str], list[list[Any]]]:
    """The columns, then each entry's cells, with every measure and parameter in a column of its own."""
    measures = dict.fromkeys(name for found in entries for name in found["metrics"])
    columns = [*COLUMNS, *measures, *dict.fromkeys(name for found in entries for name in found["config"])]
    merged = (found["config"] | found["metrics"] | found | {"notes": " ".join(found["notes"])} for found in entries)
    return columns, [list(map(row.get, columns)) for row in merged]


def as_csv(entries: Sequence[Entry]) -> str:
    columns, rows = flat_rows(entries)
    content = io.StringIO()
    csv.writer(content, lineterminator="\n").writerows(map(spreadsheet_cell, row) for row in [columns, *rows])
    return content.getvalue()


def trials_frame(run: Path | str) -> "pd.DataFrame":
    """Every trial, best first, with the columns of `leaderboard --all --format csv`."""
    import pandas as pd

    with read_run(run) as record:
        view = Overview(record)
        columns, rows = flat_rows([entry(view, trial) for trial in select_trials(view, Selection(everything=True))])
    return pd.DataFrame(rows, columns=columns)
