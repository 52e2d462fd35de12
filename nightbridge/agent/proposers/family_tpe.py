"""Optuna's TPE over one family's parameters, at a cost that does not grow with the run."""

import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import optuna
from optuna.distributions import BaseDistribution
from optuna.samplers import TPESampler
from optuna.trial import TrialState, create_trial

from nightbridge.db.rows import Trial
from nightbridge.search_space.distributions import distribution
from nightbridge.search_space.parameter import Config, Parameter

BEST, LATEST, SLACK = 20, 80, 120  # the trials that TPE sees; it forgets the others when there are SLACK more
STARTUP = 6
CANDIDATES = 16  # drawn for each suggestion
FEWEST_AT_ONCE, MOST_AT_ONCE = 3, 24  # suggestions from one fit; some will be passed over as near copies
TRIALS_PER_EXTRA_SUGGESTION = 15


class _Sampler(TPESampler):
    """Fitting costs as much as a tenth of a quick trial, so one fit serves several suggestions.

    Optuna has no public way to that, so this overrides a private method, and its version is pinned.
    """

    def __init__(self, count: int, seed: int) -> None:
        super().__init__(
            n_startup_trials=0, n_ei_candidates=count * CANDIDATES, multivariate=True, constant_liar=False, seed=seed
        )
        self.suggestions: list[dict[str, float]] = []

    def _compute_acquisition_func(self, samples: dict[str, np.ndarray], *estimators: Any) -> np.ndarray:
        values = super()._compute_acquisition_func(samples, *estimators)
        winners = values.reshape(-1, CANDIDATES).argmax(1) + np.arange(0, len(values), CANDIDATES)
        self.suggestions = [{name: drawn[index].item() for name, drawn in samples.items()} for index in winners]
        return values


class _Shared(dict[str, BaseDistribution]):
    def __deepcopy__(self, memo: object) -> _Shared:  # Optuna would copy every distribution for every trial
        return self


@contextmanager
def quiet_optuna() -> Iterator[None]:
    verbosity = optuna.logging.get_verbosity()
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore", category=optuna.exceptions.ExperimentalWarning):
            yield
    finally:
        optuna.logging.set_verbosity(verbosity)


def _empty_study() -> optuna.Study:
    with quiet_optuna():
        return optuna.create_study(direction="maximize")


class FamilyTPE:
    """One flat space. Where a parameter did not apply to a trial, a seeded draw stands in, which favours no value."""

    def __init__(self, parameters: list[Parameter], rng: np.random.Generator, score: Callable[[Trial], float]) -> None:
        self._score = score
        self._parameters = {parameter.name: parameter for parameter in parameters if not parameter.is_fixed}
        self._distributions = _Shared({name: distribution(each) for name, each in self._parameters.items()})
        self._rng, self._told = rng, 0
        self.trials: list[Trial] = []
        self._study: optuna.Study | None = None
        self._added = 0
        self._ready: list[dict[str, float]] = []

    def tell(self, trial: Trial) -> None:
        self.trials.append(trial)
        self._told += 1
        if len(self.trials) > BEST + LATEST + SLACK:
            best = sorted(self.trials[:-LATEST], key=self._score, reverse=True)[:BEST]
            self.trials, self._study = best + self.trials[-LATEST:], None

    def rescore(self) -> None:
        """Take in that the scores of earlier trials have changed."""
        self._study = None

    def ask(self) -> Config:
        if self._parameters and not self._ready:
            count = min(MOST_AT_ONCE, FEWEST_AT_ONCE + self._told // TRIALS_PER_EXTRA_SUGGESTION)
            sampler = _Sampler(count, int(self._rng.integers(2**32)))
            failures = sum(trial.status == "failed" for trial in self.trials)
            # TPE takes the best tenth as good, failed or not. Until it knows enough, it draws from its prior.
            knows_enough = len(self.trials) >= STARTUP and failures < 0.85 * len(self.trials)
            study = self._current() if knows_enough else _empty_study()
            study.ask()  # only this makes a study show its sampler the trials that were added since the last time
            sampler.sample_relative(study, create_trial(state=TrialState.RUNNING), self._distributions)
            self._ready = sampler.suggestions
        return {
            name: self._parameters[name].nearest(self._distributions[name].to_external_repr(value))
            for name, value in (self._ready.pop() if self._parameters else {}).items()
        }

    def _current(self) -> optuna.Study:
        if self._study is None:
            self._study, self._added = _empty_study(), 0
        for trial in self.trials[self._added :]:
            rng, config = np.random.default_rng(trial.number), trial.config
            values = {name: config[name] if name in config else p.draw(rng) for name, p in self._parameters.items()}
            failed = {"failed": 1.0} if trial.status == "failed" else None  # TPE ignores trials marked as failed
            self._study.add_trial(
                create_trial(
                    params=values, distributions=self._distributions, value=self._score(trial), constraints=failed
                )
            )
        self._added = len(self.trials)
        return self._study
