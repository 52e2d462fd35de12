"""What follows the last trial: the winner is selected, fitted again and explained."""

import logging
import math

from nightbridge.agent import explanation
from nightbridge.agent.cross_validation import CrossValidation
from nightbridge.agent.final_selection import FinalSelection
from nightbridge.agent.history import History
from nightbridge.agent.runner import Runner, deadline
from nightbridge.agent.watch import Order, Watch
from nightbridge.agent.winner import final_weights
from nightbridge.db.writer import Writer
from nightbridge.search_space.space import Space
from nightbridge.study.settings import Settings
from nightbridge.workers.messages import Failed, Fit, Fitted, Fold, FoldTally

HURRY = 15  # seconds planned for the folds, and again for the refit, once the user has asked to stop
STAND_IN_SECONDS = 4
log = logging.getLogger("nightbridge")


class Ending:
    """Each step records as it goes, so a resume carries on where it was interrupted."""

    def __init__(
        self,
        writer: Writer,
        settings: Settings,
        space: Space,
        history: History,
        cross_validation: CrossValidation,
        watch: Watch,
    ) -> None:
        self._writer, self._settings, self._space, self._history = writer, settings, space, history
        self._cross_validation, self._watch, self._pool = cross_validation, watch, watch.pool
        self._selection = FinalSelection(writer, settings, space, history, cross_validation)
        self._patience = 60 + deadline(settings.budget.time)  # a cluster may have lost every node

    def reserve(self) -> float:
        """Seconds to keep back from the search."""
        if not self._history.leaders:
            return 0.0
        leader, workers = (self._history.best_cross_validated() or self._history.leaders)[0], self._pool.size
        seconds = self._selection.reserve(leader, workers) + explanation.seconds_needed(leader, self._settings, workers)
        return seconds + min(STAND_IN_SECONDS, 0.02 * self._settings.budget.time)

    def run(self, runner: Runner) -> None:
        most_seconds = HURRY if self._watch.is_asked_to_stop else math.inf
        self._select(most_seconds)
        for answer in self._watch.work_off_all([*self._selection.missing_fits(most_seconds)], self._patience):
            assert isinstance(answer.job, Fit) and isinstance(answer.result, Fitted | Failed)
            runner.record_fit(answer.job, answer.result)
        if not self._watch.is_asked_to_stop:
            self._explain()
            self._finish_weights()

    def _select(self, most_seconds: float) -> None:
        self._selection.begin(self._pool.size, most_seconds)
        if self._cross_validation.waiting:
            for answer in self._watch.work_off(self._cross_validation.next_job, self._patience):
                assert isinstance(answer.job, Fold) and isinstance(answer.result, FoldTally | Failed)
                self._cross_validation.record(answer.job, answer.result)
        self._selection.decide()

    def _explain(self) -> None:
        ablation = explanation.explanation(self._writer, self._space, self._settings, self._pool.size)
        if not ablation:
            return

        def next_order() -> Order | None:
            job = ablation.next_job()
            return (job, deadline(2 * self._settings.budget.for_one_trial)) if job else None

        log.info("Measuring what the winner's parts, and more videos, are worth.")
        seconds = deadline(explanation.MOST_OF_BUDGET * self._settings.budget.time)
        for answer in self._watch.work_off(next_order, seconds):
            ablation.record(answer.job, answer.result)
        ablation.finish()

    def _finish_weights(self) -> None:
        """Fit the query bank's stand-ins now, so that `verdict` and `export` find them ready."""
        winner = self._writer.winner()
        if winner and self._writer.checkpoint(winner.number, self._writer.study.fitted_kind):
            final_weights(self._writer, winner, self._space.family_of(winner.config))
