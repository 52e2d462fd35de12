"""Progress on stderr: a bar in a terminal, and a line now and then in a log."""

import sys
import time
import weakref

import rich.console
import rich.progress

from nightbridge.text import duration, printable

SECONDS_BETWEEN_LINES = 10


def say(message: str) -> None:
    print(printable(message), file=sys.stderr, flush=True)


class Progress:
    """Counts `total` things, such as videos. It ends with one line that says how long they took."""

    def __init__(self, total: int, things: str) -> None:
        self.total = total
        self.things = things
        self.done = 0
        self._began = self._last_line = time.monotonic()
        self._bar = self._start_bar() if total and sys.stderr.isatty() else None

    def _start_bar(self) -> rich.progress.Progress:
        bar = rich.progress.Progress(
            rich.progress.BarColumn(),
            rich.progress.MofNCompleteColumn(),
            rich.progress.TextColumn("{task.description}", markup=False),
            rich.progress.TimeRemainingColumn(),
            console=rich.console.Console(stderr=True),
            refresh_per_second=4,
            transient=True,
            redirect_stdout=False,
        )
        bar.add_task(printable(self.things), total=self.total)
        bar.start()
        weakref.finalize(self, bar.stop)  # work that ends early must give the cursor back too
        return bar

    def advance(self, count: int = 1) -> None:
        self.done += count
        now = time.monotonic()
        spent = now - self._began
        if self.done >= self.total:
            if self._bar:
                self._bar.stop()
            say(f"{self.done}/{self.total} {self.things} in {duration(spent)}")
        elif self._bar:
            self._bar.advance(self._bar.task_ids[0], count)
        elif self.done and now - self._last_line > SECONDS_BETWEEN_LINES:
            self._last_line = now
            left = spent * (self.total - self.done) / self.done
            say(f"{self.done}/{self.total} {self.things}, {duration(left)} left")
