"""Opening study.db safely: the journal mode, the format version and migrations."""

import sqlite3
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from sqlalchemy import Connection, create_engine, event
from sqlalchemy.exc import DatabaseError
from sqlalchemy.pool import NullPool

from nightbridge.db.schema import VERSION
from nightbridge.errors import InputError

MIGRATIONS = Path(__file__).parent / "migrations"
# WAL lets readers and the writer ignore each other, but corrupts on a network. So it needs a disk known to be local.
LOCAL_FILE_SYSTEMS = {"apfs", "btrfs", "ext2", "ext3", "ext4", "f2fs", "hfs", "overlay", "tmpfs", "xfs", "zfs"}
READER_PATIENCE_SECONDS = 30


def journal_mode(path: Path) -> str:
    import psutil

    mounts = [mount for mount in psutil.disk_partitions(all=True) if path.resolve().is_relative_to(mount.mountpoint)]
    innermost = max(reversed(mounts), key=lambda mount: len(mount.mountpoint), default=None)
    return "wal" if innermost and innermost.fstype in LOCAL_FILE_SYSTEMS else "delete"


def connect(path: Path, *, write: bool) -> Connection:
    """A connection whose transactions are real: SQLite's driver would otherwise begin none for reads or DDL."""

    def open_file() -> sqlite3.Connection:
        # A reader opens read-write where it may, to roll back the journal of a killed writer, but changes nothing.
        uri = f"{path.resolve().as_uri()}?mode={'rwc' if write else 'rw'}"
        raw = sqlite3.connect(uri, uri=True, isolation_level=None, timeout=1 if write else READER_PATIENCE_SECONDS)
        raw.execute("PRAGMA trusted_schema = OFF")
        raw.execute("PRAGMA foreign_keys = ON" if write else "PRAGMA query_only = ON")
        if write:
            mode = journal_mode(path)
            _outwait_readers(raw, f"PRAGMA journal_mode = {mode}")
            if mode == "wal":  # a kill loses nothing; a power cut may lose the last seconds, but corrupts nothing
                raw.execute("PRAGMA synchronous = NORMAL")
        return raw

    return _connection(open_file, write)


def migrated_copy(path: Path) -> Connection:
    """An older database in the current format, as a private copy: reading a run needs no right to write to it."""

    def open_copy() -> sqlite3.Connection:
        copy = sqlite3.connect("", isolation_level=None)  # SQLite's own temporary file
        copy.execute("PRAGMA trusted_schema = OFF")
        with connect(path, write=False) as original:
            driver(original).backup(copy)
        return copy

    connection = _connection(open_copy, write=False)
    migrate(connection)
    driver(connection).execute("PRAGMA query_only = ON")
    return connection


def _connection(open_file: Callable[[], sqlite3.Connection], write: bool) -> Connection:
    def begin(connection: Connection) -> None:
        _outwait_readers(driver(connection), "BEGIN EXCLUSIVE" if write else "BEGIN")

    engine = create_engine("sqlite://", creator=open_file, poolclass=NullPool)
    event.listen(engine, "begin", begin)
    return engine.connect()


def driver(connection: Connection) -> sqlite3.Connection:
    raw = connection.connection.driver_connection
    assert isinstance(raw, sqlite3.Connection)
    return raw


def _outwait_readers(raw: sqlite3.Connection, statement: str) -> None:
    """Another program that holds the file may delay a search, but never ends it."""
    while True:
        try:
            raw.execute(statement)
            return
        except sqlite3.OperationalError as error:
            if error.sqlite_errorcode & 0xFF != sqlite3.SQLITE_BUSY:
                raise
            time.sleep(0.05)


@contextmanager
def explained(path: Path) -> Iterator[None]:
    """A database that is damaged, read-only or on a full disk gets a message in place of a traceback."""
    try:
        yield
    except DatabaseError as error:
        raise InputError(f"{path} cannot be used as a nightbridge database: {error.orig}.") from None


def is_current(path: Path) -> bool:
    """Whether the file needs no migration. One from a later release is refused before anything is written."""
    with explained(path), connect(path, write=False) as connection:
        version = connection.exec_driver_sql("SELECT version_num FROM alembic_version").scalar()
    if version != VERSION and version not in {file.name[:4] for file in MIGRATIONS.glob("versions/*.py")}:
        raise InputError(
            f"{path} has format {version}, from a newer nightbridge; this one reads up to {VERSION}. "
            "Upgrade nightbridge. The file was not changed."
        )
    return version == VERSION


def migrate(connection: Connection) -> None:
    """Bring a database, or an empty file, to the current format in one transaction."""
    from alembic import command
    from alembic.config import Config

    config = Config(attributes={"connection": connection})
    config.set_main_option("script_location", str(MIGRATIONS).replace("%", "%%"))
    driver(connection).execute("PRAGMA foreign_keys = OFF")  # or rebuilding a table would delete its children
    with connection.begin():
        command.upgrade(config, "head")
        if connection.exec_driver_sql("PRAGMA foreign_key_check").first():
            raise InputError("The database refers to rows that it does not hold, so it was not migrated.")
    driver(connection).execute("PRAGMA foreign_keys = ON")
