"""What `extract` notes, in the store's `.index` folder, about each row of the arrays.

It is how rows follow their ids when a table has been sorted or edited, and how an extraction learns that it brings
only new videos without reading the tables. Texts are held as 64-bit hashes, so every entry has one size.
"""

import hashlib
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import pandas as pd

from nightbridge.errors import InputError
from nightbridge.features.storage.reading import read_json
from nightbridge.features.storage.transaction import Snapshot, checksum
from nightbridge.features.tables import parse_seconds

FORMAT = 1
MANIFEST, THUMBNAILS = ".index/manifest.json", ".index/thumbnails.bin"
ENTRY_FILES = {"videos.csv": ".index/videos.bin", "captions.csv": ".index/captions.bin"}
ENTRY_TYPES = {
    "videos.csv": np.dtype(
        [
            ("id", "<i8"),
            ("name", "<i8"),  # the id without folders, extension and letter case
            ("stamp", "S20"),  # of the file's content; empty if no file was seen
            ("seen", "<i8"),  # the file's size and time, which spare reading it again
            ("decoding", "<i2"),  # the version that made the row; 0 if it was computed elsewhere
            ("thumbnail_start", "<i8"),
            ("thumbnail_size", "<i4"),
            ("mark", "<i8"),  # of the row's values in the manifest's `marked` array
        ]
    ),
    "captions.csv": np.dtype(
        [
            ("video", "<i8"),
            ("text", "<i8"),  # as it was encoded
            ("span", "<i8"),
            ("given", "<i8"),  # the text in the user's captions file, which a correction in the store leaves as it is
            ("mark", "<i8"),
        ]
    ),
}
_MARKED_VALUES = 64
_MULTIPLIERS = np.array([pow(0x9E3779B97F4A7C15, n + 1, 1 << 64) for n in range(_MARKED_VALUES)], np.uint64)


def hashes(texts: Iterable[str]) -> np.ndarray:
    if isinstance(texts, pd.Series):  # a column's values repeat
        codes, distinct = texts.factorize()
        return hashes(map(str, distinct.tolist()))[codes]
    return np.frombuffer(b"".join([hashlib.blake2b(text.encode(), digest_size=8).digest() for text in texts]), "<i8")


def span_hashes(captions: pd.DataFrame) -> np.ndarray:
    """Of a text table's start, end and query_id, however a spreadsheet writes the numbers."""
    spans = captions.reindex(columns=["start", "end", "query_id"], fill_value="").astype(str)
    for name in ("start", "end"):
        seconds, _ = parse_seconds(spans[name].unique().tolist())
        spans[name] = spans[name].map({cell: f"{value:.3f}" for cell, value in seconds.items()}).astype(str)
    return hashes(spans["start"] + " " + spans["end"] + " " + spans["query_id"])


def marks(array: np.ndarray) -> np.ndarray:
    """A hash of a few of each row's values, for an array of rows x width or rows x time x width."""
    first_step = array if array.ndim == 2 else array[:, 0]
    values = first_step[:, :: -(-first_step.shape[1] // _MARKED_VALUES)]
    result = np.empty(len(values), np.uint64)
    for start in range(0, len(values), 1 << 14):
        bits = values[start : start + (1 << 14)].astype(np.float32).view(np.uint32)
        result[start : start + len(bits)] = bits.astype(np.uint64) @ _MULTIPLIERS[: values.shape[1]]
    return result.view(np.int64)


def pair_rows(passes: Iterable[tuple[Sequence[np.ndarray], Sequence[np.ndarray]]], count: int) -> np.ndarray:
    """For each of `count` rows, its partner among the earlier rows, or -1.

    A pass gives the key columns of both sides, and pairs those still single whose keys are equal, in their order.
    """
    partner = np.full(count, -1)
    for keys, earlier_keys in passes:
        single = np.flatnonzero(partner < 0)
        free = np.setdiff1d(np.arange(len(earlier_keys[0])), partner)
        if len(single) and len(free):
            found = _numbered(earlier_keys, free).get_indexer(_numbered(keys, single))
            partner[single[found >= 0]] = free[found[found >= 0]]
    return partner


def _numbered(keys: Sequence[np.ndarray], rows: np.ndarray) -> pd.MultiIndex:
    """The keys of these rows, made unique by numbering their repeats."""
    table = pd.DataFrame({str(number): key[rows] for number, key in enumerate(keys)})
    return pd.MultiIndex.from_frame(table.assign(repeat=table.groupby(list(table), sort=False).cumcount()))


class Index:
    """A store's index. It is empty for a store that was made by hand, or by release 0.1.0."""

    def __init__(self, snapshot: Snapshot) -> None:
        self._snapshot = snapshot
        self.manifest: dict[str, Any] = read_json(snapshot.path(MANIFEST))
        if self.manifest.get("format", FORMAT) != FORMAT:
            raise InputError(f"{snapshot.folder} is a store from a newer nightbridge. Upgrade to read it.")

    def entries(self, table: str) -> np.ndarray:
        """One for each row of the arrays that go with this table."""
        name, kind = ENTRY_FILES[table], ENTRY_TYPES[table]
        path = self._snapshot.path(name)
        count = self._snapshot.size(name) // kind.itemsize if self.manifest and path.is_file() else 0
        return np.asarray(np.memmap(path, kind, "r", shape=count)) if count else np.zeros(0, kind)

    def as_written(self, table: str) -> dict[str, Any]:
        """The table's `size`, `checksum`, `time` and `columns` when `extract` last wrote it."""
        return dict(self.manifest.get("tables", {}).get(table, {}))

    def is_unedited(self, table: str, *, trust_time: bool = False) -> bool:
        written, path = self.as_written(table), self._snapshot.path(table)
        if not written or not path.is_file() or self._snapshot.size(table) != written["size"]:
            return False
        if trust_time and path.stat().st_mtime_ns == written["time"]:
            return True
        return checksum(path, written["size"]) == written["checksum"]

    def describes(self, table: str, array: np.ndarray | None) -> bool:
        """Whether this array still is the one that the entries were made for."""
        entries = self.entries(table)
        return array is not None and 0 < len(array) == len(entries) and np.array_equal(marks(array), entries["mark"])

    def video_rows(self, ids: pd.Series) -> np.ndarray:
        """Each id's row in the arrays, or -1. An id may have been renamed, provided that no row has moved."""
        entries = self.entries("videos.csv")
        rows = pair_rows([([hashes(ids)], [entries["id"]])], len(ids))
        in_place = (rows == np.arange(len(ids))) | (rows < 0)
        renamed_some = len(ids) == len(entries) and in_place.all() and (rows >= 0).sum() > (rows < 0).sum()
        return np.arange(len(ids)) if renamed_some else rows

    def caption_rows(self, video_ids: pd.Series, texts: pd.Series, spans: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each caption's row, or -1, and whether that row holds the embedding of the text as it now reads."""
        entries = self.entries("captions.csv")
        now = {"video": hashes(video_ids), "text": hashes(texts), "span": spans}
        likeness = (("video", "text", "span"), ("video", "text"), ("text",), ("video", "span"), ("video",))
        passes = [([now[key] for key in keys], [entries[key] for key in keys]) for keys in likeness]
        rows = pair_rows(passes, len(texts))
        return rows, (rows >= 0) & (entries["text"][rows] == now["text"])
