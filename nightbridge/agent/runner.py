"""One trial's life: a row when it is proposed, a job for a worker, and its result written to that row."""

import logging
from collections import deque
from dataclasses import replace

import msgspec
import numpy as np

from nightbridge.agent.clock import Clock
from nightbridge.agent.history import History
from nightbridge.agent.proposers.interface import Suggestion
from nightbridge.agent.pruning import Pruner
from nightbridge.db import schema
from nightbridge.db.checkpoints import Checkpoints
from nightbridge.db.rows import Trial
from nightbridge.db.writer import Writer
from nightbridge.evaluation.intervals import Tally
from nightbridge.search_space.space import Space
from nightbridge.study.settings import Settings
from nightbridge.workers import messages
from nightbridge.workers.messages import Failed, Finished, Fitted, Paused

MAX_CRASHES = 2  # of the workers that run one trial; the first may be no fault of its own
CHECK_SECONDS = 600
log = logging.getLogger("nightbridge")


def deadline(seconds: float) -> float:
    """When a job that should end within `seconds` is given up. A trial can end only between epochs."""
    return 1.5 * seconds + 10


class Runner:
    """`waiting` holds the trials that are to be sent again: paused, lost with their worker, or interrupted."""

    def __init__(self, writer: Writer, settings: Settings, space: Space, history: History, clock: Clock) -> None:
        self._writer, self._settings, self._history, self._clock = writer, settings, history, clock
        self._space = space
        self._pruner = Pruner(writer, space, history.trials)
        self._checkpoints = Checkpoints(writer, settings.checkpoints.count, settings.checkpoints.size)
        self.waiting = deque(trial for trial in history.trials.values() if trial.status == "queued")
        self._tidy()

    def create(self, arm: str, suggestion: Suggestion) -> Trial:
        number, seed = len(self._history.trials), self._settings.seed
        trial = Trial(number, "running", arm, suggestion.source, suggestion.config, seed, proposal=suggestion.proposal)
        with self._writer.transaction():
            self._writer.save_trial(trial)
            if trial.proposal is not None:
                self._writer.change(schema.proposals, schema.proposals.c.id == trial.proposal, status="run")
        self._history.begin(trial)
        return trial

    def checks(self) -> list[tuple[messages.Job, float]]:
        """A brief try, with its deadline, of each family that was read from the user's files."""
        checks: list[tuple[messages.Job, float]] = []
        for family in map(self._space.family, self._space.families):
            if family.author == "user" and family.trusted:
                config, source = self._space.validate({"family": family.name}), messages.FamilySource.of(family)
                checks.append((messages.Check(0, config, 0, source=source), CHECK_SECONDS))
        return checks

    def refusal(self, trial: Trial, memory: float) -> Failed | None:
        """Why it is not worth sending to a worker with so many bytes, if so."""
        needed = self._space.cost(trial.config).memory()
        if needed <= memory:
            return None
        sizes = f"it needs about {needed / 1e9:.1f} GB, and a worker has {memory / 1e9:.1f} GB"
        return Failed(f"refused before running: {sizes}")

    def job(self, trial: Trial, seconds_left: float) -> tuple[messages.Trial, float]:
        """The job that starts it or carries it on, and that job's deadline. The search ends in `seconds_left`."""
        snapshot = None
        if trial.status == "queued" or trial.seconds or trial.crashes:
            trial.status, snapshot = "running", self._writer.checkpoint(trial.number, "snapshot")
            self._writer.save_trial(trial)
        family = self._space.family_of(trial.config)
        allowed = max(0, self._settings.budget.for_one_trial - trial.seconds)
        limits = messages.Limits(
            seconds=min(allowed, seconds_left),
            pause_after=self._settings.checkpoints.every,
            score_every=self._space.cost(trial.config).scoring_interval() if family.is_network else 1,
            pruning_thresholds=self._pruner.thresholds(trial),
        )
        keep_above, source = self._worth_keeping(trial), messages.FamilySource.of(family)
        job = messages.Trial(trial.number, trial.config, trial.seed, limits, keep_above, snapshot, source=source)
        return job, deadline(allowed)

    def batch(self, trials: list[Trial], seconds_left: float) -> tuple[messages.Job, float]:
        """The job for one or more trials, and its deadline. They share the time that is left."""
        jobs, deadlines = zip(*(self.job(trial, seconds_left / len(trials)) for trial in trials), strict=True)
        return messages.Batch(list(jobs)) if len(jobs) > 1 else jobs[0], sum(deadlines)

    def send_singly(self, batch: messages.Batch, failure: Failed) -> None:
        """It is not known which of them was at fault, so none is blamed."""
        log.warning(f"A batch of {len(batch.trials)} trials runs again, one at a time: {failure.error}.")
        self.waiting.extend(self._history.trials[job.number] for job in batch.trials)

    def record(self, trial: Trial, result: Paused | Finished | Failed) -> None:
        """Write down what came back. Afterwards the trial has either ended or is waiting."""
        had_snapshot = trial.seconds > 0
        trial.seconds += result.seconds
        if isinstance(result, Paused):
            self._pause(trial, result)
        elif isinstance(result, Finished):
            self._finish(trial, result)
        else:
            self._fail(trial, result)
        if had_snapshot or isinstance(result, Paused) or (isinstance(result, Finished) and result.checkpoint):
            self._tidy()

    def record_fit(self, job: messages.Fit, result: Fitted | Failed) -> None:
        """Keep the winner's refit, or its own weights if training it again gave the very same score."""
        trial = self._history.trials[job.number]
        if isinstance(result, Failed):
            log.warning(
                f"Trial {trial.number} could not be fitted again: {result.error}. `verdict` will try once more."
            )
        elif job.with_validation or result.metrics[self._writer.study.objective] == trial.score:
            kept, kind = result.checkpoint, "refit" if job.with_validation else "best"
            self._checkpoints.save(trial, kind, kept.weights, kept.sha256, kept.examples)
            self._tidy()

    def _pause(self, trial: Trial, result: Paused) -> None:
        with self._writer.transaction():
            self._writer.save_trial(trial, msgspec.to_builtins(result.curve))
            self._checkpoints.save(trial, "snapshot", result.snapshot, result.sha256, [])
        self.waiting.appendleft(trial)

    def _finish(self, trial: Trial, result: Finished) -> None:
        trial.status = "pruned" if result.ended == "pruned" else "complete"
        trial.score, trial.clock = result.metrics[self._writer.study.objective], self._clock.elapsed
        trial.best_epoch, trial.ended = result.best_epoch, result.ended
        trial.work = self._space.cost(trial.config).spent(result.epoch, trial.seconds)
        curve = msgspec.to_builtins(result.curve)
        with self._writer.transaction():
            self._writer.save_trial(replace(trial, metrics=result.metrics), curve)
            self._writer.save_tally(trial.number, Tally(np.array(result.hits), np.array(result.counts)))
            if kept := result.checkpoint:
                self._checkpoints.save(trial, "best", kept.weights, kept.sha256, kept.examples)
            elif trial.seconds > result.seconds:
                self._checkpoints.forget(trial.number)
        self._history.end(trial)
        self._pruner.learn(trial, curve)

    def _fail(self, trial: Trial, result: Failed) -> None:
        trial.crashes += result.lost
        if result.lost and trial.crashes < MAX_CRASHES:
            self._writer.save_trial(trial)
            log.warning(f"Trial {trial.number} runs again: {result.error}.")
            self.waiting.appendleft(trial)
            return
        trial.status, trial.error, trial.clock = "failed", result.error, self._clock.elapsed
        trial.work = self._space.cost(trial.config).work()
        with self._writer.transaction():
            self._writer.save_trial(trial)
            self._checkpoints.forget(trial.number)
        self._history.end(trial)

    def _worth_keeping(self, trial: Trial) -> float | None:
        """The score above which a trial's weights could be kept, for its rank or as a finalist."""
        finalists = self._history.finalists(self._settings.confirmation.finalists)
        leader, floor = self._history.family_leaders.get(trial.config["family"]), self._checkpoints.floor
        if floor is None or leader is None or not finalists:
            return floor
        last = self._history.leaders[len(finalists) - 1]
        return min(floor, last.score or 0, max(leader.score or 0, finalists[-1].score or 0))

    def _tidy(self) -> None:
        """Keep the leader, the finalists, the best over the folds, and whatever was confirmed last or judged."""
        finalists = self._history.finalists(max(1, self._settings.confirmation.finalists))
        finalists += self._history.best_cross_validated()[:1]
        decided = [self._writer.last(schema.confirmations), *self._writer.rows(schema.verdicts)]
        self._checkpoints.tidy({trial.number for trial in finalists} | {row.trial for row in decided if row})
