"""One launch's row: the time that it has used, and why it stopped."""

import platform
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.metadata import version

from nightbridge import awake
from nightbridge.db.schema import launches
from nightbridge.db.writer import Writer, now

PACKAGES = ("nightbridge", "torch", "numpy", "optuna", "openai", "sqlalchemy", "transformers", "open_clip_torch")


class Clock:
    """The budget's clock. `began` is on the awake clock, so time spent suspended is not counted."""

    def __init__(self, writer: Writer, began: float) -> None:
        self._writer, self._began, self._before = writer, began, writer.elapsed()
        self._working = 0.0
        versions = {"python": platform.python_version()} | {name: version(name) for name in PACKAGES}
        self._id = writer.add(
            launches, started_at=now(), seconds=0, coordinator_seconds=0, devices=[], versions=versions
        )

    @property
    def elapsed(self) -> float:
        """Over every launch."""
        return self._before + awake.now() - self._began

    @contextmanager
    def working(self) -> Iterator[None]:
        """Count the time inside as the coordinator's own."""
        start = awake.now()
        try:
            yield
        finally:
            self._working += awake.now() - start

    def save(self, **more: object) -> None:
        seconds = {"seconds": awake.now() - self._began, "coordinator_seconds": self._working}
        self._writer.change(launches, launches.c.id == self._id, **seconds, **more)
