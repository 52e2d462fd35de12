"""Commands that take a model out of a run and use it: `export`, `embed` and `query`."""

import csv
import json
import sys
from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Literal

import typer
from typer import Argument, Option

from nightbridge.errors import InputError
from nightbridge.files import check_output
from nightbridge.text import one_line, printable, spreadsheet_cell

app = typer.Typer()

ModelFolder = Annotated[Path, Argument(help="A folder that `export` wrote.")]
StoreFolder = Annotated[Path, Argument(help="A store made with the model's encoder settings. It needs no captions.")]
Moments = Annotated[bool, Option("--moments", help="Time spans in place of whole videos.")]
ChunkSeconds = Annotated[float | None, Option(help="Spans are runs of such chunks. Default: the study's, or 5.")]
Device = Annotated[str, Option(help="auto, cpu, cuda, cuda:N or mps.")]


@app.command()
def export(
    run: Annotated[Path, Argument(help="A run folder. The search may still be running.")],
    output: Annotated[Path, Option("--output", "-o", help="The model folder to write.")],
    trial: Annotated[int | None, Option(metavar="N", help="Default: the winner.")] = None,
    features: Annotated[
        Path | None, Option(help="The run's store, if it has moved and the checkpoint must be trained again.")
    ] = None,
    replace: Annotated[bool, Option("--replace", help="Overwrite another model in that folder.")] = False,
    include_features: Annotated[
        bool,
        Option("--include-features", help="Agree to weights that hold training videos' features, as a kernel's do."),
    ] = False,
) -> None:
    """Write a translator as a folder that stands alone: weights, settings and a model card."""
    from nightbridge.agent import export as exporting
    from nightbridge.model.layout import read_description

    def ask(fact: str) -> bool:
        return include_features or (sys.stdin.isatty() and typer.confirm(printable(f"{fact} Export it?"), err=True))

    exporting.export(run, output, trial=trial, features=features, replace=replace, include_features=ask)
    found = read_description(output)
    judged = "" if found.origin.verdict else ", not judged"
    said = f"{output}: trial {found.origin.trial}, {found.config['family']}{judged}; reads {', '.join(found.arrays)}"
    print(printable(said))


@app.command()
def embed(
    model: ModelFolder,
    store: StoreFolder,
    output: Annotated[Path, Option("--output", "-o", help="The .npz file to write.")],
    moments: Moments = False,
    chunk_seconds: ChunkSeconds = None,
    device: Device = "cpu",
) -> None:
    """Translate a store's videos into `ids`, `vectors` and `bias`. Score = unit CLIP text embedding . vector + bias."""
    if output.suffix.lower() != ".npz" or output.is_dir():
        raise InputError(f"-o takes the name of a .npz file, not {output}.")
    from nightbridge.model import load_model
    from nightbridge.model.index import is_saved_index

    if output.exists():
        check_output(output, is_saved_index)
    index = load_model(model, device).embed(store, moments=moments, chunk_seconds=chunk_seconds)
    output.parent.mkdir(parents=True, exist_ok=True)
    index.save(output)
    rows, width = index.vectors.shape
    print(f"{printable(output)}: {rows} {'spans' if moments else 'videos'}, width {width}")


@app.command()
def query(
    model: ModelFolder,
    store: StoreFolder,
    text: Annotated[str, Argument(help="What to look for, in a sentence.")],
    top: Annotated[int, Option(min=1, metavar="N", help="How many to list.")] = 10,
    moments: Moments = False,
    video: Annotated[str | None, Option(metavar="ID", help="Look in this video alone.")] = None,
    chunk_seconds: ChunkSeconds = None,
    format: Annotated[Literal["table", "csv", "json"], Option(help="How to print them.")] = "table",
    device: Device = "cpu",
) -> None:
    """Find the videos, or the moments, that fit a sentence best."""
    from nightbridge.model import load_model
    from nightbridge.report.formatting import table

    hits = load_model(model, device).query(store, text, top, moments=moments, video=video, chunk_seconds=chunk_seconds)
    rows = [{key: value for key, value in asdict(hit).items() if value is not None} for hit in hits]
    if format == "json":
        print(json.dumps(rows, indent=2))
    elif format == "csv":
        cells = [map(spreadsheet_cell, row.values()) for row in rows]
        csv.writer(sys.stdout, lineterminator="\n").writerows([rows[0], *cells])
    else:
        shown = [[one_line(hit.video), f"{hit.score:.4f}"] for hit in hits]
        for line, hit in zip(shown, hits, strict=True):
            line += [f"{hit.start:.2f}", f"{hit.end:.2f}"] if moments else []
        print(*table([list(rows[0]), *shown]), sep="\n")
        print("Higher is better. Scores only order one query's results, and may be negative.", file=sys.stderr)
