"""The one file lock, for runs, stores and the ledger. It is `lockf`, which holds across nodes where `flock` may not.

The system frees it however the process ends. But it belongs to the whole process, and closing any descriptor of the
file drops it. So the locks of this process are remembered here, and nothing else may open a lock's file.
"""

import fcntl
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

from nightbridge.errors import InputError

_SECONDS_BETWEEN_TRIES = 0.05
_held: set[Path] = set()
_guard = threading.Lock()


@contextmanager
def locked(path: Path, refusal: str, patience: float = 1.0) -> Iterator[None]:
    """Hold the lock on the file `path`, which is made if need be. If it stays taken, raise InputError(refusal).

    `patience` is in seconds. Some is always needed, since `is_locked` holds a lock for an instant.
    """
    path, give_up = path.resolve(), time.monotonic() + patience
    while not (file := _try_to_hold(path)):
        if time.monotonic() > give_up:
            raise InputError(refusal)
        time.sleep(_SECONDS_BETWEEN_TRIES)
    try:
        yield
    finally:
        with _guard:
            file.close()
            _held.remove(path)


def _try_to_hold(path: Path) -> IO[str] | None:
    with _guard:
        if path in _held:
            return None
        file = path.open("a")
        if not _take(file, fcntl.LOCK_EX):
            file.close()
            return None
        _held.add(path)
        return file


def is_locked(path: Path) -> bool:
    with _guard:
        if path.resolve() in _held:
            return True
        if not path.exists():
            return False
        with path.open() as file:
            return not _take(file, fcntl.LOCK_SH)


def _take(file: IO[str], kind: int) -> bool:
    try:
        fcntl.lockf(file, kind | fcntl.LOCK_NB)
    except BlockingIOError, PermissionError:  # POSIX allows either
        return False
    return True
