"""The coordinator's memory of a run's trials. It is rebuilt from the database, and holds no metrics or curves."""

from bisect import insort
from collections.abc import Callable, Iterable

from nightbridge.db.rows import FINISHED, Trial
from nightbridge.evaluation.intervals import Tally, paired_error
from nightbridge.search_space.parameter import Config
from nightbridge.search_space.space import key_of

LEADERS = 100


def merit(trial: Trial) -> tuple[float, int]:
    """Sorts the best first."""
    return -(trial.score or 0), trial.number


class History:
    """Every trial by its number, and the leaders among them."""

    def __init__(
        self,
        trials: Iterable[Trial],
        tally_of: Callable[[int], Tally | None] = lambda number: None,
        key: Callable[[Config], str] = key_of,
    ) -> None:
        """`tally_of` reads a trial's objective by validation group. `key` makes the entries of `seen`."""
        self._tally_of, self._key = tally_of, key
        self.cross_validated: dict[int, Tally] = {}  # the objective over all folds
        self.trials: dict[int, Trial] = {}
        self.seen: set[str] = set()
        self.finished = self.complete = 0
        self.leaders: list[Trial] = []
        self.family_leaders: dict[str, Trial] = {}
        for trial in trials:
            self.begin(trial)
            if trial.status in FINISHED:
                self.end(trial)

    def begin(self, trial: Trial) -> None:
        self.trials[trial.number] = trial
        self.seen.add(self._key(trial.config))

    def end(self, trial: Trial) -> None:
        self.finished += 1
        if trial.status == "complete":
            self.complete += 1
            repeats_score = any(trial.score == other.score and trial.number > other.number for other in self.leaders)
            if trial.is_ridge_in_effect and repeats_score:
                return
            insort(self.leaders, trial, key=merit)
            del self.leaders[LEADERS:]
            family = trial.config["family"]
            self.family_leaders[family] = min(self.family_leaders.get(family, trial), trial, key=merit)

    def is_ahead(self, trial: Trial, other: Trial, errors: float = 1) -> bool:
        """Whether it leads on validation by more than so many paired standard errors, as far as those are known."""
        lead = (trial.score or 0) - (other.score or 0)
        if lead <= 0:
            return False
        first, second = self._tally_of(trial.number), self._tally_of(other.number)
        return first is None or second is None or lead > errors * paired_error(first, second)

    def best_cross_validated(self) -> list[Trial]:
        order = sorted(self.cross_validated, key=lambda number: -self.cross_validated[number].value)
        return [self.trials[number] for number in order]

    def finalists(self, count: int) -> list[Trial]:
        """The leaders, best first. They tend to be near copies, so a quarter of the places go to other families."""
        families = sorted(self.family_leaders.values(), key=merit)[: 1 + count // 4]
        chosen = {trial.number: trial for trial in (*families, *self.leaders[:count])}
        return sorted(list(chosen.values())[:count], key=merit)
