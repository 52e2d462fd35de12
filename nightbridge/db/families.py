"""The families that a run holds as source, and with them its search space. Nothing here runs any of them."""

from collections.abc import Iterable, Mapping
from typing import Any

from sqlalchemy import select, text

from nightbridge.db import schema
from nightbridge.db.record import Record
from nightbridge.db.writer import Writer
from nightbridge.errors import InputError
from nightbridge.search_space.family import Family
from nightbridge.search_space.family_file import built_in_families, read_family
from nightbridge.search_space.shape import DataShape
from nightbridge.search_space.space import Space

F = schema.families.c


def stored_families(record: Record, *, trust_code: bool = False) -> list[Family]:
    """Every version, oldest first. The run may be a stranger's, so they are trusted only on the user's word."""
    rows = record.fetch(select(F.name, F.source, F.author).order_by(text("rowid")))
    return [read_family(row.name, row.source, row.author, trusted=trust_code) for row in rows]


def family_of(record: Record, config: Mapping[str, Any], *, trust_code: bool = False) -> Family:
    """The very version that a trial ran with."""
    if "version" not in config and config["family"] in built_in_families():
        return built_in_families()[config["family"]]
    row = record.last(schema.families, F.name == config["family"], F.version == config.get("version"))
    if row is None:
        raise InputError(f"{record.folder.database} lacks the source of the family {config['family']!r}.")
    return read_family(row.name, row.source, row.author, trusted=trust_code)


def space_of(
    record: Record,
    adjustments: Mapping[str, object] | None = None,
    from_files: Iterable[Family] | None = None,
    *,
    trust_code: bool = False,
) -> Space:
    """By default, as it was last searched. `from_files` are the families of a study file that has just been read."""
    study, stored = record.study, stored_families(record, trust_code=trust_code)
    if from_files is None:
        named = study.facts.get("families", {})
        from_files = [family for family in stored if named.get(family.name) == family.version]
    searched = [*(family for family in stored if family.author == "llm"), *from_files]
    space = Space(
        DataShape(**study.facts["shape"]), study.settings["space"] if adjustments is None else adjustments, searched
    )
    for family in stored:
        if not any((family.name, family.version) == (other.name, other.version) for other in searched):
            space.remember(family)
    return space


def adopt_families(writer: Writer, from_files: Iterable[Family]) -> None:
    """Store the study file's families, as those that are searched from now on."""
    with writer.transaction():
        versions = {each.name: writer.save_family(each.name, each.source, each.author) for each in from_files}
        writer.change(schema.study, facts=writer.study.facts | {"families": versions})
