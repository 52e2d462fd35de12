"""Tables of text: the names of their columns, their times and splits, and writing them."""

import csv
import io
import math
import re
import unicodedata
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from nightbridge.errors import InputError
from nightbridge.features.delimited import find_header, read_rows
from nightbridge.text import one_line, spreadsheet_cell

# The names that a column goes by, the likeliest first. Only columns that the caller asks for are renamed.
ALIASES = {
    "video_id": "videoid video video_name vid clip_id clip clip_name filename file_name file video_file video_path"
    " path image_id id name",
    "caption": "captions sentence sentences text description descriptions query",
    "split": "subset partition set",
    "group": "group_id source_video",
    "seconds": "duration duration_s duration_seconds",
    "start": "start_time start_seconds start_sec start_s begin start_timestamp starttime start_(s) start_time_(s)",
    "end": "end_time end_seconds end_sec end_s stop end_timestamp stop_time stop_timestamp endtime end_(s)"
    " end_time_(s)",
    "query_id": "queryid qid annotation_id",
}
SPLITS = {
    "": "",
    **dict.fromkeys(("train", "training", "trn"), "train"),
    **dict.fromkeys(("val", "valid", "validate", "validation", "dev"), "val"),
    **dict.fromkeys(("test", "testing", "tst"), "test"),
}

_NUMBER = re.compile(r"[+-]?(\d+([.,]\d*)?|[.,]\d+)([eE][+-]?\d+)?")
_CLOCK = re.compile(r"(?:(\d{1,4}):)?(\d{1,4}):([0-5]?\d(?:[.,]\d+)?)")
_GROUPED = re.compile(r"(?P<whole>\d{1,3}(?P<mark>[,. ])\d{3})(?!(?P=mark))[.,](?P<fraction>\d+)")  # 1,200.25
_MAYBE_THOUSANDS = re.compile(r"[+-]?[1-9]\d{0,2},\d{3}")


def read_text(path: Path) -> str:
    try:
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise InputError(f'{path} is not UTF-8 text (line {line}). Save it as UTF-8; in Excel, "CSV UTF-8".') from None
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror}.") from None


def field_name(name: str) -> str:
    """A column's name in lower case, with underscores."""
    return re.sub(r"[\s_-]+", "_", name.strip().lstrip("#").strip().lower())


def column_names(header: Sequence[str], wanted: Sequence[str]) -> list[str]:
    """`header` as field names, with each wanted column under its canonical name."""
    names = [field_name(name) for name in header]
    for column in wanted:
        found = next((name for name in (column, *ALIASES.get(column, "").split()) if name in names), None)
        names = [column if name == found else name for name in names]
    return names


def read_table(path: Path, required: Sequence[str], optional: Sequence[str] = ()) -> pd.DataFrame:
    """Every named column as stripped text, indexed by line number. An absent optional column is not added."""
    text = unicodedata.normalize("NFC", read_text(path))  # or one accented group or label could count as two
    wanted = [*required, *optional]
    header = find_header(text, lambda cells: set(required) <= set(column_names(cells, wanted)))
    if header is None:
        first = one_line(text.lstrip().partition("\n")[0], 80)
        raise InputError(
            f"{path} has no header row that names {' and '.join(required)}"
            + (f"; it starts with {first!r}." if first else "; it is empty.")
            + f" Put a line such as {','.join(required)!r} above the rows."
        )
    rows, bad = read_rows(text, header)
    if bad:
        raise InputError(f"{path}, {bad[0]}.")
    table = named_columns(rows, column_names(header.cells, wanted), path).astype(str)
    if re.search(r"'\s*[=+@-]", text):  # the apostrophe that keeps a spreadsheet from running a cell
        table = table.replace(r"^'(?=\s*[=+@-])", "", regex=True)
    return table


def named_columns(rows: pd.DataFrame, names: Sequence[str], path: Path) -> pd.DataFrame:
    """The columns under `names`, without those whose name is empty."""
    table = rows.set_axis(list(names), axis="columns").drop(columns="", errors="ignore")
    if table.columns.has_duplicates:
        repeated = table.columns[table.columns.duplicated()][0]
        raise InputError(f"{path} has two columns named {one_line(repeated)!r}. Rename or remove one.")
    return table


def parse_seconds(cells: Iterable[str]) -> tuple[dict[str, float], dict[str, str]]:
    """Each cell's value, which is NaN if it is empty or unreadable, and what is wrong with each unreadable one.

    Clock times such as 1:05 and 00:01:05.5 are read. A decimal comma is accepted unless it could mark thousands.
    """
    values = dict.fromkeys(cells, math.nan)
    commas_are_decimal = any(
        "," in cell and "." not in cell.partition(",")[2] and not _MAYBE_THOUSANDS.fullmatch(cell) for cell in values
    )
    problems = {}
    for cell in filter(None, values):
        if clock := _CLOCK.fullmatch(cell):
            hours, minutes, seconds = (float(part.replace(",", ".")) for part in clock.groups("0"))
            values[cell] = 3600 * hours + 60 * minutes + seconds
        elif grouped := _GROUPED.fullmatch(cell):
            values[cell] = float(f"{grouped['whole'].replace(grouped['mark'], '')}.{grouped['fraction']}")
        elif not _NUMBER.fullmatch(cell) or not math.isfinite(value := float(cell.replace(",", "."))):
            problems[cell] = "is not a number. Write it like 12.5 or 00:01:05, or leave the cell empty"
        elif "," in cell and not commas_are_decimal:
            problems[cell] = f"could mean {cell.replace(',', '.')} or {cell.replace(',', '')}. Write one of those"
        elif commas_are_decimal and "." in cell and _MAYBE_THOUSANDS.fullmatch(cell.replace(".", ",")):
            problems[cell] = f"could mean {cell.replace('.', ',')} or {cell.replace('.', '')}. Write one of those"
        else:
            values[cell] = value
    return values, problems


def numbers(table: pd.DataFrame, column: str, path: Path) -> np.ndarray:
    """A column of seconds as floats, with NaN for empty cells."""
    values, problems = parse_seconds(table[column].unique().tolist())
    for cell, problem in problems.items():
        raise InputError(f"{_place(table, column, cell, path)} {problem}.")
    return table[column].map(values).to_numpy(dtype=float, copy=True)


def split_names(table: pd.DataFrame, path: Path) -> list[str]:
    """Each row's split: train, val, test, or "" where none is given."""
    if "split" not in table:
        return [""] * len(table)
    for cell in table["split"].unique():
        if cell.lower() not in SPLITS:
            raise InputError(f"{_place(table, 'split', cell, path)} is unknown. Use train, val or test.")
    return [SPLITS[cell.lower()] for cell in table["split"].tolist()]


def _place(table: pd.DataFrame, column: str, cell: str, path: Path) -> str:
    line = table.index[table[column] == cell][0]
    return f"{path}, {table.index.name or 'line'} {line}: {column} {one_line(cell, 40)!r}"


def table_bytes(table: pd.DataFrame) -> bytes:
    """A table of text as a CSV file that `read_table` reads back, and in which a spreadsheet runs nothing."""
    content = io.StringIO()
    rows = [list(table.columns), *table.to_numpy().tolist()]
    csv.writer(content, lineterminator="\n").writerows(map(spreadsheet_cell, row) for row in rows)
    return content.getvalue().encode()
