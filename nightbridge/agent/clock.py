"""One launch's row: the time that it has used, and why it stopped."""

import platform
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.metadata import version

from sqlalchemy import func, select

from nightbridge import awake
from nightbridge.db.schema import launches, trials
from nightbridge.db.writer import Writer, now

PACKAGES = ("nightbridge", "torch", "numpy", "optuna", "sqlalchemy", "transformers", "open_clip_torch")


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

    def last_convergence(self) -> tuple[int, float]:
        """The trials and the seconds at which an earlier launch last converged."""
        seconds = converged_at = 0.0
        for launch in self._writer.rows(launches):
            seconds += launch.seconds
            if launch.stop_reason == "converged":
                converged_at = seconds
        return self._writer.fetch(select(func.count()).where(trials.c.clock <= converged_at))[0][0], converged_at

    def save(self, devices: list[str], reason: str | None = None, detail: str | None = None) -> None:
        row = {"seconds": awake.now() - self._began, "coordinator_seconds": self._working, "devices": devices}
        self._writer.change(launches, launches.c.id == self._id, **row, stop_reason=reason, stop_detail=detail)
