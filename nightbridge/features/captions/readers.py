"""Reading one captions file: from its fields to checked rows."""

import ast
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from nightbridge.errors import InputError
from nightbridge.features.captions.checks import checked, clean
from nightbridge.features.captions.datasets import MSVD, MSVD_ID, OWN, DataSet, recognise
from nightbridge.features.captions.fields import COLUMNS, KEY, NAMES, SPAN, Fields, listing, names_of
from nightbridge.features.captions.formats import NAME_THEM, Content, open_file
from nightbridge.features.captions.nesting import MAX_DEPTH, Record, TooDeep, fields_of, find_field, is_records
from nightbridge.features.captions.records import RecordReader
from nightbridge.features.captions.split_names import mentions_split
from nightbridge.features.tables import field_name, named_columns

SOURCE = "captions_file"
_MSVD_VIDEOS = 1970


@dataclass(frozen=True)
class CaptionFile:
    """One file's rows, and how they were understood."""

    path: Path
    rows: pd.DataFrame  # COLUMNS and the labels, as text. A row without a caption only describes its video.
    format: str
    data_set: DataSet
    named_split: str  # the split that its name gives to videos which are given no other
    fields: list[str]  # as the file spells them
    roles: dict[str, str]  # by field
    bad: list[str]  # the place and the problem of each row that was left out
    notes: list[str]

    @property
    def kind(self) -> str:
        return self.data_set.kind

    @property
    def source(self) -> str:
        """What tells this file from any other, whatever their names."""
        return clean(str(self.path.resolve()))

    def refusal(self, problem: str) -> InputError:
        seen = listing(field for field in self.fields if field != KEY)
        return InputError(f"{self.path} {problem}. Its fields are: {seen}. {NAME_THEM}.")


def together(files: Sequence[CaptionFile]) -> pd.DataFrame:
    return pd.concat([file.rows.assign(**{SOURCE: file.source}) for file in files], ignore_index=True).fillna("")


def read_caption_file(path: Path, named: dict[str, str], split: str) -> list[CaptionFile]:
    """One for most files, and one for each sheet of a workbook. The arguments are those of `open_file`."""
    try:
        return [_read(path, content, named) for content in open_file(path, named, split)]
    except (RecursionError, TooDeep):
        raise InputError(
            f"{path} is nested too deeply: the limit is {MAX_DEPTH} levels. Use a plain list of objects."
        ) from None


def _read(path: Path, content: Content, named: dict[str, str]) -> CaptionFile:
    body = content.body
    if not len(body):
        raise InputError(
            f"{path}, {content.bad[0]}."
            if content.bad
            else f"{path} has no rows. Give a video_id and a caption in each."
        )
    if isinstance(body, list):
        records = [record for record in body if isinstance(record, dict)]
        if not records:
            raise InputError(
                f'{path} must hold a list of objects such as {{"video_id": "a", "caption": "..."}}, '
                "or one object that maps each id to its captions."
            )
        seen, first = fields_of(records), records[0]
    else:
        seen, first = [name for name in body.columns if name], dict(zip(body.columns, body.iloc[0], strict=True))
    named = {role: _in_full(field, seen) for role, field in named.items() if field in names_of(seen)}
    data_set = content.known or _recognised(path, content, seen, first, named)
    roles = {role: field for role, field in data_set.roles.items() if field not in named.values()} | named
    helpers = {*data_set.needs, *(data_set.group or ())[:1]} - set(COLUMNS)
    fields = Fields(roles, None if data_set.labels is None else {*data_set.labels, *helpers})
    if isinstance(body, list):
        rows, bad = RecordReader(fields, path.stem).read(body)
    else:
        rows, bad = _with_listed_captions(named_columns(body, fields.rename(list(body.columns)), path)), []
    has_ids, bad = "video_id" in rows, content.bad + bad
    rows = _one_caption_a_row(rows.assign(**{name: "" for name in (*COLUMNS, *helpers) if name not in rows}).fillna(""))
    rows = _by_declaration(rows, data_set, helpers)
    used = {
        field: field if field_name(field) in data_set.needs else "group"
        for field in seen
        if field_name(field) in helpers
    }
    split = "test" if data_set.test_file and re.search(data_set.test_file, path.name.lower()) else content.split
    if data_set.kind == "list" and not split:
        raise InputError(f"{path} has only ids. Add a `caption` column, or put train, val or test in its name.")
    if data_set.kind in ("list", "jsfusion"):
        rows["split"] = split
    rows, left_out = checked(path, rows, bad) if has_ids or bad else (rows, bad)
    notes = [note for note in (content.note, data_set.note) if note]
    if not split and mentions_split(path.stem) and content.format != "subtitles" and (rows["split"] == "").any():
        notes.append("Its name is in doubt and gives no split. To give one, add a `split` column.")
    file = CaptionFile(path, rows, content.format, data_set, split, seen, used | fields.roles, left_out, notes)
    if not has_ids:
        raise file.refusal("has no field that names the video, from entry 1 on")
    return file


def _in_full(field: str, seen: list[str]) -> str:
    """The outermost field of this name, with the path that leads to it."""
    return min((field_name(name) for name in seen if field in names_of([name])), key=lambda name: name.count("."))


def _recognised(path: Path, content: Content, seen: list[str], first: Record, named: dict[str, str]) -> DataSet:
    body = content.body
    is_msvd = len(body) == _MSVD_VIDEOS or "msvd" in path.name.lower()
    if is_msvd and is_records(body) and all(re.fullmatch(MSVD_ID, str(record.get(KEY))) for record in body):
        return MSVD
    names = {field_name(name) for name in seen}
    known = recognise(names, str(first.get(find_field(first, NAMES["video_id"]))), content.info)
    # A declaration yields where --columns, or a field with the usual name, already has one of its roles.
    taken = {role for role in known.roles if known.roles[role] and role != SPAN and not names.isdisjoint(NAMES[role])}
    if taken or (known.adjust and named.keys() & {"start", "end", SPAN}):
        return OWN
    return known


def _with_listed_captions(rows: pd.DataFrame) -> pd.DataFrame:
    """pandas writes a list of captions into one cell, as ['one', 'another']."""
    if "caption" not in rows or not all(re.fullmatch(r"""\[(['"].*['"])?\]|""", cell) for cell in rows["caption"]):
        return rows
    try:
        lists = [[str(caption) for caption in ast.literal_eval(cell or "[]")] for cell in rows["caption"]]
    except (ValueError, SyntaxError, MemoryError):
        return rows
    return rows.assign(caption=pd.Series(lists, rows.index, object)).explode("caption")


def _one_caption_a_row(rows: pd.DataFrame) -> pd.DataFrame:
    """Gives each of caption_2, caption_3 and so on a row of its own, right after the first."""
    further = [name for name in rows if name.startswith("caption ")]
    if not further:
        return rows
    parts = [rows]
    for number, name in enumerate(further, 2):
        part = rows[rows[name] != ""]
        query = part["query_id"].map(lambda id, number=number: id and f"{id}-{number}")
        parts.append(part.assign(caption=part[name], query_id=query))
    return pd.concat(parts).sort_index(kind="stable").drop(columns=further)


def _by_declaration(rows: pd.DataFrame, data_set: DataSet, helpers: set[str]) -> pd.DataFrame:
    if data_set.adjust:
        rows = data_set.adjust(rows)
    if data_set.group:
        column, pattern = data_set.group
        matches = {cell: re.fullmatch(pattern, cell) for cell in rows[column].unique()}
        sources = rows[column].map({cell: match[1] if match else "" for cell, match in matches.items()})
        rows = rows.assign(group=rows["group"].where(rows["group"] != "", sources))
    return rows if data_set.labels is None else rows.drop(columns=list(helpers))
