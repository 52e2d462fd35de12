"""Reading a feature store: a plain folder of tables and arrays. Arrays are memory-mapped, and never written."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from nightbridge.errors import InputError
from nightbridge.features.storage.aligning import FRAMES, TEXT, align_captions, align_videos
from nightbridge.features.storage.index import Index
from nightbridge.features.storage.reading import LABEL, parse_captions, parse_videos, read_json
from nightbridge.features.storage.transaction import PENDING, Snapshot

__all__ = ["FRAMES", "LABEL", "TEXT", "Store", "open_store", "read_json"]

_BLOCK_VALUES = 1 << 22


@dataclass(frozen=True)
class Store:
    """A store, or a selection of its videos. Arrays are indexed by the tables' `row`, never by position."""

    folder: Path
    videos: pd.DataFrame  # video_id, row (in the arrays), split, group, seconds, source, path, label_*
    captions: pd.DataFrame  # video (position in `videos`), row (in the text array), caption, start, end, query_id
    arrays: dict[str, np.ndarray]  # videos x time x width; the text array is captions x width
    encoders: dict[str, Any]
    benchmark: dict[str, Any]

    def variants(self, encoder: str) -> list[str]:
        names = [name for name in self.arrays if name not in (TEXT, FRAMES)]
        found = [name for name in names if name == encoder or name.startswith(f"{encoder}_")]
        return sorted(found, key=lambda name: (len(name), name))

    def take(self, positions: np.ndarray) -> Store:
        """These videos, in this order, with their captions grouped by video."""
        place = np.full(len(self.videos), -1)
        place[positions] = np.arange(len(positions))
        captions = self.captions.assign(video=place[self.captions["video"].to_numpy()])
        captions = captions[captions["video"] >= 0].sort_values("video", kind="stable")
        videos = self.videos.iloc[positions]
        return replace(self, videos=videos.reset_index(drop=True), captions=captions.reset_index(drop=True))

    def select(self, ids: Sequence[str]) -> Store:
        positions = pd.Index(self.videos["video_id"]).get_indexer(pd.Index(ids))
        if (positions < 0).any():
            raise InputError(
                f"{self.folder / 'videos.csv'} lacks {(positions < 0).sum()} of the run's videos, such as "
                f"{ids[int(positions.argmin())]!r}. Name the store that the run was made with."
            )
        return self.take(positions)

    def with_labels(self, names: Iterable[str]) -> Store:
        """With `source` and `path` as labels too, where `names` has them: a run may have registered them as such."""
        labels = {LABEL + name: self.videos[name].str.lower() for name in names if name in ("source", "path")}
        return replace(self, videos=self.videos.assign(**labels))

    def rows(self, name: str) -> np.ndarray:
        return (self.captions if name == TEXT else self.videos)["row"].to_numpy()

    def packed(self, names: Iterable[str]) -> Store:
        """A copy in memory of these arrays' selected rows and nothing else, to send to another machine."""
        return replace(
            self,
            videos=self.videos.assign(row=np.arange(len(self.videos))),
            captions=self.captions.assign(row=np.arange(len(self.captions))),
            arrays={name: np.asarray(self.arrays[name][self.rows(name)]) for name in names},
        )

    def checked_blocks(self, name: str) -> Iterator[np.ndarray]:
        """The selected rows of an array, a few at a time. Rows that are not finite, or all zero, are refused."""
        array, rows = self.arrays[name], self.rows(name)
        step = max(1, _BLOCK_VALUES // int(np.prod(array.shape[1:])))
        for start in range(0, len(rows), step):
            block = np.ascontiguousarray(array[rows[start : start + step]])
            # As unsigned integers, NaN and infinity are the largest values. This is many times faster on float16.
            bits = np.dtype(f"{block.dtype.byteorder}u{block.itemsize}")
            largest = (block.view(bits).reshape(len(block), -1) & (np.iinfo(bits).max >> 1)).max(1)
            infinity = np.array(np.inf, block.dtype).view(bits)
            for bad, cause in ((largest >= infinity, "NaN or infinite values"), (largest == 0, "only zeros")):
                if bad.any():
                    position = start + int(bad.argmax())
                    video = self.captions["video"].iloc[position] if name == TEXT else position
                    raise InputError(
                        f"{self.folder / name}.npy has {cause} in row {rows[position]} "
                        f"(video {self.videos['video_id'].iloc[video]!r}). Encode it again, or remove it."
                    )
            yield block


def open_store(folder: Path | str, *, need_captions: bool = True) -> Store:
    """The store as it was after the last whole change, also while an extraction is writing to it."""
    while True:
        snapshot = Snapshot(Path(folder))
        try:
            store = _read(snapshot, need_captions)
        except InputError, OSError, ValueError:
            if snapshot.is_current():
                raise
        else:
            if snapshot.is_current():
                return store


def _read(snapshot: Snapshot, need_captions: bool) -> Store:
    folder = snapshot.folder
    if not snapshot.path("videos.csv").is_file():
        if (folder / PENDING).exists():
            raise InputError(f"The extraction into {folder} is unfinished. Wait for it, or run it again to carry on.")
        raise InputError(f"{folder} is not a feature store: it has no videos.csv. `nightbridge extract` makes one.")
    index = Index(snapshot)
    found = align_videos(snapshot, index)
    videos, arrays = parse_videos(found.table, found.rows, folder / "videos.csv"), found.arrays
    captions = pd.DataFrame({"video": np.empty(0, int), "row": np.empty(0, int)})
    if need_captions:
        for name in ("captions.csv", f"{TEXT}.npy"):
            if not snapshot.path(name).is_file():
                raise InputError(f"{folder} has no {name}, which a search needs. Run `nightbridge extract --captions`.")
        ids = pd.Index(videos["video_id"])
        found = align_captions(snapshot, index, ids)
        captions, arrays = parse_captions(found.table, found.rows, ids, folder / "captions.csv"), arrays | found.arrays
        if FRAMES in arrays and arrays[FRAMES].shape[-1] != arrays[TEXT].shape[-1]:
            raise InputError(
                f"{folder / FRAMES}.npy has width {arrays[FRAMES].shape[-1]} but {TEXT}.npy has "
                f"{arrays[TEXT].shape[-1]}. Both must come from the same CLIP model."
            )
    encoders, benchmark = (read_json(snapshot.path(name)) for name in ("encoders.json", "benchmark.json"))
    return Store(folder, videos, captions, arrays, encoders, benchmark)
