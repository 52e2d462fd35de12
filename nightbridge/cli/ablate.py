"""The command that says why the winner won."""

from pathlib import Path
from typing import Annotated, Literal

import typer
from typer import Argument, Option

from nightbridge.cli.reading import Run
from nightbridge.cli.search import Device, Features, Ray, TrustCode, Workers

app = typer.Typer()


@app.command()
def ablate(
    run: Run,
    grid: Annotated[
        list[str] | None, Argument(metavar="[NAME=A,B ...]", help="A grid around the winner, like family=ridge,mlp.")
    ] = None,
    curve: Annotated[bool, Option("--curve", help="A learning curve: the winner on fewer training videos.")] = False,
    seeds: Annotated[int, Option(metavar="N", help="How often each fold is fitted.")] = 1,
    folds: Annotated[int | None, Option(metavar="N", help="Default: the study's confirmation.folds.")] = None,
    trial: Annotated[int | None, Option(metavar="N", help="Another trial than the winner.")] = None,
    format: Annotated[
        Literal["table", "csv", "json", "latex"], Option(help="CSV and JSON hold fractions; the others show per cent.")
    ] = "table",
    figure: Annotated[Path | None, Option(metavar="FILE", help="Also draw it, as .pdf, .png or .svg.")] = None,
    workers: Workers = None,
    device: Device = "auto",
    ray: Ray = None,
    features: Features = None,
    trust_code: TrustCode = False,
) -> None:
    """Fit the winner without each of its parts, or a grid around it, on the training and validation videos."""
    from nightbridge.agent.ablation_cells import read_grid
    from nightbridge.api import ablation
    from nightbridge.report.ablation import render
    from nightbridge.report.ablation_figure import check_figure, write_figure
    from nightbridge.report.page import refresh_report

    if figure:
        check_figure(figure)
    result = ablation.ablate(
        run,
        read_grid(grid or []),
        curve=curve,
        seeds=seeds,
        folds=folds,
        trial=trial,
        workers=workers,
        device=device,
        ray=ray,
        features=features,
        trust_code=trust_code,
    )
    print(render(result, format))
    if figure:
        write_figure(result, figure)
    if (run / "report.html").is_file():
        refresh_report(run)
