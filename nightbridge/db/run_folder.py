"""A run folder: where its parts lie, and the operating-system lock that gives it one writer."""

import fcntl
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from nightbridge.errors import InputError
from nightbridge.files import inside


class RunFolder:
    def __init__(self, path: Path | str) -> None:
        self.path = Path(path)
        self.database = inside(self.path, "study.db")
        self.log = inside(self.path, "run.log")
        self.checkpoints = inside(self.path, "checkpoints")
        self.queue = inside(self.path, "queue")
        self.reserve = inside(self.path, "reserve")
        self._lock = inside(self.path, "lock")

    def require_run(self) -> None:
        if not self.database.is_file():
            raise InputError(f"{self.path} is not a run folder: it has no study.db. `nightbridge run` makes one.")

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Hold the folder for writing. The system frees the lock however this process ends."""
        with self._lock.open("a") as file:
            for _ in range(20):  # `is_alive` holds it for an instant
                try:
                    fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                    break
                except BlockingIOError:
                    time.sleep(0.05)
            else:
                raise InputError(
                    f"{self.path} is locked: a search is already running there. Wait for it to end, or stop it "
                    "with Ctrl-C. `status`, `leaderboard`, `report` and `export` work meanwhile."
                )
            yield

    def is_alive(self) -> bool:
        if not self._lock.exists():
            return False
        with self._lock.open() as file:
            try:
                fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
            except BlockingIOError:
                return True
        return False
