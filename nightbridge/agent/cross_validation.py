"""Grouped cross-validation of chosen trials over the training and validation videos."""

import logging
from collections import Counter, defaultdict
from collections.abc import Sequence

import numpy as np

from nightbridge.agent.history import History
from nightbridge.agent.runner import MAX_CRASHES, deadline
from nightbridge.db import schema
from nightbridge.db.rows import Trial
from nightbridge.db.writer import Writer
from nightbridge.evaluation.intervals import Tally
from nightbridge.search_space.space import Space
from nightbridge.study.settings import Settings
from nightbridge.workers.messages import Failed, FamilySource, Fold, FoldTally

FIRST_GUESS = 1.2  # a fold's time over its trial's, until some have been timed
log = logging.getLogger("nightbridge")


class CrossValidation:
    """A trial that has every fold enters `history.cross_validated`. Folds are recorded, so none is done twice."""

    def __init__(self, writer: Writer, settings: Settings, space: Space, history: History) -> None:
        self._writer, self._space, self._history = writer, space, history
        self.folds = settings.confirmation.folds
        self._timeout = deadline(2 * settings.budget.for_one_trial)
        self._parts: dict[int, dict[int, Tally]] = defaultdict(dict)
        self._crashes: Counter[tuple[int, int]] = Counter()
        self._running: Counter[int] = Counter()  # by fold
        self._just_ended: int | None = None  # the fold whose worker takes the next job
        self._taken, self._expected = FIRST_GUESS, 1.0  # seconds, over all folds so far
        self.waiting: list[Fold] = []
        for row in writer.rows(schema.folds, schema.folds.c.folds == self.folds):
            self._keep(row.trial, row.fold, FoldTally(row.hits, row.counts, seconds=row.seconds))
        self.asked = set(history.cross_validated)  # trials that are done, under way or failed

    def add(self, trials: Sequence[Trial]) -> None:
        new = [trial for trial in trials if trial.number not in self.asked]
        self.asked.update(trial.number for trial in new)
        for fold in range(self.folds):
            for trial in new:
                if fold not in self._parts[trial.number]:
                    seed, epochs = trial.seed + 1 + fold, trial.best_epoch or 0
                    source = FamilySource.of(self._space.family_of(trial.config))
                    self.waiting.append(Fold(trial.number, trial.config, seed, epochs, fold, self.folds, source=source))

    def next_job(self) -> tuple[Fold, float] | None:
        """A job and its deadline. A worker caches a fold's statistics, so it keeps its fold or takes a free one."""
        if not self.waiting:
            return None
        job = min(self.waiting, key=lambda job: (job.fold != self._just_ended, self._running[job.fold]))
        self.waiting.remove(job)
        self._running[job.fold] += 1
        self._just_ended = None
        return job, self._timeout

    def record(self, job: Fold, result: FoldTally | Failed) -> None:
        self._running[job.fold] -= 1
        self._just_ended = job.fold
        if isinstance(result, FoldTally):
            row = {"hits": result.hits, "counts": result.counts, "seconds": result.seconds}
            self._writer.add(schema.folds, trial=job.number, folds=job.folds, fold=job.fold, **row)
            self._keep(job.number, job.fold, result)
            return
        self._crashes[job.number, job.fold] += 1
        if result.lost and self._crashes[job.number, job.fold] < MAX_CRASHES:
            self.waiting.append(job)
        else:
            log.warning(f"Trial {job.number} cannot be cross-validated: in fold {job.fold + 1}, {result.error}.")
            self.waiting = [other for other in self.waiting if other.number != job.number]

    def abandon(self) -> None:
        """Forget the folds that wait or run. Their trials may be added again."""
        self.waiting, self.asked = [], set(self._history.cross_validated)
        self._running.clear()

    def work(self, trial: Trial) -> float:
        """Of one fit, which ends at the trial's best epoch."""
        return self._space.cost(trial.config).spent(trial.best_epoch, trial.seconds)

    def seconds_a_fit(self, trial: Trial) -> float:
        """An estimate from the trial's own time, corrected by how long this run's folds have really taken."""
        return self._scaled_seconds(trial) * self._taken / self._expected

    def seconds_left(self, trial: Trial) -> float:
        """Worker time for the folds that it lacks."""
        if trial.number in self._history.cross_validated:
            return 0.0
        return (self.folds - len(self._parts.get(trial.number, ()))) * self.seconds_a_fit(trial)

    def _scaled_seconds(self, trial: Trial) -> float:
        return trial.seconds * min(1, self.work(trial) / max(trial.work, 1e-9))

    def _keep(self, number: int, fold: int, result: FoldTally) -> None:
        self._taken += result.seconds
        self._expected += self._scaled_seconds(self._history.trials[number])
        parts = self._parts[number]
        parts[fold] = Tally(np.array(result.hits), np.array(result.counts))
        if len(parts) == self.folds:
            self._history.cross_validated[number] = Tally.joined([parts[each] for each in range(self.folds)])
            del self._parts[number]
