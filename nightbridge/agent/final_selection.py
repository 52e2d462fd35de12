"""Choosing the winner among the finalists, by grouped cross-validation over the training and validation videos."""

from collections.abc import Mapping
from typing import Any

from nightbridge.agent.cross_validation import CrossValidation
from nightbridge.agent.history import History
from nightbridge.db import schema
from nightbridge.db.rows import Trial
from nightbridge.db.writer import Writer
from nightbridge.evaluation.intervals import Tally, difference, interval
from nightbridge.study.settings import Settings

MOST_OF_BUDGET = 0.15
_MARGIN, _SECONDS_A_FOLD = 1.2, 0.4  # a fold trains on more videos, and shares no statistics with the last


def rank(joined: Mapping[int, Tally]) -> list[dict[str, Any]]:
    """Trials by their score over all folds. `tied` marks those that a paired bootstrap cannot tell from the first."""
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


def decide(writer: Writer, finalists: list[Trial], cross_validation: CrossValidation) -> None:
    """Record the winner among the finalists that have every fold."""
    done = cross_validation.tallies
    tallies = {trial.number: done[trial.number] for trial in finalists if trial.number in done}
    if len(tallies) > 1:
        ranked = rank(tallies)
        row = {"trials_seen": writer.finished(), "folds": cross_validation.folds, "finalists": ranked}
        writer.add(schema.confirmations, trial=ranked[0]["trial"], **row)
