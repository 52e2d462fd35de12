"""Which of a file's fields are the id, the caption, the split and so on."""

import re
from collections.abc import Collection, Iterable, Mapping, Sequence

from nightbridge.errors import InputError
from nightbridge.features.tables import ALIASES, field_name
from nightbridge.text import one_line, printable

COLUMNS = ("video_id", "caption", "split", "group", "start", "end", "query_id")
KEY = "(key)"  # the field that holds the key under which a JSON object lists a record
SPAN = "span"  # a field that holds [start, end], or a list of those
MAX_LABELS = 200
NAME_THEM = "Name the id and the caption, as in --columns id=FIELD,caption=FIELD"

NAMES = {column: [column, *ALIASES[column].split()] for column in COLUMNS}
NAMES["video_id"].insert(0, KEY)
NAMES[SPAN] = ["timestamps", "relevant_windows", "segment", "segments", "timestamp", "span", "spans", "windows"]
_OPTION_NAMES = {"id": "video_id", **{role: role for role in NAMES}}


def parse_columns(columns: str | Mapping[str, str] | None) -> dict[str, str]:
    """The field that the user names for each role, from text such as `id=videoID,caption=enCap`."""
    if isinstance(columns, str):
        pairs = [part.partition("=")[::2] for part in columns.split(",") if part.strip()]
    else:
        pairs = list((columns or {}).items())
    named: dict[str, str] = {}
    for name, field in pairs:
        role, field = _OPTION_NAMES.get(field_name(name)), field_name(str(field))
        if not role or not field:
            raise InputError(
                f"--columns cannot use {one_line(name, 40)!r}. Write ROLE=FIELD, such as id=videoID,caption=enCap. "
                f"The roles are id, {', '.join(list(NAMES)[1:])}."
            )
        if role in named or field in named.values():
            raise InputError(f"--columns names {one_line(name if role in named else field, 40)!r} twice. Remove one.")
        named[role] = field
    return named


def listing(names: Iterable[str], most: int = 40) -> str:
    shown = [one_line(name, 40) for name in names]
    return ", ".join(shown[:most]) + (f" and {len(shown) - most} more" if len(shown) > most else "")


def names_of(seen: Iterable[str]) -> set[str]:
    """Every name that --columns may use for these fields: `meta.split` is also `split`."""
    return {field_name(name) for field in seen for name in (field, field.rpartition(".")[2])}


class Fields:
    """Gives each field of one file its role, and remembers which did what.

    A role is taken by the field that `named` gives it, or else by the likeliest of its usual names. Fields without a
    role are labels: those in `labels`, or all if that is None. A role that is named as "" is taken by no field.
    """

    def __init__(self, named: Mapping[str, str], labels: Collection[str] | None = None) -> None:
        self.named, self.labels = named, labels
        self.roles: dict[str, str] = {}  # by field, as the file spells it
        self._kept: set[str] = set()

    def rename(self, fields: Sequence[str], prefix: str = "", lists: Collection[str] = ()) -> list[str]:
        """Each field's column: its role, its own name for a label, or "" if it is ignored.

        `prefix` is the path of a nested record, such as `annotations.`. `lists` are the fields that hold lists.
        """
        names = [field_name(field) for field in fields]
        roles: dict[str, str] = {}
        for role, wanted in self.named.items():
            found = next((n for n in names if wanted in (n, field_name(prefix + n), n.rpartition(".")[2])), "")
            if wanted and found:
                roles[found] = role
        for role, usual in NAMES.items():
            free = set(map(field_name, lists) if role == SPAN else names) - set(roles)
            if role == SPAN and not free.isdisjoint(NAMES["caption"]):
                continue  # the spans belong to a list of sentences, and the caption is another field
            if role not in self.named and (found := next((name for name in usual if name in free), "")):
                roles[found] = role
        # caption_2 and caption_3 go with caption, or stand for it.
        stems = [self.named["caption"]] if "caption" in self.named else NAMES["caption"]
        stems = [name for name in stems if roles.get(name) == "caption"] or stems
        numbered = re.compile(rf"(?:{'|'.join(map(re.escape, stems))})[_.#]*\d+")
        for number, name in enumerate(n for n in names if n not in roles and numbered.fullmatch(n)):
            roles[name] = f"caption {number}"
        for field, name in zip(fields, names, strict=True):
            if name in roles:
                self.roles[prefix + field] = roles[name].split()[0]
        return [roles.get(name) or ("" if prefix else self._label(name)) for name in names]

    def _label(self, name: str) -> str:
        if name in COLUMNS or name == KEY or (self.labels is not None and name not in self.labels):
            return ""
        if len(self._kept) < MAX_LABELS:
            self._kept.add(name)
        return printable(name) if name in self._kept else ""
