"""Families that a user or the LLM wrote: their source, their parent, and what changed."""

import difflib
from dataclasses import dataclass

from nightbridge.db import schema
from nightbridge.db.record import Record


@dataclass(frozen=True)
class WrittenFamily:
    """One version of a family's file. `diff` is against its parent, where the run holds that too."""

    name: str
    version: str
    author: str
    parent: str | None
    hypothesis: str | None
    source: str
    diff: str

    @property
    def origin(self) -> str:
        author = "the LLM" if self.author == "llm" else "the user"
        parent = f", from {self.parent}" if self.parent else ""
        return f"{self.name}, version {self.version}, was written by {author}{parent}."


def written_families(record: Record) -> list[WrittenFamily]:
    """Oldest first."""
    rows = sorted(record.rows(schema.families), key=lambda row: row.created_at)
    sources = {(row.name, row.version): row.source for row in rows}
    found = []
    for row in rows:
        diff = ""
        if before := sources.get((row.parent, row.parent_version)):
            lines = difflib.unified_diff(
                before.splitlines(), row.source.splitlines(), row.parent, row.name, lineterm=""
            )
            diff = "\n".join(lines)
        found.append(WrittenFamily(row.name, row.version, row.author, row.parent, row.hypothesis, row.source, diff))
    return found
