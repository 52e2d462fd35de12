"""Tables in text: with a header, in a data set's own layout without one, or as a list of ids."""

import re
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import pandas as pd

from nightbridge.errors import InputError
from nightbridge.features.captions.datasets import DATA_SETS, ID_LIST, DataSet
from nightbridge.features.captions.fields import NAME_THEM, NAMES, listing
from nightbridge.features.delimited import HEADER_WITHIN_LINES, Header, find_header, first_rows, read_rows
from nightbridge.features.tables import field_name
from nightbridge.text import one_line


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


def read_text_table(path: Path, text: str, named: dict[str, str], split: str) -> Content:
    for known in DATA_SETS if "video_id" not in named else ():
        if known.line and (content := _patterned_lines(text, known, split)):
            return content
        if known.row and (content := _patterned_rows(text, known, split)):
            return content
    if path.suffix.lower() == ".txt" and split and not re.search(r"[,;\t]\s*\S", text):
        return id_list("text", [line.strip(" ,;\t") for line in text.splitlines()], split)
    if content := headed_table("CSV", text, named, split):
        return content
    raise no_header(path, text)


def id_list(format: str, ids: list[str], split: str) -> Content:
    ids = [id for id in ids if id and not id.startswith("#") and id.lower() != "video_id"]
    return Content(format, pd.DataFrame({"video_id": ids}, dtype=object), split, known=ID_LIST)


def _header(text: str, named: dict[str, str]) -> Header | None:
    return find_header(text, lambda cells: _names_id(cells, named))


def _names_id(cells: list[str], named: dict[str, str]) -> bool:
    return not {named.get("video_id"), *NAMES["video_id"]}.isdisjoint(map(field_name, cells))


def _typical_row(text: str) -> Header:
    """The first line that has the usual number of cells, by the delimiter that cuts the lines most evenly."""
    readings = [reading for line in first_rows(text) for reading in line if reading.cells]
    shapes = Counter((reading.delimiter, len(reading.cells)) for reading in readings)

    def likelihood(reading: Header) -> tuple[bool, int]:
        return len(reading.cells) > 1, shapes[reading.delimiter, len(reading.cells)]

    return max(readings, key=likelihood, default=Header(0, ",", []))


def headed_table(format: str, text: str, named: dict[str, str], split: str) -> Content | None:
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


def no_header(path: Path, text: str) -> InputError:
    if not text.strip():
        return InputError(f"{path} has no header row; it is empty.")
    return InputError(
        f"{path} has no header row that names a video_id. Its fields are: {listing(_typical_row(text).cells)}. "
        f"{NAME_THEM}; in a table without a header, by number, as in --columns id=1,caption=2."
    )


def _patterned_rows(text: str, known: DataSet, split: str) -> Content | None:
    """A table without a header, whose first row has a data set's pattern."""
    for readings in first_rows(text):
        for first in readings:
            if _names_id(first.cells, {}):
                return None
            if re.match(known.row, "\t".join(first.cells)[:1000]) and "\t" not in first.cells[0]:
                names = known.has.split()
                names += [str(number + 1) for number in range(len(names), len(first.cells))]
                rows, bad = read_rows(text, Header(first.line - 1, first.delimiter, names))
                return Content("text", rows.set_axis(names, axis="columns"), split, bad, known)
    return None


def _patterned_lines(text: str, known: DataSet, split: str) -> Content | None:
    """Text whose lines, below any title, mostly have a data set's pattern."""
    pattern = re.compile(known.line)
    start = _numbered(text[:100_000].split("\n")[:HEADER_WITHIN_LINES])
    fitting = [number for number, line in start if pattern.fullmatch(line[:1000])]
    if not fitting:
        return None
    title = [line for number, line in start if number < fitting[0]]
    if 2 * len(fitting) < len(start) - len(title) or _header("\n".join(title), {}):
        return None
    rows, bad = {}, []
    for number, line in _numbered(text.split("\n"))[len(title) :]:
        if match := pattern.fullmatch(line):
            rows[number] = match.groups()
        else:
            bad.append(f"line {number}: {one_line(line, 40)!r} is not a line of {known.name}")
    table = pd.DataFrame(list(rows.values()), pd.Index(list(rows), name="line"), list(pattern.groupindex), object)
    note = f"The text above line {fitting[0]} is taken for a title." if title else ""
    return Content("text", table, split, bad, known, note=note)


def _numbered(lines: list[str]) -> list[tuple[int, str]]:
    """The lines that are neither blank nor comments."""
    stripped = enumerate((line.strip() for line in lines), 1)
    return [(number, line) for number, line in stripped if line and not line.startswith(("#", "```"))]
