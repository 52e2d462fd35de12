"""Commands that only read a run. They work while it is running, and need no feature store."""

import json
from pathlib import Path
from typing import Annotated, Literal

import typer
from typer import Argument, Option

from nightbridge.text import printable

app = typer.Typer()

Run = Annotated[Path, Argument(help="A run folder.")]
Source = Literal["default", "llm", "optuna", "borrowed", "random", "user", "earlier"]
TextOrJson = Annotated[Literal["text", "json"], Option(help="Text shows per cent; JSON holds fractions.")]


@app.command()
def status(run: Run, format: TextOrJson = "text") -> None:
    """Say whether the search is alive, how far it is, what it has spent and found."""
    from nightbridge.db.record import read_run
    from nightbridge.report.overview import Overview
    from nightbridge.report.status import status_data, status_lines

    with read_run(run) as record:
        view = Overview(record)
        print(json.dumps(status_data(view), indent=2) if format == "json" else "\n".join(status_lines(view)))


@app.command()
def leaderboard(
    run: Run,
    everything: Annotated[bool, Option("--all", help="Every trial of every status.")] = False,
    top: Annotated[int | None, Option(min=1, max=10**9, metavar="N", help="How many. Default: 20.")] = None,
    sort: Annotated[str | None, Option(metavar="METRIC", help="Any metric, seconds or trial; best first.")] = None,
    where: Annotated[
        list[str] | None, Option(metavar="TEST", help="Like family=ridge,mlp or 't2v_r1>=30%'. Repeat it to narrow.")
    ] = None,
    arm: Annotated[Literal["baseline", "agent", "random", "user"] | None, Option(help="Only this arm.")] = None,
    source: Annotated[Source | None, Option(help="Only what this source proposed.")] = None,
    status: Annotated[
        Literal["complete", "pruned", "failed", "running"] | None, Option(help="Only this status.")
    ] = None,
    meets: Annotated[bool, Option("--meets", help="Only trials that meet the thresholds on validation.")] = False,
    follow: Annotated[bool, Option("--follow", help="Print it again as it changes, until the search stops.")] = False,
    format: Annotated[
        Literal["table", "csv", "json"], Option(help="Tables show per cent; CSV and JSON hold fractions.")
    ] = "table",
) -> None:
    """List the trials, best on validation first."""
    from nightbridge.report import leaderboard as board
    from nightbridge.report.table import Selection

    selection = Selection(everything, top, sort, where or (), arm, source, status, meets)
    if follow:
        board.follow(run, selection, format)
    else:
        print(board.render(run, selection, format)[0])


@app.command()
def show(
    run: Run,
    trial: Annotated[int | None, Argument(help="A trial's number. Default: the winner.")] = None,
    format: TextOrJson = "text",
) -> None:
    """Show one trial: its configuration, curve, the LLM's reasoning, its error, a written family's source."""
    from nightbridge.db.record import read_run
    from nightbridge.report.overview import Overview
    from nightbridge.report.trial import trial_data, trial_lines

    with read_run(run) as record:
        view = Overview(record)
        found = record.chosen() if trial is None else record.trial(trial)
        if format == "json":
            print(json.dumps(trial_data(view, found), indent=2))
        else:
            print("\n".join(trial_lines(view, found)))


@app.command()
def compare(
    run: Run,
    other: Annotated[Path | None, Argument(help="A second run folder, to compare the two winners.")] = None,
    format: TextOrJson = "text",
) -> None:
    """Did the LLM help? Compare a run's arms by trials, compute and money, or two runs' winners in pairs."""
    from nightbridge.db.record import read_run
    from nightbridge.report import arms, arms_text, two_runs
    from nightbridge.report.overview import Overview

    if other:
        found = two_runs.compare(run, other)
        lines = two_runs.comparison_lines(found)
    else:
        with read_run(run) as record:
            view = Overview(record)
            found = arms.compare(view)
            lines = arms_text.comparison_lines(view, found)
    print(json.dumps(found, indent=2) if format == "json" else "\n".join(lines))


@app.command()
def report(
    run: Run, output: Annotated[Path | None, Option("--output", "-o", help="Default: RUN/report.html.")] = None
) -> None:
    """Write one self-contained HTML page about the run."""
    from nightbridge.report.page import write_report

    print(printable(write_report(run, output)))


@app.command("to-optuna")
def to_optuna(
    run: Run,
    output: Annotated[
        Path | None, Option("--output", "-o", help="Default: RUN/optuna.journal. NAME.db makes SQLite, slowly.")
    ] = None,
    replace: Annotated[bool, Option("--replace", help="Overwrite the file if it exists.")] = False,
) -> None:
    """Copy the trials into an Optuna storage, for optuna-dashboard."""
    from nightbridge.report.optuna_storage import dashboard_command, write_storage

    print(dashboard_command(write_storage(run, output, replace)))
