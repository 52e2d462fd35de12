"""The one reader of CSV and TSV text, as spreadsheets save it and people type it."""

import csv
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import islice

import pandas as pd

HEADER_WITHIN_LINES = 50
_STRAY_QUOTE = "a cell that starts with a double quote must end with one, and quotes inside it are doubled"


@dataclass(frozen=True)
class Header:
    """The row that names a table's columns."""

    line: int  # counted from 1; 0 for a table without one, whose columns are numbered
    delimiter: str
    cells: list[str]


def first_rows(text: str) -> Iterator[list[Header]]:
    """For each of the lines that could be a header, its cells by each delimiter."""
    for number, line in enumerate(_first_lines(text), 1):
        readings = []
        for delimiter in ",;\t":
            cells = next(csv.reader([line[: csv.field_size_limit()]], delimiter=delimiter, skipinitialspace=True))
            cells = [cell.strip() for cell in cells]
            while cells and not cells[-1]:
                cells.pop()
            readings.append(Header(number, delimiter, cells))
        yield readings


def _first_lines(text: str) -> Iterator[str]:
    return (line[0].removesuffix("\n") for line in islice(re.finditer(r".*\n|.+", text), HEADER_WITHIN_LINES))


def find_header(text: str, fits: Callable[[list[str]], bool]) -> Header | None:
    """The first line whose cells fit, by the delimiter that gives the most of them."""
    for readings in first_rows(text):
        if fitting := [reading for reading in readings if reading.cells and fits(reading.cells)]:
            return max(fitting, key=lambda reading: len(reading.cells))
    return None


def read_rows(text: str, header: Header) -> tuple[pd.DataFrame, list[str]]:
    """The rows below the header as stripped text, indexed by line number, and what is wrong with those left out."""
    width = len(header.cells)
    lines, rows, bad = [], [], []
    for line, record in _records(text, header):
        if record is None:
            bad.append(f"line {line}: {_STRAY_QUOTE}")
            continue
        row = [cell.strip() for cell in record]
        if not any(row) or row == ["```"]:  # the end of a table that was pasted from a chat
            continue
        if len(row) != width:
            if any(row[width:]):
                bad.append(
                    f"line {line}: {len(row)} fields, but the header has {width}."
                    f" Put double quotes around text that contains {header.delimiter!r}"
                )
                continue
            row = (row + [""] * width)[:width]
        if row != header.cells:  # files that were joined repeat it
            lines.append(line)
            rows.append(row)
    return pd.DataFrame(rows, columns=range(width), index=pd.Index(lines, dtype=int, name="line"), dtype=object), bad


def _records(text: str, header: Header) -> Iterator[tuple[int, list[str] | None]]:
    """Each record with the line on which it starts. After a stray quote, given as None, the next line is read anew."""
    # Spreadsheets quote cells in TSV and most programs do not, so there a quote may be part of the text.
    quoted = header.delimiter != "\t" or not re.search(r'(?m)(?:^|\t)"(?!(?:[^"]|"")*+" *(?:\t|$))', text)
    lines = text.split("\n")
    done, read_twice = header.line, 0
    while done < len(lines):
        first = done
        reader = csv.reader(
            (lines[number] + "\n" for number in range(first, len(lines))),
            delimiter=header.delimiter,
            quoting=csv.QUOTE_MINIMAL if quoted else csv.QUOTE_NONE,
            skipinitialspace=True,
            strict=True,
        )
        try:
            for record in reader:
                end = first + reader.line_num
                if end > done + 1 and _swallowed_rows(lines[done:end], header):
                    break
                yield done + 1, record
                done = end
            else:
                return
        except csv.Error:
            pass
        done += 1
        yield done, None
        read_twice += first + reader.line_num - done
        if read_twice > 10 * len(lines):  # stray quotes all the way down, which would take quadratic time
            yield from ((number + 1, None) for number in range(done, len(lines)))
            return


def _swallowed_rows(lines: list[str], header: Header) -> bool:
    """Whether a quoted cell that runs over these lines holds rows of the table, and not a text with line breaks."""

    first, *others = (line.split(header.delimiter) for line in lines if line.strip())
    if len(header.cells) < 2 or any(len(cells) < len(header.cells) for cells in (first, *others)):
        return False
    if len(others) > 1:
        return len({cells[1].startswith(" ") for cells in (first, *others)}) == 1
    # In prose a space follows a comma, and there are several words before it.
    return len({(" " in cells[0].strip(), cells[1].startswith(" ")) for cells in (first, *others)}) == 1
