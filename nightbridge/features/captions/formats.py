"""Opening a captions file by its format: as a table, or as records. No field is given a meaning here."""

import datetime
import json
import re
import zipfile
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import pandas as pd

from nightbridge.errors import InputError
from nightbridge.features.captions.datasets import DATA_SETS, ID_LIST, DataSet
from nightbridge.features.captions.fields import NAMES, listing
from nightbridge.features.captions.nesting import find_records
from nightbridge.features.captions.records import text as cell_text
from nightbridge.features.captions.split_names import split_in_name
from nightbridge.features.captions.subtitles import SUBTITLES, read_subtitles
from nightbridge.features.delimited import HEADER_WITHIN_LINES, Header, find_header, first_rows, read_rows
from nightbridge.features.tables import field_name, read_text
from nightbridge.text import one_line

MAX_FILE_BYTES = 1 << 30
MAX_PARQUET_ROWS = 20_000_000
NAME_THEM = "Name the id and the caption, as in --columns id=FIELD,caption=FIELD"


@dataclass
class Content:
    """What one file, or one sheet of a workbook, holds."""

    format: str
    body: pd.DataFrame | list[Any]  # a table of text under the file's own column names, or records
    split: str = ""  # by its name
    bad: list[str] = field(default_factory=list)  # the place and the problem of each row that cannot be read
    known: DataSet | None = None  # if the form alone tells
    info: str = ""  # what a JSON file says of itself
    note: str = ""  # for the user


def open_file(path: Path, named: dict[str, str], split: str) -> list[Content]:
    """`named` has the fields that --columns gives a role, and `split` is the one in the file's name."""
    if not path.exists():
        raise InputError(f"The captions file {path} does not exist.")
    _check_size(path, path.stat().st_size)
    suffix = path.suffix.lower()
    if path.is_dir() or suffix in SUBTITLES:
        cues, bad = read_subtitles(path)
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
    if content := _patterned_lines(text, named, split):
        return [content]
    if suffix == ".txt" and split and not re.search(r"[,;\t]\s*\S", text):
        return [_id_list("text", [line.strip(" ,;\t") for line in text.splitlines()], split)]
    if content := _table("CSV", text, named, split):
        return [content]
    raise _no_header(path, text)


def _check_size(path: Path, size: int) -> None:
    if size > MAX_FILE_BYTES:
        raise InputError(f"{path} holds more than {MAX_FILE_BYTES >> 30} GiB. Split it into several files.")


def _id_list(format: str, ids: list[str], split: str) -> Content:
    ids = [id for id in ids if id and not id.startswith("#") and id.lower() != "video_id"]
    return Content(format, pd.DataFrame({"video_id": ids}, dtype=object), split, known=ID_LIST)


def _header(text: str, named: dict[str, str]) -> Header | None:
    ids = {named.get("video_id"), *NAMES["video_id"]}
    return find_header(text, lambda cells: not ids.isdisjoint(map(field_name, cells)))


def _typical_row(text: str) -> Header:
    """The first line that has the usual number of cells, by the delimiter that cuts the lines most evenly."""
    readings = [reading for line in first_rows(text) for reading in line if reading.cells]
    shapes = Counter((reading.delimiter, len(reading.cells)) for reading in readings)

    def likelihood(reading: Header) -> tuple[bool, int]:
        return len(reading.cells) > 1, shapes[reading.delimiter, len(reading.cells)]

    return max(readings, key=likelihood, default=Header(0, ",", []))


def _table(format: str, text: str, named: dict[str, str], split: str) -> Content | None:
    if named.get("video_id", "").isdigit():  # a table without a header
        first = _typical_row(text)
        header: Header | None = Header(0, first.delimiter, [str(number + 1) for number in range(len(first.cells))])
    else:
        header = _header(text, named)
    if header is None:
        return None
    rows, bad = read_rows(text, header)
    format = "TSV" if format == "CSV" and header.delimiter == "\t" else format
    known = ID_LIST if sum(map(bool, header.cells)) == 1 else None
    return Content(format, rows.set_axis(header.cells, axis="columns"), split, bad, known)


def _no_header(path: Path, text: str) -> InputError:
    if not text.strip():
        return InputError(f"{path} has no header row; it is empty.")
    return InputError(
        f"{path} has no header row that names a video_id. Its fields are: {listing(_typical_row(text).cells)}. "
        f"{NAME_THEM}; in a table without a header, by number, as in --columns id=1,caption=2."
    )


def _patterned_lines(text: str, named: dict[str, str], split: str) -> Content | None:
    """Text without a header whose lines have a data set's pattern."""

    def numbered(lines: list[str]) -> list[tuple[int, str]]:
        stripped = (line.strip(" \t,;") for line in lines)
        return [(number, line) for number, line in enumerate(stripped, 1) if line and not line.startswith("#")]

    start = numbered(text[:100_000].split("\n")[:HEADER_WITHIN_LINES])
    if not start or named.get("video_id", "").isdigit():
        return None
    for known in (known for known in DATA_SETS if known.line):
        pattern = re.compile(known.line)
        fitting = [number for number, line in start if pattern.fullmatch(line[:1000])]
        if 2 * len(fitting) < len(start) or _header("\n".join(line for n, line in start if n < fitting[0]), named):
            continue
        rows, bad = {}, []
        for number, line in numbered(text.split("\n")):
            if match := pattern.fullmatch(line):
                rows[number] = match.groups()
            else:
                bad.append(f"line {number}: {one_line(line, 40)!r} is not a line of {known.name}")
        index = pd.Index(list(rows), name="line")
        return Content(
            "text", pd.DataFrame(list(rows.values()), index, [*pattern.groupindex], object), split, bad, known
        )
    return None


def _json(path: Path, text: str, named: dict[str, str], split: str) -> Content:
    """One JSON value, or several that follow each other. Numbers stay text, so that ids keep their form."""
    decoder, space = json.JSONDecoder(parse_int=str, parse_float=str), re.compile(r"\s*")
    values, bad, position = [], [], 0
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
        return _id_list("JSON", records, split)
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
        content = _table(f"Excel, sheet {one_line(name, 40)!r}", text, named, split_in_name(name) or split)
        if content and len(content.body) and (content.known is not ID_LIST or split_in_name(name) or len(texts) == 1):
            contents.append(content)
        elif text.strip():
            ignored.append(name)
    if not contents:
        raise _no_header(path, max(texts.values(), key=len, default=""))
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
