"""Progress on stderr: one line that is redrawn in a terminal, and a line now and then in a log."""

import sys
import time

from nightbridge.text import duration, printable


def say(message: str) -> None:
    print(printable(message), file=sys.stderr, flush=True)


class Progress:
    def __init__(self, total: int, things: str) -> None:
        self.total, self.things, self.done = total, things, 0
        self.start = self.shown = time.monotonic()

    def advance(self, count: int = 1) -> None:
        self.done += count
        now, terminal, finished = time.monotonic(), sys.stderr.isatty(), self.done >= self.total
        if not (finished or now - self.shown > (0.2 if terminal else 10)):
            return
        self.shown, spent = now, now - self.start
        left = duration(spent * (self.total - self.done) / self.done)
        line = f"{self.done}/{self.total} {self.things}" + (f" in {duration(spent)}" if finished else f", {left} left")
        redrawn = terminal and not finished
        print(line.ljust(50 if terminal else 0), end="\r" if redrawn else "\n", file=sys.stderr, flush=True)
