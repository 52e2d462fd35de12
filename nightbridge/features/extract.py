"""From a folder of videos or photos, and caption files, to a feature store."""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from nightbridge.errors import InputError
from nightbridge.features.captions.annotations import read_annotations
from nightbridge.features.crops import CROPS
from nightbridge.features.encoders.settings import check_options, clip_settings, extended, for_new_store
from nightbridge.features.extraction.plan import NO_FILE, make_plan
from nightbridge.features.extraction.sources import choose_files
from nightbridge.features.progress import say
from nightbridge.features.samplers import NEEDS_CLIP
from nightbridge.features.storage.contents import Contents
from nightbridge.features.storage.writer import open_for_writing
from nightbridge.features.store import Store
from nightbridge.features.tables import read_table, table_bytes
from nightbridge.features.video_files import SUBTITLES, is_photo, is_video, list_files
from nightbridge.files import sha256, write_atomically

# spread(settings, jobs) answers each job (id, arguments) with (id, EncodingPipeline(settings).encode(**arguments)), in
# any order. A job holds a file's content and is read when it is taken, so take only as many as can be worked on.
Job = tuple[str, dict[str, Any]]
Spread = Callable[[dict[str, Any], Iterator[Job]], Iterable[Job]]


@dataclass(frozen=True)
class Extraction:
    """What the store holds after `extract`; after a dry run, what it would hold if every file could be read."""

    store: Path
    videos: int
    captions: int
    new_videos: int
    skipped: dict[str, str]  # the reason, by id


def extract(
    videos: Path | str,
    output: Path | str,
    captions: Path | str | Sequence[Path | str] = (),
    *,
    frames: int | None = None,
    resolution: int | None = None,
    layers: Sequence[int] | None = None,
    sampler: str | None = None,
    seed: int | None = None,
    model: str | None = None,
    clip_model: str | None = None,
    clip_pretrained: str | None = None,
    crops: int | None = None,
    photos: bool | None = None,
    columns: str | Mapping[str, str] | None = None,
    join_captions: bool = False,
    replace_changed: bool = False,
    dry_run: bool = False,
    device: str = "auto",
    precision: str = "auto",
    spread: Spread | None = None,
    tell: Callable[[str], object] = say,
    check: Callable[[Store], object] | None = None,
) -> Extraction:
    """Add what the store at `output` lacks. Settings that are None are the store's own, or the device's defaults.

    `tell` gets the lines that say what was understood. `check` gets the tables as they will be, before any encoding,
    and an InputError from it is told as a warning.
    """
    asked = {"frames": frames, "resolution": resolution, "layers": layers, "sampler": sampler, "seed": seed}
    asked |= {"model": model, "clip_model": clip_model, "clip_pretrained": clip_pretrained, "crops": crops}
    root, output = Path(videos), Path(output)
    found = list_files(root)
    paths = [Path(captions)] if isinstance(captions, Path | str) else [Path(path) for path in captions]
    given = read_annotations(paths, join_captions=join_captions, columns=columns)
    with ExitStack() as locks:

        def open_contents(folder: Path) -> Contents:
            return Contents(folder, remember=False) if dry_run else locks.enter_context(open_for_writing(folder))

        original = open_contents(output)
        store = _for_clip(original, asked, open_contents, tell)
        files: dict[str, Path] = {}
        notes: list[str] = []
        is_store_alone = root.resolve() == output.resolve() and not any(is_video(p) or is_photo(p) for p in found)
        if original.exists and is_store_alone:  # there are edits to put right, or an array to add
            photos = store.remembered.get("photos", False)
        else:
            files, photos, notes = choose_files(root, found, store, photos)
        if photos:
            asked |= dict.fromkeys(("frames", "sampler", "seed"))  # these concern time, which a photo has none of
        check_options(asked, store.settings)
        is_even = (store.settings["vjepa2"].get("sampler") if store.settings else sampler) in (None, "uniform")
        if not paths and not store.caption_count and any(path.suffix.lower() in SUBTITLES for path in found):
            notes.append(f"Subtitles lie beside the videos. To use them as captions, add --captions {root}.")
        for line in given.describe():
            tell(line)
        plan = make_plan(root, files, given, store, replace_changed)
        if not is_even and (plan.given.rows["start"] != "").any():
            raise InputError("Captions with a start and an end need evenly spaced frames. Use the sampler `uniform`.")
        for line in [*plan.describe("photos" if photos else "videos", check), *notes]:
            tell(line)
        if dry_run:
            return _summary(store, *plan.tables(plan.new), len(plan.new) + len(plan.outdated), plan.skipped)

        from nightbridge.features.extraction.work import Work  # these import torch
        from nightbridge.features.precision import Precision

        on_cpu = Precision.of(device, precision).device.type == "cpu"
        settings = extended(store.settings, asked) if store.settings else for_new_store(asked, on_cpu, bool(photos))
        crop_store = None
        if settings["crops"] or store.remembered.get("has_crops"):
            crop_store = open_contents(store.folder / CROPS)
            if store is not original and not crop_store.exists and (original.folder / CROPS / "videos.csv").exists():
                crop_store.start_from(Contents(original.folder / CROPS), settings["clip"])
        remembered = {"aliases": plan.aliases, "crops": settings["crops"], "has_crops": crop_store is not None}
        work = Work(plan, crop_store, settings, bool(photos))
        update = work.run(device, precision, spread, remembered | {"photos": photos})
        _list_skipped(store.folder / "skipped.csv", work.skipped, update.videos.index)
    new = sum(len(names) == len(settings["arrays"]) for names in update.encoded.values())
    return _summary(store, update.videos, update.captions, new, work.skipped)


def _for_clip(
    store: Contents, asked: Mapping[str, Any], open_contents: Callable[[Path], Contents], tell: Callable[[str], object]
) -> Contents:
    """A store has one CLIP, on which runs depend. Another gets a store inside it, with a copy of the other arrays."""
    if not store.exists or not store.settings or not (asked["clip_model"] or asked["clip_pretrained"]):
        return store
    clip = clip_settings(asked, store.settings["clip"])
    if clip == clip_settings({}, store.settings["clip"]):
        return store
    if store.settings["vjepa2"].get("sampler") in NEEDS_CLIP:
        raise InputError(f"CLIP chose the frames of {store.folder}, so another CLIP needs a new output folder.")
    name = re.sub(r"[^\w.]+", "-", "-".join(Path(part).name for part in map(str, clip.values())))
    other = open_contents(store.folder / f"clip-{name}-{sha256(repr(clip).encode())[:6]}")
    if not other.exists:
        other.start_from(store, clip)
    tell(f"{store.folder} keeps its CLIP. The store for this one is {other.folder}.")
    return other


def _summary(
    store: Contents, videos: pd.DataFrame, captions: pd.DataFrame, new: int, skipped: dict[str, str]
) -> Extraction:
    counts = store.unread["videos.csv"] + len(videos), store.unread["captions.csv"] + len(captions)
    return Extraction(store.folder, *counts, new, skipped)


def _list_skipped(path: Path, skipped: dict[str, str], stored: pd.Index) -> None:
    columns = ["video_id", "reason"]
    earlier = read_table(path, columns) if path.exists() else pd.DataFrame(columns=columns)
    reasons = {id: why for id, why in zip(earlier["video_id"], earlier["reason"], strict=True) if id not in stored}
    reasons |= skipped
    write_atomically(path, table_bytes(pd.DataFrame(list(reasons.items()), columns=columns)))
    broken = [(id, why) for id, why in skipped.items() if why != NO_FILE]
    for id, why in broken[:10]:
        say(f"Skipped {id}: {why}.")
    if skipped:
        say(f"Videos left out: {len(broken)} broken, {len(skipped) - len(broken)} missing. They are listed in {path}.")
