"""The loop: check the limits, give each free worker a trial, record what comes back, and at last confirm a winner."""

import logging
import time
from collections.abc import Callable

from nightbridge.agent.arms import Arms
from nightbridge.agent.clock import Clock
from nightbridge.agent.confirmation import Confirmation, affordable
from nightbridge.agent.display import Display
from nightbridge.agent.history import History
from nightbridge.agent.proposers.llm import LLMProposer
from nightbridge.agent.proposers.user import UserQueue
from nightbridge.agent.runner import Runner, deadline
from nightbridge.db import schema
from nightbridge.db.rows import Trial
from nightbridge.db.writer import Writer
from nightbridge.search_space.space import Space
from nightbridge.study.settings import Settings
from nightbridge.workers.interface import Message
from nightbridge.workers.pool import Pool

MAX_FAILURES = 12  # in a row, and one more for each worker
TICK = 0.5  # seconds between looks at the clock and the user's queue
OVERTIME = 10  # seconds that a trial may run past the search's end before it is left for a resume
log = logging.getLogger("nightbridge")


class Stop(Exception):
    """Ends the search at once, with a reason and its detail."""


class Search:
    def __init__(
        self,
        writer: Writer,
        settings: Settings,
        space: Space,
        history: History,
        pool: Pool,
        clock: Clock,
        advisor: LLMProposer | None,
        display: Display,
        interruption: Callable[[], str | None],
    ) -> None:
        self._writer, self._settings, self._history, self._pool = writer, settings, history, pool
        self._clock, self._advisor, self._display, self._interruption = clock, advisor, display, interruption
        self._arms = Arms(settings, space, history, advisor)
        self._queue = UserQueue(writer, space)
        self._runner = Runner(writer, settings, history, pool, clock, self._ended)
        self._failures, self._next_tick = 0, 0.0
        self._reserve = affordable(history, settings, pool.size)[1]  # seconds kept for confirmation
        self._needs_references = not writer.study.reference_scores

    def run(self) -> str:
        """Search until a limit is reached, confirm, and return the name of that limit. Raises Stop."""
        while not (reason := self._limit()):
            self._turn(self._fill)
        give_up = self._clock.elapsed + OVERTIME + 0.02 * self._settings.budget.time
        while self._pool.busy and self._clock.elapsed < give_up:
            self._turn(lambda: None)
        if not self._pool.busy and not self._writer.confirmation():
            self._confirm()
        return reason

    def _seconds_left(self) -> float:
        return self._settings.budget.time - self._reserve - self._clock.elapsed

    def _trials_left(self) -> bool:
        return len(self._history.trials) < (self._settings.budget.trials or float("inf"))

    def _limit(self) -> str | None:
        if self._seconds_left() <= 0:
            return "time"
        if self._pool.busy or self._runner.waiting:
            return None
        return "trials" if not self._trials_left() else "exhausted" if self._arms.is_exhausted else None

    def _turn(self, hand_out: Callable[[], object]) -> None:
        """Hand out work, wait for something to happen, and deal with it."""
        with self._clock.working():
            if cause := self._interruption():
                raise Stop("interrupted", cause)
            hand_out()
            if time.monotonic() >= self._next_tick:
                self._tick()
        event = self._pool.wait(TICK)
        with self._clock.working():
            event()

    def _tick(self) -> None:
        self._next_tick = time.monotonic() + TICK
        self._queue.collect()
        self._clock.save(devices=[loaded["device"] for loaded in self._pool.loaded.values()])
        self._reserve = affordable(self._history, self._settings, self._pool.size)[1]
        self._display.update(self._clock.elapsed, self._pool.busy, self._advisor.state if self._advisor else None)

    def _fill(self) -> None:
        if self._advisor and self._trials_left():
            by_trials = len(self._history.trials) / (self._settings.budget.trials or float("inf"))
            by_time = self._clock.elapsed / (self._settings.budget.time - self._reserve)
            self._advisor.poll(min(1.0, max(by_trials, by_time)), self._arms.hint)
        while self._pool.idle:
            if self._needs_references and (self._history.trials or not self._trials_left()):
                self._needs_references = False
                self._pool.submit({"kind": "references"}, deadline(self._settings.budget.time), self._referenced)
            elif trial := self._next_trial():
                self._runner.send(trial, self._seconds_left())
            else:
                return

    def _next_trial(self) -> Trial | None:
        if self._runner.waiting:
            return self._runner.waiting.popleft()
        if not self._trials_left():
            return None
        own = self._queue.take(self._history.seen)
        if chosen := ("user", own) if own else self._arms.next():
            trial = self._runner.create(*chosen)
            self._arms.began(trial)
            return trial
        return None

    def _referenced(self, answer: Message) -> None:
        self._needs_references = answer.get("lost", False)
        if "scores" in answer:
            self._writer.change(schema.study, reference_scores=answer["scores"])
        else:
            log.warning(f"The reference systems were not scored: {answer['error']}.")

    def _ended(self, trial: Trial) -> None:
        self._arms.ended(trial)
        self._display.ended(trial)
        self._failures = self._failures + 1 if trial.status == "failed" else 0
        if self._failures >= MAX_FAILURES + self._pool.size:
            raise Stop("failures", f"{self._failures} trials failed in a row. The last: {trial.error}")

    def _confirm(self) -> None:
        give_up = self._clock.elapsed + deadline(self._settings.budget.time)  # a cluster may have lost every node
        while not self._pool.loaded and self._history.complete > 1 and self._clock.elapsed < give_up:
            self._turn(lambda: None)
        if finalists := affordable(self._history, self._settings, self._pool.size)[0]:
            log.info(f"Confirming {len(finalists)} finalists by cross-validation.")
            confirmation = Confirmation(self._writer, self._settings, finalists, self._pool)
            while confirmation.advance() and self._clock.elapsed < give_up:
                self._turn(lambda: None)
            confirmation.decide()
        elif self._history.complete > 1 and self._settings.confirmation.finalists > 1:
            log.info("The budget is too short to cross-validate the leaders, so the best on validation wins.")
