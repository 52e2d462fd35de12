"""The `audit` command."""

import tempfile
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from nightbridge.cli.models import TrustCode
from nightbridge.cli.reading import TextOrJson
from nightbridge.cli.videos import Device
from nightbridge.errors import InputError

app = typer.Typer()


@app.command()
def audit(
    model: Annotated[Path, Argument(help="A model folder, or a run folder for its winner.")],
    videos: Annotated[Path | None, Option(help="A folder of your videos, to try forward against reversed.")] = None,
    store: Annotated[Path | None, Option(help="A store, for its label columns and your videos' captions.")] = None,
    label: Annotated[
        list[str] | None, Option(metavar="COLUMN", help="A column of the store to probe. Default: all. Repeatable.")
    ] = None,
    rendered: Annotated[bool, Option(help="Probe rendered clips.")] = True,
    clips: Annotated[int, Option(metavar="N", help="How many to render, and at most to take of your videos.")] = 60,
    run: Annotated[Path | None, Option(help="The model's run, so that its report shows the result.")] = None,
    trial: Annotated[int | None, Option(metavar="N", help="With a run folder: this trial, not the winner.")] = None,
    cache: Annotated[Path | None, Option(help="For encoded clips. Default: your user's cache folder.")] = None,
    device: Device = "auto",
    format: TextOrJson = "text",
    trust_code: TrustCode = False,
) -> None:
    """Measure how much of direction, speed, event order and the arrow of time the translator keeps."""
    from nightbridge.agent.export import export
    from nightbridge.audit import auditing
    from nightbridge.report.formatting import table, wrapped
    from nightbridge.report.page import refresh_report

    with tempfile.TemporaryDirectory() as scratch:
        if (model / "study.db").exists():
            run = run or model
            model = export(model, scratch, trial=trial, features=store, include_features=True, trust_code=trust_code)
        elif trial is not None:
            raise InputError(f"--trial chooses among a run's trials, but {model} is not a run folder.")
        result = auditing.audit(
            model,
            videos=videos,
            store=store,
            labels=label or (),
            rendered=rendered,
            clips=clips,
            run=run,
            cache=cache,
            device=device,
            trust_code=trust_code,
        )
    if format == "json":
        print(result.model_dump_json(indent=2))
    else:
        print(*(line for said in result.sentences for line in wrapped(said, "- ")), "", *table(result.rows), sep="\n")
    if run and (run / "report.html").is_file():
        refresh_report(run)
