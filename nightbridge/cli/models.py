"""Commands that take a model out of a run and use it: `export`, `embed`, `query` and `evaluate`."""

import json
import sys
from dataclasses import fields
from pathlib import Path
from typing import Annotated, Literal

import typer
from typer import Argument, Option

from nightbridge.errors import InputError
from nightbridge.files import check_output
from nightbridge.text import printable

app = typer.Typer()

Model = Annotated[Path, Argument(help="A folder that `export` wrote.")]
StoreFolder = Annotated[Path, Argument(help="A store made with the model's encoder settings. It needs no captions.")]
Moments = Annotated[bool, Option("--moments", help="Time spans in place of whole videos.")]
ChunkSeconds = Annotated[float | None, Option(help="Spans are runs of such chunks. Default: the study's, or 5.")]
Device = Annotated[str, Option(help="auto, cpu, cuda, cuda:N or mps.")]
TrustCode = Annotated[bool, Option("--trust-code", help="Run a written family's code outside the sandbox.")]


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
    trust_code: TrustCode = False,
) -> None:
    """Write a translator as a folder that stands alone: weights, settings and a model card."""
    from nightbridge.agent import export as exporting
    from nightbridge.model.layout import read_description

    def ask(fact: str) -> bool:
        return include_features or (sys.stdin.isatty() and typer.confirm(printable(f"{fact} Export it?"), err=True))

    exporting.export(
        run, output, trial=trial, features=features, replace=replace, include_features=ask, trust_code=trust_code
    )
    found = read_description(output)
    judged = "" if found.origin.verdict else ", not judged"
    said = f"{output}: trial {found.origin.trial}, {found.config['family']}{judged}; reads {', '.join(found.arrays)}"
    print(printable(said))


@app.command()
def embed(
    model: Model,
    store: Annotated[Path, Argument(help="A store made with the model's encoder settings, or one video file.")],
    output: Annotated[Path, Option("--output", "-o", help="The .npz file to write.")],
    moments: Moments = False,
    chunk_seconds: ChunkSeconds = None,
    device: Device = "cpu",
    trust_code: TrustCode = False,
) -> None:
    """Translate a store's videos into `ids`, `vectors` and `bias`. Score = unit CLIP text embedding . vector + bias."""
    if output.suffix.lower() != ".npz" or output.is_dir():
        raise InputError(f"-o takes the name of a .npz file, not {output}.")
    from nightbridge.model import load_model
    from nightbridge.model.index import is_saved_index

    if output.exists():
        check_output(output, is_saved_index)
    index = load_model(model, device, trust_code=trust_code).embed(store, moments=moments, chunk_seconds=chunk_seconds)
    output.parent.mkdir(parents=True, exist_ok=True)
    index.save(output)
    rows, width = index.vectors.shape
    print(f"{printable(output)}: {rows} {'spans' if moments else 'videos'}, width {width}")


@app.command()
def query(
    model: Model,
    store: StoreFolder,
    text: Annotated[str, Argument(help="What to look for, in a sentence.")],
    top: Annotated[int, Option(min=1, metavar="N", help="How many to list.")] = 10,
    moments: Moments = False,
    video: Annotated[str | None, Option(metavar="ID", help="Look in this video alone.")] = None,
    chunk_seconds: ChunkSeconds = None,
    format: Annotated[Literal["table", "csv", "json"], Option(help="How to print them.")] = "table",
    device: Device = "cpu",
    page: Annotated[
        Path | None, Option(metavar="FILE.html", help="Also write the results with their pictures.")
    ] = None,
    trust_code: TrustCode = False,
) -> None:
    """Find the videos, or the moments, that fit a sentence best."""
    from nightbridge.model.folder import ModelFolder
    from nightbridge.report.formatting import as_csv
    from nightbridge.report.hits import hit_lines, is_results_page, write_page

    if page:
        check_output(page, is_results_page)
    folder = ModelFolder(model, device, trust_code=trust_code)
    hits = folder.query(store, text, top, moments=moments, video=video, chunk_seconds=chunk_seconds)
    names = [field.name for field in fields(hits[0]) if any(getattr(hit, field.name) is not None for hit in hits)]
    rows = [{name: getattr(hit, name) for name in names} for hit in hits]
    if format == "json":
        print(json.dumps(rows, indent=2))
    elif format == "csv":
        print(as_csv(names, [["" if value is None else value for value in row.values()] for row in rows]))
    else:
        print(*hit_lines(hits), sep="\n")
        print("Higher is better. Scores only order one query's results, and may be negative.", file=sys.stderr)
    if page:
        write_page(page, text, hits, store)


@app.command()
def evaluate(
    model: Annotated[Path, Argument(help="A folder that `export` wrote, or any system's vectors as .npz or .npy.")],
    store: Annotated[Path, Argument(help="A store with captions.")],
    split: Annotated[Literal["train", "val", "test"] | None, Option(help="Only this split of the store.")] = None,
    format: Annotated[Literal["text", "json"], Option(help="How to print the result.")] = "text",
    trust_code: TrustCode = False,
) -> None:
    """Score a model on a store's captioned videos, leaving out those that it has seen. It counts as an opening."""
    from nightbridge.model import evaluating
    from nightbridge.report.verdict import evaluation_lines

    result = evaluating.evaluate(model, store, split=split, trust_code=trust_code)
    print(json.dumps(result, indent=2) if format == "json" else "\n".join(evaluation_lines(result)))
