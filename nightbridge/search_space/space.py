"""The space of one study: the declaration, fitted to its data and adjusted by its study file."""

import difflib
import json
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from nightbridge.errors import InputError
from nightbridge.features.samplers import NEEDS_CLIP
from nightbridge.search_space.declaration import CLOSED_FORM_ONLY, CLOSED_FORMS, DEFAULTS, PARAMETERS
from nightbridge.search_space.parameter import Config, Parameter, spelled
from nightbridge.search_space.shape import DataShape
from nightbridge.text import one_line


def key_of(config: Mapping[str, Any]) -> str:
    """Equal for equal configurations."""
    return json.dumps(config, sort_keys=True)


def summary(config: Mapping[str, Any]) -> str:
    return " ".join(f"{name}={spelled(value)}" for name, value in config.items())


class Space:
    """A configuration holds exactly the parameters that apply to it, in the order of the declaration."""

    def __init__(self, shape: DataShape, adjustments: Mapping[str, object] | None = None) -> None:
        self.shape = shape
        self._usual = _fit_to_data(shape)
        self.parameters = dict(self._usual)
        for name, given in (adjustments or {}).items():
            try:
                self.parameters[name] = self._named(name).adjusted(given)
            except InputError as error:
                raise InputError(f"space: {error}.") from None

    @property
    def families(self) -> list[str]:
        return [str(family) for family in self.parameters["family"].choices]

    def _named(self, name: str) -> Parameter:
        if name in self.parameters:
            return self.parameters[name]
        if any(name == parameter.name for parameter in PARAMETERS):
            raise InputError(f"{name} does not apply to this study's task, inputs or arrays")
        close = difflib.get_close_matches(name[:50], self.parameters, 1)
        allowed = f"did you mean {close[0]}? The parameters are" if close else "the parameters are"
        raise InputError(f"there is no parameter {one_line(name, 40)!r}; {allowed} {', '.join(self.parameters)}")

    def resolve(self, values: Mapping[str, Any]) -> Config:
        """The configuration with these allowed values, and defaults for the rest."""
        config: Config = {}
        for name, parameter in self.parameters.items():
            if parameter.applies(config) and not (name in CLOSED_FORM_ONLY and config.get("start") == "scratch"):
                config[name] = values.get(name, parameter.default)
        if config.get("tokens", 0) >= self.shape.size(config["variant"])[0] and self.parameters["sampler"].holds("all"):
            return self.resolve({**config, "sampler": "all"})
        return config

    def validate(self, given: Mapping[str, object], *, widest: bool = False) -> Config:
        """A user's or an LLM's values as a configuration. Null means the default. `widest` allows any legal value."""
        values, problems = {}, []
        for name, value in given.items():
            try:
                parameter = self._named(str(name).strip().lower())
                if value is not None:
                    values[parameter.name] = (self._usual[parameter.name].widest() if widest else parameter).read(value)
            except InputError as error:
                problems.append(str(error))
        if problems:
            raise InputError("; ".join(problems[:3]) + ".")
        return self.resolve(self._defaults_of(str(values.get("family", self.families[0]))) | values)

    def _defaults_of(self, family: str) -> Config:
        wanted = {"family": family, **DEFAULTS.get(family, {})}
        return {name: self.parameters[name].nearest(value) for name, value in wanted.items()}

    def defaults(self) -> list[Config]:
        """The first family on each single array, then each other family; the closed forms come first."""
        first, *others = sorted(self.families, key=lambda family: family not in CLOSED_FORMS)
        variant = self.parameters["variant"]
        singles = dict.fromkeys([variant.default, *(name for name in variant.choices if "+" not in str(name))])
        configs = [self.resolve({**self._defaults_of(first), "variant": name}) for name in singles]
        return configs + [self.resolve(self._defaults_of(family)) for family in others]

    def of_family(self, family: str) -> list[Parameter]:
        """The parameters that can apply to a family, without `family` itself."""
        possible: dict[str, Parameter] = {"family": replace(self.parameters["family"], choices=(family,))}
        for name, parameter in list(self.parameters.items())[1:]:
            if all(on in possible and set(possible[on].choices) & set(values) for on, values in parameter.when.items()):
                possible[name] = parameter
        return list(possible.values())[1:]

    def holds(self, config: Mapping[str, Any]) -> bool:
        return all(name in self.parameters and self.parameters[name].holds(value) for name, value in config.items())

    def draw(self, rng: np.random.Generator, **fixed: Any) -> Config:
        return self.resolve({name: parameter.draw(rng) for name, parameter in self.parameters.items()} | fixed)


def _fit_to_data(shape: DataShape) -> dict[str, Parameter]:
    found = {parameter.name: parameter for parameter in PARAMETERS}
    singles = list(shape.variants)
    found["variant"] = replace(
        found["variant"], choices=tuple(shape.all_variants()), default=singles[len(singles) // 2]
    )
    steps = max(steps for steps, _ in shape.variants.values())
    absent = []
    if steps == 1 or shape.task == "moments":
        found["sampler"] = replace(found["sampler"], choices=("all",))
        absent.append("tokens")
    else:
        found["tokens"] = found["tokens"].adjusted({"low": 1, "high": steps - 1})
        found["tokens"] = replace(found["tokens"], default=steps // 2)
    if not shape.frames:
        samplers = tuple(name for name in found["sampler"].choices if name not in NEEDS_CLIP)
        found["sampler"] = replace(found["sampler"], choices=samplers)
        found["target"] = replace(found["target"], choices=("caption_mean", "single"), default="caption_mean")
        absent += ["text_share", "distil"]
    if steps == 1:
        absent += ["steadiness", "distil"]
    if not shape.fused:
        absent += ["fusion", "appearance", "clip_centre", "clip_whiten"]
    if shape.task != "moments":
        absent.append("same_video")
    return {name: parameter for name, parameter in found.items() if name not in absent}
