"""The study in words, for a prompt: its objective, data, parameters and rules."""

import json
from typing import Any

from nightbridge.db.record import Record
from nightbridge.db.rows import Study, Trial
from nightbridge.evaluation.metrics import POOLED, SMALL_POOL
from nightbridge.llm.prompts.evidence import measure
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
    direction, _, kind = objective.removesuffix(POOLED).partition("_")
    score = {
        "mean": "the mean of Recall at 1, 5 and 10",
        "miou": "the first span's mean overlap (IoU) with the true one",
    }.get(kind, f"how often the true answer is in the top {kind.removeprefix('r')}")
    pools = f" in pools of {SMALL_POOL}" if objective.endswith(POOLED) else ""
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
        "videos": study.facts["videos"],
        "shape": space.shape,
        "arrays": [f"{name} {steps} x {width}" for name, (steps, width) in space.shape.variants.items()],
        "encoders": one_line(json.dumps(study.facts["encoders"]), 600) if study.facts["encoders"] else None,
        "winner_rule": winner_rule(study),
        "thresholds": thresholds,
        "pool_note": study.pool_note,
        "references": [f"{system} {percent(found.get(study.objective))}" for system, found in references.items()],
    }


def free_parameters(space: Space) -> list[Parameter]:
    names = {"family", *(parameter.name for family in space.families for parameter in space.of_family(family))}
    return [parameter for name, parameter in space.parameters.items() if name in names]


def parameter_line(parameter: Parameter, space: Space, *, explained: bool) -> str:
    parts = [f"{parameter.name} {parameter.describe()}", "fixed" if parameter.is_fixed else spelled(parameter.default)]
    for name, values in parameter.when.items():
        choices = space.parameters[name].choices
        within = [spelled(choice) for choice in choices if choice in values]
        without = [spelled(choice) for choice in choices if choice not in values]
        if without:
            parts.append(
                f"if {name} " + ("|".join(within) if len(within) <= len(without) else f"not {'|'.join(without)}")
            )
    return "; ".join(parts) + (f": {parameter.about}" if explained and parameter.about else "")
