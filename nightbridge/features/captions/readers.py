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
from nightbridge.features.captions.fields import COLUMNS, KEY, NAME_THEM, NAMES, SPAN, Fields, listing, names_of
from nightbridge.features.captions.formats import open_file
from nightbridge.features.captions.nesting import MAX_DEPTH, Record, TooDeep, fields_of, find_field, is_records
from nightbridge.features.captions.records import RecordReader
from nightbridge.features.captions.split_names import mentions_split
from nightbridge.features.captions.text_tables import Content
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


def refusal(path: Path, fields: list[str], problem: str) -> InputError:
    seen = listing(field for field in fields if field != KEY)
    return InputError(f"{path} {problem}. Its fields are: {seen}. {NAME_THEM}.")


def together(files: Sequence[CaptionFile]) -> pd.DataFrame:
    return pd.concat([file.rows.assign(**{SOURCE: file.source}) for file in files], ignore_index=True).fillna("")


def read_caption_file(path: Path, named: dict[str, str], split: str) -> list[CaptionFile]:
    """One for most files, and one for each sheet of a workbook. The arguments are those of `open_file`."""
    try:
        return [_read(path, content, named) for content in open_file(path, named, split)]
    except RecursionError, TooDeep:
        raise InputError(
            f"{path} is nested too deeply: the limit is {MAX_DEPTH} levels. Use a plain list of objects."
        ) from None


def _read(path: Path, content: Content, named: dict[str, str]) -> CaptionFile:
    seen, first = _survey(path, content)
    named = {role: _in_full(field, seen) for role, field in named.items() if field in names_of(seen)}
    data_set = content.known or _recognised(path, content, seen, first, named)
    split = "test" if data_set.test_file and re.search(data_set.test_file, path.name.lower()) else content.split
    if data_set.kind == "list" and not split:
        raise InputError(f"{path} has only ids. Add a `caption` column, or put train, val or test in its name.")

    declared = {role: field for role, field in data_set.roles.items() if field not in named.values()}
    fields = Fields(declared | named, None if data_set.labels is None else {*data_set.labels, *data_set.needs})
    if isinstance(content.body, list):
        rows, bad = RecordReader(fields, path.stem).read(content.body)
    else:
        table = named_columns(content.body, fields.rename(list(content.body.columns)), path)
        rows, bad = _with_listed_captions(table), []
    if len(rows) and "video_id" not in rows:
        raise refusal(path, seen, "has no field that names the video, from entry 1 on")
    absent = {name: "" for name in (*COLUMNS, *data_set.needs) if name not in rows}
    with pd.option_context("mode.string_storage", "python"):  # until it is cleaned, text may be what Arrow refuses
        rows = _by_declaration(_one_caption_a_row(rows.assign(**absent).fillna("")), data_set)
    if data_set.kind in ("list", "jsfusion"):
        rows["split"] = split
    rows, bad = checked(path, rows, content.bad + bad)

    roles = fields.roles | {field: field for field in seen if field_name(field) in data_set.needs}
    notes = [note for note in (content.note, data_set.note) if note]
    if data_set.kind != "list" and _all_have_splits(rows):
        split = ""
    elif not split and mentions_split(path.stem) and content.format != "subtitles":
        notes.append("Its name is in doubt and gives no split. To give one, add a `split` column.")
    return CaptionFile(path, rows, content.format, data_set, split, seen, roles, bad, notes)


def _all_have_splits(rows: pd.DataFrame) -> bool:
    with_split = rows.loc[rows["split"] != "", "video_id"]
    return len(with_split) > 0 and with_split.nunique() == rows["video_id"].nunique()


def _survey(path: Path, content: Content) -> tuple[list[str], Record]:
    """The file's fields, and its first record."""
    body = content.body
    if not len(body) and content.bad:
        raise InputError(f"{path}, {content.bad[0]}.")
    if not len(body):
        raise InputError(f"{path} has no rows. Give a video_id and a caption in each.")
    if isinstance(body, pd.DataFrame):
        return [name for name in body.columns if name], dict(zip(body.columns, body.iloc[0], strict=True))
    records = [record for record in body if isinstance(record, dict)]
    if not records:
        raise InputError(
            f'{path} must hold a list of objects such as {{"video_id": "a", "caption": "..."}}, '
            "or one object that maps each id to its captions."
        )
    return fields_of(records), records[0]


def _in_full(field: str, seen: list[str]) -> str:
    """The outermost field of this name, with the path that leads to it."""
    return min((field_name(name) for name in seen if field in names_of([name])), key=lambda name: name.count("."))


def _recognised(path: Path, content: Content, seen: list[str], first: Record, named: dict[str, str]) -> DataSet:
    body = content.body
    is_msvd = len(body) == _MSVD_VIDEOS or "msvd" in path.name.lower()
    records = body if isinstance(body, list) and is_msvd else []
    if is_records(records) and all(re.fullmatch(MSVD_ID, str(record.get(KEY))) for record in records):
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
    except ValueError, SyntaxError, MemoryError:
        return rows
    return rows.assign(caption=pd.Series(lists, rows.index, object)).explode("caption")


def _one_caption_a_row(rows: pd.DataFrame) -> pd.DataFrame:
    """Gives each of caption_2, caption_3 and so on a row of its own, right after the first."""
    further = [name for name in rows.columns if name.startswith("caption ")]
    if not further:
        return rows
    parts = [rows]
    for number, name in enumerate(further, 2):
        part = rows[rows[name] != ""]
        query = part["query_id"].map(lambda id, number=number: id and f"{id}-{number}")
        parts.append(part.assign(caption=part[name], query_id=query))
    return pd.concat(parts).sort_index(kind="stable").drop(columns=further)


def _by_declaration(rows: pd.DataFrame, data_set: DataSet) -> pd.DataFrame:
    if data_set.adjust:
        rows = data_set.adjust(rows)
    if data_set.group:
        column, pattern = data_set.group
        matches = {cell: re.fullmatch(pattern, cell) for cell in rows[column].unique()}
        sources = rows[column].map({cell: match[1] if match else "" for cell, match in matches.items()})
        rows = rows.assign(group=rows["group"].where(rows["group"] != "", sources))
    return rows if data_set.labels is None else rows.drop(columns=list(data_set.needs))
