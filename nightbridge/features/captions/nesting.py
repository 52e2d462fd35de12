"""Finding the records in a JSON value, however it wraps or indexes them."""

from itertools import islice
from typing import Any

from nightbridge.features.captions.fields import KEY, NAMES
from nightbridge.features.tables import SPLITS, field_name

Record = dict[str, Any]
MAX_DEPTH = 20
_CONTAINERS = ("sentences", "annotations", "captions", "data", "items", "videos", "clips", "images", "database")
_POINTERS = {"images": "image_id", "videos": "video_id", "clips": "clip_id"}
_IDS, _CAPTIONS = NAMES["video_id"], NAMES["caption"]
_SURE_IDS = [name for name in _IDS if name not in ("id", "name")]  # anything may have an id and a name


class TooDeep(Exception):
    """Records lie more than MAX_DEPTH levels inside each other."""


def find_records(content: Any, named: dict[str, str], depth: int = 0) -> list[Any]:
    """The outermost records of a JSON value, without the objects that only wrap or index them."""
    if depth > MAX_DEPTH:
        raise TooDeep
    if not isinstance(content, dict):
        return content if isinstance(content, list) else []
    ids = [named["video_id"], *_IDS] if "video_id" in named else _IDS
    captions = [named["caption"], *_CAPTIONS] if "caption" in named else _CAPTIONS
    sure_ids = [name for name in ids if name in _SURE_IDS or name == named.get("video_id")]

    def is_container(value: Any) -> bool:
        if isinstance(value, dict):
            return bool(value) and not find_field(value, captions)
        return is_records(value)

    nested = {key: value for key, value in content.items() if isinstance(value, list | dict)}
    if parts := _by_split(nested):
        return [
            {"split": split} | (record if isinstance(record, dict) else {KEY: record})
            for split, part in parts.items()
            for record in find_records(part, named, depth + 1)
        ]
    own_id = find_field(content, ids)
    parts = {key.lower(): value for key, value in nested.items() if key.lower() in _CONTAINERS and is_container(value)}
    if not parts:  # a lone list under any other name, unless that name is its video's id
        lists = [(key, value) for key, value in nested.items() if is_records(value)]
        if (
            len(lists) == 1
            and (id := find_field(lists[0][1][0], sure_ids))
            and lists[0][0] not in str(lists[0][1][0][id])
        ):
            parts = dict(lists)
    if parts:
        first = next(iter(parts.values()))
        rivals = sure_ids if find_field(content, sure_ids) else ids
        if own_id and own_id not in nested and is_records(first) and not find_field(first[0], rivals):
            return [content]
        return [record for part in _joined(parts).values() for record in find_records(part, named, depth + 1)]
    if own_id and find_field(content, captions):
        return _transposed(nested) if own_id in nested else [content]
    return [
        (entry if isinstance(entry, dict) else {"caption": entry}) | {KEY: id}
        for id, value in content.items()
        for entry in (value if is_records(value) else [value])
    ]


def find_field(record: Record, names: list[str]) -> str:
    """The record's field that has the first of these names, or ""."""
    fields = {field_name(field): field for field in islice(record, 1000)}
    return next((fields[name] for name in names if name in fields), "")


def is_records(value: Any) -> bool:
    return isinstance(value, list) and bool(value) and all(isinstance(item, dict) for item in value)


def _by_split(nested: Record) -> Record:
    """The parts of {"train": [...], "test": [...]}. A video that is merely named `train` gives none."""
    parts = {key: value for key, value in nested.items() if key and key.lower() in SPLITS}
    if len(parts) > 1 and len(nested.keys() - parts.keys() - {"info", "meta", "metadata"}) == 0:
        return parts
    if any(is_records(value) and find_field(value[0], _CAPTIONS) for key, value in nested.items() if key not in parts):
        return {}
    return parts if all(is_records(value) and find_field(value[0], _SURE_IDS) for value in parts.values()) else {}


def _joined(parts: Record) -> Record:
    """In COCO's shape an annotation points at an entry of `images`, which has the file's name."""
    for name, pointer in _POINTERS.items():
        entries = parts.get(name, [])
        if not is_records(entries):
            continue
        file = find_field(entries[0], [id for id in _IDS if id not in ("id", *_POINTERS.values())])
        if file.lower() == "name" and "." not in str(entries[0][file]):  # a title, and no file's name
            continue
        id = find_field(entries[0], [pointer, "id"])
        files = {str(entry.get(id)): entry.get(file) for entry in entries}
        for other, records in parts.items():
            if other == name or not (file and id and is_records(records)):
                continue
            field = find_field(records[0], [pointer, *_POINTERS.values()])
            same_id = field == id == "video_id"  # then both lists name the video itself
            values = [str(record.get(field)) for record in records]
            if (
                field
                and not same_id
                and (not files.keys().isdisjoint(values) or (field == "image_id" and values[0].isdigit()))
            ):
                parts[other] = [_without(r, "id", field) | {KEY: files.get(str(r.get(field)))} for r in records]
                parts[name] = [_without(entry, id, file) | {KEY: entry.get(file)} for entry in entries]
    return parts


def _without(record: Record, *fields: str) -> Record:
    return {field: value for field, value in record.items() if field not in fields}


def _transposed(columns: Record) -> list[Record]:
    """The records of a table that is stored by column, as pandas writes it."""
    records: dict[Any, Record] = {}
    for name, cells in columns.items():
        for row, cell in cells.items() if isinstance(cells, dict) else enumerate(cells):
            records.setdefault(row, {})[name] = cell
    return list(records.values())


def fields_of(records: list[Record], prefix: str = "", depth: int = 0) -> list[str]:
    """The fields of all the records, and those nested in the first hundred as `outer.inner`."""
    fields = dict.fromkeys(prefix + field for shape in dict.fromkeys(map(tuple, records)) for field in shape)
    nested: dict[str, list[Record]] = {}
    for record in records[:100] if depth < MAX_DEPTH else ():
        for field, value in record.items():
            if inner := [value] if isinstance(value, dict) and not children(value) else children(value):
                nested.setdefault(field, []).extend(inner)
    for field, inner in nested.items():
        fields |= dict.fromkeys(fields_of(inner, f"{prefix}{field}.", depth + 1))
    return list(fields)


def children(value: Any) -> list[Record]:
    """The records in a field: a list of objects, or an object of them."""
    items = list(value.values()) if isinstance(value, dict) else value
    return items if is_records(items) else []
