"""The study in words, for a prompt: its objective, data, parameters and rules."""

import json
from typing import Any

from nightbridge.db.record import Record
from nightbridge.db.rows import Study, Trial
from nightbridge.evaluation.metrics import pool_size
from nightbridge.llm.prompts.evidence import measure
from nightbridge.search_space.family import Family
from nightbridge.search_space.parameter import Parameter, spelled
from nightbridge.search_space.space import Space
from nightbridge.text import duration, one_line, percent

_RANKINGS = {
    "t2v": "each single caption ranks the videos",
    "v2t": "each video ranks all single captions, and its best own one counts",
    "v2mean": "each video ranks the videos' mean captions",
    "v2image": "each video ranks the videos' mean CLIP frames",
    "v2mix": "each video ranks the videos' mixes of 70% mean caption and 30% mean CLIP frame",
    "moment": "each sentence ranks the spans of its video",
}


def objective_meaning(objective: str) -> str:
    direction, kind = objective.split("_")[:2]
    score = {
        "mean": "the mean of Recall at 1, 5 and 10",
        "miou": "the first span's mean overlap (IoU) with the true one",
    }.get(kind, f"how often the true answer is in the top {kind.removeprefix('r')}")
    pools = f" in pools of {size}" if (size := pool_size(objective)) else ""
    return f"{_RANKINGS[direction]}{pools}, and the score is {score}"


def winner_rule(study: Study) -> str:
    finalists, folds = (study.settings["confirmation"][name] for name in ("finalists", "folds"))
    rule = "the trial with the best validation score."
    if finalists > 1:
        rule = (
            f"up to {finalists} leaders on validation, some of them from other families, are fitted again in "
            f"{folds}-fold cross-validation over the training and validation videos, and the best there wins."
        )
    return rule + (" It is then fitted on the training and validation videos." if study.registration.refit else "")


def budget_left(record: Record, started: int) -> str:
    budget = record.study.settings["budget"]
    left = duration(max(0, budget["time"] - record.elapsed()))
    if budget["trials"]:
        left += f" or {max(0, budget['trials'] - started)} trials, whichever ends first"
    is_shared = record.study.settings["llm"]["share"] != 1 or record.study.settings["baseline_share"] != 0
    return left + (", shared with a TPE optimiser" if is_shared else ", all of it yours")


def task_facts(study: Study, space: Space, best: Trial | None) -> dict[str, Any]:
    """What the template says of the task. `best` holds its metrics."""
    thresholds = []
    for name, needed in study.thresholds.items():
        reached = f" (the leader has {measure(name, best.metrics.get(name))})" if best else ""
        thresholds.append(f"{name} {measure(name, needed)}{reached}")
    references = study.reference_scores
    return {
        "objective_meaning": objective_meaning(study.objective),
        "families": [_about(family) for family in map(space.family, space.families) if family.is_built_in],
        "videos": study.facts["videos"],
        "shape": space.shape,
        "arrays": [f"{name} {steps} x {width}" for name, (steps, width) in space.shape.variants.items()],
        "encoders": one_line(json.dumps(study.facts["encoders"]), 600) if study.facts["encoders"] else None,
        "winner_rule": winner_rule(study),
        "thresholds": thresholds,
        "pool_note": study.pool_note,
        "references": [f"{system} {percent(found.get(study.objective))}" for system, found in references.items()],
    }


def _about(family: Family) -> str:
    return f"{family.name}{' (a network)' if family.is_network else ''}: {family.about}"


def changeable(space: Space) -> list[Parameter]:
    """Each declaration that leaves a choice, once. Families may give one name different values."""
    every = [space.parameters["family"], *(each for family in space.families for each in space.of_family(family))]
    distinct = {(each.name, type(each.default), each.choices, each.span): each for each in every if not each.is_fixed}
    return list(distinct.values()) or every[:1]


def parameter_lines(space: Space, *, explained: bool) -> list[str]:
    """All but the written families' own, and those of a part that the study has switched off."""
    names = {"family"}
    for family in map(space.family, space.families):
        own = () if family.is_built_in else {parameter.name for parameter in family.parameters}
        names |= {parameter.name for parameter in space.of_family(family.name) if parameter.name not in own}
    off = {name for name, each in space.parameters.items() if each.is_fixed and each.default == each.off}
    lines = []
    for name, parameter in space.parameters.items():
        needs = [need for need in parameter.needs if need in names - off]
        if name in names - off and (needs or not parameter.needs):
            default = "fixed" if parameter.is_fixed else spelled(parameter.default)
            parts = [f"{name} {parameter.describe()}", default, *_conditions(parameter, space)]
            parts += [f"if {' or '.join(needs)} > 0"] if needs else []
            lines.append("; ".join(parts) + (f": {parameter.about}" if explained and parameter.about else ""))
    return lines


def _conditions(parameter: Parameter, space: Space) -> list[str]:
    found = []
    for name, values in parameter.when.items():
        choices = [spelled(choice) for choice in space.parameters[name].choices]
        within = [choice for choice in choices if choice in map(spelled, values)]
        without = [choice for choice in choices if choice not in within]
        networks = [space.family(choice).is_network for choice in choices] if name == "family" else []
        if without and networks == [choice in within for choice in choices]:
            found.append("if a network")
        elif without and networks == [choice in without for choice in choices]:
            found.append("if not a network")
        elif without:
            is_short = len(within) <= len(without)
            found.append(f"if {name} {'|'.join(within)}" if is_short else f"if {name} not {'|'.join(without)}")
    return found
