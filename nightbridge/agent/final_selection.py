"""Which finalists are cross-validated at the end, which of them wins, and which fits it still lacks."""

import logging
import math
from collections.abc import Mapping
from typing import Any

from msgspec.structs import replace

from nightbridge.agent.cross_validation import CrossValidation
from nightbridge.agent.history import History
from nightbridge.agent.runner import deadline
from nightbridge.db import schema
from nightbridge.db.rows import Trial
from nightbridge.db.writer import Writer
from nightbridge.evaluation.intervals import Tally, difference, interval
from nightbridge.search_space.space import Space
from nightbridge.study.settings import Settings
from nightbridge.workers.messages import FamilySource, Fit

MOST_OF_BUDGET = 0.15
SECONDS_TO_SET_UP = 0.4  # a fold, or the refit: neither shares statistics with what came before
REFIT_OVER_FOLD = 1.25  # it trains on every fold
log = logging.getLogger("nightbridge")


def rank(tallies: Mapping[int, Tally], count: int | None = None) -> list[dict[str, Any]]:
    """The best trials over all folds. `tied` marks those that a paired interval cannot tell from the first."""
    order = sorted(tallies, key=lambda trial: -tallies[trial].value)[:count]
    rows = []
    for trial in order:
        gap = difference(tallies[order[0]], tallies[trial])
        rows.append({"trial": trial, **interval(tallies[trial]), "behind": gap, "tied": bool(gap["low"] <= 0)})
    return rows


class FinalSelection:
    """The leaders on validation compete with every trial that was cross-validated during the search."""

    def __init__(
        self, writer: Writer, settings: Settings, space: Space, history: History, cross_validation: CrossValidation
    ) -> None:
        self._writer, self._history, self._cross_validation = writer, history, cross_validation
        self._space = space
        self._timeout = deadline(2 * settings.budget.for_one_trial)
        self._most_finalists = settings.confirmation.finalists
        self._most_seconds = MOST_OF_BUDGET * settings.budget.time

    def reserve(self, leader: Trial, workers: int) -> float:
        """Seconds that the folds and the refit will take, should `leader` win."""
        seconds = self._plan(workers)[1]
        if self._writer.study.registration.refit:
            seconds += self._refit_seconds(leader)
        return seconds

    def begin(self, workers: int, most_seconds: float) -> None:
        """Queue the folds that the finalists lack."""
        self._most_seconds = min(self._most_seconds, most_seconds)
        if finalists := self._plan(workers)[0]:
            log.info(f"Cross-validating {len(finalists)} leaders, to choose the winner.")
            self._cross_validation.add(finalists)
        elif self._most_finalists > 1 and self._history.complete > 1 and len(self._history.cross_validated) < 2:
            log.info("The budget is too short to cross-validate the leaders, so the best on validation wins.")

    def decide(self) -> None:
        """Record the winner. A leader on validation that is clearly ahead of it, and had no folds, is not overruled."""
        history = self._history
        if self._most_finalists < 2 or len(history.cross_validated) < 2:
            return
        leader, best = history.leaders[0], history.best_cross_validated()[0]
        if leader.number not in self._cross_validation.asked and history.is_ahead(leader, best, errors=2):
            return
        ranked = rank(history.cross_validated, self._most_finalists)
        row = {"trials_seen": self._writer.finished(), "folds": self._cross_validation.folds, "finalists": ranked}
        self._writer.add(schema.confirmations, trial=ranked[0]["trial"], **row)

    def missing_fits(self, most_seconds: float) -> list[tuple[Fit, float]]:
        """Jobs, with deadlines, for the winner's refit and for its own weights if they were not kept."""
        winner = self._writer.winner()
        if winner is None or self._refit_seconds(winner) > most_seconds:
            return []
        kinds = ["refit", "best"] if self._writer.study.registration.refit else ["best"]
        source = FamilySource.of(self._space.family_of(winner.config))
        fit = Fit(winner.number, winner.config, winner.seed, winner.best_epoch or 0, source=source)
        return [
            (replace(fit, with_validation=kind == "refit"), self._timeout)
            for kind in kinds
            if self._writer.checkpoint(winner.number, kind) is None
        ]

    def _plan(self, workers: int) -> tuple[list[Trial], float]:
        """The leaders on validation that fit into the time, and the seconds that their missing folds will take."""
        folds = self._cross_validation.folds
        count = min(self._most_finalists, max(2, self._history.complete // folds))
        chosen, seconds = [], math.ceil(folds / workers) * SECONDS_TO_SET_UP
        for trial in self._history.finalists(count):
            needed = self._cross_validation.seconds_left(trial) / min(workers, 2 * folds)
            if not needed or seconds + needed <= self._most_seconds:
                chosen.append(trial)
                seconds += needed
            elif not chosen:  # without the leader it would only crown something cheaper
                break
        return (chosen, seconds) if len(chosen) > 1 else ([], 0.0)

    def _refit_seconds(self, trial: Trial) -> float:
        return SECONDS_TO_SET_UP + REFIT_OVER_FOLD * self._cross_validation.seconds_a_fit(trial)
