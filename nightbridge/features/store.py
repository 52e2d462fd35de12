"""Reading a feature store: a plain folder of tables and arrays. Reading never writes, and arrays are memory-mapped."""

import json
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from nightbridge.errors import InputError
from nightbridge.features.tables import numbers, read_table, split_names

TEXT = "clip_captions"
FRAMES = "clip_frames"
PENDING = ".pending"  # where an extraction keeps what it has not yet written into the store
LABEL = "label_"  # the prefix of the user's own columns in `Store.videos`
_BLOCK_VALUES = 1 << 22


@dataclass(frozen=True)
class Store:
    """A store, or a selection of its videos."""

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

    def take(self, positions: np.ndarray) -> "Store":
        """These videos, in this order, with their captions grouped by video."""
        place = np.full(len(self.videos), -1)
        place[positions] = np.arange(len(positions))
        captions = self.captions.assign(video=place[self.captions["video"].to_numpy()])
        captions = captions[captions["video"] >= 0].sort_values("video", kind="stable")
        videos = self.videos.iloc[positions]
        return replace(self, videos=videos.reset_index(drop=True), captions=captions.reset_index(drop=True))

    def select(self, ids: Sequence[str]) -> "Store":
        positions = pd.Index(self.videos["video_id"]).get_indexer(pd.Index(ids))
        if (positions < 0).any():
            raise InputError(
                f"{self.folder / 'videos.csv'} lacks {(positions < 0).sum()} of the run's videos, such as "
                f"{ids[int(positions.argmin())]!r}. Name the store that the run was made with."
            )
        return self.take(positions)

    def with_labels(self, names: Iterable[str]) -> "Store":
        """With `source` and `path` as labels too, where `names` has them: a run may have registered them as such."""
        labels = {LABEL + name: self.videos[name].str.lower() for name in names if name in ("source", "path")}
        return replace(self, videos=self.videos.assign(**labels))

    def rows(self, name: str) -> np.ndarray:
        return (self.captions if name == TEXT else self.videos)["row"].to_numpy()

    def packed(self, names: Iterable[str]) -> "Store":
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
    folder = Path(folder)
    if not (folder / "videos.csv").is_file():
        if (folder / PENDING).exists():
            raise InputError(f"The extraction into {folder} is unfinished. Wait for it, or run it again to carry on.")
        raise InputError(f"{folder} is not a feature store: it has no videos.csv. `nightbridge extract` makes one.")
    videos = _read_videos(folder / "videos.csv")
    paths = {path.stem: path for path in sorted(folder.glob("[!.]*.npy"))}
    arrays = {name: _map(path, "videos.csv", len(videos), 3) for name, path in paths.items() if name != TEXT}
    captions = pd.DataFrame({"video": np.empty(0, int), "row": np.empty(0, int)})
    if need_captions:
        for name in ("captions.csv", f"{TEXT}.npy"):
            if not (folder / name).is_file():
                raise InputError(f"{folder} has no {name}, which a search needs. Run `nightbridge extract --captions`.")
        captions = _read_captions(folder / "captions.csv", videos)
        arrays[TEXT] = _map(paths[TEXT], "captions.csv", len(captions), 2)
        if FRAMES in arrays and arrays[FRAMES].shape[-1] != arrays[TEXT].shape[-1]:
            raise InputError(
                f"{paths[FRAMES]} has width {arrays[FRAMES].shape[-1]} but {TEXT}.npy has {arrays[TEXT].shape[-1]}. "
                "Both must come from the same CLIP model."
            )
    return Store(
        folder, videos, captions, arrays, read_json(folder / "encoders.json"), read_json(folder / "benchmark.json")
    )


def read_json(path: Path) -> dict[str, Any]:
    """A file's JSON object, which is empty if there is no such file."""
    try:
        content = json.loads(path.read_bytes()) if path.exists() else {}
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is not valid JSON: {error}") from None
    if not isinstance(content, dict):
        raise InputError(f"{path} must hold a JSON object.")
    return content


def _read_videos(path: Path) -> pd.DataFrame:
    table = read_table(path, ["video_id"], ["split", "group", "seconds"])
    ids = table["video_id"]
    if (ids == "").any():
        raise InputError(f"{path}, line {ids.index[ids == ''][0]}: the video_id is empty.")
    if ids.duplicated().any():
        repeated = ids[ids.duplicated()].iloc[0]
        lines = " and ".join(map(str, ids.index[ids == repeated][:2]))
        raise InputError(f"{path}, lines {lines}: duplicate video_id {repeated!r}. Each video must have one row.")
    groups = table.get("group", ids)
    columns = {
        "video_id": ids,
        "row": np.arange(len(table)),
        "split": split_names(table, path) if "split" in table else "",
        "group": groups.where(groups != "", ids),
        "seconds": numbers(table, "seconds", path) if "seconds" in table else np.nan,
        "source": table.get("source", ""),
        "path": table.get("path", ""),
    }
    labels = {f"{LABEL}{name}": table[name].str.lower() for name in table if name not in columns or name == "row"}
    return pd.DataFrame(columns | labels).reset_index(drop=True)


def _read_captions(path: Path, videos: pd.DataFrame) -> pd.DataFrame:
    table = read_table(path, ["video_id", "caption"], ["start", "end", "query_id"])
    known, ids = pd.Index(videos["video_id"]), table["video_id"]
    video = known.get_indexer(pd.Index(ids))
    if (video < 0).any():  # one table may write the file's extension and the other not
        video = np.where(video < 0, _match_stems(known, ids), video)
    if (video < 0).any():
        first = int(video.argmin())
        raise InputError(f"{path}, line {table.index[first]}: video_id {ids.iloc[first]!r} is not in videos.csv.")
    times = {name: numbers(table, name, path) if name in table else np.nan for name in ("start", "end")}
    columns = {"video": video, "row": np.arange(len(table)), "caption": table["caption"]}
    return pd.DataFrame(columns | times | {"query_id": table.get("query_id", "")}).reset_index(drop=True)


def _match_stems(known: pd.Index, ids: pd.Series) -> np.ndarray:
    extension = r"\.(?:[A-Za-z][A-Za-z0-9]{1,3}|3gp)$"
    stems = pd.Series(np.arange(len(known)), known.str.replace(extension, "", regex=True))
    stems = stems[~stems.index.duplicated(keep=False)]
    without = known.get_indexer(pd.Index(ids.str.replace(extension, "", regex=True)))
    return np.where(without >= 0, without, stems.reindex(ids, fill_value=-1).to_numpy())


def _map(path: Path, table: str, rows: int, dimensions: int) -> np.ndarray:
    try:
        array = np.lib.format.open_memmap(path, mode="r")
    except (ValueError, EOFError) as error:
        raise InputError(f"{path} is not a whole NumPy array of numbers ({error}). Save it with numpy.save.") from None
    if array.dtype.kind != "f" or array.itemsize > 8 or not 2 <= array.ndim <= dimensions or 0 in array.shape[1:]:
        wanted = "videos x time x width or videos x width" if dimensions == 3 else "captions x width"
        raise InputError(f"{path} holds {array.dtype} of shape {array.shape}; it must be floats, {wanted}.")
    if len(array) != rows:
        raise InputError(f"{path} has {len(array)} rows but {table} has {rows}. They must match row for row.")
    return np.asarray(array[:, None] if array.ndim < dimensions else array)
