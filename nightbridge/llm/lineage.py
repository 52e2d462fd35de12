"""Where a run's families came from: each one's source, its parent, and what was changed."""

import difflib
from dataclasses import dataclass
from typing import Any

from nightbridge.db import schema
from nightbridge.db.record import Record
from nightbridge.errors import InputError
from nightbridge.search_space.family import BUILT_IN
from nightbridge.search_space.family_file import built_in_families
from nightbridge.text import one_line


@dataclass(frozen=True)
class Lineage:
    """One version of a family. Its texts are a user's or an LLM's, so they are to be shown as text."""

    name: str
    version: str
    author: str  # nightbridge, user or llm
    source: str
    hypothesis: str | None = None
    parent: str | None = None
    repairs: int = 0
    parent_source: str | None = None  # None too for a built-in parent that has changed since

    @property
    def diff(self) -> str | None:
        if self.parent_source is None:
            return None
        before, after = self.parent_source.splitlines(), self.source.splitlines()
        return "\n".join(difflib.unified_diff(before, after, f"{self.parent}.py", f"{self.name}.py", lineterm=""))


def lineages(record: Record) -> list[Lineage]:
    """Every version of the written families, oldest first."""
    rows = sorted(record.rows(schema.families), key=lambda row: (row.created_at, row.call or 0))
    sources = {(family.name, family.version): family.source for family in built_in_families().values()}
    sources |= {(row.name, row.version): row.source for row in rows}
    return [_of_row(row, sources.get((row.parent, row.parent_version))) for row in rows]


def lineage(record: Record, name: str, version: str | None = None) -> Lineage:
    """A written family, by default its latest version, or a built-in one."""
    written = lineages(record)
    for found in reversed(written):
        if found.name == name and version in (None, found.version):
            record.family_source(found.name, found.version)  # refuses a source that is not the one that ran
            return found
    if family := built_in_families().get(name):
        return Lineage(name, family.version, BUILT_IN, family.source)
    names = ", ".join(dict.fromkeys([*(each.name for each in written), *built_in_families()]))
    asked = one_line(name, 60) + (f" in version {one_line(version, 20)}" if version else "")
    raise InputError(f"{record.folder.path} has no family {asked}. It has {names}.")


def _of_row(row: Any, parent_source: str | None) -> Lineage:
    origin = row.hypothesis, row.parent, row.repairs, parent_source
    return Lineage(row.name, row.version, row.author, row.source, *origin)
