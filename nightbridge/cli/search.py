"""Commands that start, steer and judge a search."""

import json
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, Option

import nightbridge
from nightbridge.cli.reading import Run, TextOrJson
from nightbridge.errors import InputError
from nightbridge.text import printable

if TYPE_CHECKING:
    from nightbridge.api.runs import Outcome

app = typer.Typer()

EXIT = {"interrupted": 130, "failures": 1, "disk full": 1}
Study = Annotated[Path, Argument(help="A study file.")]
Time = Annotated[str | None, Option(metavar="8h", help="The total time, over every resume.")]
Trials = Annotated[int | None, Option(metavar="N", help="The total number of trials, over every resume.")]
Until = Annotated[
    str | None, Option(metavar="spent", help="converged: end when nothing improves any more. spent: use all the time.")
]
Workers = Annotated[int | None, Option(metavar="N", help="Trials at once. Default: one a core, or three a GPU.")]
Device = Annotated[str, Option(metavar="NAME", help="auto, cpu, mps, cuda or cuda:N.")]
Ray = Annotated[str | None, Option(metavar="ADDRESS", help="Run the trials on this Ray cluster.")]
TrustCode = Annotated[
    bool, Option("--trust-code", help="Run the families that the run holds as code outside the sandbox.")
]
Features = Annotated[Path | None, Option(metavar="STORE", help="Where the feature store is, if it has moved.")]


def _close(outcome: Outcome) -> None:
    from nightbridge.report.formatting import command
    from nightbridge.report.status import closing_lines

    if outcome.reason == "disk full":  # even reading the database may need room
        print(
            printable(
                f"Stopped: the disk is full ({outcome.detail}). Make room, then: {command('resume', outcome.path)}"
            )
        )
    else:
        print("\n".join(closing_lines(outcome.path)))
    raise typer.Exit(EXIT.get(outcome.reason, 0))


@app.command()
def demo(
    dir: Annotated[Path | None, Option(help="The run folder. Default: a new nightbridge-demo here.")] = None,
    time: Annotated[str, Option(metavar="75s", help="How long it searches.")] = "75s",
) -> None:
    """Run the whole product on bundled clips, with a tiny LLM in process. It needs no key."""
    from nightbridge.api.demo import demo

    demo(dir, time)


@app.command()
def init(
    store: Annotated[Path, Argument(help="A feature store.")],
    output: Annotated[Path, Option("--output", "-o", help="The study file to write.")] = Path("study.yaml"),
) -> None:
    """Write a commented study file that fits a feature store."""
    from nightbridge.report.formatting import command

    path = nightbridge.init(store, output)
    print(printable(f"Wrote {path}. Set its thresholds, then: {command('run', path)}"))


@app.command()
def space() -> None:
    """List the parameters that a search may try."""
    from nightbridge.search_space.manual import parameter_table

    print(parameter_table())


@app.command()
def run(
    study: Study,
    dir: Annotated[Path | None, Option(help="The run folder. Default: runs/ and the study file's name.")] = None,
    time: Time = None,
    trials: Trials = None,
    until: Until = None,
    workers: Workers = None,
    device: Device = "auto",
    ray: Ray = None,
    start_from: Annotated[
        Path | None, Option("--from", metavar="RUN", help="Start from what this earlier run learnt.")
    ] = None,
    trust_code: TrustCode = False,
) -> None:
    """Start a search, or carry it on."""
    folder = dir or Path("runs", study.stem)
    outcome = nightbridge.run(
        study,
        folder,
        time=time,
        trials=trials,
        until=until,
        workers=workers,
        device=device,
        ray=ray,
        start_from=start_from,
        trust_code=trust_code,
    )
    _close(outcome)


@app.command()
def resume(
    run: Run,
    time: Time = None,
    trials: Trials = None,
    until: Until = None,
    workers: Workers = None,
    device: Device = "auto",
    ray: Ray = None,
    features: Features = None,
    trust_code: TrustCode = False,
) -> None:
    """Carry a search on from its database alone."""
    outcome = nightbridge.resume(
        run,
        time=time,
        trials=trials,
        until=until,
        workers=workers,
        device=device,
        ray=ray,
        features=features,
        trust_code=trust_code,
    )
    _close(outcome)


@app.command()
def stop(run: Run) -> None:
    """End a live search cleanly, with a winner. `resume` carries it on."""
    from nightbridge.api.runs import stop

    print(printable(f"The search in {run} has stopped." if stop(run) else f"No search is running in {run}."))


@app.command()
def queue(
    run: Run,
    values: Annotated[list[str], Argument(metavar="NAME=VALUE...", help="Like family=mlp lr=3e-4.")],
    like: Annotated[int | None, Option(metavar="TRIAL", help="Take the other values from this trial.")] = None,
    note: Annotated[str, Option(help="Why; it is shown with the trial.")] = "",
) -> None:
    """Have a configuration of your own tried next, also while the search runs."""
    from nightbridge.search_space.space import summary

    given = {name.strip().lower(): value for name, _, value in (each.partition("=") for each in values)}
    if len(given) < len(values) or not all(given.values()):
        raise InputError("Give each parameter once, as NAME=VALUE, like family=mlp.")
    print(printable(f"Queued: {summary(nightbridge.queue(run, given, note=note, like=like))}"))
    if nightbridge.status(run)["state"] != "running":
        print(
            "The search is not running. `resume` tries it; if the budget is spent, raise --trials or --time.",
            file=sys.stderr,
        )


@app.command()
def verdict(
    run: Run,
    trial: Annotated[int | None, Option(metavar="N", help="Judge this trial. Default: the winner.")] = None,
    features: Features = None,
    trust_code: TrustCode = False,
    format: TextOrJson = "text",
) -> None:
    """Open the sealed test split and judge the winner. Exits 0 for PASS, otherwise 1."""
    from nightbridge.report.page import refresh_report
    from nightbridge.report.verdict import verdict_lines

    result = nightbridge.verdict(run, trial=trial, features=features, trust_code=trust_code)
    print(json.dumps(result, indent=2) if format == "json" else "\n".join(verdict_lines(result)))
    if (run / "report.html").is_file():
        refresh_report(run)
    raise typer.Exit(0 if result["verdict"] == "PASS" else 1)


@app.command()
def race(
    study: Study,
    dir: Annotated[Path, Option(help="Holds one run folder for each seed.")],
    seeds: Annotated[int, Option(min=2, max=100, metavar="N", help="How many runs.")] = 5,
    time: Annotated[str | None, Option(metavar="8h", help="For each run. Default: the study's, divided.")] = None,
    trials: Annotated[int | None, Option(metavar="N", help="For each run.")] = None,
    workers: Workers = None,
    device: Device = "auto",
    ray: Ray = None,
    format: TextOrJson = "text",
) -> None:
    """Race the LLM's arm against Optuna's, blind, over several seeds."""
    from nightbridge.api.race import race_lines

    result = nightbridge.race(
        study, dir, seeds=seeds, time=time, trials=trials, workers=workers, device=device, ray=ray
    )
    print(json.dumps(result, indent=2) if format == "json" else "\n".join(race_lines(result)))
