"""Commands that read videos: `extract` and `sample`."""

import json
from pathlib import Path
from typing import Annotated, Literal

import typer
from typer import Argument, Option
from typer.core import TyperCommand

from nightbridge.errors import InputError
from nightbridge.text import printable

app = typer.Typer()

Device = Annotated[str, Option(help="auto, cpu, cuda or cuda:N.")]


class _ManyCaptions(TyperCommand):
    """Lets `--captions a.csv b.csv` stand for `--captions a.csv --captions b.csv`, which is all that typer offers."""

    def parse_args(self, ctx: typer.Context, args: list[str]) -> list[str]:  # type: ignore[override]
        spelled: list[str] = []
        for word in args:
            follows_file = spelled[-2:-1] == ["--captions"] and not word.startswith("-") and not Path(word).is_dir()
            spelled += ["--captions", word] if follows_file else [word]
        return super().parse_args(ctx, spelled)


@app.command(cls=_ManyCaptions)
def extract(
    videos: Annotated[Path, Argument(help="A folder of videos or photos; subfolders are searched too.")],
    output: Annotated[Path, Option("--output", "-o", help="The feature store to make or add to.")],
    captions: Annotated[
        list[Path] | None, Option(metavar="FILE...", help="Tables, JSON, subtitles or the files of a data set.")
    ] = None,
    columns: Annotated[
        str | None, Option(help="Which fields of the captions to read, as in id=videoID,caption=enCap.")
    ] = None,
    dry_run: Annotated[bool, Option("--dry-run", help="Say what was understood, and stop.")] = False,
    crops: Annotated[
        int | None, Option(metavar="N", help="Crops of each video, into STORE/crops. Default: 4 at 16 frames, 8 at 64.")
    ] = None,
    photos: Annotated[bool, Option("--photos", help="Read the photos of a folder that also has videos.")] = False,
    frames: Annotated[int | None, Option(help="Default: the model's own on a GPU (64), 16 on a CPU.")] = None,
    resolution: Annotated[int | None, Option(help="Default: the model's own on a GPU (256), 128 on a CPU.")] = None,
    layers: Annotated[str | None, Option(help="V-JEPA 2 layers to keep or add. Default: 18,20,22 of 24.")] = None,
    sampler: Annotated[
        str | None, Option(help="uniform (the default), random, motion, clip4video or representative.")
    ] = None,
    seed: Annotated[int | None, Option(help="For the random sampler.")] = None,
    model: Annotated[str | None, Option(help="A V-JEPA 2 checkpoint: a hub id or a folder.")] = None,
    clip_model: Annotated[str | None, Option(help="An open_clip name, hf-hub:ORG/REPO or local-dir:FOLDER.")] = None,
    clip_pretrained: Annotated[str | None, Option(help="Its open_clip tag, or a .safetensors file.")] = None,
    join_captions: Annotated[
        bool, Option("--join-captions", help="Make one paragraph of each video's captions.")
    ] = False,
    replace_changed: Annotated[
        bool, Option("--replace-changed", help="Encode again the videos whose files have changed.")
    ] = False,
    device: Device = "auto",
    precision: Annotated[str, Option(help="auto, float32 or bfloat16.")] = "auto",
    ray: Annotated[str | None, Option(metavar="ADDRESS", help="Encode the videos on this Ray cluster.")] = None,
) -> None:
    """Encode videos or photos, and captions, into a feature store. Run it again to carry on, or to add what is new."""
    from nightbridge.features import extract as extraction
    from nightbridge.features.progress import say
    from nightbridge.study.splits import make_splits

    try:
        numbers = None if layers is None else [int(word) for word in layers.replace(",", " ").split()]
    except ValueError:
        raise InputError(f"--layers takes numbers such as 16,20,24, not {layers!r}.") from None
    spread = None
    if ray and not dry_run:
        from nightbridge.workers.ray import extraction_spread

        spread = extraction_spread(ray)
    done = extraction.extract(
        videos,
        output,
        captions or (),
        frames=frames,
        resolution=resolution,
        layers=numbers,
        sampler=sampler,
        seed=seed,
        model=model,
        clip_model=clip_model,
        clip_pretrained=clip_pretrained,
        crops=crops,
        photos=photos or None,
        columns=columns,
        dry_run=dry_run,
        join_captions=join_captions,
        replace_changed=replace_changed,
        device=device,
        precision=precision,
        spread=spread,
        tell=(lambda line: print(printable(line))) if dry_run else say,
        check=lambda store: make_splits(store, 0),
    )
    print(
        f"{printable(done.store)}: {done.videos} videos ({done.new_videos} new), {done.captions} captions, "
        f"{len(done.skipped)} skipped" + (". This was a dry run: nothing was written." if dry_run else "")
    )


@app.command()
def sample(
    video: Annotated[Path, Argument(help="A video file.")],
    sampler: Annotated[str, Option(help="all, uniform, random, motion, clip4video or representative.")] = "uniform",
    frames: Annotated[int, Option(help="How many frames to pick.")] = 8,
    format: Annotated[Literal["table", "csv", "json"], Option(help="How to print them.")] = "table",
    output: Annotated[
        Path | None, Option("--output", "-o", help="A folder for the images and a contact sheet.")
    ] = None,
    coarse: Annotated[int | None, Option(help="clip4video's coarse frames. Default: half.")] = None,
    seed: Annotated[int, Option(help="For the random sampler.")] = 0,
    device: Device = "auto",
) -> None:
    """Pick the keyframes of a video."""
    from nightbridge.features.keyframes import sample_keyframes, save_keyframes

    keys = sample_keyframes(video, sampler, frames, seed=seed, coarse=coarse, images=bool(output), device=device)
    if output:
        save_keyframes(keys, output)
    if format == "json":
        print(json.dumps([{"index": key.index, "seconds": key.seconds} for key in keys]))
        return
    row = "{},{}" if format == "csv" else "{:>7} {:>9}"
    print(row.format("index", "seconds"), *(row.format(key.index, f"{key.seconds:.3f}") for key in keys), sep="\n")
