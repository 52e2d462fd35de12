"""Saying what was understood of the captions files, before any long work rests on it."""

from collections.abc import Sequence

import pandas as pd

from nightbridge.features.captions.fields import COLUMNS, KEY, listing
from nightbridge.features.captions.readers import CaptionFile
from nightbridge.features.tables import field_name
from nightbridge.text import one_line, printable

FILES_SHOWN = 12
BAD_ROWS_SHOWN = 20


def describe_files(files: Sequence[CaptionFile]) -> list[str]:
    """Each file's format and fields; of very many files, only the first few and those that have bad rows."""
    shown = [file for number, file in enumerate(files) if number < FILES_SHOWN or file.bad]
    lines = [line for file in shown for line in _describe_file(file)]
    if len(files) > len(shown):
        lines.append(f"And {_count(len(files) - len(shown), 'more file')}.")
    return lines


def _describe_file(file: CaptionFile) -> list[str]:
    form = ", ".join(filter(None, [file.format, file.data_set.name]))
    captions = int((file.rows["caption"] != "").sum())
    lines = [f"{one_line(file.path, 300)} ({form}): {_count(captions, 'caption')}"]
    used = [field if field == role else f"{field} as {role}" for field, role in file.roles.items()]
    if file.named_split:
        used.append(f"its name as split {file.named_split}")
    lines.append(f"  used: {listing(used).replace(KEY, 'the key')}")
    holders = {field[:at] for field in file.roles for at, letter in enumerate(field) if letter == "."}
    others = [field for field in file.fields if field not in file.roles and field not in holders]
    columns = set(file.rows.columns) - set(COLUMNS)
    labels = [field for field in others if printable(field_name(field)) in columns]
    if labels:
        lines.append(f"  labels, if a video has one value: {listing(labels)}")
    if ignored := [field for field in others if field not in labels and field != KEY]:
        lines.append(f"  ignored: {listing(ignored)}")
    lines += [f"  {note}" for note in file.notes]
    if file.bad:
        first = f"; the first {BAD_ROWS_SHOWN}" if len(file.bad) > BAD_ROWS_SHOWN else ""
        lines.append(f"  {_count(len(file.bad), 'bad row')} left out{first}:")
        lines += [f"    {one_line(problem)}" for problem in file.bad[:BAD_ROWS_SHOWN]]
    return lines


def describe_rows(rows: pd.DataFrame) -> list[str]:
    """The counts by split, and the first, the middle and the last caption."""
    split = rows["split"].mask(rows["split"] == "").groupby(rows["video_id"], sort=False).transform("first").fillna("")
    lines = []
    for name in ("train", "val", "test", ""):
        part = rows[split == name]
        if len(part):
            counts = [_count(part["video_id"].nunique(), "video"), _count((part["caption"] != "").sum(), "caption")]
            if bare := part["video_id"].nunique() - part.loc[part["caption"] != "", "video_id"].nunique():
                counts[0] += f" ({bare:,} without a caption)"
            if spans := ((part["start"] != "") & (part["caption"] != "")).sum():
                counts.append(f"{spans:,} with a span")
            if groups := part.loc[part["group"] != "", "group"].nunique():
                counts.append(_count(groups, "group"))
            lines.append(f"{name or 'no split given'}: {', '.join(counts)}")
    captions = rows[rows["caption"] != ""]
    for position in sorted({0, len(captions) // 2, len(captions) - 1}) if len(captions) else ():
        row = captions.iloc[position]
        span = f", {row['start']} to {row['end']} s" if row["start"] else ""
        lines.append(f"  {one_line(row['video_id'], 60)}{span}: {one_line(row['caption'], 80)}")
    return lines


def _count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"
