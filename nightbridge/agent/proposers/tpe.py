"""The tuned sampler: one Optuna TPE for each family, which take turns by cost and borrow values from the leader."""

import math
from collections.abc import Collection
from dataclasses import dataclass

import numpy as np

from nightbridge.agent.history import History
from nightbridge.agent.proposers.family_tpe import FamilyTPE
from nightbridge.agent.proposers.interface import Proposer, Suggestion
from nightbridge.agent.proposers.near_copies import NearCopies
from nightbridge.agent.proposers.random import RandomProposer
from nightbridge.db.rows import Trial
from nightbridge.search_space.parameter import Config, Parameter
from nightbridge.search_space.space import Space

TPE_TRIES = 12  # to find a configuration that is new; in the first half of them a near copy does not count as new
YOUNG = 6  # trials, during which a family takes the cheapest of a few suggestions, with the leader's settings
KEEPING = 0.6  # the share of its best trial's values that a young family keeps, since TPE still draws at random
BORROWING = 0.6  # how often a trailing family takes the leader's settings after that
PRICE_OF_DOUBLING = 0.002  # the score by which a family must lead one that takes half its work
PROMISING = 2  # standard errors behind the leader, at most
STALE_AFTER = 60  # trials without a new best, after which a family's weight has fallen by 30%


@dataclass
class _Family:
    """One family as this arm has seen it."""

    name: str
    parameters: dict[str, Parameter]
    tpe: FamilyTPE
    near_copies: NearCopies
    takes_turns: bool  # an LLM's family does only once it shows promise
    best: Trial | None = None
    score: float = -1.0  # its best trial's worth
    trials: int = 0
    stale: int = 0
    failures: int = 0  # in a row
    clock: float = 0.0  # work done, divided by the weight that the family had at the time


class TPEProposer(Proposer):
    """Families take turns by work, not by trials, so cheap ones run first and often. Leading ones get more."""

    def __init__(
        self, space: Space, rng: np.random.Generator, most_work: float, history: History | None = None
    ) -> None:
        """Only the agent arm gives `history`, by which it judges the families that the LLM writes."""
        self._history = history
        self._space, self._rng, self._most_work = space, rng, most_work
        self._over_folds: dict[int, float] = {}  # the cross-validated scores of this arm's trials
        self._offset = 0.0  # by how much validation is above those, on average
        names = [name for name in space.families if space.family(name).author != "llm"]
        self._families = {name: self._new_family(name, takes_turns=True) for name in names}
        self._random = RandomProposer(space, rng)

    def ask(self, seen: Collection[str]) -> Suggestion | None:
        for family in sorted(self._taking_turns(), key=lambda family: family.clock):
            for attempt in range(TPE_TRIES):
                drawn = [self._suggest(family, attempt < 2) for _ in range(3 if family.trials < YOUNG else 1)]
                new = [each for each in drawn if self._space.key(each.config) not in seen]
                if attempt < TPE_TRIES // 2:
                    new = [each for each in new if each.config not in family.near_copies]
                if new:
                    return min(new, key=lambda each: self._space.cost(each.config).work())
            if found := self._random.ask(seen, family=family.name):
                return found
            family.takes_turns = False
        return None

    def began(self, trial: Trial) -> None:
        name = trial.config["family"]
        if self._history and name not in self._families and name in self._space.families:
            self._families[name] = self._new_family(name, takes_turns=False)
        if family := self._families.get(name):
            family.clock += self._charge(family, self._space.cost(trial.config).work())
            if self._space.holds(trial.config):
                family.near_copies.add(trial.config)

    def ended(self, trial: Trial) -> None:
        family = self._families.get(trial.config["family"])
        if family is None or not self._space.holds(trial.config):
            return
        family.tpe.tell(trial)
        family.trials += 1
        family.stale += 1
        family.failures = family.failures + 1 if trial.status == "failed" else 0
        planned = self._space.cost(trial.config).work()
        if family.failures:  # a family that keeps failing must not take every turn
            family.clock += self._charge(family, planned * 2 ** min(family.failures, 20))
        else:
            family.clock -= self._charge(family, planned) - self._charge(family, trial.work)
        if trial.status == "complete" and self._worth(trial) > family.score:
            family.best, family.score, family.stale = trial, self._worth(trial), 0
            self._admit_if_promising(family)

    def cross_validated(self, trial: Trial, score: float) -> None:
        self._over_folds[trial.number] = score
        self._offset += ((trial.score or 0) - score - self._offset) / len(self._over_folds)
        if own := self._families.get(trial.config["family"]):
            own.tpe.rescore()
        for family in self._families.values():
            if family.best and any(each.number in self._over_folds for each in family.tpe.trials):
                complete = [each for each in family.tpe.trials if each.status == "complete"]
                family.best = max([family.best, *complete], key=self._worth)
                family.score = self._worth(family.best)

    def _taking_turns(self) -> list[_Family]:
        return [family for family in self._families.values() if family.takes_turns]

    def _new_family(self, name: str, *, takes_turns: bool) -> _Family:
        parameters = self._space.of_family(name)
        tpe = FamilyTPE(parameters, self._rng, self._score)
        return _Family(name, {each.name: each for each in parameters}, tpe, NearCopies(parameters), takes_turns)

    def _admit_if_promising(self, family: _Family) -> None:
        """If its best is within the noise of the arm's leader. It starts level with the others, and is owed nothing."""
        leader = max(self._families.values(), key=lambda other: other.score).best
        if family.takes_turns or not (self._history and family.best and leader):
            return
        if not self._history.is_ahead(leader, family.best, errors=PROMISING):
            family.clock = min((other.clock for other in self._taking_turns()), default=0.0)
            family.takes_turns = True

    def _suggest(self, family: _Family, may_borrow: bool) -> Suggestion:
        """TPE's values. If any is replaced by a leading trial's, the source is `borrowed` and not `optuna`."""
        own = family.tpe.ask() | {"family": family.name}
        taken: Config = {}
        if may_borrow and family.best and family.trials < YOUNG:
            taken |= {name: value for name, value in family.best.config.items() if self._rng.random() < KEEPING}
        leader = max(self._families.values(), key=lambda other: other.score)
        wants = may_borrow and (family.trials < YOUNG or self._rng.random() < BORROWING)
        if wants and leader.best and leader is not family:
            shared = self._space.shared_names & family.parameters.keys() & leader.best.config.keys()
            values = leader.best.config
            taken |= {name: values[name] for name in shared if family.parameters[name].holds(values[name])}
        config = self._space.resolve(own | taken)
        return Suggestion(config, "borrowed" if taken and config != self._space.resolve(own) else "optuna")

    def _score(self, trial: Trial) -> float:
        """Over the folds where that is known, shifted to compare with validation, whose pool is of another size."""
        if trial.number in self._over_folds:
            return self._over_folds[trial.number] + self._offset
        return trial.score or 0

    def _worth(self, trial: Trial) -> float:
        """A network that starts from ridge equals it at least, and by luck passes it a little. That earns no lead."""
        return self._score(trial) - PRICE_OF_DOUBLING * math.log2(max(trial.work, 1e-3))

    def _charge(self, family: _Family, work: float) -> float:
        place = 1 + sum(other.score > family.score for other in self._families.values())
        return min(work, self._most_work) * place**1.5 * math.sqrt(1 + family.stale / STALE_AFTER)
