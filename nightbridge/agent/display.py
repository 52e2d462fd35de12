"""What a running search shows: a live panel on a terminal, plain lines elsewhere, and every trial in run.log."""

import logging
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from rich.console import Console
from rich.live import Live
from rich.text import Text

from nightbridge.agent.history import History
from nightbridge.db.rows import Trial
from nightbridge.study.settings import Budget
from nightbridge.text import duration, one_line, percent, printable

SECONDS_BETWEEN_LINES = 30
SHOWN_LEADERS = 5
log = logging.getLogger("nightbridge")


def describe(trial: Trial) -> str:
    return f"trial {trial.number} ({trial.config['family']} on {trial.config['variant']}, {trial.source})"


class Display:
    """Tells the user of new leaders, of failures, and now and then of the progress."""

    def __init__(self, history: History, budget: Budget, objective: str, live: Live | None) -> None:
        self._history, self._budget, self._objective, self._live = history, budget, objective, live
        self._next_line = time.monotonic() + SECONDS_BETWEEN_LINES
        self._named: set[str] = set()
        self.llm_state: str | None = None

    def name_devices(self, devices: list[str]) -> None:
        for device in sorted(set(devices) - self._named):
            self._named.add(device)
            log.info(f"Trials run on {device}.")

    def ended(self, trial: Trial) -> None:
        if trial.status == "failed":
            log.warning(f"Failed: {describe(trial)}: {one_line(trial.error, 300)}")
        elif self._history.leaders and self._history.leaders[0] is trial:
            log.info(f"New best: {self._objective} {percent(trial.score)}% on validation, {describe(trial)}")
        else:
            log.debug(f"{trial.status}: {percent(trial.score)}% in {duration(trial.seconds)}, {describe(trial)}")

    def update(self, elapsed: float, running: int) -> None:
        finished, most = self._history.finished, self._budget.trials
        count = f"{finished} of {most} trials" if most and finished <= most else f"{finished} trials"
        lines = [f"{duration(elapsed)} of {duration(self._budget.time)}: {count}, {running} running"]
        lines += [f"LLM: {self.llm_state}"] if self.llm_state else []
        leaders = [
            f"{self._objective} {percent(t.score)}%  {describe(t)}" for t in self._history.leaders[:SHOWN_LEADERS]
        ]
        if self._live:
            with suppress(OSError):  # the terminal may be gone; the search is not
                self._live.update(Text(printable("\n  ".join(["\n" + "\n".join(lines), *leaders]))), refresh=True)
        elif time.monotonic() >= self._next_line:
            self._next_line = time.monotonic() + SECONDS_BETWEEN_LINES
            log.info("; ".join(lines + leaders[:1]))


class _Inert(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        return printable(super().format(record))


class _Stderr(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        with suppress(OSError):
            print(self.format(record), file=sys.stderr, flush=True)  # the live panel redirects sys.stderr


class _File(logging.FileHandler):
    def handleError(self, record: logging.LogRecord) -> None:
        """A full disk is for the database to report."""


@contextmanager
def displayed(log_file: Path, quiet: bool) -> Iterator[Live | None]:
    """Send the log to a file and to stderr, and give a live panel if stderr is a terminal."""
    file, screen = _File(log_file, encoding="utf-8"), _Stderr(logging.ERROR if quiet else logging.INFO)
    file.setFormatter(_Inert("%(asctime)s %(message)s", "%Y-%m-%d %H:%M:%S"))
    screen.setFormatter(_Inert())
    log.setLevel(logging.DEBUG)
    log.propagate = False
    with ExitStack() as stack:
        for handler in (file, screen):
            log.addHandler(handler)
            stack.callback(log.removeHandler, handler)
        live = None
        if sys.stderr.isatty() and not quiet:
            live = Live(console=Console(stderr=True), auto_refresh=False, transient=True, redirect_stdout=False)
            live.start()
        try:
            yield live
        finally:
            for close in (file.close, *([live.stop] if live else [])):
                with suppress(OSError):
                    close()
