"""Cleaning a captions file's rows, and leaving out the few that are bad."""

import re
import unicodedata
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pandas as pd

from nightbridge.errors import InputError
from nightbridge.features.tables import parse_seconds, split_names
from nightbridge.text import one_line, printable

MAX_CAPTION = 10_000
FEW = 0.05  # the share of a file's rows that may be bad
EMPTY_SPAN = "the span is empty; a moment needs a later end than its start"


def clean(text: str) -> str:
    """Text as it will read back from a store's CSV file."""
    if text.isascii() and text.isprintable() and "'" not in text[:1] and text == text.strip() and "  " not in text:
        return text
    return re.sub(r"^'+(?=\s*[=+@-])", "", " ".join(printable(unicodedata.normalize("NFC", text)).split()))


def checked(path: Path, rows: pd.DataFrame, unreadable: list[str]) -> tuple[pd.DataFrame, list[str]]:
    """The cleaned rows, and the problems of the bad ones. A bad row loses its caption and still describes its video."""
    cells = {clean(str(name)): _each_once(clean, column.tolist()) for name, column in rows.items()}
    problems = np.full(len(rows), "", object)
    times = {}
    for name in ("end", "start"):
        values, wrong = parse_seconds(cells[name])
        times[name] = np.array([values[cell] for cell in cells[name]], float)
        for row in (row for row, cell in enumerate(cells[name]) if cell in wrong) if wrong else ():
            problems[row] = f"{name} {one_line(cells[name][row], 40)!r} {wrong[cells[name][row]]}"
        written = {cell: "" if np.isnan(value) else f"{value:.10g}" for cell, value in values.items()}
        cells[name] = [written[cell] for cell in cells[name]]
    start, end = times["start"], times["end"]
    timed = ~(np.isnan(start) & np.isnan(end))
    no_id = np.array([not id for id in cells["video_id"]], bool)
    too_long = np.array([len(caption) > MAX_CAPTION for caption in cells["caption"]], bool)
    for where, problem in (
        (no_id, "the video_id is empty"),
        (too_long, f"the caption is longer than {MAX_CAPTION} characters"),
        (start == end, EMPTY_SPAN),
        (timed & ~((start >= 0) & (start < end)), "a moment needs a start and a later end, in seconds from 0"),
    ):
        problems[where & (problems == "")] = problem
    is_bad = problems != ""
    place = rows.index.name or "entry"
    bad = [f"{place} {at}: {why}" for at, why in zip(rows.index[is_bad], problems[is_bad], strict=True)]
    _refuse_many(path, unreadable + bad, len(rows) + len(unreadable))
    table = pd.DataFrame(cells, index=rows.index, dtype=str)
    if bad:
        table.loc[is_bad, ["caption", "start", "end", "query_id"]] = ""
        table = table[~no_id]
    return table.assign(split=split_names(table, path)), unreadable + bad


def _each_once(function: Callable[[str], str], cells: list[str]) -> list[str]:
    results = {cell: function(cell) for cell in set(cells)}
    return [results[cell] for cell in cells]


def _refuse_many(path: Path, bad: list[str], rows: int) -> None:
    """Many bad rows mean that the file is misunderstood. An empty span is a mere slip, in a small file too."""
    serious = [problem for problem in bad if not problem.endswith(EMPTY_SPAN)]
    if len(serious) > FEW * rows or 2 * len(bad) > rows:
        count = f" {len(bad):,} of its {rows:,} rows cannot be used." if len(bad) > 1 else ""
        raise InputError(f"{path}, {(serious or bad)[0]}.{count}")
