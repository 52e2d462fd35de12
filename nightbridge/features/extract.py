"""From a folder of videos and caption files to a feature store."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pandas as pd

from nightbridge.errors import InputError
from nightbridge.features.captions.annotations import SOURCE, Annotations, read_annotations
from nightbridge.features.encoders.settings import layers_of, resolve
from nightbridge.features.progress import Progress, say
from nightbridge.features.samplers import NEEDS_CLIP
from nightbridge.features.tables import read_table, table_bytes
from nightbridge.features.video_files import find_videos, match_ids, stamp, without_extension
from nightbridge.features.writer import StoreWriter, open_writer
from nightbridge.files import write_atomically
from nightbridge.text import duration

if TYPE_CHECKING:
    from nightbridge.features.encoders.clip import Clip
    from nightbridge.features.encoders.pipeline import EncodingPipeline

# spread(settings, jobs) answers each job (id, arguments) with (id, EncodingPipeline(settings).encode(**arguments)), in
# any order. A job holds a file's content and is read when it is taken, so take only as many as can be worked on.
Job = tuple[str, dict[str, Any]]
Spread = Callable[[dict[str, Any], Iterator[Job]], Iterable[Job]]

TEXT_BLOCK = 4096
NO_FILE = "no file has this id"


@dataclass(frozen=True)
class Extraction:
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
    join_captions: bool = False,
    replace_changed: bool = False,
    device: str = "auto",
    precision: str = "auto",
    spread: Spread | None = None,
) -> Extraction:
    """Add what the store at `output` lacks. Settings that are None are the store's own, or the device's defaults."""
    asked = {"frames": frames, "resolution": resolution, "layers": layers, "sampler": sampler, "seed": seed}
    asked |= {"model": model, "clip_model": clip_model, "clip_pretrained": clip_pretrained}
    files = find_videos(Path(videos))
    paths = [Path(captions)] if isinstance(captions, Path | str) else [Path(path) for path in captions]
    given = read_annotations(paths, join_captions=join_captions)
    with open_writer(Path(output)) as store:
        given, files = _match(given, files, store)
        described = given.videos()
        stamps = {id: stamp(path) for id, path in files.items()}
        wanted = _wanted(stamps, store, replace_changed)
        skipped = {id: NO_FILE for id in described.index if id not in files and id not in store.videos.index}
        skipped |= {id: "the file cannot be opened" for id in wanted if not stamps[id]}

        from nightbridge.features.encoders.pipeline import EncodingPipeline
        from nightbridge.features.precision import Precision

        store.settings = resolve(asked, store.settings, Precision.of(device, precision).device.type == "cpu")
        if store.settings["vjepa2"].get("sampler", "uniform") != "uniform" and (given.rows["start"] != "").any():
            raise InputError("Captions with a start and an end need evenly spaced frames. Use the sampler `uniform`.")
        service = EncodingPipeline(store.settings, device, precision)
        todo = {id: files[id] for id in wanted if id not in skipped and not store.has_pending(id, stamps[id])}
        results = _results(service, store.settings, todo, given.until, spread)
        progress = Progress(len(todo), "videos")
        for id, result in results:
            if "skipped" in result:
                skipped[id] = result["skipped"]
            else:
                store.add_video(id, stamps[id], result["seconds"], result["arrays"])
            progress.advance()

        new = {id: stamps[id] for id in wanted if id not in skipped}
        table = _merge_videos(store.videos, new, described)
        if table.index.empty:
            id = wanted[0]
            raise InputError(f"None of the {len(wanted)} videos could be read. For example {files[id]}: {skipped[id]}.")
        texts = _merge_captions(store.captions, given.captions[given.captions["video_id"].isin(table.index)])
        if missing := sorted((text for text in texts["caption"].unique() if not store.has_text(text)), key=len):
            _encode_captions(service.encoder.clip, missing, store)
        store.commit(table, new, texts, store.benchmark | given.benchmark)
        _list_skipped(store.folder / "skipped.csv", skipped, table.index)
    return Extraction(store.folder, len(table), len(texts), len(new), skipped)


def _match(given: Annotations, files: dict[str, Path], store: StoreWriter) -> tuple[Annotations, dict[str, Path]]:
    """The annotations under the videos' ids, and the files to encode: for a benchmark, only those that it names."""
    had, name = store.benchmark.get("name"), given.benchmark.get("name")
    if name != had and len(given.rows) and (had or len(store.captions)):
        raise InputError(
            f"{store.folder} holds {had or 'your own captions'}; these files are {name or 'not its official ones'}. "
            "Choose a new output folder."
        )
    names = given.rows["video_id"].unique().tolist()
    matched = match_ids(names, dict.fromkeys(files) if name else dict.fromkeys([*files, *store.videos.index]))
    if names and not matched and store.videos.index.empty:
        raise InputError(
            f"No id in the captions, such as {names[0]!r}, names a video, such as {next(iter(files))!r}. "
            "An id is the file's name, with or without its extension."
        )
    if name:  # a benchmark's ids stay as they are, in whichever subfolders its files lie
        files = {without_extension(id): files[found] for id, found in matched.items()}
        matched = {}
    ids = given.rows["video_id"].map({id: matched.get(id, without_extension(id)) for id in names})
    return replace(given, rows=given.rows.assign(video_id=ids)), files


def _wanted(stamps: Mapping[str, str], store: StoreWriter, replace_changed: bool) -> list[str]:
    changed = [
        id for id, now in stamps.items() if now and id in store.videos.index and store.stamps.get(id, now) != now
    ]
    if changed and not replace_changed:
        raise InputError(
            f"{len(changed)} files, such as {changed[0]!r}, differ from those that the store holds under their ids. "
            "Rename them to keep both, or pass --replace-changed."
        )
    return changed + [id for id in stamps if id not in store.videos.index]


def _results(
    service: "EncodingPipeline",
    settings: dict[str, Any],
    todo: dict[str, Path],
    until: float | None,
    spread: Spread | None,
) -> Iterable[Job]:
    if not todo:
        return ()
    video, encoder = settings["vjepa2"], service.encoder
    plan = (
        f"Encoding {len(todo)} videos with {video['model']}: {video['frames']} frames at {video['resolution']} px, "
        f"layers {', '.join(map(str, layers_of(settings['arrays'])))}"
    )
    _ = encoder.clip  # a wrong name must fail now, not after the videos
    if spread:
        say(f"{plan}, on the cluster.")
        return spread(settings, ((id, {"video": path.read_bytes(), "until": until}) for id, path in todo.items()))
    say(f"{plan}, on {encoder.arithmetic}.")
    extra = "decoding and the sampler's CLIP pass" if video.get("sampler") in NEEDS_CLIP else "decoding"
    say(f"Estimated time: {duration(len(todo) * encoder.seconds_per_video())}, plus {extra}. A rerun carries on.")
    return service.encode_all(todo.items(), until)


def _encode_captions(clip: "Clip", texts: list[str], store: StoreWriter) -> None:
    progress = Progress(len(texts), "distinct captions")
    for start in range(0, len(texts), TEXT_BLOCK):
        block = texts[start : start + TEXT_BLOCK]
        store.add_texts(block, clip.encode_text(block))
        progress.advance(len(block))
    if clip.cut_short:
        say(f"{clip.cut_short} captions fill CLIP's context; the words beyond it are not encoded.")


def _merge_videos(old: pd.DataFrame, new: Iterable[str], described: pd.DataFrame) -> pd.DataFrame:
    """The old rows and then the new. What the files say now replaces what they said, and the rest stays."""
    ids = pd.Index(list(dict.fromkeys([*old.index, *new])), dtype=str, name="video_id")
    table = old.reindex(ids, columns=list(dict.fromkeys([*old, *described])), fill_value="")
    for name, values in described.reindex(ids, fill_value="").items():
        table[name] = values.where(values != "", table[name])
    return table


def _merge_captions(old: pd.DataFrame, given: pd.DataFrame) -> pd.DataFrame:
    """A file that is given again replaces its earlier captions of the videos it names. Others stay, without doubles."""

    def among_given(columns: list[str]) -> Any:
        return pd.MultiIndex.from_frame(old[columns]).isin(pd.MultiIndex.from_frame(given[columns]))

    replaced = among_given(["video_id", SOURCE]) | among_given(["video_id", "caption", "start", "end"])
    return pd.concat([old[~replaced], given], ignore_index=True).fillna("")


def _list_skipped(path: Path, skipped: dict[str, str], stored: pd.Index) -> None:
    earlier = (
        read_table(path, ["video_id", "reason"]) if path.exists() else pd.DataFrame(columns=["video_id", "reason"])
    )
    reasons = {id: why for id, why in zip(earlier["video_id"], earlier["reason"], strict=True) if id not in stored}
    reasons |= skipped
    write_atomically(path, table_bytes(pd.DataFrame(list(reasons.items()), columns=["video_id", "reason"])))
    broken = [(id, why) for id, why in skipped.items() if why != NO_FILE]
    for id, why in broken[:10]:
        say(f"Skipped {id}: {why}.")
    if skipped:
        say(f"{len(broken)} broken and {len(skipped) - len(broken)} missing videos are listed in {path}.")
