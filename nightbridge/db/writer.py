"""The one writer of a run's database. Whoever holds one holds the folder's lock."""

import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from typing import Any

import msgspec
from sqlalchemy import ColumnElement, Table, delete, update
from sqlalchemy.dialects.sqlite import insert

from nightbridge.db import schema
from nightbridge.db.connection import connect, driver, explained, is_current, migrate
from nightbridge.db.record import Record
from nightbridge.db.rows import Trial
from nightbridge.db.run_folder import RunFolder
from nightbridge.evaluation.intervals import Tally
from nightbridge.files import sha256

_NEW_TRIAL = insert(schema.trials)
_INSERT_TRIAL = _NEW_TRIAL.on_conflict_do_update(index_elements=["number"], set_=dict(_NEW_TRIAL.excluded))
_INSERT_POINTS = insert(schema.curves).prefix_with("OR REPLACE")
_INSERT_TALLY = insert(schema.tallies).prefix_with("OR REPLACE")


def now() -> str:
    return datetime.now(UTC).isoformat(timespec="seconds")


class Writer(Record):
    """A record that can also be changed. Each call is a transaction, unless the caller has begun one."""

    def add(self, table: Table, **values: Any) -> int:
        with self.transaction():
            return int(self.connection.execute(insert(table), values).lastrowid)

    def change(self, table: Table, *where: ColumnElement[bool], **values: Any) -> None:
        with self.transaction():
            self.connection.execute(update(table).where(*where), values)
        if table is schema.study:
            self.__dict__.pop("study", None)

    def remove(self, table: Table, *where: ColumnElement[bool]) -> None:
        with self.transaction():
            self.connection.execute(delete(table).where(*where))

    def save_trial(self, trial: Trial, curve: list[dict[str, Any]] | None = None) -> None:
        with self.transaction():
            self.connection.execute(_INSERT_TRIAL, {name: getattr(trial, name) for name in Trial.__dataclass_fields__})
            if curve:
                self.connection.execute(_INSERT_POINTS, [{"trial": trial.number, **point} for point in curve])

    def save_tally(self, trial: int, tally: Tally) -> None:
        """Record a saved trial's objective by validation group."""
        with self.transaction():
            self.connection.execute(_INSERT_TALLY, {"trial": trial, "hits": tally.hits, "counts": tally.counts})

    def save_family(self, name: str, source: str, author: str, **origin: str | int | None) -> str:
        """Record a written family unless it is there, and return its version. `origin` fills other columns."""
        version = sha256(source.encode())[:12]
        row = {"name": name, "version": version, "source": source, "author": author, "created_at": now(), **origin}
        with self.transaction():
            self.connection.execute(insert(schema.families).on_conflict_do_nothing(), row)
        return version


def create_database(folder: RunFolder, **study: Any) -> None:
    """Write study.db under another name first, so that it never exists without its study."""
    draft = folder.database.with_name(".study.db.partial")
    for leftover in folder.path.glob(f"{draft.name}*"):
        leftover.unlink()
    with explained(draft), connect(draft, write=True) as connection:
        migrate(connection)
        Writer(folder, connection).add(schema.study, created_at=now(), **msgspec.to_builtins(study))
        driver(connection).execute("PRAGMA journal_mode = delete")
    draft.replace(folder.database)


@contextmanager
def write_run(folder: RunFolder) -> Iterator[Writer]:
    """Open the database for writing. The caller holds `folder.locked()`."""
    folder.require_run()
    current = is_current(folder.database)
    with explained(folder.database), connect(folder.database, write=True) as connection:
        if not current:
            migrate(connection)
        try:
            yield Writer(folder, connection)
        finally:
            with suppress(sqlite3.OperationalError):  # at rest it is one plain file, unless a reader still has it open
                driver(connection).execute("PRAGMA journal_mode = delete")
