"""Whose turn it is: the user's queue, the defaults, then the arm that has had least of its share of the compute."""

from collections import Counter, deque

import numpy as np

from nightbridge.agent.history import History
from nightbridge.agent.proposers.interface import Proposer, Suggestion
from nightbridge.agent.proposers.llm import LLMProposer
from nightbridge.agent.proposers.random import RandomProposer
from nightbridge.agent.proposers.stock_optuna import StockOptuna
from nightbridge.agent.proposers.tpe import TPEProposer
from nightbridge.agent.proposers.user import UserQueue
from nightbridge.db.rows import FINISHED, Trial
from nightbridge.search_space.parameter import Config
from nightbridge.search_space.space import Space
from nightbridge.study.settings import Settings


class Scheduler:
    """It alone talks to the proposers. Each arm has a sampler of its own; the agent arm has the LLM too."""

    def __init__(
        self, settings: Settings, space: Space, history: History, user: UserQueue, llm: LLMProposer | None
    ) -> None:
        self._settings, self._history, self._user, self._llm = settings, history, user, llm
        self._space = space
        self._shares = settings.arm_shares()
        self._defaults = deque(space.defaults())
        self._seconds = dict.fromkeys(self._shares, 0.0)
        self._begun: Counter[str] = Counter()
        self._ended: Counter[str] = Counter()
        self._samplers: dict[str, Proposer] = {}
        for index, arm in enumerate(self._shares):
            rng = np.random.default_rng([settings.seed, index, len(history.trials)])  # a resumed run draws anew
            if arm == "random":
                self._samplers[arm] = RandomProposer(space, rng)
            elif arm == "baseline" and settings.baseline == "optuna":
                self._samplers[arm] = StockOptuna(space, rng)
            else:
                self._samplers[arm] = TPEProposer(space, rng, settings.budget.time, history if arm == "agent" else None)
        for trial in history.trials.values():
            self.began(trial)
            if trial.status in FINISHED:
                self.ended(trial)
        for number in history.cross_validated:
            self.cross_validated(history.trials[number])

    @property
    def is_exhausted(self) -> bool:
        return not self._samplers

    @property
    def llm_state(self) -> str | None:
        return self._llm.state if self._llm else None

    def poll(self, progress: float) -> None:
        """Let the LLM read a reply or start a call. `progress` is the share of the budget that is used."""
        if self._llm:
            self._llm.poll(progress, self._hint)

    def propose(self) -> tuple[str, Suggestion] | None:
        """An arm and its suggestion. None while the only turns left are kept for the LLM, or if there are none."""
        seen = self._history.seen
        if suggestion := self._user.ask(seen):
            return "user", suggestion
        while self._defaults:
            config = self._defaults.popleft()
            if self._space.key(config) not in seen:
                return "baseline", Suggestion(config, "default")
        for arm in sorted(self._samplers, key=self._used):
            if arm == "agent" and self._llm and (suggestion := self._llm.ask(seen)):
                return arm, suggestion
            if self._waits_for_llm(arm):
                continue
            if suggestion := self._samplers[arm].ask(seen):
                return arm, suggestion
            del self._samplers[arm]
        return None

    def began(self, trial: Trial) -> None:
        if trial.source != "default":
            self._begun[trial.arm] += 1
        for proposer in self._learners(trial):
            proposer.began(trial)

    def ended(self, trial: Trial) -> None:
        if trial.source != "default" and trial.arm in self._seconds:
            self._ended[trial.arm] += 1
            self._seconds[trial.arm] += trial.seconds
        for proposer in self._learners(trial):
            proposer.ended(trial)

    def cross_validated(self, trial: Trial) -> None:
        for proposer in self._learners(trial):
            proposer.cross_validated(trial, self._history.cross_validated[trial.number].value)

    def wind_down(self, is_quiet: bool, llm_had_its_chance: bool) -> bool:
        """Whether a search that gains nothing may end: nothing is queued, and the LLM has finished thinking."""
        if self._llm:
            self._llm.winding_down = is_quiet and llm_had_its_chance
            is_quiet = is_quiet and (llm_had_its_chance or self._llm.is_spent) and not self._llm.is_busy
        return is_quiet and not self._user and not self._defaults

    def _waits_for_llm(self, arm: str) -> bool:
        """Whether this turn is kept for the LLM: it is worth waiting for, or is owed all the trials that are left."""
        if not self._llm or not self._settings.llm or not (owed := self._llm.owed()):
            return False
        if arm == "agent" and self._llm.is_worth_waiting_for:
            return True
        most = self._settings.budget.trials
        return most is not None and most - len(self._history.trials) <= owed

    def _hint(self) -> Config | None:
        """What the agent arm's TPE would try next, for the LLM to see."""
        suggestion = self._samplers["agent"].ask(self._history.seen) if "agent" in self._samplers else None
        return suggestion.config if suggestion else None

    def _used(self, arm: str) -> float:
        """Running trials count as the arm's mean, or a burst of free workers would all go to one arm."""
        mean = (self._seconds[arm] + 1e-3) / (self._ended[arm] + 1)
        return (self._seconds[arm] + mean * (self._begun[arm] - self._ended[arm])) / self._shares[arm]

    def _learners(self, trial: Trial) -> list[Proposer]:
        """Every arm learns from the defaults and from an earlier run's leaders, and otherwise from its own trials."""
        is_shared = trial.source in ("default", "earlier")
        return [each for arm, each in self._samplers.items() if is_shared or trial.arm == arm]
