"""The loop: check the limits, propose, send, receive, record. At last a winner is selected."""

import logging
import math

from nightbridge.agent.convergence import Convergence
from nightbridge.agent.cross_validation import CrossValidation
from nightbridge.agent.ending import Ending
from nightbridge.agent.history import History
from nightbridge.agent.proposers.llm import LLMProposer
from nightbridge.agent.proposers.user import UserQueue
from nightbridge.agent.runner import Runner, deadline
from nightbridge.agent.scheduler import Scheduler
from nightbridge.agent.screening import Screening
from nightbridge.agent.watch import Stop, Watch
from nightbridge.db import schema
from nightbridge.db.rows import FINISHED, Trial
from nightbridge.db.writer import Writer
from nightbridge.errors import InputError
from nightbridge.search_space.space import Space
from nightbridge.study.settings import Settings
from nightbridge.workers import messages
from nightbridge.workers.messages import Failed, Finished, FoldTally, Paused, ReferenceScores
from nightbridge.workers.pool import Answer

MAX_FAILURES = 12  # in a row, and one more for each worker
OVERTIME = 10  # seconds that a trial may run past the search's end before it is left for a resume
log = logging.getLogger("nightbridge")


class Search:
    """One launch's search, in the coordinator's thread."""

    def __init__(
        self, writer: Writer, settings: Settings, space: Space, history: History, llm: LLMProposer | None, watch: Watch
    ) -> None:
        self._writer, self._budget, self._space, self._history = writer, settings.budget, space, history
        self._watch, self._pool, self._clock = watch, watch.pool, watch.clock
        self._cross_validation = CrossValidation(writer, settings, space, history)
        self._screening = Screening(settings, history, self._cross_validation)
        self._convergence = Convergence(settings.budget, history, watch.clock.last_convergence())
        self._queue = UserQueue(writer, space)
        self._scheduler = Scheduler(settings, space, history, self._queue, llm)
        self._runner = Runner(writer, settings, space, history, watch.clock)
        self._ending = Ending(writer, settings, space, history, self._cross_validation, watch)
        self._together, self._failures, self._reserve = settings.together, 0, 0.0
        self._last_tick: int | None = None
        self._needs_references = not writer.study.reference_scores

    def run(self) -> tuple[str, str | None]:
        """Search until a limit is reached, select the winner, and return that limit and its detail. Raises Stop."""
        self._check_families()
        self._refresh()
        while not (reason := self._limit()):
            with self._clock.working():
                self._send()
            answer = self._watch.receive()
            with self._clock.working():
                self._record(answer)
                self._refresh()
        detail = self._convergence.describe(self._clock.elapsed) if reason == "converged" else None
        self._end_running_jobs()
        if self._history.complete:
            self._ending.run(self._runner)
        return reason, detail

    def _limit(self) -> str | None:
        if self._watch.is_asked_to_stop:
            return "stopped"
        if self._seconds_left() <= 0:
            return "time"
        if self._pool.busy or self._runner.waiting or self._cross_validation.waiting:
            return None
        if self._needs_references and self._history.trials:
            return None
        if not self._trials_left():
            return "trials"
        if self._has_converged():
            return "converged"
        return "exhausted" if self._scheduler.is_exhausted else None

    def _send(self) -> None:
        """Give each idle worker a job."""
        if self._trials_left():
            self._scheduler.poll(self._progress())
        while self._pool.idle:
            if self._needs_references and self._history.trials:
                self._needs_references = False
                self._pool.send(messages.References(), deadline(self._budget.time))
            elif fold := self._cross_validation.next_job():
                self._pool.send(*fold)
            elif trials := self._next_trials():
                self._pool.send(*self._runner.batch(trials, self._seconds_left()))
            else:
                return

    def _next_trials(self) -> list[Trial]:
        """For one worker: a trial that is to be carried on, which goes alone, or up to `together` new ones."""
        trials: list[Trial] = []
        most = 1 if self._runner.waiting else self._together
        while len(trials) < most and (trial := self._propose()):
            if refusal := self._runner.refusal(trial, self._pool.memory):
                self._record_trial(trial, refusal)
            else:
                trials.append(trial)
        return trials

    def _propose(self) -> Trial | None:
        """A trial that is to be carried on, or a new one."""
        if self._runner.waiting:
            return self._runner.waiting.popleft()
        if not self._trials_left() or self._has_converged() or not (proposed := self._scheduler.propose()):
            return None
        trial = self._runner.create(*proposed)
        self._scheduler.began(trial)
        return trial

    def _record(self, answer: Answer | None) -> None:
        if answer is None:
            return
        match answer.job, answer.result:
            case messages.Trial() as job, Paused() | Finished() | Failed() as result:
                self._record_trial(self._history.trials[job.number], result)
            case messages.Batch(), messages.BatchResults(results):
                for number, own in results.items():
                    self._record_trial(self._history.trials[number], own)
            case messages.Batch() as batch, Failed() as failure:
                self._runner.send_singly(batch, failure)
            case messages.Fold() as fold, FoldTally() | Failed() as tally:
                self._cross_validation.record(fold, tally)
                if fold.number in self._history.cross_validated:
                    self._scheduler.cross_validated(self._history.trials[fold.number])
                    self._convergence.cross_validated(self._history.trials[fold.number])
            case messages.References(), ReferenceScores(scores):
                self._writer.change(schema.study, reference_scores=scores)
            case messages.References(), Failed() as failure:
                self._needs_references = failure.lost
                log.warning(f"The reference systems were not scored: {failure.error}.")

    def _record_trial(self, trial: Trial, result: Paused | Finished | Failed) -> None:
        self._runner.record(trial, result)
        if trial.status not in FINISHED:
            return
        for listener in (self._scheduler, self._screening, self._convergence, self._watch.display):
            listener.ended(trial)
        if trial.status != "failed":
            self._failures = 0
        elif self._space.family_of(trial.config).author != "llm":  # the LLM's mistakes say nothing of the machine
            self._failures += 1
        if self._failures >= MAX_FAILURES + self._pool.size:
            raise Stop("failures", f"{self._failures} trials failed in a row. The last: {trial.error}")

    def _refresh(self) -> None:
        """What need be done only once in each tick."""
        if self._last_tick != self._watch.ticks:
            self._last_tick = self._watch.ticks
            self._queue.collect()
            self._reserve = self._ending.reserve()
            self._watch.display.llm_state = self._scheduler.llm_state

    def _check_families(self) -> None:
        """A mistake in one of the user's files is reported now, and not as a night of failed trials."""
        for answer in self._watch.work_off_all(self._runner.checks(), math.inf):
            if isinstance(answer.job, messages.Check) and isinstance(answer.result, Failed):
                raise InputError(f"The family {answer.job.config['family']} does not work: {answer.result.error}")

    def _end_running_jobs(self) -> None:
        """Give them a moment. A trial that is still busy then is left for a resume, and holds up nothing."""
        give_up = self._clock.elapsed + OVERTIME + 0.02 * self._budget.time
        while self._pool.busy and self._clock.elapsed < give_up and not self._watch.is_asked_to_stop:
            self._record(self._watch.receive())
        self._pool.abandon()
        self._cross_validation.abandon()

    def _seconds_left(self) -> float:
        return self._budget.time - self._reserve - self._clock.elapsed

    def _trials_left(self) -> bool:
        return len(self._history.trials) < (self._budget.trials or math.inf)

    def _progress(self) -> float:
        by_trials = len(self._history.trials) / (self._budget.trials or math.inf)
        by_time = self._clock.elapsed / (self._budget.time - self._reserve)
        return min(1.0, max(by_trials, by_time))

    def _has_converged(self) -> bool:
        is_quiet = self._convergence.is_quiet(self._clock.elapsed)
        return self._scheduler.wind_down(is_quiet, self._convergence.llm_had_its_chance)
