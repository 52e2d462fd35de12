"""Every parameter that a run's trials can hold, whatever is searched today."""

from dataclasses import replace

from nightbridge.db.families import stored_families
from nightbridge.db.record import Record
from nightbridge.search_space.applicable import Parameters, parameters_of
from nightbridge.search_space.family_file import FIRST, built_in_families
from nightbridge.search_space.parameter import Parameter


def run_parameters(record: Record) -> Parameters:
    """Each name once. Where families give one name different choices, it has them all."""
    written = stored_families(record)
    families = [*built_in_families().values(), *written]
    names = tuple(dict.fromkeys(family.name for family in families))
    found = {"family": Parameter("family", FIRST, "the kind of translator", names)}
    if written:
        versions = tuple(dict.fromkeys(family.version for family in written))
        found["version"] = Parameter("version", versions[0], "a hash of the family's source", versions)
    for family in families:
        for name, parameter in parameters_of(family).items():
            first = found.setdefault(name, parameter)
            found[name] = replace(first, choices=tuple(dict.fromkeys([*first.choices, *parameter.choices])))
    return found
