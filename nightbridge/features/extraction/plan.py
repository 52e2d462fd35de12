"""What an extraction has been given, matched with the store and checked. It loads no model and writes nothing."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd

from nightbridge.errors import InputError
from nightbridge.features.captions.annotations import Annotations
from nightbridge.features.extraction.merging import merge_captions, merge_videos, with_files
from nightbridge.features.extraction.sources import Sources, identify
from nightbridge.features.extraction.spans import check_spans
from nightbridge.features.storage.contents import Contents
from nightbridge.features.storage.reading import parse_captions, parse_videos
from nightbridge.features.store import Store
from nightbridge.features.video_files import File, ends_alike, match_ids, without_extension

NO_FILE = "no file has this id"


@dataclass(frozen=True)
class Plan:
    """Everything is under the ids that the store uses."""

    store: Contents
    given: Annotations
    described: pd.DataFrame  # by id, what the captions files say of each video
    files: dict[str, File]
    aliases: dict[str, str]  # further names of videos, each with its id
    skipped: dict[str, str]  # the reason, by id
    notes: list[str]

    @property
    def new(self) -> list[str]:
        return [id for id in self.files if id not in self.store.position]

    @property
    def outdated(self) -> list[str]:
        return [id for id, file in self.files.items() if self.store.is_outdated(id, file)]

    def tables(self, encoded: Iterable[str]) -> tuple[pd.DataFrame, pd.DataFrame]:
        """The store's videos and captions, once these videos have been encoded."""
        done = dict.fromkeys(encoded)
        videos = with_files(merge_videos(self.store.videos, done, self.described), self.files, done)
        brought = self.given.captions
        return videos, merge_captions(
            self.store.captions, brought[brought["video_id"].isin(videos.index)], self.store.folder
        )

    def describe(self, things: str, check: Callable[[Store], object] | None) -> list[str]:
        """What the user should know before the long work. `check` raises what would keep a search from starting."""
        again, new = len(self.outdated), len(self.new)
        counts = f"{new} new, {len(self.files) - new - again} in the store already"
        if again:
            counts += f", {again} to encode again, as their files or their decoding have changed"
        lines = [f"{len(self.files)} {things}: {counts}."] if self.files else []
        by_folder = pd.Series([file.split for file in self.files.values() if file.split]).value_counts()
        if len(by_folder):
            lines.append(f"Splits by folder: {', '.join(f'{count} {split}' for split, count in by_folder.items())}.")
        if missing := [id for id, reason in self.skipped.items() if reason == NO_FILE]:
            lines.append(f"Videos in the captions that have no file: {len(missing)}, such as {missing[0]!r}.")
        lines += self.notes
        if check and len(self.given.captions) and not self.store.unread["videos.csv"]:
            try:
                check(self._preview())
            except InputError as error:
                lines.append(f"Warning: `init` would refuse the store as it will be. {error}")
        return lines

    def _preview(self) -> Store:
        videos, captions = self.tables(self.new)
        folder, benchmark = self.store.folder, self.store.benchmark | self.given.benchmark
        parsed = parse_captions(captions, np.arange(len(captions)), videos.index, folder / "captions.csv")
        table = parse_videos(videos.reset_index(), np.arange(len(videos)), folder / "videos.csv")
        return Store(folder, table, parsed, {}, {}, benchmark)


def make_plan(root: Path, paths: dict[str, Path], given: Annotations, store: Contents, replace_changed: bool) -> Plan:
    """`paths` are the files below `root`, by name."""
    _require_same_benchmark(given, store)
    names = given.rows["video_id"].unique().tolist()
    store.load_if_known(names=names)
    official = bool(given.benchmark.get("name"))
    if official:  # a benchmark's ids stay as they are, in whichever subfolders its files lie
        paths = {without_extension(name): paths[found] for name, found in match_ids(names, paths).items()}
    sources = identify(root, paths, store, keep_names=official) if paths else Sources()
    aliases = store.remembered.get("aliases", {}) | sources.names
    aliases = {name: id for name, id in aliases.items() if name in sources.names or name not in store.position}
    matched = match_ids(names, store.position, aliases)
    if names and not matched and not store.video_count:
        example = f", such as {next(iter(paths))!r}" if paths else ""
        raise InputError(
            f"No id in the captions, such as {names[0]!r}, names a video{example}. "
            "An id is the file's name, with or without its extension."
        )
    named = set(matched.values())
    files = {id: file for id, file in sources.files.items() if id in named or not given.named_only}
    given = _under_ids(given, {name: matched.get(name, without_extension(name)) for name in names})

    changed = [id for id, file in files.items() if store.has_changed(id, file)]
    if changed and not replace_changed:
        raise InputError(
            f"{len(changed)} files, such as {changed[0]!r}, differ from those that the store holds under their ids. "
            "Rename them to keep both, or pass --replace-changed."
        )
    described = given.videos().drop(columns="path", errors="ignore")
    skipped = {id: NO_FILE for id in described.index if id not in files and id not in store.position}
    unreadable = [id for id, file in files.items() if not file.stamp and id not in store.position]
    skipped |= dict.fromkeys(unreadable, "the file cannot be opened")
    files = {id: file for id, file in files.items() if file.stamp}
    given, notes = check_spans(given, files, store)
    if doubles := len(sources.names) - len(sources.files):
        notes.append(f"{doubles} further names lead to the same files, which are stored once.")
    # A name that ends as its id does is matched anyway, and need not be remembered.
    aliases = {name: id for name, id in aliases.items() if not ends_alike(name, without_extension(id))}
    return Plan(store, given, described, files, aliases, skipped, notes)


def _require_same_benchmark(given: Annotations, store: Contents) -> None:
    had, name = store.benchmark.get("name"), given.benchmark.get("name")
    if name != had and len(given.rows) and (had or store.caption_count):
        raise InputError(
            f"{store.folder} holds {had or 'your own captions'}; these files are {name or 'not its official ones'}. "
            "Choose a new output folder."
        )


def _under_ids(given: Annotations, ids: dict[str, str]) -> Annotations:
    """A caption that is given under two names of one video counts once."""
    rows = given.rows.assign(video_id=given.rows["video_id"].map(ids).astype(str))
    if len(set(ids.values())) < len(ids):
        caption = ["video_id", "caption", "start", "end"]
        repeat = given.rows.groupby(caption).cumcount()
        rows.loc[rows[caption].assign(repeat=repeat).duplicated(), "caption"] = ""
    return replace(given, rows=rows)
