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

_NEW_TRIAL = insert(schema.trials)
_INSERT_TRIAL = _NEW_TRIAL.on_conflict_do_update(index_elements=["number"], set_=dict(_NEW_TRIAL.excluded))
_INSERT_POINTS = insert(schema.curves).prefix_with("OR REPLACE")


def now() -> str:
    return datetime.now(UTC).isoformat(timespec="seconds")


class Writer(Record):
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
