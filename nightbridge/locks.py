"""The one file lock, for runs and stores. It is POSIX's `lockf`, which holds across nodes where `flock` may not.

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

_TRIES, _SECONDS_BETWEEN_TRIES = 20, 0.05  # `is_locked` holds a lock for an instant
_held: set[Path] = set()
_guard = threading.Lock()


@contextmanager
def locked(path: Path, refusal: str) -> Iterator[None]:
    """Hold the lock on the file `path`, which is made if need be. If it is taken, raise InputError(refusal)."""
    path = path.resolve()
    with _guard:
        if path in _held:
            raise InputError(refusal)
        _held.add(path)
    try:
        with path.open("a") as file:
            for _ in range(_TRIES):
                if _take(file, fcntl.LOCK_EX):
                    break
                time.sleep(_SECONDS_BETWEEN_TRIES)
            else:
                raise InputError(refusal)
            yield
    finally:
        _held.remove(path)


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
    except (BlockingIOError, PermissionError):  # POSIX allows either
        return False
    return True
