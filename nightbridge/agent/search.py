"""The loop: check the limits, propose, send, receive, record. At last a winner is selected."""

import logging
import math
import time
from collections.abc import Callable

from nightbridge.agent import final_selection
from nightbridge.agent.clock import Clock
from nightbridge.agent.cross_validation import CrossValidation
from nightbridge.agent.display import Display
from nightbridge.agent.history import History
from nightbridge.agent.proposers.llm import LLMProposer
from nightbridge.agent.proposers.user import UserQueue
from nightbridge.agent.runner import Runner, deadline
from nightbridge.agent.scheduler import Scheduler
from nightbridge.db import schema
from nightbridge.db.rows import FINISHED, Trial
from nightbridge.db.writer import Writer
from nightbridge.search_space.space import Space
from nightbridge.study.settings import Settings
from nightbridge.workers import messages
from nightbridge.workers.messages import Failed, Finished, FoldTally, Paused, ReferenceScores
from nightbridge.workers.pool import Answer, Pool

MAX_FAILURES = 12  # in a row, and one more for each worker
TICK = 0.5  # seconds between looks at the clock and the user's queue
OVERTIME = 10  # seconds that a trial may run past the search's end before it is left for a resume
log = logging.getLogger("nightbridge")


class Stop(Exception):
    """Ends the search at once, with a reason and its detail."""


class Search:
    """One launch's search, in the coordinator's thread."""

    def __init__(
        self,
        writer: Writer,
        settings: Settings,
        space: Space,
        history: History,
        pool: Pool,
        clock: Clock,
        llm: LLMProposer | None,
        display: Display,
        interruption: Callable[[], str | None],
    ) -> None:
        self._writer, self._settings, self._history, self._pool = writer, settings, history, pool
        self._clock, self._display, self._interruption = clock, display, interruption
        self._queue = UserQueue(writer, space)
        self._scheduler = Scheduler(settings, space, history, self._queue, llm)
        self._runner = Runner(writer, settings, history, clock)
        self._cross_validation = CrossValidation(writer, settings.confirmation.folds)
        self._failures, self._next_tick = 0, 0.0
        self._reserve = final_selection.affordable(history, settings, pool.size)[1]  # seconds kept for it
        self._needs_references = not writer.study.reference_scores

    def run(self) -> str:
        """Search until a limit is reached, select the winner, and return the name of that limit. Raises Stop."""
        while not (reason := self._limit()):
            with self._clock.working():
                self._send()
            self._receive()
        give_up = self._clock.elapsed + OVERTIME + 0.02 * self._settings.budget.time
        while self._pool.busy and self._clock.elapsed < give_up:
            self._receive()
        if not self._pool.busy and not self._writer.confirmation():
            self._select()
        return reason

    def _limit(self) -> str | None:
        if self._seconds_left() <= 0:
            return "time"
        if self._pool.busy or self._runner.waiting:
            return None
        if not self._trials_left():
            return "trials"
        return "exhausted" if self._scheduler.is_exhausted else None

    def _send(self) -> None:
        """Give each idle worker a job."""
        if self._trials_left():
            self._scheduler.poll(self._progress())
        while self._pool.idle:
            if self._needs_references and self._history.trials:
                self._needs_references = False
                self._pool.send(messages.References(), deadline(self._settings.budget.time))
            elif not (trial := self._propose()):
                return
            elif refusal := self._runner.refusal(trial, self._pool.memory):
                self._record_trial(trial, refusal)
            else:
                self._pool.send(*self._runner.job(trial, self._seconds_left()))

    def _propose(self) -> Trial | None:
        """A trial that is to be carried on, or a new one."""
        if self._runner.waiting:
            return self._runner.waiting.popleft()
        if not self._trials_left() or not (proposed := self._scheduler.propose()):
            return None
        trial = self._runner.create(*proposed)
        self._scheduler.began(trial)
        return trial

    def _receive(self) -> None:
        """Wait a moment for a result, and record it."""
        answer = self._pool.receive(TICK)
        with self._clock.working():
            if answer:
                self._record(answer)
            if cause := self._interruption():
                raise Stop("interrupted", cause)
            if time.monotonic() >= self._next_tick:
                self._tick()

    def _record(self, answer: Answer) -> None:
        match answer.job, answer.result:
            case messages.Trial() as job, Paused() | Finished() | Failed() as result:
                self._record_trial(self._history.trials[job.number], result)
            case messages.Fold() as fold, FoldTally() | Failed() as tally:
                self._cross_validation.record(fold, tally)
            case messages.References(), ReferenceScores(scores):
                self._writer.change(schema.study, reference_scores=scores)
            case messages.References(), Failed() as failure:
                self._needs_references = failure.lost
                log.warning(f"The reference systems were not scored: {failure.error}.")

    def _record_trial(self, trial: Trial, result: Paused | Finished | Failed) -> None:
        self._runner.record(trial, result)
        if trial.status not in FINISHED:
            return
        self._scheduler.ended(trial)
        self._display.ended(trial)
        self._failures = self._failures + 1 if trial.status == "failed" else 0
        if self._failures >= MAX_FAILURES + self._pool.size:
            raise Stop("failures", f"{self._failures} trials failed in a row. The last: {trial.error}")

    def _tick(self) -> None:
        self._next_tick = time.monotonic() + TICK
        self._queue.collect()
        self._clock.save(devices=[loaded.name for loaded in self._pool.loaded.values()])
        self._reserve = final_selection.affordable(self._history, self._settings, self._pool.size)[1]
        self._display.update(self._clock.elapsed, self._pool.busy, self._scheduler.llm_state)

    def _select(self) -> None:
        give_up = self._clock.elapsed + deadline(self._settings.budget.time)  # a cluster may have lost every node
        while not self._pool.loaded and self._history.complete > 1 and self._clock.elapsed < give_up:
            self._receive()
        folds = self._cross_validation
        if finalists := final_selection.affordable(self._history, self._settings, self._pool.size)[0]:
            log.info(f"Confirming {len(finalists)} finalists by cross-validation.")
            folds.add(finalists)
            while (folds.waiting or self._pool.busy) and self._clock.elapsed < give_up:
                while folds.waiting and self._pool.idle:
                    self._pool.send(folds.waiting.popleft(), deadline(2 * self._settings.budget.for_one_trial))
                self._receive()
            final_selection.decide(self._writer, finalists, folds)
        elif self._history.complete > 1 and self._settings.confirmation.finalists > 1:
            log.info("The budget is too short to cross-validate the leaders, so the best on validation wins.")

    def _seconds_left(self) -> float:
        return self._settings.budget.time - self._reserve - self._clock.elapsed

    def _trials_left(self) -> bool:
        return len(self._history.trials) < (self._settings.budget.trials or math.inf)

    def _progress(self) -> float:
        by_trials = len(self._history.trials) / (self._settings.budget.trials or math.inf)
        by_time = self._clock.elapsed / (self._settings.budget.time - self._reserve)
        return min(1.0, max(by_trials, by_time))
