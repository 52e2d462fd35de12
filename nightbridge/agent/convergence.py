"""Noticing that nothing has beaten the leader by more than the noise for a long time."""

from nightbridge.agent.history import History
from nightbridge.db.rows import Trial
from nightbridge.evaluation.intervals import paired_error
from nightbridge.study.settings import Budget
from nightbridge.text import duration

QUIET_TRIALS = 400  # at least; and at least as many trials, and as much time, as came before the last gain
QUIET_SHARE = 0.01  # of the time budget, at least
QUIET_LLM_TRIALS = 20


class Convergence:
    """A gain is a lead of one paired standard error over the last gain, on validation or in cross-validation.

    Measured from the last gain and not from the latest leader, many small steps add up to a gain too.
    """

    def __init__(self, budget: Budget, history: History, not_before: tuple[int, float] = (0, 0.0)) -> None:
        """`not_before` holds the trials and seconds at which the user chose to go on after an earlier convergence."""
        self._history, self._budget = history, budget
        self._trials_at_gain, self._seconds_at_gain = not_before
        self._on_validation: Trial | None = None
        self._on_folds: Trial | None = None
        self._best_score = -1.0
        self._llm_trials: list[int] = []
        for trial in history.trials.values():
            self.ended(trial)
            if trial.number in history.cross_validated:
                self.cross_validated(trial)

    def ended(self, trial: Trial) -> None:
        if trial.source == "llm":
            self._llm_trials.append(trial.number)
        if trial.status != "complete" or (trial.score or 0) <= self._best_score:
            return
        self._best_score = trial.score or 0
        if self._on_validation is None or self._history.is_ahead(trial, self._on_validation):
            self._on_validation = trial
            self._gained(trial)

    def cross_validated(self, trial: Trial) -> None:
        tallies = self._history.cross_validated
        if self._on_folds is None:
            self._on_folds = trial
            return
        new, old = tallies[trial.number], tallies[self._on_folds.number]
        if new.value - old.value > paired_error(new, old):
            self._on_folds = trial
            self._gained(trial)

    def is_quiet(self, elapsed: float) -> bool:
        """A number of trials in the budget asks for that many, and `until: spent` for all of the time."""
        if self._budget.trials or self._budget.until == "spent" or self._on_validation is None:
            return False
        trials, seconds = self._history.finished - self._trials_at_gain, elapsed - self._seconds_at_gain
        enough_trials = trials >= max(QUIET_TRIALS, self._trials_at_gain)
        return enough_trials and seconds >= max(QUIET_SHARE * self._budget.time, self._seconds_at_gain)

    @property
    def llm_had_its_chance(self) -> bool:
        latest = self._llm_trials[-QUIET_LLM_TRIALS:]
        return len(latest) == QUIET_LLM_TRIALS and min(latest) >= self._trials_at_gain

    def describe(self, elapsed: float) -> str:
        trials, seconds = self._history.finished - self._trials_at_gain, elapsed - self._seconds_at_gain
        return f"no gain beyond the noise in the last {trials} trials ({duration(seconds)})"

    def _gained(self, trial: Trial) -> None:
        self._trials_at_gain = max(self._trials_at_gain, trial.number + 1)
        self._seconds_at_gain = max(self._seconds_at_gain, trial.clock or 0)
