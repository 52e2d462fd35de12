"""The coordinator's memory of a run's trials. It is rebuilt from the database, and holds no metrics or curves."""

from bisect import insort
from collections.abc import Iterable

from nightbridge.db.rows import FINISHED, Trial
from nightbridge.search_space.space import key_of

LEADERS = 100


def merit(trial: Trial) -> tuple[float, int]:
    """Sorts the best first."""
    return -(trial.score or 0), trial.number


class History:
    def __init__(self, trials: Iterable[Trial]) -> None:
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
        self.seen.add(key_of(trial.config))

    def end(self, trial: Trial) -> None:
        self.finished += 1
        if trial.status == "complete":
            self.complete += 1
            is_ridge = "epochs" in trial.config and trial.best_epoch == 0  # training did not improve on its start
            if is_ridge and any(trial.score == other.score and trial.number > other.number for other in self.leaders):
                return
            insort(self.leaders, trial, key=merit)
            del self.leaders[LEADERS:]
            family = trial.config["family"]
            self.family_leaders[family] = min(self.family_leaders.get(family, trial), trial, key=merit)

    def finalists(self, count: int) -> list[Trial]:
        """The leaders, best first. They tend to be near copies, so a quarter of the places go to other families."""
        families = sorted(self.family_leaders.values(), key=merit)[: 1 + count // 4]
        chosen = {trial.number: trial for trial in (*families, *self.leaders[:count])}
        return sorted(list(chosen.values())[:count], key=merit)
