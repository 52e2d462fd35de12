"""What an ablation fits: the winner without each of its parts, a grid around it, or fewer training videos."""

import itertools
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from nightbridge.db.rows import Trial
from nightbridge.errors import InputError
from nightbridge.search_space.applicable import Parameters, parameters_on
from nightbridge.search_space.declaration import OWN_LOSS
from nightbridge.search_space.parameter import Config, spelled
from nightbridge.search_space.space import Space
from nightbridge.text import one_line

CURVE_SHARES = (1 / 8, 1 / 4, 1 / 2)
MAX_CELLS = 1000


@dataclass(frozen=True)
class Cell:
    """One change to the winner, and the whole configuration that it gives."""

    change: Config
    config: Config
    share: float = 1.0  # of the training videos
    part: str | None = None  # what the change leaves out, for people


@dataclass(frozen=True)
class Design:
    """Cells to compare with `base`, the winner's own configuration."""

    kind: str  # parts, grid or curve
    base: Cell
    cells: list[Cell]
    axes: dict[str, list[Any]] = field(default_factory=dict)  # a grid's values; its last parameter varies fastest
    skipped: list[str] = field(default_factory=list)  # parts that there is no time for


def _parameters(space: Space, config: Config) -> Parameters:
    return parameters_on(space.shape, space.family_of(config))


def _changed(space: Space, config: Config, change: Mapping[str, Any]) -> Config:
    """An ablation may leave the study's ranges, since a part is often switched off outside them."""
    family = space.family_of(config)
    kept = dict(config)
    for name, parameter in _parameters(space, config).items():
        if parameter.off is not None and parameter.applies(config):
            kept.setdefault(name, parameter.off)  # a trial from an earlier release lacks the parts added since
    if not family.is_built_in and str(change.get("family", family.name)).lower() != family.name:
        own = {"version", *(parameter.name for parameter in family.parameters)}
        kept = {name: value for name, value in kept.items() if name not in own}
        if kept.get("loss") == OWN_LOSS:
            del kept["loss"]
    return space.validate({**kept, **change}, widest=True)


def _in_effect(space: Space, trial: Trial) -> Config:
    """A network that kept epoch 0 has the parts of a ridge, and no others."""
    return _changed(space, trial.config, {"family": "ridge"}) if trial.is_ridge_in_effect else trial.config


def without_parts(space: Space, trial: Trial) -> Design:
    base = _in_effect(space, trial)
    changes: dict[str, Config] = {}
    if base["family"] != "ridge":
        changes[f"{base['family']} over ridge"] = {"family": "ridge"}
    for name, parameter in _parameters(space, base).items():
        if parameter.off is not None and base.get(name, parameter.off) != parameter.off:
            part = f"{name}={spelled(base[name])}" if isinstance(base[name], str) else name
            changes[part] = {name: parameter.off}
    layers = base["variant"].split("+")
    for layer in layers:
        others = "+".join(other for other in layers if other != layer)
        if others in space.shape.all_variants():
            changes[layer] = {"variant": others}
        elif others:  # the store offers no such join, so the join as a whole stands against each of its layers
            changes[f"joined layers over {layer}"] = {"variant": layer}
    cells = [Cell(change, _changed(space, base, change), part=part) for part, change in changes.items()]
    return Design("parts", Cell({}, base), cells)


def fewer_videos(space: Space, trial: Trial) -> Design:
    base = _in_effect(space, trial)
    return Design("curve", Cell({}, base), [Cell({"share": share}, base, share) for share in CURVE_SHARES])


def read_grid(arguments: Sequence[str]) -> dict[str, list[str]]:
    """`family=ridge,mlp loss=mse` as each name's values."""
    grid: dict[str, list[str]] = {}
    for argument in arguments:
        name, _, given = argument.partition("=")
        values = [value.strip() for value in given.split(",") if value.strip()]
        if not name.strip() or not values:
            raise InputError(f"A grid is given like family=ridge,mlp loss=cosine,mse, not {one_line(argument, 60)!r}.")
        grid.setdefault(name.strip().lower(), []).extend(values)
    return grid


def around(space: Space, trial: Trial, grid: Mapping[str, Sequence[Any]]) -> Design:
    """Every combination. What the grid does not name is the winner's, or the default where the winner has none."""
    if (size := math.prod(map(len, grid.values()))) > MAX_CELLS:
        raise InputError(f"That grid has {size:,} cells, and the most is {MAX_CELLS:,}. Give fewer values.")

    def configs(values_by_name: Mapping[str, Sequence[Any]]) -> list[tuple[Config, Config]]:
        changes = [dict(zip(grid, values, strict=True)) for values in itertools.product(*values_by_name.values())]
        return [(change, _changed(space, trial.config, change)) for change in changes]

    as_given, axes = configs(grid), {}
    for name, values in grid.items():
        as_read = {str(change[name]): config[name] for change, config in as_given if name in config}
        if not as_read:
            raise InputError(
                f"{name} has no effect on trial {trial.number} ({trial.config['family']}) anywhere in this grid. "
                "Also name a value under which it applies, such as family=mlp for a loss."
            )
        axes[name] = list(dict.fromkeys(as_read.get(str(value), value) for value in values))
    return Design("grid", Cell({}, trial.config), [Cell(change, config) for change, config in configs(axes)], axes)
