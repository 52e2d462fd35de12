"""Joining what an extraction brings to a store's tables. Rows that stay keep their order, so earlier runs resume."""

import os
from collections.abc import Iterable, Mapping
from pathlib import Path

import numpy as np
import pandas as pd

from nightbridge.features.captions.annotations import SOURCE
from nightbridge.features.extraction.sources import written_path
from nightbridge.features.storage.index import hashes, pair_rows, span_hashes
from nightbridge.features.video_files import File
from nightbridge.text import printable


def merge_videos(old: pd.DataFrame, new: Iterable[str], described: pd.DataFrame) -> pd.DataFrame:
    """The old rows and then the new. What `described` says now replaces what it said, and the rest stays."""
    ids = pd.Index(list(dict.fromkeys([*old.index.tolist(), *new])), dtype=str, name="video_id")
    table = old.reindex(ids, columns=list(dict.fromkeys([*old, *described])), fill_value="")
    for name, values in described.reindex(ids, fill_value="").items():
        table[name] = values.where(values != "", table[name])
    return table


def with_files(videos: pd.DataFrame, files: Mapping[str, File], encoded: Mapping[str, object]) -> pd.DataFrame:
    """With the splits that folders give to videos that have none, and with each file's path."""
    ids = videos.index.tolist()
    splits, paths = (videos[name].tolist() if name in videos else [""] * len(ids) for name in ("split", "path"))
    for position, id in enumerate(ids):
        if file := files.get(id):
            splits[position] = splits[position] or file.split
            if id in encoded or not paths[position] or not Path(paths[position]).exists():
                paths[position] = written_path(file.path)
    return videos.assign(split=splits, path=paths)


def merge_captions(old: pd.DataFrame, given: pd.DataFrame, store: Path) -> pd.DataFrame:
    """A file that is given again replaces its earlier captions of the videos it names. Others stay, without doubles.

    A caption that was corrected in the store stays corrected, while its file has the text that it had before.
    """
    if given.empty:
        return old
    # A file is known by its place as seen from the store, so that a project may move as a whole.
    places = {path: printable(os.path.relpath(path, store.resolve())) for path in given[SOURCE].unique()}
    given = given.assign(row=-1, given=hashes(given["caption"]), **{SOURCE: given[SOURCE].map(places)})
    given = given.reset_index(drop=True)
    if old.empty:
        return given

    def keys(table: pd.DataFrame, text: np.ndarray) -> list[np.ndarray]:
        return [hashes(table["video_id"]), text, span_hashes(table[["start", "end"]])]

    brought = keys(given, given["given"].to_numpy())
    passes = [(keys(old, text), brought) for text in (old["given"].to_numpy(), hashes(old["caption"]))]
    partner = pair_rows(passes, len(old))
    paired = np.flatnonzero(partner >= 0)
    old = old.copy()
    named = pd.MultiIndex.from_frame(old[["video_id", SOURCE]]).isin(
        pd.MultiIndex.from_frame(given[["video_id", SOURCE]])
    )
    old.loc[paired, "given"] = given["given"].to_numpy()[partner[paired]]
    gone = [place for place in old[SOURCE].unique() if not (store / place).is_file()]
    taken_over = paired[(named | old[SOURCE].isin(gone).to_numpy())[paired]]
    old.loc[taken_over, SOURCE] = given[SOURCE].to_numpy()[partner[taken_over]]
    renumbered = np.intersect1d(paired, np.flatnonzero(named))
    old.loc[renumbered, "query_id"] = given["query_id"].to_numpy()[partner[renumbered]]
    kept = old[(partner >= 0) | ~named]
    return pd.concat([kept, given.drop(index=partner[paired])], ignore_index=True).fillna("")
