"""Several families' parameters as one list, and the built-in ones as the tables of `nightbridge space`."""

from collections.abc import Mapping
from dataclasses import replace

from nightbridge.search_space.applicable import Parameters, parameters_of
from nightbridge.search_space.family_file import built_in_families
from nightbridge.search_space.parameter import Parameter, spelled

_FROM_THE_STORE = {"variant": ("the store's arrays", "the middle one"), "tokens": ("1..steps - 1", "half")}


def merged(by_family: Mapping[str, Parameters]) -> Parameters:
    """Each name once, as its first family declares it, with a condition on `family` unless all have it."""
    found: Parameters = {}
    for parameters in by_family.values():
        for name, parameter in parameters.items():
            if name not in found:
                owners = tuple(family for family, others in by_family.items() if name in others)
                condition = {"family": owners} if len(owners) < len(by_family) else {}
                found[name] = replace(parameter, when={**condition, **parameter.when})
    return found


def built_in_parameters() -> Parameters:
    families = built_in_families()
    choice = Parameter("family", next(iter(families)), "the kind of translator", tuple(families))
    return {"family": choice} | merged({name: parameters_of(family) for name, family in families.items()})


def parameter_table() -> str:
    rows = ["| family | what it is |", "|---|---|"]
    rows += [f"| `{name}` | {family.about} |" for name, family in built_in_families().items()]
    rows += ["", "| parameter | searched | default | applies when | meaning |", "|---|---|---|---|---|"]
    for name, p in built_in_parameters().items():
        values, default = _FROM_THE_STORE.get(name, (p.describe().replace("|", ", "), spelled(p.default)))
        rows.append(f"| `{name}` | {values} | {default} | {_condition(p)} | {p.about} |")
    return "\n".join(rows)


def _condition(parameter: Parameter) -> str:
    networks = tuple(name for name, family in built_in_families().items() if family.is_network)
    parts = []
    for name, allowed in parameter.when.items():
        parts.append("a network" if allowed == networks else f"{name} is {', '.join(map(spelled, allowed))}")
    if parameter.needs:
        parts.append(f"{' or '.join(parameter.needs)} is above 0")
    return "; ".join(parts)
