"""Grouped cross-validation of chosen trials over the training and validation videos."""

import logging
from collections import Counter, defaultdict, deque
from collections.abc import Sequence

import numpy as np

from nightbridge.agent.runner import MAX_CRASHES
from nightbridge.db import schema
from nightbridge.db.rows import Trial
from nightbridge.db.writer import Writer
from nightbridge.evaluation.intervals import Tally
from nightbridge.workers.messages import Failed, Fold, FoldTally

log = logging.getLogger("nightbridge")


class CrossValidation:
    """Each fold is recorded as it ends, so nothing is done twice after an interruption."""

    def __init__(self, writer: Writer, folds: int) -> None:
        self._writer, self.folds = writer, folds
        self._parts: dict[int, dict[int, Tally]] = defaultdict(dict)
        self._crashes: Counter[tuple[int, int]] = Counter()
        self.waiting: deque[Fold] = deque()
        self.tallies: dict[int, Tally] = {}  # over all folds, of the trials that have them all
        self.asked: set[int] = set()  # trials that are done, under way or failed
        for row in writer.rows(schema.folds, schema.folds.c.folds == folds):
            self._keep(row.trial, row.fold, row.hits, row.counts)
        self.asked.update(self.tallies)

    def add(self, trials: Sequence[Trial]) -> None:
        """Queue what they lack, fold by fold, since a worker keeps the statistics of one fold at a time."""
        new = [trial for trial in trials if trial.number not in self.asked]
        self.asked.update(trial.number for trial in new)
        for fold in range(self.folds):
            for trial in new:
                if fold not in self._parts[trial.number]:
                    seed, epochs = trial.seed + 1 + fold, trial.best_epoch or 0
                    self.waiting.append(Fold(trial.number, trial.config, seed, epochs, fold, self.folds))

    def record(self, job: Fold, result: FoldTally | Failed) -> None:
        if isinstance(result, FoldTally):
            row = {"hits": result.hits, "counts": result.counts, "seconds": result.seconds}
            self._writer.add(schema.folds, trial=job.number, folds=job.folds, fold=job.fold, **row)
            self._keep(job.number, job.fold, result.hits, result.counts)
            return
        self._crashes[job.number, job.fold] += 1
        if result.lost and self._crashes[job.number, job.fold] < MAX_CRASHES:
            self.waiting.append(job)
        else:
            log.warning(f"Trial {job.number} is no longer a finalist: in fold {job.fold + 1}, {result.error}.")
            self.waiting = deque(other for other in self.waiting if other.number != job.number)

    def _keep(self, number: int, fold: int, hits: list[float], counts: list[float]) -> None:
        parts = self._parts[number]
        parts[fold] = Tally(np.array(hits), np.array(counts))
        if len(parts) == self.folds:
            self.tallies[number] = Tally.joined([parts[each] for each in range(self.folds)])
            del self._parts[number]
