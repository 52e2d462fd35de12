"""Choosing the winner among the finalists, by grouped cross-validation over the training and validation videos."""

import logging
from collections import deque
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from nightbridge.agent.history import History
from nightbridge.agent.runner import MAX_CRASHES, deadline
from nightbridge.db import schema
from nightbridge.db.rows import Trial
from nightbridge.db.writer import Writer
from nightbridge.evaluation.intervals import Tally, difference, interval
from nightbridge.study.settings import Settings
from nightbridge.workers.interface import Message
from nightbridge.workers.pool import Pool

MOST_OF_BUDGET = 0.15
_MARGIN, _SECONDS_A_FOLD = 1.2, 0.4  # a fold trains on more videos, and shares no statistics with the last
log = logging.getLogger("nightbridge")


def rank(tallies: Mapping[int, Sequence[Tally]]) -> list[dict[str, Any]]:
    """Trials by their score over all folds. `tied` marks those that a paired bootstrap cannot tell from the first."""
    joined = {trial: Tally.joined(folds) for trial, folds in tallies.items()}
    order = sorted(joined, key=lambda trial: -joined[trial].value)
    gaps = {trial: difference(joined[order[0]], joined[trial]) for trial in order}
    return [{"trial": t, **interval(joined[t]), "behind": gaps[t], "tied": gaps[t]["low"] <= 0} for t in order]


def affordable(history: History, settings: Settings, workers: int) -> tuple[list[Trial], float]:
    """The finalists that fit into confirmation's share of the budget, and the seconds that they will take."""
    folds = settings.confirmation.folds
    chosen, seconds = [], folds * _SECONDS_A_FOLD
    for trial in history.finalists(min(settings.confirmation.finalists, max(2, history.complete // folds))):
        needed = _MARGIN * folds * trial.seconds / min(workers, 2 * folds)
        if seconds + needed <= MOST_OF_BUDGET * settings.budget.time:
            chosen.append(trial)
            seconds += needed
        elif not chosen:  # without the leader it would only crown something cheaper
            break
    return (chosen, seconds) if len(chosen) > 1 else ([], 0.0)


class Confirmation:
    """Each fold is recorded as it ends, so an interrupted confirmation carries on."""

    def __init__(self, writer: Writer, settings: Settings, finalists: list[Trial], pool: Pool) -> None:
        self._writer, self._settings, self._pool = writer, settings, pool
        self._folds = settings.confirmation.folds
        self._tallies: dict[int, dict[int, Tally]] = {trial.number: {} for trial in finalists}
        for row in writer.rows(schema.folds, schema.folds.c.trial.in_(self._tallies)):
            self._tallies[row.trial][row.fold] = Tally(np.array(row.hits), np.array(row.counts))
        self._todo = deque(
            (trial, fold, 0)
            for fold in range(self._folds)
            for trial in finalists
            if fold not in self._tallies[trial.number]
        )

    def advance(self) -> bool:
        """Hand out folds, and say whether any are left."""
        while self._todo and self._pool.idle:
            trial, fold, crashes = self._todo.popleft()
            job = {"kind": "fold", "config": trial.config, "seed": trial.seed + 1 + fold, "epochs": trial.best_epoch}
            timeout = deadline(2 * self._settings.budget.for_one_trial)
            done = partial(self._answered, trial, fold, crashes)
            self._pool.submit(job | {"fold": fold, "folds": self._folds}, timeout, done)
        return bool(self._todo or self._pool.busy)

    def _answered(self, trial: Trial, fold: int, crashes: int, answer: Message) -> None:
        if answer.get("lost") and crashes + 1 < MAX_CRASHES:
            self._todo.append((trial, fold, crashes + 1))
        elif "error" in answer:
            log.warning(f"Trial {trial.number} is no longer a finalist: in fold {fold + 1}, {answer['error']}.")
        else:
            self._writer.add(schema.folds, trial=trial.number, fold=fold, **answer)
            self._tallies[trial.number][fold] = Tally(np.array(answer["hits"]), np.array(answer["counts"]))

    def decide(self) -> None:
        every = range(self._folds)
        whole = {t: [found[f] for f in every] for t, found in self._tallies.items() if len(found) == self._folds}
        if len(whole) > 1:
            ranked, seen = rank(whole), self._writer.finished()
            self._writer.add(
                schema.confirmations, trial=ranked[0]["trial"], trials_seen=seen, folds=self._folds, finalists=ranked
            )
