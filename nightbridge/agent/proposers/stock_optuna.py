"""Optuna as its own manual uses it: one unmodified TPE over the whole conditional space."""

from collections.abc import Collection

import numpy as np
import optuna
from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution, IntDistribution
from optuna.samplers import TPESampler
from optuna.trial import TrialState, create_trial

from nightbridge.agent.proposers.family_tpe import quiet_optuna
from nightbridge.agent.proposers.interface import Proposer, Suggestion
from nightbridge.agent.proposers.random import RandomProposer
from nightbridge.db.rows import Trial
from nightbridge.search_space.distributions import distribution
from nightbridge.search_space.parameter import Config
from nightbridge.search_space.space import Space

TRIES = 12  # to find a configuration that is new


class StockOptuna(Proposer):
    """It knows nothing of cost, of the leader or of cross-validation, and it ignores failed trials, as Optuna does."""

    def __init__(self, space: Space, rng: np.random.Generator) -> None:
        self._space, self._random = space, RandomProposer(space, rng)
        families = [name for name in space.families if space.family(name).author != "llm"]
        self._parameters = {family: {each.name: each for each in space.of_family(family)} for family in families}
        self._families = CategoricalDistribution(list(self._parameters))
        self._asked: dict[str, optuna.Trial] = {}  # by the key of the configuration
        with quiet_optuna():
            sampler = TPESampler(group=True, multivariate=True, seed=int(rng.integers(2**32)))
            self._study = optuna.create_study(direction="maximize", sampler=sampler)

    def ask(self, seen: Collection[str]) -> Suggestion | None:
        with quiet_optuna():
            for _ in range(TRIES):
                asked = self._study.ask()
                config = self._suggest(asked)
                if self._space.key(config) not in seen:
                    self._asked[self._space.key(config)] = asked
                    return Suggestion(config, "optuna")
                self._study.tell(asked, state=TrialState.FAIL)
        return self._random.ask(seen)

    def ended(self, trial: Trial) -> None:
        asked = self._asked.pop(self._space.key(trial.config), None)
        with quiet_optuna():
            if asked:
                self._study.tell(asked, trial.score, TrialState.FAIL if trial.score is None else None)
            elif trial.score is not None and trial.config["family"] in self._parameters:
                self._add(trial.config, trial.score)

    def _suggest(self, asked: optuna.Trial) -> Config:
        """Ask for one parameter after another, each only if it applies given those before it."""
        family = str(asked.suggest_categorical("family", self._families.choices))
        values: Config = {"family": family}
        for name, parameter in self._parameters[family].items():
            if parameter.applies(values):
                values[name] = parameter.nearest(_draw(asked, self._label(family, name), distribution(parameter)))
        return self._space.resolve(values)

    def _add(self, config: Config, score: float) -> None:
        """A trial that this study did not suggest: a default, or one of an earlier launch."""
        if not self._space.holds(config):
            return
        family = config["family"]
        values: Config = {"family": family}
        distributions: dict[str, BaseDistribution] = {"family": self._families}
        for name, parameter in self._parameters[family].items():
            if name in config:
                label = self._label(family, name)
                values[label], distributions[label] = config[name], distribution(parameter)
        self._study.add_trial(create_trial(params=values, distributions=distributions, value=score))

    def _label(self, family: str, name: str) -> str:
        """Families share a parameter in Optuna's eyes only if they give it the same values."""
        own = self._parameters[family][name].describe()
        sharing = (each for each, known in self._parameters.items() if name in known and known[name].describe() == own)
        return f"{next(sharing)}.{name}"


def _draw(asked: optuna.Trial, label: str, values: BaseDistribution) -> str | bool | int | float:
    if isinstance(values, IntDistribution):
        return asked.suggest_int(label, values.low, values.high, log=values.log)
    if isinstance(values, FloatDistribution):
        return asked.suggest_float(label, values.low, values.high, log=values.log)
    assert isinstance(values, CategoricalDistribution)
    choice = asked.suggest_categorical(label, values.choices)
    assert choice is not None
    return choice
