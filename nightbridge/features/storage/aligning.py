"""Finding the row of the arrays that belongs to each row of a table."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from nightbridge.errors import InputError
from nightbridge.features.storage.first_use import FirstUse
from nightbridge.features.storage.index import Index, span_hashes
from nightbridge.features.storage.reading import map_array, read_captions, read_videos
from nightbridge.features.storage.transaction import Snapshot
from nightbridge.text import one_line

TEXT = "clip_captions"
FRAMES = "clip_frames"


@dataclass(frozen=True)
class Aligned:
    """A table of text in the order of its arrays, however its file has been sorted."""

    table: pd.DataFrame
    rows: np.ndarray  # in the arrays; -1 for a caption that was typed into the table
    arrays: dict[str, np.ndarray]
    indexed: bool  # whether the index's entries belong to these rows
    stale: np.ndarray  # captions whose text has no embedding yet


def map_video_arrays(snapshot: Snapshot) -> dict[str, np.ndarray]:
    return {name: _map(snapshot, name, 3) for name in snapshot.array_names() if name != TEXT}


def map_text_array(snapshot: Snapshot) -> np.ndarray:
    return _map(snapshot, TEXT, 2)


def align_videos(snapshot: Snapshot, index: Index, *, remember: bool = True) -> Aligned:
    """Without `remember`, nothing is noted in the user's state folder."""
    path = snapshot.folder / "videos.csv"
    with snapshot.table(path.name) as committed:
        table = read_videos(committed)
    arrays, rows, count = map_video_arrays(snapshot), np.arange(len(table)), len(table)
    indexed = index.is_unedited(path.name)
    if not indexed and index.describes(path.name, arrays.get(index.manifest.get("marked", ""))):
        indexed, rows, count = True, index.video_rows(table["video_id"]), len(index.entries(path.name))
        _require_known(path, table, rows)
        foreign = sorted(arrays.keys() - set(index.manifest["arrays"]))
        if foreign and not np.array_equal(rows, np.arange(count)):
            raise InputError(
                f"The rows of {path} have been sorted or removed, and nothing says whether {foreign[0]}.npy, which "
                f"`extract` did not make, has the old order or the new. Move it out, run {_repair(path)} to restore "
                "the old order, and put it back in that order."
            )
    _require_rows(path, arrays, count)
    if not indexed:
        first_use = FirstUse(snapshot.path(path.name), table, remember=remember)
        for name, array in arrays.items():
            first_use.check(f"{name}.npy", array)
    order = np.argsort(rows, kind="stable")
    return Aligned(table.iloc[order], rows[order], arrays, indexed, np.zeros(len(table), bool))


def align_captions(
    snapshot: Snapshot, index: Index, ids: pd.Index, *, remember: bool = True, allow_stale: bool = False
) -> Aligned:
    path = snapshot.folder / "captions.csv"
    with snapshot.table(path.name) as committed:
        table = read_captions(committed, ids)
    array, rows, stale = map_text_array(snapshot), np.arange(len(table)), np.zeros(len(table), bool)
    indexed = index.is_unedited(path.name)
    if not indexed and index.describes(path.name, array):
        rows, encoded = index.caption_rows(table["video_id"], table["caption"], span_hashes(table))
        indexed, stale = True, ~encoded
    else:
        _require_rows(path, {TEXT: array}, len(table))
    if not indexed:
        first_use = FirstUse(snapshot.path(path.name), table, remember=remember)
        stale = first_use.check(f"{TEXT}.npy", array, refuse=not allow_stale)
    if stale.any() and not allow_stale:
        first = int(stale.argmax())
        raise InputError(
            f"{path}, line {table.index[first]}: {one_line(table['caption'].iloc[first], 60)!r} is new or has been "
            f"corrected, so it has no embedding yet ({stale.sum()} captions in all). Run {_repair(path)} to encode it."
        )
    order = np.argsort(np.where(rows < 0, len(array), rows), kind="stable")
    return Aligned(table.iloc[order], rows[order], {TEXT: array}, indexed, stale[order])


def _map(snapshot: Snapshot, name: str, dimensions: int) -> np.ndarray:
    return map_array(snapshot.path(f"{name}.npy"), dimensions)[: snapshot.rows(f"{name}.npy")]


def _repair(table: Path) -> str:
    return f"`nightbridge extract {table.parent} -o {table.parent}`"


def _require_known(path: Path, table: pd.DataFrame, rows: np.ndarray) -> None:
    if (rows < 0).any():
        first = int(rows.argmin())
        raise InputError(
            f"{path}, line {table.index[first]}: the store has no features of {table['video_id'].iloc[first]!r} "
            f"({(rows < 0).sum()} ids in all). If a spreadsheet changed the id, as from 007 to 7, write it as it was. "
            "If it is a new video, remove the row and add the file with `nightbridge extract`. To rename ids "
            f"without moving any row, delete {path.parent / '.index'} first."
        )


def _require_rows(table: Path, arrays: dict[str, np.ndarray], count: int) -> None:
    for name, array in arrays.items():
        if len(array) != count:
            raise InputError(
                f"{table.parent / name}.npy has {len(array)} rows but {table.name} has {count}. "
                "They must match row for row."
            )
