"""The one reader of nested records, which makes a row of each caption."""

from collections.abc import Iterator
from datetime import time
from decimal import Decimal
from typing import Any

import pandas as pd

from nightbridge.features.captions.fields import SPAN, Fields
from nightbridge.features.captions.nesting import MAX_DEPTH, Record, TooDeep, children, find_field, is_records

_SCALARS = (str, bool, int, float, Decimal, time)


class RecordReader:
    """Makes rows of records. A record without a caption passes its fields on to the records inside it."""

    def __init__(self, fields: Fields, query_prefix: str) -> None:
        self.fields, self.query_prefix = fields, query_prefix
        self._columns: dict[tuple[Any, ...], list[str]] = {}
        self._queries = 0

    def read(self, records: list[Any]) -> tuple[pd.DataFrame, list[str]]:
        """The rows as text, indexed by the number of their record, and what is wrong with the records left out."""
        places, rows, bad = [], [], []
        for place, record in enumerate(records, 1):
            self._queries = max(self._queries, place - 1)
            try:
                found = self._rows(record, {}, "", 0)
            except TypeError, ValueError:
                bad.append(
                    f"entry {place}: expected an object with an id and a caption, or with a list of captions and as "
                    "many [start, end] timestamps"
                )
                continue
            rows += found
            places += [place] * len(found)
        return pd.DataFrame(rows, index=pd.Index(places, dtype=int, name="entry"), dtype=object), bad

    def _rows(self, record: Any, outer: dict[str, str], prefix: str, depth: int) -> list[dict[str, str]]:
        if depth > MAX_DEPTH:
            raise TooDeep
        if not isinstance(record, dict):
            raise TypeError
        plain = set(map(type, record.values())) == {str}
        flat = record if plain else dict(self._flattened(record, prefix))
        lists = () if plain else tuple(field for field, value in flat.items() if isinstance(value, list))
        shape = (prefix, lists, *flat)
        if shape not in self._columns:
            self._columns[shape] = self.fields.rename(list(flat), prefix, lists)
        values = dict(zip(self._columns[shape], flat.values(), strict=True))
        values.pop("", None)
        row = values if plain else {name: text(value) for name, value in values.items() if isinstance(value, _SCALARS)}
        if outer:
            row = outer | row | ({"video_id": outer["video_id"]} if "video_id" in outer else {})
        if plain:
            return [row]
        captions = values.get("caption")
        if isinstance(captions, list) and captions and not is_records(captions):
            return self._each_caption(row, values)
        if row.get("caption"):
            return self._each_span(row, values.get(SPAN))
        inner = [
            found
            for field, value in record.items()
            for child in children(value) or ([value] if isinstance(value, dict) else [])
            for found in self._rows(child, row, f"{prefix}{field}.", depth + 1)
            if found.get("caption")
        ]
        return inner or [row]

    def _flattened(self, record: Record, prefix: str) -> Iterator[tuple[str, Any]]:
        """The record's fields, and those of its inner objects that --columns names, as `meta.split`."""
        yield from record.items()
        for wanted in self.fields.named.values():
            value: Any = record
            for name in wanted.removeprefix(prefix.lower()).split(".") if "." in wanted else ():
                value = value.get(find_field(value, [name])) if isinstance(value, dict) else None
            if value is not record and value is not None:
                yield wanted, value

    def _each_caption(self, row: dict[str, str], values: Record) -> list[dict[str, str]]:
        captions, spans = values["caption"], values.get(SPAN)
        if isinstance(values.get("start"), list):
            spans = list(zip(values["start"], values.get("end", ()), strict=True))
        if not spans or is_records(spans):
            return [row | {"caption": text(caption)} for caption in captions]
        spans = [spans] * len(captions) if _is_pair(spans) else spans
        return [row | _times(span) | {"caption": text(caption)} for caption, span in zip(captions, spans, strict=True)]

    def _each_span(self, row: dict[str, str], spans: Any) -> list[dict[str, str]]:
        """One sentence may be marked several times. Its rows share a query_id."""
        if not isinstance(spans, list) or not spans or (row.get("start") and SPAN not in self.fields.named):
            return [row]
        if _is_pair(spans):
            return [row | _times(spans)]
        if not isinstance(spans[0], list):
            return [row]
        self._queries += 1
        query = {"query_id": row.get("query_id") or f"{self.query_prefix}-{self._queries}"}
        return [row | query | _times(span) for span in spans]


def _is_pair(span: Any) -> bool:
    return isinstance(span, list | tuple) and len(span) == 2 and not isinstance(span[0], list | tuple | dict)


def _times(span: Any) -> dict[str, str]:
    if not _is_pair(span):
        raise TypeError
    return {"start": text(span[0]), "end": text(span[1])}


def text(value: Any) -> str:
    """A single value as text. Whole numbers have no `.0`, so that they can be ids."""
    if isinstance(value, str):
        return value
    if isinstance(value, list | dict):
        raise TypeError
    if pd.isna(value):
        return ""
    return str(int(value) if isinstance(value, float) and value.is_integer() else value)
