"""The leaderboard as data: which trials, in what order, with which keys."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from sqlalchemy import case

from nightbridge.db.record import BEST_FIRST, T, read_run
from nightbridge.db.rows import FINISHED, Trial
from nightbridge.report.filters import NUMBER_FIELDS, known, sql_test, sql_value
from nightbridge.report.overview import Overview, translator_of

if TYPE_CHECKING:
    import pandas as pd

Entry = dict[str, Any]
DEFAULT_TOP = 20
COLUMNS = ["trial", "status", "arm", "source", "score", "meets_thresholds", "seconds", "winner", "tied_with_winner"]
COLUMNS += ["interrupted", "error", "split", "pool", "notes", "translator", "best_epoch"]
_BY_STATUS = case({"complete": 0, "pruned": 1, "failed": 3}, value=T.status, else_=2)


@dataclass(frozen=True)
class Selection:
    """Which trials to list, and in what order: the flags of `nightbridge leaderboard`."""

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


def sort_key(view: Overview, given: str) -> str:
    return known(given, [*view.all_metrics, *NUMBER_FIELDS], "--sort")


def select_trials(view: Overview, selection: Selection) -> list[Trial]:
    """Best first. A pruned trial was stopped early, so it never ranks above a complete one unless `sort` says so."""
    status = selection.status or (None if selection.everything else "complete")
    where = [column == value for column, value in ((T.arm, selection.arm), (T.source, selection.source)) if value]
    if status:
        where.append(T.status.not_in(FINISHED) if status == "running" else T.status == status)
    if not view.alive:
        where.append(T.status != "queued")
    where += [sql_test(view, condition) for condition in selection.where]
    order: list[Any] = [*BEST_FIRST] if status else [_BY_STATUS, *BEST_FIRST]
    if selection.sort:
        name = sort_key(view, selection.sort)
        found = sql_value(name)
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
        "winner": view.is_winner(trial),
        "tied_with_winner": trial.number in view.tied,
        "interrupted": view.status_of(trial) == "interrupted",
        "error": trial.error,
        "split": "val",
        "pool": view.study.facts["videos"]["val"],
        "notes": view.notes,
        "translator": translator_of(trial),
        "best_epoch": trial.best_epoch,
    }


def flat_rows(entries: Sequence[Entry]) -> tuple[list[str], list[list[Any]]]:
    """The columns, then each entry's cells, with every metric and parameter in a column of its own."""
    metrics = dict.fromkeys(name for found in entries for name in found["metrics"])
    columns = [*COLUMNS, *metrics, *dict.fromkeys(name for found in entries for name in found["config"])]
    merged = (found["config"] | found["metrics"] | found | {"notes": " ".join(found["notes"])} for found in entries)
    return columns, [list(map(row.get, columns)) for row in merged]


def trials_frame(run: Path | str) -> "pd.DataFrame":  # noqa: UP037 (`inspect.signature` would look for `pd`)
    """Every trial, best first, with the columns of `leaderboard --all --format csv`."""
    import pandas as pd

    with read_run(run) as record:
        view = Overview(record)
        columns, rows = flat_rows([entry(view, trial) for trial in select_trials(view, Selection(everything=True))])
    return pd.DataFrame(rows, columns=columns)
