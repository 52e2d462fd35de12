"""Checking memory, cores, and the file system that runs will be kept on."""

import shutil
import sqlite3
import subprocess
import sys
import tempfile
from pathlib import Path

import psutil
from sqlalchemy.exc import DatabaseError

from nightbridge import resources
from nightbridge.checkup.finding import Finding, finding
from nightbridge.db.connection import connect, journal_mode
from nightbridge.errors import InputError
from nightbridge.locks import locked
from nightbridge.workers.interface import Executor
from nightbridge.workers.local import BYTES_A_WORKER
from nightbridge.workers.messages import Loaded

LEAST_DISK = 200e6  # bytes for a night's database, report and a few checkpoints
AMPLE_DISK = 5e9
_ELSEWHERE = "Keep runs on another file system."
_ASK_IF_LOCKED = "import sys, pathlib, nightbridge.locks; print(nightbridge.locks.is_locked(pathlib.Path(sys.argv[1])))"


def check_memory() -> Finding:
    free, total, host = resources.free_memory(), resources.total_memory(), psutil.virtual_memory().total
    detail = f"{_gigabytes(max(0, free))} free of {_gigabytes(total)}"
    detail += f", which is a cgroup's share of {_gigabytes(host)}." if total < host else "."
    if free < BYTES_A_WORKER:
        remedy = f"One worker needs {_gigabytes(BYTES_A_WORKER)}. Close other programs, or ask for more memory."
        return finding("memory", "failed", f"{detail} {remedy}")
    return finding("memory", "ok", detail)


def check_workers(executor: Executor, chosen: Loaded | None) -> Finding:
    """`chosen` is where a worker computes by default, or None if it could not start."""
    cores = f"Cores: {resources.cores()} of this machine's {psutil.cpu_count()}."
    if chosen is None:
        return finding("workers", "failed", f"{cores} No worker starts on the default device: see below.")
    workers = executor.capacity(chosen)
    detail = f"{cores} Workers that a search starts: {workers}, on {chosen.device.partition(':')[0]}."
    if workers < chosen.cards:
        remedy = f"That leaves some of the {chosen.cards} cards idle. Ask for more cores or memory."
        return finding("workers", "warning", f"{detail} {remedy}")
    return finding("workers", "ok", detail)


def check_folder(folder: Path) -> list[Finding]:
    try:
        scratch = tempfile.TemporaryDirectory(prefix="nightbridge-doctor-", dir=folder, ignore_cleanup_errors=True)
    except OSError as error:
        return [finding("disk", "failed", f"{folder} cannot be written: {error.strerror}. Name another folder.")]
    with scratch as name:
        return [_check_disk(folder), _check_locks(Path(name, "lock")), _check_journal(Path(name, "study.db"))]


def _check_disk(folder: Path) -> Finding:
    free = shutil.disk_usage(folder).free
    detail = f"{_gigabytes(free)} free in {folder}."
    if free < LEAST_DISK:
        return finding("disk", "failed", f"{detail} Make room, or name another folder.")
    if free < AMPLE_DISK:
        return finding("disk", "warning", f"{detail} Keep the study's checkpoints.size well below that.")
    return finding("disk", "ok", detail)


def _check_locks(path: Path) -> Finding:
    remedy = f"{_ELSEWHERE} Lustre has locks with the mount option `flock`."
    try:
        with locked(path, "a new file counts as locked"):
            asking = [sys.executable, "-P", "-c", _ASK_IF_LOCKED, str(path)]
            answer = subprocess.run(asking, capture_output=True, text=True).stdout
    except (InputError, OSError) as error:
        return finding("locks", "failed", f"A file cannot be locked: {error}. {remedy}")
    if answer.strip() != "True":
        return finding("locks", "failed", f"A second process did not see the lock on a run. {remedy}")
    return finding("locks", "ok", "A second process on this machine sees the lock on a run.")


def _check_journal(path: Path) -> Finding:
    wanted = journal_mode(path)
    try:
        with connect(path, write=True) as writer:
            with writer.begin():
                writer.exec_driver_sql("CREATE TABLE checked AS SELECT 1 AS value")
            with connect(path, write=False) as reader:
                reader.exec_driver_sql("SELECT value FROM checked").one()
                found = reader.exec_driver_sql("PRAGMA journal_mode").scalar()
    except (DatabaseError, sqlite3.Error) as error:
        cause = getattr(error, "orig", error)
        return finding("journal", "failed", f"SQLite cannot keep a database here: {cause}. {_ELSEWHERE}")
    if found != wanted:
        return finding("journal", "failed", f"SQLite took journal mode {found} in place of {wanted}. {_ELSEWHERE}")
    how = "WAL: the disk is local" if found == "wal" else "a rollback journal: the disk is not known to be local"
    return finding("journal", "ok", f"SQLite {sqlite3.sqlite_version} writes and reads with {how}.")


def _gigabytes(size: float) -> str:
    return f"{size / 1e9:.1f} GB"
