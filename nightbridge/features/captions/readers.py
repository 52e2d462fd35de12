"""Reading one captions file, in the shapes that people have: CSV, TSV, JSON, JSON Lines and lists of ids."""

import json
import re
import unicodedata
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from nightbridge.errors import InputError
from nightbridge.features.captions.split_names import split_of_file
from nightbridge.features.tables import column_names, numbers, read_table, read_text, split_names
from nightbridge.text import one_line, printable

COLUMNS = ("video_id", "caption", "split", "group", "start", "end", "query_id")
MAX_FILE_BYTES = 1 << 30
MAX_CAPTION = 10_000
DIDEMO_CHUNK_SECONDS = 5
_LISTS = ("sentences", "annotations", "captions", "data", "items", "videos", "clips")
_MSVD_ID = r"[\w-]{11}_\d+_\d+"


@dataclass(frozen=True)
class CaptionFile:
    path: Path
    rows: pd.DataFrame  # COLUMNS and the user's own, as text. A row without a caption only describes its video.
    kind: str = ""  # which official file this is, or "list" for bare ids


def clean(text: str) -> str:
    """Text as it will read back from a store's CSV file."""
    return re.sub(r"^'+(?=\s*[=+@-])", "", " ".join(printable(unicodedata.normalize("NFC", text)).split()))


def read_caption_file(path: Path) -> CaptionFile:
    if not path.is_file():
        raise InputError(f"The captions file {path} does not exist.")
    if path.stat().st_size > MAX_FILE_BYTES:
        raise InputError(f"{path} is larger than {MAX_FILE_BYTES >> 30} GiB. Split it into several files.")
    text = read_text(path)
    if path.suffix.lower() in (".json", ".jsonl", ".ndjson") or re.match(r'\s*(\[\s*)?\{\s*"', text):
        rows, kind = _from_json(path, _parse_json(path, text))
    elif path.suffix.lower() == ".txt" and split_of_file(path) and not re.search(r"[,;\t]\s*\S", text):
        ids = [line.strip(" ,;\t") for line in text.splitlines()]
        ids = [id for id in ids if id and not id.startswith("#") and id.lower() != "video_id"]
        rows, kind = pd.DataFrame({"video_id": ids}, dtype=str), "list"
    else:
        rows = read_table(path, ["video_id"], COLUMNS[1:])
        kind = "list" if len(rows.columns) == 1 else "jsfusion" if "vid_key" in rows and "caption" in rows else ""
    if rows.empty:
        raise InputError(f"{path} has no rows. Give a video_id and a caption in each.")
    if kind in ("list", "didemo"):
        rows["split"] = split_of_file(path)
        if kind == "list" and not split_of_file(path):
            raise InputError(f"{path} has only ids. Add a `caption` column, or put train, val or test in its name.")
    elif kind == "msvd":
        rows["group"] = rows["video_id"].str[:11]  # the source video
    elif kind == "jsfusion":
        rows = rows[["video_id", "caption"]].assign(split="test")
    rows = _checked(path, rows)
    if (rows["split"] == "").all():
        rows["split"] = split_of_file(path)
    return CaptionFile(path, rows, kind)


def _checked(path: Path, rows: pd.DataFrame) -> pd.DataFrame:
    rows = rows.assign(**{name: "" for name in COLUMNS if name not in rows}).fillna("")
    rows = rows.apply(lambda column: column.map({cell: clean(cell) for cell in column.unique()}))
    start, end = numbers(rows, "start", path), numbers(rows, "end", path)
    timed = ~(np.isnan(start) & np.isnan(end))
    for bad, problem in (
        (rows["video_id"] == "", "the video_id is empty"),
        (rows["caption"].str.len() > MAX_CAPTION, f"the caption is longer than {MAX_CAPTION} characters"),
        (timed & ~((start >= 0) & (start < end)), "a moment needs a start and a later end, in seconds from 0"),
    ):
        if bad.any():
            raise InputError(f"{path}, {rows.index.name or 'entry'} {rows.index[bad][0]}: {problem}.")
    for name, values in (("start", start), ("end", end)):
        rows[name] = ["" if np.isnan(value) else f"{value:.10g}" for value in values]
    return rows.assign(split=split_names(rows, path))


def _parse_json(path: Path, text: str) -> Any:
    """One JSON value, or a list of those that follow each other. Numbers stay text, so that ids keep their form."""
    decoder, space = json.JSONDecoder(parse_int=str, parse_float=str), re.compile(r"\s*")
    values, position = [], 0
    try:
        while (blank := space.match(text, position)) and blank.end() < len(text):
            value, position = decoder.raw_decode(text, blank.end())
            values.append(value)
    except json.JSONDecodeError as error:
        raise InputError(f"{path}, line {error.lineno}: this is not valid JSON ({error.msg}).") from None
    except RecursionError:
        raise InputError(f"{path} is nested too deeply. Use a list of objects with video_id and caption.") from None
    return values[0] if len(values) == 1 else values


def _from_json(path: Path, content: Any) -> tuple[pd.DataFrame, str]:
    kind = ""
    if isinstance(content, dict):
        lists = {key.lower(): value for key, value in content.items() if key.lower() in _LISTS and _is_records(value)}
        if "sentences" in lists and "MSR-VTT" in str(content.get("info")):
            kind = "msrvtt"
            content = [_msrvtt_video(video) for video in lists.get("videos", [])]
            content += [{name: row.get(name) for name in ("video_id", "caption")} for row in lists["sentences"]]
        elif lists:
            content = [record for records in lists.values() for record in records]
        elif {"video_id", "caption"} <= set(column_names(list(content), COLUMNS)):
            content = [content]
        else:
            if all(re.fullmatch(_MSVD_ID, id) for id in content) and (
                len(content) == 1970 or "msvd" in path.name.lower()
            ):
                kind = "msvd"
            content = [
                (entry if isinstance(entry, dict) else {"caption": entry}) | {"video_id": id}
                for id, value in content.items()
                for entry in (value if _is_records(value) else [value])
            ]
    if not _is_records(content):
        raise InputError(
            f'{path} must hold a list of objects such as {{"video_id": "a", "caption": "..."}}, '
            "or one object that maps each id to its captions."
        )
    if {"video", "description", "times"} <= content[0].keys():
        kind = "didemo"
    places, rows = [], []
    names: dict[tuple[str, ...], list[str]] = {}
    for place, record in enumerate(content, 1):
        if (keys := tuple(record)) not in names:
            names[keys] = column_names(keys, COLUMNS)
        try:
            found = list(_rows(dict(zip(names[keys], record.values(), strict=True)), kind, f"{path.stem}-{place}"))
        except (TypeError, ValueError, KeyError):
            raise InputError(
                f"{path}, entry {place}: expected a video_id with a caption, or with a list of captions and as many "
                f"[start, end] timestamps. It has {one_line(', '.join(keys), 80)}."
            ) from None
        rows += found
        places += [place] * len(found)
    return pd.DataFrame(rows, index=pd.Index(places, name="entry"), dtype=str), kind


def _is_records(value: Any) -> bool:
    return isinstance(value, list) and bool(value) and all(isinstance(item, dict) for item in value)


def _msrvtt_video(video: dict[str, Any]) -> dict[str, Any]:
    """Its `start time` is the clip's place in the source video, not a moment, and is left out."""
    source = str(video.get("url", "")).rpartition("v=")[2]
    return {name: video.get(name) for name in ("video_id", "split", "category")} | {"group": source}


def _rows(record: dict[str, Any], kind: str, query_id: str) -> Iterator[dict[str, str]]:
    plain = {name: str(value) for name, value in record.items() if name and isinstance(value, str | bool)}
    if "video_id" not in plain:
        raise KeyError
    captions = record.get("caption")
    if kind == "didemo":  # a span names its first and last chunk
        for first, last in record["times"]:
            start, end = (str(DIDEMO_CHUNK_SECONDS * chunk) for chunk in (int(first), int(last) + 1))
            moment = {"start": start, "end": end, "query_id": query_id}
            yield {"video_id": plain["video_id"], "caption": plain["caption"]} | moment
    elif isinstance(captions, list) and captions:
        spans = record.get("timestamps") or [(plain.get("start", ""), plain.get("end", ""))] * len(captions)
        for caption, (start, end) in zip(captions, spans, strict=True):
            if not isinstance(caption, str):
                raise TypeError
            yield plain | {"caption": caption, "start": str(start), "end": str(end)}
    elif isinstance(captions, dict):
        raise TypeError
    else:
        yield plain
