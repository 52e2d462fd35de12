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

    old = old.copy()
    partner, concerned = np.full(len(old), -1), old["video_id"].isin(given["video_id"].unique()).to_numpy()
    partner[concerned] = _partners(old[concerned], given)
    paired = np.flatnonzero(partner >= 0)
    named = pd.MultiIndex.from_frame(old[["video_id", SOURCE]]).isin(
        pd.MultiIndex.from_frame(given[["video_id", SOURCE]])
    )
    gone = [place for place in old[SOURCE].unique() if not (store / place).is_file()]
    without_file = old[SOURCE].isin(gone).to_numpy()
    retimed = _times(old.iloc[paired]) != _times(given.iloc[partner[paired]])
    for rows, columns in (
        (paired, ["given"]),
        (paired[without_file[paired]], [SOURCE]),
        (paired[named[paired] | retimed], ["start", "end", "query_id"]),
    ):
        old.loc[rows.tolist(), columns] = given[columns].to_numpy()[partner[rows]]
    kept = old[(partner >= 0) | ~named]
    return pd.concat([kept, given[~given.index.isin(partner)]], ignore_index=True).fillna("")


def _partners(old: pd.DataFrame, given: pd.DataFrame) -> np.ndarray:
    """For each old caption, the given one that it is, or -1. Only its own file may give it other times."""
    video, as_given, times = hashes(old["video_id"]), old["given"].to_numpy(), _times(old)
    brought, brought_times = [hashes(given["video_id"]), given["given"].to_numpy()], _times(given)
    file_names = hashes(place.rpartition("/")[2] for place in given[SOURCE].tolist())  # all that 0.1.0 noted
    passes = [
        ([video, as_given, times], [*brought, brought_times]),
        ([video, hashes(old["caption"]), times], [*brought, brought_times]),
        ([video, as_given, hashes(old[SOURCE])], [*brought, hashes(given[SOURCE])]),
        ([video, as_given, hashes(old[SOURCE])], [*brought, file_names]),
    ]
    return pair_rows(passes, len(old))


def _times(captions: pd.DataFrame) -> np.ndarray:
    return span_hashes(captions[["start", "end"]])
