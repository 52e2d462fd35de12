"""The space of one study: its families, fitted to its data and adjusted by its study file."""

import difflib
import json
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from nightbridge.errors import InputError
from nightbridge.search_space.applicable import Parameters, parameters_of, parameters_on
from nightbridge.search_space.cost import Cost
from nightbridge.search_space.declaration import FUSED_RECIPE, RECIPE
from nightbridge.search_space.family import Family
from nightbridge.search_space.family_file import FIRST, built_in_families
from nightbridge.search_space.manual import merged
from nightbridge.search_space.parameter import Config, Parameter, spelled
from nightbridge.search_space.shape import DataShape
from nightbridge.text import one_line


def key_of(config: Mapping[str, Any]) -> str:
    """Equal for equal configurations."""
    return json.dumps(config, sort_keys=True)


def summary(config: Mapping[str, Any]) -> str:
    return " ".join(f"{name}={spelled(value)}" for name, value in config.items())


class Space:
    """A configuration holds exactly the parameters that have an effect on it, and for a written family its version."""

    def __init__(
        self, shape: DataShape, adjustments: Mapping[str, object] | None = None, written: Iterable[Family] = ()
    ) -> None:
        """`written` are families from files. The last version of each name is the one that is searched."""
        self.shape, self._adjustments = shape, dict(adjustments or {})
        self._current: dict[str, Family] = {}
        self._usual: dict[tuple[str, str], Parameters] = {}  # by name and version
        self._adjusted: dict[tuple[str, str], Parameters] = {}
        self._versions: dict[tuple[str, str], Family] = {}
        for family in (*built_in_families().values(), *written):
            self.remember(family)
            self._current[family.name] = family
        try:
            self._choice = self._family_choice()
            self._check_adjustments()
        except InputError as error:
            raise InputError(f"space: {error}.") from None
        self.parameters = self._merged()

    def remember(self, family: Family) -> None:
        """Know a family's version, so that its trials can be read and run again, without searching it."""
        key, usual = (family.name, family.version), parameters_on(self.shape, family)
        self._versions[key], self._usual[key] = family, usual
        self._adjusted[key] = {name: self._adjust(parameter) for name, parameter in usual.items()}

    def add(self, family: Family) -> None:
        """Search a further family, or a new version of one."""
        self.remember(family)
        self._current[family.name] = family
        self._choice = replace(self._choice, choices=tuple(dict.fromkeys([*self._choice.choices, family.name])))
        self.parameters = self._merged()

    @property
    def families(self) -> list[str]:
        """The names of those that are searched."""
        return [str(name) for name in self._choice.choices]

    @property
    def shared_names(self) -> set[str]:
        """The parameters that mean the same in every built-in family that has them."""
        return set(self._adjusted[self._key_of({"family": FIRST})])

    def family(self, name: str) -> Family:
        return self._current[name]

    def family_of(self, config: Mapping[str, Any]) -> Family:
        return self._versions[self._key_of(config)]

    def cost(self, config: Mapping[str, Any]) -> Cost:
        return Cost(self.family_of(config), config, self.shape)

    def of_family(self, family: str) -> list[Parameter]:
        """The parameters that can apply to a family, without `family` itself."""
        possible: Parameters = {}
        for name, parameter in self._adjusted[self._key_of({"family": family})].items():
            if all(on in possible and set(possible[on].choices) & set(values) for on, values in parameter.when.items()):
                possible[name] = parameter
        return list(possible.values())

    def resolve(self, values: Mapping[str, Any]) -> Config:
        """The configuration with these allowed values, and defaults for the rest."""
        key = self._key_of({"family": self.families[0], **values})
        family, parameters = self._versions[key], self._adjusted[key]
        config: Config = {"family": family.name} | ({} if family.is_built_in else {"version": family.version})
        for name, parameter in parameters.items():
            if parameter.applies(config):
                config[name] = values.get(name, parameter.default)
        if config.get("tokens", 0) >= self.shape.size(config["variant"])[0] and parameters["sampler"].holds("all"):
            return self.resolve({**config, "sampler": "all"})
        if config["target"] == "single" and not family.is_network and parameters["target"].holds("caption_mean"):
            config["target"] = "caption_mean"  # without batches to draw, they are the same
        return _without_idle(config, parameters)

    def key(self, config: Mapping[str, Any]) -> str:
        """Equal for configurations that make the same model, also if an earlier release wrote one of them."""
        parameters = self._usual[self._key_of(config)]
        acting = _without_idle(config, parameters)
        if self.family_of(config).is_network:
            acting["batch"] = min(acting["batch"], self.shape.examples + self.shape.unlabelled)
        return key_of({n: value for n, value in acting.items() if n not in parameters or value != parameters[n].off})

    def validate(self, given: Mapping[str, object], *, widest: bool = False) -> Config:
        """A user's or an LLM's values as a configuration. Null means the default. `widest` allows any legal value."""
        named = {str(name).strip().lower(): value for name, value in given.items() if value is not None}
        choice = replace(self._choice, choices=tuple(name for name, _ in self._versions)) if widest else self._choice
        try:
            family = choice.read(named.pop("family", self.families[0]))
        except InputError as error:
            raise InputError(f"{error}.") from None
        key = self._key_of({"family": family, "version": named.pop("version", None)})
        parameters, values, problems = (self._usual if widest else self._adjusted)[key], {}, []
        for name, value in named.items():
            try:
                if name in parameters:
                    values[name] = (parameters[name].widest() if widest else parameters[name]).read(value)
                else:
                    self._require_known(name)  # another family's, which is dropped
            except InputError as error:
                problems.append(str(error))
        if problems:
            raise InputError("; ".join(problems[:3]) + ".")
        return self.resolve(self._defaults_of(key) | values)

    def defaults(self) -> list[Config]:
        """The first family on each single array and with every part on, then each other family but the LLM's."""
        families = [self.family(name) for name in self.families if self.family(name).author != "llm"]
        keys = [(each.name, each.version) for each in sorted(families, key=lambda each: each.is_network)]
        variant = self._adjusted[keys[0]]["variant"]
        singles = dict.fromkeys([variant.default, *(name for name in variant.choices if "+" not in str(name))])
        configs = [self.resolve({**self._defaults_of(keys[0]), "variant": name}) for name in singles]
        configs += [self.resolve(self._defaults_of(key)) for key in keys[1:]]
        if keys[0][0] == FIRST:
            recipe = RECIPE | (FUSED_RECIPE if self.shape.fused else {})
            configs.insert(len(singles), self.resolve(self._defaults_of(keys[0], recipe)))
        return list({self.key(config): config for config in configs}.values())

    def holds(self, config: Mapping[str, Any]) -> bool:
        """Whether the search could propose it now."""
        if config["family"] not in self._choice.choices:
            return False
        family = self.family(config["family"])
        parameters = self._adjusted[family.name, family.version]
        values = {name: value for name, value in config.items() if name not in ("family", "version")}
        is_current = config.get("version", family.version) == family.version
        return is_current and all(name in parameters and parameters[name].holds(v) for name, v in values.items())

    def draw(self, rng: np.random.Generator, **fixed: Any) -> Config:
        """At random, from any family but the LLM's unless one is named."""
        names = [name for name in self.families if self.family(name).author != "llm"]
        family = fixed.get("family") or names[rng.integers(len(names))]
        values = {parameter.name: parameter.draw(rng) for parameter in self.of_family(family)}
        return self.resolve(values | {"family": family} | fixed)

    def _key_of(self, config: Mapping[str, Any]) -> tuple[str, str]:
        """The version that a configuration names, or else the latest."""
        name, version = config["family"], str(config.get("version"))
        if (name, version) in self._versions:
            return name, version
        if name in self._current:
            return name, self._current[name].version
        return next(key for key in reversed(self._versions) if key[0] == name)

    def _defaults_of(self, key: tuple[str, str], changes: Mapping[str, Any] | None = None) -> Config:
        parameters, wanted = self._adjusted[key], {**self._versions[key].defaults, **(changes or {})}
        allowed = {name: parameters[name].nearest(value) for name, value in wanted.items() if name in parameters}
        return {"family": key[0], "version": key[1], **allowed}

    def _family_choice(self) -> Parameter:
        every = Parameter("family", FIRST, "the kind of translator", tuple(self._current))
        if "family" not in self._adjustments:
            return every
        chosen = every.adjusted(self._adjustments["family"])
        of_the_llm = [name for name, family in self._current.items() if family.author == "llm"]
        return replace(chosen, choices=tuple(dict.fromkeys([*chosen.choices, *of_the_llm])))

    def _adjust(self, parameter: Parameter) -> Parameter:
        """Families may give one name different values. Each takes those of the study's that it can."""
        if parameter.name not in self._adjustments:
            return parameter
        given = self._adjustments[parameter.name]
        if isinstance(given, list | tuple):
            given = [value for value in given if not _refusal(parameter, value)]
        with suppress(InputError):
            return parameter.adjusted(given)
        return parameter

    def _check_adjustments(self) -> None:
        for name, given in self._adjustments.items():
            if name == "family":
                continue
            self._require_known(name)
            namesakes = [parameters[name] for parameters in self._usual.values() if name in parameters]
            for value in given if isinstance(given, list | tuple) and given else [given]:
                if all(refusals := [_refusal(parameter, value) for parameter in namesakes]):
                    raise InputError(refusals[-1])

    def _require_known(self, name: str) -> None:
        known = dict.fromkeys(["family", *(each for parameters in self._usual.values() for each in parameters)])
        if name in known:
            return
        if any(name in parameters_of(family) for family in self._versions.values()):
            raise InputError(f"{name} does not apply to this study's task, inputs or arrays")
        close = difflib.get_close_matches(name[:50], known, 1)
        allowed = f"did you mean {close[0]}? The parameters are" if close else "the parameters are"
        raise InputError(f"there is no parameter {one_line(name, 40)!r}; {allowed} {', '.join(known)}")

    def _merged(self) -> Parameters:
        each = {name: self._adjusted[name, self.family(name).version] for name in self.families}
        return {"family": self._choice} | merged(each)


def _without_idle(config: Mapping[str, Any], parameters: Parameters) -> Config:
    return {
        name: value for name, value in config.items() if not (name in parameters and parameters[name].is_idle(config))
    }


def _refusal(parameter: Parameter, given: object) -> str | None:
    try:
        parameter.adjusted(given)
    except InputError as error:
        return str(error)
    return None
