"""The one reader of CSV and TSV files, as spreadsheets save them and people type them."""

import csv
import io
import re
import unicodedata
from collections.abc import Sequence
from itertools import islice
from pathlib import Path

import numpy as np
import pandas as pd

from nightbridge.errors import InputError
from nightbridge.text import one_line, spreadsheet_cell

# The names that a column goes by, the likeliest first. Only columns that the caller asks for are renamed.
ALIASES = {
    "video_id": "videoid video video_name vid clip_id clip clip_name filename file_name file video_file video_path"
    " path image_id id name",
    "caption": "captions sentence sentences text description descriptions query",
    "split": "subset partition set",
    "group": "group_id source_video",
    "seconds": "duration duration_s duration_seconds",
    "start": "start_time start_seconds start_sec start_s begin",
    "end": "end_time end_seconds end_sec end_s stop",
    "query_id": "queryid qid annotation_id",
}
SPLITS = {
    "": "",
    **dict.fromkeys(("train", "training", "trn"), "train"),
    **dict.fromkeys(("val", "valid", "validate", "validation", "dev"), "val"),
    **dict.fromkeys(("test", "testing", "tst"), "test"),
}
HEADER_WITHIN_LINES = 50

_NUMBER = re.compile(r"[+-]?(\d+[.,]?\d*|[.,]\d+)([eE][+-]?\d+)?")
_MAYBE_THOUSANDS = re.compile(r"[+-]?[1-9]\d{0,2},\d{3}")


def read_text(path: Path) -> str:
    try:
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        raise InputError(f"{path} is not UTF-8 text (byte {error.start}). Save it as UTF-8.") from None
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror}.") from None


def column_names(header: Sequence[str], wanted: Sequence[str]) -> list[str]:
    """`header` in lower case with underscores, and with each wanted column under its canonical name."""
    names = [re.sub(r"[\s_-]+", "_", name.strip().lstrip("#").strip().lower()) for name in header]
    for column in wanted:
        found = next((name for name in (column, *ALIASES.get(column, "").split()) if name in names), None)
        names = [column if name == found else name for name in names]
    return names


def read_table(path: Path, required: Sequence[str], optional: Sequence[str] = ()) -> pd.DataFrame:
    """Every named column as stripped text, indexed by line number. An absent optional column is not added."""
    text = unicodedata.normalize("NFC", read_text(path))  # or one accented group or label could count as two
    above, delimiter, names = _find_header(path, text, required, optional)
    lines, rows = _records(path, text, above, delimiter)
    header, width = rows[0], len(names)
    kept_lines, kept = [], []
    for line, row in zip(lines[1:], rows[1:], strict=True):
        if len(row) != width:
            if any(row[width:]):
                raise InputError(
                    f"{path}, line {line}: {len(row)} fields, but the header has {width}."
                    f" Put double quotes around text that contains {delimiter!r}."
                )
            row = (row + [""] * width)[:width]
        if row != header:  # files that were joined repeat it
            kept_lines.append(line)
            kept.append(row)
    table = pd.DataFrame(kept, columns=names, index=pd.Index(kept_lines, dtype=int, name="line"), dtype=str)
    if "" in names:
        table = table.drop(columns="")
    if table.columns.has_duplicates:
        repeated = table.columns[table.columns.duplicated()][0]
        raise InputError(f"{path} has two columns named {one_line(repeated)!r}. Rename or remove one.")
    if re.search(r"'\s*[=+@-]", text):  # the apostrophe that keeps a spreadsheet from running a cell
        table = table.replace(r"^'(?=\s*[=+@-])", "", regex=True)
    return table


def _find_header(path: Path, text: str, required: Sequence[str], optional: Sequence[str]) -> tuple[int, str, list[str]]:
    """The number of lines above the header, the delimiter and the column names."""
    for above, line in enumerate(islice(io.StringIO(text), HEADER_WITHIN_LINES)):
        fitting = []
        for delimiter in ",;\t":
            cells = next(csv.reader([line[: csv.field_size_limit()]], delimiter=delimiter, skipinitialspace=True))
            names = column_names(cells, [*required, *optional])
            if any(names) and set(required) <= set(names):
                fitting.append((delimiter, names))
        if fitting:
            delimiter, names = max(fitting, key=lambda fit: len(fit[1]))
            while not names[-1]:
                names.pop()
            return above, delimiter, names
    first = one_line(text.lstrip().partition("\n")[0], 80)
    raise InputError(
        f"{path} has no header row that names {' and '.join(required)}"
        + (f"; it starts with {first!r}." if first else "; it is empty.")
        + f" Put a line such as {','.join(required)!r} above the rows."
    )


def _records(path: Path, text: str, above: int, delimiter: str) -> tuple[list[int], list[list[str]]]:
    """The rows that are not blank, from the header on, and the line on which each starts."""
    # Spreadsheets quote cells in TSV and most programs do not, so there a quote may be part of the text.
    quoted = delimiter != "\t" or not re.search(r'(?m)(?:^|\t)"(?!(?:[^"]|"")*+" *(?:\t|$))', text)
    reader = csv.reader(
        islice(io.StringIO(text), above, None),
        delimiter=delimiter,
        quoting=csv.QUOTE_MINIMAL if quoted else csv.QUOTE_NONE,
        skipinitialspace=True,
        strict=True,
    )
    lines, rows, line = [], [], above + 1
    try:
        for record in reader:
            row = [cell.strip() for cell in record]
            if any(row) and row != ["```"]:  # the end of a table that was pasted from a chat
                lines.append(line)
                rows.append(row)
            line = above + reader.line_num + 1
    except csv.Error as error:
        raise InputError(
            f"{path}, line {line}: {error}. A cell that starts with a double quote must end with one,"
            " and quotes inside it are doubled."
        ) from None
    return lines, rows


def numbers(table: pd.DataFrame, column: str, path: Path) -> np.ndarray:
    """A column as floats, with NaN for empty cells. A decimal comma is accepted unless it could mark thousands."""
    cells = [cell for cell in table[column].unique() if cell]
    commas_are_decimal = any("," in cell and not _MAYBE_THOUSANDS.fullmatch(cell) for cell in cells)
    values = {"": np.nan}
    for cell in cells:
        problem = ""
        if not _NUMBER.fullmatch(cell) or not np.isfinite(value := float(cell.replace(",", "."))):
            problem = "is not a number. Write it like 12.5, or leave the cell empty"
        elif "," in cell and not commas_are_decimal:
            problem = f"could mean {cell.replace(',', '.')} or {cell.replace(',', '')}. Write one of those"
        if problem:
            raise InputError(f"{_place(table, column, cell, path)} {problem}.")
        values[cell] = value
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
