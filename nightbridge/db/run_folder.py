"""A run folder: where its parts lie, and the operating-system lock that gives it one writer."""

from contextlib import AbstractContextManager
from pathlib import Path

from nightbridge.errors import InputError
from nightbridge.files import inside
from nightbridge.locks import is_locked, locked


class RunFolder:
    """The paths in a run folder, none of which may lead outside it."""

    def __init__(self, path: Path | str) -> None:
        self.path = Path(path)
        self.database = inside(self.path, "study.db")
        self.log = inside(self.path, "run.log")
        self.checkpoints = inside(self.path, "checkpoints")
        self.queue = inside(self.path, "queue")
        self.reserve = inside(self.path, "reserve")
        self.stop_request = inside(self.path, ".stop")
        self._lock = inside(self.path, "lock")

    def require_run(self) -> None:
        if not self.database.is_file():
            raise InputError(f"{self.path} is not a run folder: it has no study.db. `nightbridge run` makes one.")

    def locked(self) -> AbstractContextManager[None]:
        """Hold the folder for writing. The system frees the lock however this process ends."""
        return locked(
            self._lock,
            f"{self.path} is locked: a search is already running there. Wait for it to end, or end it with "
            "`nightbridge stop`. `status`, `leaderboard`, `report` and `export` work meanwhile.",
        )

    def is_alive(self) -> bool:
        return is_locked(self._lock)
