"""Reading and checking each file of a store on its own. Tables are indexed by line number."""

import json
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from nightbridge.errors import InputError
from nightbridge.features.tables import numbers, read_table, split_names

LABEL = "label_"  # the prefix of the user's own columns in `Store.videos`


def read_json(path: Path) -> dict[str, Any]:
    """A file's JSON object, which is empty if there is no such file."""
    try:
        content = json.loads(path.read_bytes()) if path.exists() else {}
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is not valid JSON: {error}") from None
    if not isinstance(content, dict):
        raise InputError(f"{path} must hold a JSON object.")
    return content


def read_videos(path: Path) -> pd.DataFrame:
    """videos.csv as text."""
    table = read_table(path, ["video_id"], ["split", "group", "seconds"])
    ids = table["video_id"]
    if (ids == "").any():
        raise InputError(f"{path}, line {ids.index[ids == ''][0]}: the video_id is empty.")
    if ids.duplicated().any():
        repeated = ids[ids.duplicated()].iloc[0]
        lines = " and ".join(map(str, ids.index[ids == repeated][:2]))
        raise InputError(f"{path}, lines {lines}: duplicate video_id {repeated!r}. Each video must have one row.")
    return table


def parse_videos(table: pd.DataFrame, rows: np.ndarray, path: Path) -> pd.DataFrame:
    """The columns of `Store.videos`."""
    ids = table["video_id"]
    groups = table.get("group", ids)
    columns = {
        "video_id": ids,
        "row": rows,
        "split": split_names(table, path) if "split" in table else "",
        "group": groups.where(groups != "", ids),
        "seconds": _numbers(table, "seconds", path),
        "source": table.get("source", ""),
        "path": table.get("path", ""),
    }
    labels = {f"{LABEL}{name}": table[name].str.lower() for name in table if name not in columns or name == "row"}
    return pd.DataFrame(columns | labels).reset_index(drop=True)


def read_captions(path: Path, known: pd.Index) -> pd.DataFrame:
    """captions.csv as text, with each video_id spelled as it is among the `known` ones."""
    table = read_table(path, ["video_id", "caption"], ["start", "end", "query_id"])
    ids = table["video_id"]
    video = known.get_indexer(pd.Index(ids))
    if (video < 0).any():  # one table may write the file's extension and the other not
        video = np.where(video < 0, _match_stems(known, ids), video)
    if (video < 0).any():
        first = int(video.argmin())
        raise InputError(f"{path}, line {table.index[first]}: video_id {ids.iloc[first]!r} is not in videos.csv.")
    return table.assign(video_id=known[video])


def parse_captions(table: pd.DataFrame, rows: np.ndarray, known: pd.Index, path: Path) -> pd.DataFrame:
    """The columns of `Store.captions`."""
    columns = {"video": known.get_indexer(pd.Index(table["video_id"])), "row": rows, "caption": table["caption"]}
    times = {name: _numbers(table, name, path) for name in ("start", "end")}
    return pd.DataFrame(columns | times | {"query_id": table.get("query_id", "")}).reset_index(drop=True)


def _numbers(table: pd.DataFrame, column: str, path: Path) -> np.ndarray:
    return numbers(table, column, path) if column in table else np.full(len(table), np.nan)


def _match_stems(known: pd.Index, ids: pd.Series) -> np.ndarray:
    extension = r"\.(?:[A-Za-z][A-Za-z0-9]{1,3}|3gp)$"
    stems = pd.Series(np.arange(len(known)), known.str.replace(extension, "", regex=True))
    stems = stems[~stems.index.duplicated(keep=False)]
    without = known.get_indexer(pd.Index(ids.str.replace(extension, "", regex=True)))
    return np.where(without >= 0, without, stems.reindex(ids, fill_value=-1).to_numpy())


def map_array(path: Path, dimensions: int) -> np.ndarray:
    """Videos x time x width for 3 dimensions, captions x width for 2."""
    try:
        array = np.lib.format.open_memmap(path, mode="r")
    except (ValueError, EOFError) as error:
        raise InputError(f"{path} is not a whole NumPy array of numbers ({error}). Save it with numpy.save.") from None
    if array.dtype.kind != "f" or array.itemsize > 8 or not 2 <= array.ndim <= dimensions or 0 in array.shape[1:]:
        wanted = "videos x time x width or videos x width" if dimensions == 3 else "captions x width"
        raise InputError(f"{path} holds {array.dtype} of shape {array.shape}; it must be floats, {wanted}.")
    return np.asarray(array[:, None] if array.ndim < dimensions else array)
