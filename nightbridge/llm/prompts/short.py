"""The short form, for tiny models: a handful of the best trial's parameters, to be changed to listed values."""

import random
from dataclasses import replace
from typing import Any

import numpy as np

from nightbridge.db.rows import Trial
from nightbridge.llm import parser
from nightbridge.llm.backends.interface import estimate_tokens
from nightbridge.llm.prompts.evidence import Evidence
from nightbridge.llm.prompts.templates import template
from nightbridge.search_space.parameter import Config, Parameter
from nightbridge.search_space.space import Space, summary
from nightbridge.text import percent

GRID_POINTS = 11
# From the fullest prompt to the barest: how many rows of each list, and how many parameters.
_SIZES = ((3, 30), (2, 20), (1, 20), *((1, parameters) for parameters in range(14, 1, -1)))


def short_prompt(evidence: Evidence, space: Space, tokens: int, count: int, **facts: Any) -> tuple[str, dict[str, Any]]:
    """The fullest prompt within `tokens`, or else the barest, and the schema of its reply."""
    leaders = [trial for trial in evidence.leaders(10) if trial.config["family"] in space.families][:3]
    config, base = (leaders[0].config, leaders[0].number) if leaders else (space.defaults()[0], None)
    family = space.parameters["family"]
    free = [each for each in (family, *space.of_family(config["family"])) if each.name in config and not each.is_fixed]
    random.Random(len(evidence.trials)).shuffle(free)  # each call sees another handful
    own = [trial for trial in reversed(evidence.trials) if trial.source == "llm"][:2]
    rejected = facts.pop("rejected")
    for rows, most in _SIZES:
        parameters = free[:most] or [family]
        names = {"family", *(parameter.name for parameter in parameters)}
        best = [_row(trial, config) for trial in leaders[:rows]]
        if best:
            best[0] += summary({name: value for name, value in config.items() if name in names})
        text = template("short").render(
            **facts,
            count=count,
            base=base,
            parameters=parameters,
            finished=len(evidence.trials),
            best=best,
            own=[_row(trial, config) for trial in own[: rows - 1]],
            rejected=rejected[:rows],
        )
        if estimate_tokens(text) <= tokens:
            break
    return text, parser.schema([_other_values(each, config) for each in parameters], [base], count, terse=True)


def _row(trial: Trial, best: Config) -> str:
    different = {name: value for name, value in trial.config.items() if best.get(name) != value and name != "version"}
    ridge = " (only a ridge)" if trial.is_ridge_in_effect else ""
    return f"#{trial.number} {percent(trial.score)}{ridge}: {summary(different)}"


def _other_values(parameter: Parameter, config: Config) -> Parameter:
    """A list without the present value. A tiny model would copy that one, or write a number that never ends."""
    values = parameter.choices
    if parameter.span:
        low, high = parameter.span
        grid = np.geomspace(low, high, GRID_POINTS) if parameter.log else np.linspace(low, high, GRID_POINTS)
        values = tuple(dict.fromkeys(parameter.nearest(float(value)) for value in grid))
    others = tuple(value for value in values if value != config.get(parameter.name))
    return replace(parameter, choices=others or values, span=None)
