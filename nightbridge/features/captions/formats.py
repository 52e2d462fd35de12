"""Opening a captions file by its format: as a table, or as records. No field is given a meaning here."""

import datetime
import json
import re
import zipfile
from pathlib import Path
from typing import Any

import pandas as pd

from nightbridge.errors import InputError
from nightbridge.features.captions.datasets import ID_LIST
from nightbridge.features.captions.fields import listing
from nightbridge.features.captions.nesting import find_records
from nightbridge.features.captions.records import text as cell_text
from nightbridge.features.captions.split_names import split_in_name
from nightbridge.features.captions.subtitles import SUBTITLES, read_subtitles, subtitle_files
from nightbridge.features.captions.text_tables import Content, headed_table, id_list, no_header, read_text_table
from nightbridge.features.tables import read_text
from nightbridge.text import one_line

MAX_FILE_BYTES = 1 << 30
MAX_PARQUET_ROWS = 20_000_000


def open_file(path: Path, named: dict[str, str], split: str) -> list[Content]:
    """`named` has the fields that --columns gives a role, and `split` is the one in the file's name."""
    if not path.exists():
        raise InputError(f"The captions file {path} does not exist.")
    _check_size(path, path.stat().st_size)
    suffix = path.suffix.lower()
    if path.is_dir() or suffix in SUBTITLES:
        files = subtitle_files(path)
        _check_size(path, sum(file.stat().st_size for file in files))
        cues, bad = read_subtitles(path, files)
        return [Content("subtitles", cues, bad=bad)]
    if not path.is_file():
        raise InputError(f"{path} is not a file. Save the captions in one.")
    if suffix in (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods"):
        return _workbook(path, named, split)
    if suffix in (".parquet", ".pq"):
        return [Content("Parquet", _parquet(path), split)]
    text = read_text(path)
    if suffix in (".json", ".jsonl", ".ndjson") or re.match(r'\s*(\[\s*)?\{\s*"', text):
        return [_json(path, text, named, split)]
    return [read_text_table(path, text, named, split)]


def _check_size(path: Path, size: int) -> None:
    if size > MAX_FILE_BYTES:
        raise InputError(f"{path} holds more than {MAX_FILE_BYTES >> 30} GiB. Split it into several files.")


def _json(path: Path, text: str, named: dict[str, str], split: str) -> Content:
    """One JSON value, or several that follow each other. Numbers stay text, so that ids keep their form."""
    decoder, space = json.JSONDecoder(parse_int=str, parse_float=str), re.compile(r"\s*")
    values, position = [], 0
    bad: list[str] = []
    try:
        while (blank := space.match(text, position)) and blank.end() < len(text):
            value, position = decoder.raw_decode(text, blank.end())
            values.append(value)
    except json.JSONDecodeError as error:
        if not values and (path.suffix.lower() == ".json" or not text.lstrip().startswith("{")):
            raise InputError(f"{path}, line {error.lineno}: this is not valid JSON ({error.msg}).") from None
        values, bad = _json_lines(decoder, text)
    if len(values) != 1:
        return Content("JSON Lines", values, split, bad)
    records = find_records(values[0], named)
    if records and split and all(isinstance(record, str) for record in records):
        return id_list("JSON", records, split)
    return Content("JSON", records, split, bad, info=str(values[0].get("info")) if isinstance(values[0], dict) else "")


def _json_lines(decoder: json.JSONDecoder, text: str) -> tuple[list[Any], list[str]]:
    values, bad = [], []
    for number, line in enumerate(text.split("\n"), 1):
        try:
            values += [decoder.decode(line)] if line.strip() else []
        except json.JSONDecodeError as error:
            bad.append(f"line {number}: this is not valid JSON ({error.msg})")
    return values, bad


def _workbook(path: Path, named: dict[str, str], split: str) -> list[Content]:
    """Every sheet that has a header. A sheet's name may give its split."""
    from python_calamine import CalamineError

    try:
        if zipfile.is_zipfile(path):
            with zipfile.ZipFile(path) as archive:
                _check_size(path, sum(member.file_size for member in archive.infolist()))
        sheets = pd.read_excel(path, sheet_name=None, header=None, dtype=object, na_filter=False, engine="calamine")
    except (CalamineError, zipfile.BadZipFile, OSError) as error:
        raise InputError(f"{path} cannot be read as a workbook ({one_line(error)}). Save it again.") from None
    texts = {
        name: cells.map(_excel_text).to_csv(header=False, index=False, lineterminator="\n")
        for name, cells in sheets.items()
    }
    contents, ignored = [], []
    for name, text in texts.items():
        content = headed_table(f"Excel, sheet {one_line(name, 40)!r}", text, named, split_in_name(name) or split)
        if content and len(content.body) and (content.known is not ID_LIST or split_in_name(name) or len(texts) == 1):
            contents.append(content)
        elif text.strip():
            ignored.append(name)
    if not contents and any(headed_table("", text, named, split) for text in texts.values()):
        raise InputError(f"{path} has no rows of captions. Give a video_id and a caption in each.")
    if not contents:
        raise no_header(path, max(texts.values(), key=len, default=""))
    if ignored:
        contents[0].note = f"Sheets that hold no table of videos are ignored: {listing(ignored)}."
    return contents


def _excel_text(cell: Any) -> str:
    text = cell_text(cell.total_seconds() if isinstance(cell, datetime.timedelta) else cell)
    return " ".join(text.split())  # so that a line of the text is a row of the sheet


def _parquet(path: Path) -> list[Any]:
    import pyarrow
    import pyarrow.parquet

    try:
        about = pyarrow.parquet.read_metadata(path)
        _check_size(path, sum(about.row_group(group).total_byte_size for group in range(about.num_row_groups)))
        if about.num_rows > MAX_PARQUET_ROWS:
            raise InputError(f"{path} has more than {MAX_PARQUET_ROWS:,} rows. Split it into several files.")
        table = pd.read_parquet(path, dtype_backend="pyarrow")
    except (pyarrow.ArrowException, OSError) as error:
        raise InputError(f"{path} cannot be read as Parquet ({one_line(error)}). Write it again.") from None
    if table.index.name and table.index.name not in table:
        table = table.reset_index()
    for name, cells in table.items():
        if cells.dtype.kind == "m":
            table[name] = cells.dt.total_seconds()
    return table.rename(columns=str).to_dict("records")
