"""Waiting for the workers, with an eye on the clock, the display, Ctrl-C and `nightbridge stop`."""

import signal
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial

from nightbridge.agent.clock import Clock
from nightbridge.agent.display import Display
from nightbridge.db.run_folder import RunFolder
from nightbridge.workers.messages import Job
from nightbridge.workers.pool import Answer, Pool

TICK = 0.5  # seconds between two looks around
AFTER_STOP = 30  # seconds that a batch of jobs may still take once the user has asked to stop
Order = tuple[Job, float]  # a job and its deadline


class Stop(Exception):
    """Ends the search at once, with a reason and its detail."""


class Watch:
    """Every result of a search is received through it."""

    def __init__(
        self, folder: RunFolder, pool: Pool, clock: Clock, display: Display, interruption: Callable[[], str | None]
    ) -> None:
        self.pool, self.clock, self.display = pool, clock, display
        self._folder, self._interruption = folder, interruption
        self._next_tick = 0.0
        self.ticks = 0
        self.is_asked_to_stop = False

    def receive(self) -> Answer | None:
        """Wait a moment for a result. Raises Stop."""
        with self.clock.working():
            if cause := self._interruption():
                raise Stop("interrupted", cause)
            if time.monotonic() >= self._next_tick:
                self._tick()
        answer = self.pool.receive(TICK)
        self.display.name_devices(self.pool.devices)
        return answer

    def work_off(self, next_order: Callable[[], Order | None], seconds: float) -> Iterator[Answer]:
        """Send jobs and give their results until there is none left. What takes over `seconds` is abandoned."""
        give_up = self.clock.elapsed + seconds
        while self.clock.elapsed < give_up:
            while self.pool.idle and (order := next_order()):
                self.pool.send(*order)
            if self.pool.idle and not self.pool.busy:
                return
            if answer := self.receive():
                yield answer
            if self.is_asked_to_stop:
                give_up = min(give_up, self.clock.elapsed + AFTER_STOP)
        self.pool.abandon()

    def work_off_all(self, orders: list[Order], seconds: float) -> Iterable[Answer]:
        return self.work_off(partial(next, iter(orders), None), seconds) if orders else ()

    def _tick(self) -> None:
        self._next_tick = time.monotonic() + TICK
        self.ticks += 1
        self.is_asked_to_stop = self._folder.stop_request.exists()
        self.clock.save(self.pool.devices)
        self.display.update(self.clock.elapsed, self.pool.busy)


@contextmanager
def signals_noted(wake: Callable[[], None]) -> Iterator[Callable[[], str | None]]:
    """Ctrl-C and SIGTERM ask the loop to stop between two steps. A lost terminal (SIGHUP) is ignored."""
    received: list[str] = []

    def note(number: int, frame: object) -> None:
        if received and number == signal.SIGINT:
            raise KeyboardInterrupt
        received.append(signal.Signals(number).name)
        wake()

    with ExitStack() as stack:
        if threading.current_thread() is threading.main_thread():
            for number, handler in ((signal.SIGINT, note), (signal.SIGTERM, note), (signal.SIGHUP, signal.SIG_IGN)):
                stack.callback(signal.signal, number, signal.signal(number, handler))
        yield lambda: received[0] if received else None
