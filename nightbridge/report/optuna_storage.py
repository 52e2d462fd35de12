"""`nightbridge to-optuna`: a copy of the trials that optuna-dashboard opens."""

import shlex
import sqlite3
import tempfile
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import replace
from datetime import datetime, timedelta
from pathlib import Path
from typing import Any

import optuna
from optuna.distributions import BaseDistribution
from optuna.storages.journal import JournalFileBackend
from optuna.trial import FrozenTrial, TrialState
from sqlalchemy import URL

from nightbridge.db.families import space_of
from nightbridge.db.record import read_run
from nightbridge.db.rows import Trial
from nightbridge.errors import InputError
from nightbridge.files import marked_with, write_output
from nightbridge.report import queries, result_text
from nightbridge.report.output import output_path
from nightbridge.report.overview import Overview, translator_of
from nightbridge.report.trial import reasoning
from nightbridge.search_space.distributions import distribution
from nightbridge.text import printable

SQLITE_SUFFIXES = (".db", ".sqlite", ".sqlite3")  # any other name gets a journal, which Optuna writes far faster
MARK = " on validation, on "
STATES = {"complete": TrialState.COMPLETE, "pruned": TrialState.PRUNED, "failed": TrialState.FAIL}


def _url(path: Path) -> str:
    return str(URL.create("sqlite", database=str(path)))


def dashboard_command(path: Path) -> str:
    storage = _url(path) if path.suffix in SQLITE_SUFFIXES else str(path.absolute())
    return printable(shlex.join(["optuna-dashboard", storage]))


def _is_copy(path: Path) -> bool:
    """Whether this command made the storage. Its one study then says what the objective was taken on."""
    if path.suffix not in SQLITE_SUFFIXES:
        return marked_with(b'{"op_code":')(path) and marked_with(MARK.encode())(path)
    marked = "SELECT study_id FROM study_user_attributes WHERE key = 'objective' AND instr(value_json, ?)"
    try:
        with closing(sqlite3.connect(f"{path.absolute().as_uri()}?mode=ro", uri=True)) as connection:
            studies = connection.execute("SELECT study_id FROM studies").fetchall()
            return len(studies) == 1 and connection.execute(marked, [MARK]).fetchall() == studies
    except sqlite3.Error:
        return False


def write_storage(run: Path | str, output: Path | None = None, overwrite: bool = False) -> Path:
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    with read_run(run) as record:
        path = output_path(record.folder, output, "optuna.journal", _is_copy)
        if path.exists() and not overwrite:
            raise InputError(f"{path} exists, and may hold notes made in the dashboard. Add --replace, or give -o.")
        view = Overview(record)
        with tempfile.TemporaryDirectory() as folder:
            draft = Path(folder) / "draft"
            study = optuna.create_study(
                storage=_url(draft)
                if path.suffix in SQLITE_SUFFIXES
                else optuna.storages.JournalStorage(JournalFileBackend(str(draft))),
                study_name=printable(record.folder.path.resolve().name),
                direction="maximize",
            )
            study.set_user_attr("objective", f"{view.study.objective}{MARK}{result_text.pool(view)}")
            study.set_user_attr("thresholds", view.study.thresholds)
            study.set_user_attr("references", view.study.reference_scores)
            study.set_user_attr("notes", [result_text.standing(view), *view.notes])
            study.add_trials(_copies(view))
            write_output(path, draft.read_bytes(), _is_copy)
    return path


def _distributions(view: Overview, trials: Sequence[Trial]) -> dict[str, BaseDistribution]:
    """The study's ranges, widened to every value tried: queued trials and earlier launches may lie outside them."""
    tried: dict[str, list[Any]] = defaultdict(list)
    for trial in trials:
        for name, value in trial.config.items():
            tried[name].append(value)
    searched, found = space_of(view.record).parameters, {}
    for name, values in tried.items():
        parameter = searched.get(name) or view.parameters[name]
        if parameter.span is None or any(isinstance(value, str | bool) for value in values):
            parameter = replace(parameter, span=None, choices=tuple(dict.fromkeys([*parameter.choices, *values])))
        else:
            low, high = min(*parameter.span, *values), max(*parameter.span, *values)
            parameter = replace(parameter, span=(low, high), log=parameter.log and low > 0)
            if any(isinstance(value, float) for value in values):  # families may give one name to different things
                parameter = replace(parameter, default=float(low))
        found[name] = distribution(parameter)
    return found


def _copies(view: Overview) -> Iterator[FrozenTrial]:
    """Every trial in order, so that the numbers agree. Times count the search's own clock from the study's start."""
    trials, curves = view.record.trials(), queries.curves_by_trial(view.record)
    distributions, began = _distributions(view, trials), datetime.fromisoformat(view.study.created_at)
    proposals = queries.proposals_by_id(view.record)
    for trial in trials:
        state = STATES.get(trial.status, TrialState.RUNNING)
        said = {"reasoning": reasoning(view.study.objective, proposals.get(trial.proposal)), "error": trial.error}
        copy = optuna.trial.create_trial(
            state=state,
            value=trial.score if trial.status in ("complete", "pruned") else None,
            params=trial.config,
            distributions={name: distributions[name] for name in trial.config},
            intermediate_values={epoch: score for epoch, _, score in curves.get(trial.number, [])},
            user_attrs={"trial": trial.number, "arm": trial.arm, "source": trial.source}
            | {"translator": translator_of(trial)}
            | {name: trial.metrics[name] for name in view.shown_metrics if name in trial.metrics}
            | {name: text for name, text in said.items() if text},
        )
        if state.is_finished():
            copy.datetime_complete = began.astimezone().replace(tzinfo=None) + timedelta(seconds=trial.clock or 0)
            copy.datetime_start = copy.datetime_complete - timedelta(seconds=trial.seconds)
        yield copy
