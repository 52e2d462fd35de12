"""The leaderboard as a table for a terminal or a pipe."""

import json
import sys
import time
from collections.abc import Sequence
from pathlib import Path

from nightbridge.db.record import read_run
from nightbridge.db.rows import Trial
from nightbridge.evaluation.metrics import RETENTION
from nightbridge.report.formatting import grid, number, wrapped
from nightbridge.report.overview import Overview, with_companions
from nightbridge.report.table import Selection, as_csv, entry, measure_names, select_trials, sort_key, status_of
from nightbridge.text import duration

FOLLOW_SECONDS = 2


def mark(view: Overview, trial: Trial) -> str:
    return "*" if view.winner and trial.number == view.winner.number else "=" if trial.number in view.tied else ""


def meets_cell(view: Overview, trial: Trial) -> str:
    return status_of(view, trial) if trial.status != "complete" else "yes" if view.study.met_by(trial) else "no"


def _names(view: Overview, trials: Sequence[Trial]) -> list[str]:
    """The first column. It holds three, so that a reference system's name can run across them."""
    rows = [("trial", "source", "family")]
    rows += [(f"{trial.number}{mark(view, trial)}", trial.source, str(trial.config.get("family"))) for trial in trials]
    first, second = (max(len(row[place]) for row in rows) for place in (0, 1))
    return [f"{trial:<{first}} {source:<{second}} {family}" for trial, source, family in rows]


def leaderboard_lines(view: Overview, trials: Sequence[Trial], sort: str | None = None) -> list[str]:
    study, references = view.study, view.study.reference_scores
    sorted_by = sort_key(view, sort) if sort else study.objective
    measures = with_companions([*([sorted_by] if sorted_by in measure_names(view) else []), *view.measures])
    kept = [name for name in measures if name.startswith(RETENTION)]
    names, blank = _names(view, trials), [""] * len(references)

    def scores(name: str) -> list[str]:
        return [name.removeprefix(RETENTION), *(number(name, trial.metrics.get(name)) for trial in trials)]

    columns = [[*names, *references]]
    for name in measures:
        if name not in kept:
            columns.append([*scores(name), *(number(name, found.get(name)) for found in references.values())])
    columns.append(["meets", *(meets_cell(view, trial) for trial in trials), *blank])
    seconds = ["time", *(duration(trial.seconds) for trial in trials), *blank]
    optional = [
        ["arm", *(trial.arm for trial in trials), *blank],
        ["variant", *(str(trial.config.get("variant")) for trial in trials), *blank],
    ]
    lines = [*wrapped(f"Validation, in per cent, on {view.pool()}; best {sorted_by} first."), ""]
    lines += grid([*columns, seconds], optional) if sorted_by == "seconds" else grid(columns, [seconds, *optional])
    if kept and trials:
        about = "What Recall costs in retention: per cent of what the encoder's tokens hold of each label."
        lines += ["", *wrapped(f"{about} `--sort {kept[0]}` lists the trials that keep most."), ""]
        lines += grid([names, *map(scores, [*view.objective, *kept])])
    lines.append("")
    if not trials and view.winner:
        lines.append("No trial matches.")
    lines += wrapped(view.standing(), "* " if view.winner else "")
    lines += wrapped(f"meets: {view.wanted()} on validation. Only the test split gives a verdict.")
    if "clip_alone" in measures:
        lines += wrapped(view.clip_alone())
    lines += [line for note in view.notes for line in wrapped(note)]
    return [*lines, *wrapped(f"{len(trials):,} shown. Done: {view.trials_done()}. State: {view.state}.")]


def render(run: Path | str, selection: Selection, form: str = "table") -> tuple[str, bool]:
    """The leaderboard in one of its formats, and whether the search is still running."""
    with read_run(run) as record:
        view = Overview(record)
        trials = select_trials(view, selection)
        if form == "table":
            return "\n".join(leaderboard_lines(view, trials, selection.sort)), view.alive
        entries = [entry(view, trial) for trial in trials]
    return json.dumps(entries) if form == "json" else as_csv(entries).removesuffix("\n"), view.alive


def follow(run: Path | str, selection: Selection, form: str) -> None:
    """Print the leaderboard again whenever it changes, until the search stops."""
    shown, alive = None, True
    while alive:
        text, alive = render(run, selection, form)
        if text != shown:
            start = "" if form != "table" else "\x1b[H\x1b[2J" if sys.stdout.isatty() else "\n" if shown else ""
            print(start + text, flush=True)
            shown = text
        if alive:
            time.sleep(FOLLOW_SECONDS)
