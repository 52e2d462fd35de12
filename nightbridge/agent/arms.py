"""Whose turn it is: the user's queue, the defaults, then the arm that has had least of its share of the compute."""

from collections import Counter, deque

import numpy as np

from nightbridge.agent.history import History
from nightbridge.agent.proposers.llm import LLMProposer
from nightbridge.agent.proposers.tpe import Proposer, RandomProposer, Suggestion, TPEProposer
from nightbridge.db.rows import FINISHED, Trial
from nightbridge.search_space.parameter import Config
from nightbridge.search_space.space import Space, key_of
from nightbridge.study.settings import Settings


class Arms:
    def __init__(self, settings: Settings, space: Space, history: History, advisor: LLMProposer | None) -> None:
        self._settings, self._history, self._advisor = settings, history, advisor
        self._shares = settings.arm_shares()
        self._defaults = deque(space.defaults())
        self._seconds = dict.fromkeys(self._shares, 0.0)
        self._begun: Counter[str] = Counter()
        self._ended: Counter[str] = Counter()
        self._proposers: dict[str, Proposer] = {}
        for index, arm in enumerate(self._shares):
            rng = np.random.default_rng([settings.seed, index, len(history.trials)])  # a resumed run draws anew
            is_random = arm == "random"
            self._proposers[arm] = (
                RandomProposer(space, rng) if is_random else TPEProposer(space, rng, settings.budget.time)
            )
        for trial in history.trials.values():
            self.began(trial)
            if trial.status in FINISHED:
                self.ended(trial)

    @property
    def is_exhausted(self) -> bool:
        return not self._proposers

    def next(self) -> tuple[str, Suggestion] | None:
        """An arm and its suggestion. None while the only turns left are kept for the LLM, or if there are none."""
        while self._defaults:
            if key_of(config := self._defaults.popleft()) not in self._history.seen:
                return "baseline", Suggestion(config, "default")
        advisor, most = self._advisor, self._settings.budget.trials
        is_kept = bool(advisor and most and most - len(self._history.trials) <= advisor.owed())
        for arm in sorted(self._proposers, key=self._used):
            if arm == "agent" and advisor and self._settings.llm:
                if taken := advisor.take():
                    return arm, Suggestion(taken[1], "llm", taken[0])
                if self._settings.llm.share == 1 and advisor.owed():
                    continue
            if not is_kept:
                if suggestion := self._proposers[arm].ask(self._history.seen):
                    return arm, suggestion
                del self._proposers[arm]
        return None

    def hint(self) -> Config | None:
        """What the agent arm's TPE would try next, for the LLM to see."""
        suggestion = self._proposers["agent"].ask(self._history.seen) if "agent" in self._proposers else None
        return suggestion.config if suggestion else None

    def _used(self, arm: str) -> float:
        """Running trials count as the arm's mean, or a burst of free workers would all go to one arm."""
        mean = (self._seconds[arm] + 1e-3) / (self._ended[arm] + 1)
        return (self._seconds[arm] + mean * (self._begun[arm] - self._ended[arm])) / self._shares[arm]

    def _learners(self, trial: Trial) -> list[Proposer]:
        return [each for arm, each in self._proposers.items() if trial.source == "default" or trial.arm == arm]

    def began(self, trial: Trial) -> None:
        self._begun[trial.arm] += trial.source != "default"
        for proposer in self._learners(trial):
            proposer.began(trial)

    def ended(self, trial: Trial) -> None:
        if trial.source != "default" and trial.arm in self._seconds:
            self._ended[trial.arm] += 1
            self._seconds[trial.arm] += trial.seconds
        for proposer in self._learners(trial):
            proposer.ended(trial)
