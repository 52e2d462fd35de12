"""Which trials are cross-validated during the search, so that it follows their merit and not the validation's luck."""

from collections import Counter, defaultdict

from nightbridge.agent.cross_validation import CrossValidation
from nightbridge.agent.history import History, merit
from nightbridge.db.rows import Trial
from nightbridge.study.settings import Settings

WARM_UP = 40  # an arm's first trials, among which the differences are large enough for validation alone
ROUND = 40  # an arm's trials, after which the best of them are cross-validated together
PROMOTED = 5  # of each round, at most
WORK_SHARE = 0.5  # the work for folds, as a share of the work of the arm's trials
CHEAP = 0.01  # the share of the time budget that one trial's folds may take
HOPELESS = 2  # standard errors behind the arm's best by cross-validation


class Screening:
    """Arms are screened apart, so none learns from another. It counts work and not seconds, so that runs repeat."""

    def __init__(self, settings: Settings, history: History, cross_validation: CrossValidation) -> None:
        self._history, self._cross_validation = history, cross_validation
        self._is_on = settings.confirmation.finalists > 1
        self._most_work = CHEAP * settings.budget.time
        self._ended = Counter(trial.arm for trial in history.trials.values() if trial.status == "complete")
        self._rounds: dict[str, list[Trial]] = defaultdict(list)
        self._credit: dict[str, float] = defaultdict(float)

    def ended(self, trial: Trial) -> None:
        if not self._is_on or trial.status != "complete":
            return
        self._ended[trial.arm] += 1
        self._credit[trial.arm] += WORK_SHARE * trial.work
        if self._ended[trial.arm] > WARM_UP:
            self._rounds[trial.arm].append(trial)
        if len(self._rounds[trial.arm]) == ROUND:
            self._cross_validation.add(self._promising(trial.arm, self._rounds.pop(trial.arm)))

    def _promising(self, arm: str, trials: list[Trial]) -> list[Trial]:
        history, chosen = self._history, []
        leader = next((trial for trial in history.best_cross_validated() if trial.arm == arm), None)
        for trial in sorted(trials, key=merit)[:PROMOTED]:
            work = self._cross_validation.folds * self._cross_validation.work(trial)
            is_hopeless = leader is not None and history.is_ahead(leader, trial, HOPELESS)
            if not is_hopeless and work <= min(self._most_work, self._credit[arm]):
                self._credit[arm] -= work
                chosen.append(trial)
        return chosen
