"""The leaderboard as a table for a terminal or a pipe."""

import json
import sys
import time
from collections.abc import Sequence
from pathlib import Path

from rich.console import Console

from nightbridge.db.record import read_run
from nightbridge.db.rows import Trial
from nightbridge.evaluation.metrics import RETENTION
from nightbridge.report import result_text, search_text
from nightbridge.report.formatting import as_csv, grid, number, wrapped
from nightbridge.report.overview import Overview, with_companions
from nightbridge.report.table import Selection, entry, flat_rows, select_trials, sort_key
from nightbridge.text import duration

FOLLOW_SECONDS = 2


def meets_cell(view: Overview, trial: Trial) -> str:
    if trial.status != "complete":
        return view.status_of(trial)
    return "yes" if view.study.met_by(trial) else "no"


def _names(view: Overview, trials: Sequence[Trial]) -> list[str]:
    """The first column. It holds three, so that a reference system's name can run across them."""
    rows = [("trial", "source", "family")]
    for trial in trials:
        rows.append((f"{trial.number}{result_text.mark(view, trial)}", trial.source, result_text.family_label(trial)))
    first, second = (max(len(row[place]) for row in rows) for place in (0, 1))
    return [f"{trial:<{first}} {source:<{second}} {family}" for trial, source, family in rows]


def leaderboard_lines(view: Overview, trials: Sequence[Trial], sort: str | None = None) -> list[str]:
    study, references = view.study, view.study.reference_scores
    sorted_by = sort_key(view, sort) if sort else study.objective
    metrics = view.shown_metrics
    if sorted_by in view.all_metrics:
        metrics = with_companions([sorted_by, *metrics])
    kept = [name for name in metrics if name.startswith(RETENTION)]
    names, blank = _names(view, trials), [""] * len(references)

    def scores(name: str) -> list[str]:
        return [name.removeprefix(RETENTION), *(number(name, trial.metrics.get(name)) for trial in trials)]

    columns = [[*names, *references]]
    for name in metrics:
        if name not in kept:
            columns.append([*scores(name), *(number(name, found.get(name)) for found in references.values())])
    columns.append(["meets", *(meets_cell(view, trial) for trial in trials), *blank])
    seconds = ["time", *(duration(trial.seconds) for trial in trials), *blank]
    optional = [
        ["arm", *(trial.arm for trial in trials), *blank],
        ["variant", *(str(trial.config.get("variant")) for trial in trials), *blank],
    ]
    lines = [*wrapped(f"Validation, in per cent, on {result_text.pool(view)}; best {sorted_by} first."), ""]
    lines += grid([*columns, seconds], optional) if sorted_by == "seconds" else grid(columns, [seconds, *optional])
    if kept and trials:
        about = "What Recall costs in retention: per cent of what the encoder's tokens hold of each label."
        lines += ["", *wrapped(f"{about} `--sort {kept[0]}` lists the trials that keep most."), ""]
        lines += grid([names, *map(scores, [*view.objective_columns, *kept])])
    lines.append("")
    if not trials and view.winner:
        lines.append("No trial matches.")
    lines += wrapped(result_text.standing(view), "* " if view.winner else "")
    lines += wrapped(f"meets: {result_text.thresholds(view)} on validation. Only the test split gives a verdict.")
    if "clip_alone" in metrics:
        lines += wrapped(result_text.clip_alone(view))
    lines += [line for note in view.notes for line in wrapped(note)]
    return [*lines, *wrapped(f"{len(trials):,} shown. Done: {search_text.trials_done(view)}. State: {view.state}.")]


def render(run: Path | str, selection: Selection, form: str = "table") -> tuple[str, bool]:
    """The leaderboard in one of its formats, and whether the search is still running."""
    with read_run(run) as record:
        view = Overview(record)
        trials = select_trials(view, selection)
        if form == "table":
            return "\n".join(leaderboard_lines(view, trials, selection.sort)), view.alive
        entries = [entry(view, trial) for trial in trials]
    if form == "json":
        return json.dumps(entries), view.alive
    return as_csv(*flat_rows(entries)), view.alive


def follow(run: Path | str, selection: Selection, form: str) -> None:
    """Print the leaderboard again whenever it changes, until the search stops."""
    shown, alive = None, True
    while alive:
        text, alive = render(run, selection, form)
        if text != shown:
            if form == "table" and sys.stdout.isatty():
                Console().clear()
            elif form == "table" and shown:
                print()
            print(text, flush=True)
            shown = text
        if alive:
            time.sleep(FOLLOW_SECONDS)
