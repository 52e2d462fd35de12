"""The prompt, rebuilt from the database for each call and cut to a size that the number of trials does not change.

It holds validation results and estimated work, never clock times, so the same history gives the same prompt.
"""

import random
from collections.abc import Container, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from heapq import nlargest
from pathlib import Path
from typing import Any

import numpy as np
from jinja2 import Environment, FileSystemLoader, StrictUndefined
from sqlalchemy import select

from nightbridge.db import schema
from nightbridge.db.record import Record
from nightbridge.db.rows import FINISHED, Trial
from nightbridge.evaluation.importance import importance
from nightbridge.evaluation.metrics import is_fraction
from nightbridge.llm import parser as replies
from nightbridge.llm.backends.interface import estimate_tokens
from nightbridge.llm.sizes import LOCAL_PROMPT
from nightbridge.search_space.parameter import Config, Parameter, spelled
from nightbridge.search_space.space import Space, summary
from nightbridge.study.llm_settings import LLM
from nightbridge.text import one_line, percent

CURVE_POINTS, GRID_POINTS = 5, 11
IMPORTANCE_TRIALS = 500
# Rows differ in length. Past this many trials a long row's room stays free, so that later prompts are never longer.
_YOUNG, _ROW_SHARE = 100, 0.1


@dataclass(frozen=True)
class _Detail:
    best: int = 5
    latest: int = 20
    failures: int = 3
    own: int = 6
    rejected: int = 3
    suggestion: bool = True
    explained: bool = True  # what parameters and diagnostics mean
    whole_space: bool = True  # or only the parameters of the best trial
    parameters: int = 30  # of those


def _shrinking(tokens: int) -> Iterator[_Detail]:
    """From the fullest prompt to the barest, giving up first what is missed least."""
    is_roomy = tokens > LOCAL_PROMPT  # less is for a small model, which needs the narrow form even where more would fit
    yield (detail := _Detail(explained=is_roomy, whole_space=is_roomy))
    steps: Sequence[tuple[str, int]] = (
        *(("latest", 4), ("own", 3), ("failures", 1), ("best", 3), ("latest", 2), ("best", 2), ("explained", 0)),
        *(("whole_space", 0), ("own", 0), ("latest", 0), ("failures", 0), ("parameters", 10), ("rejected", 1)),
        *(("best", 1), ("suggestion", 0), ("parameters", 2)),
    )
    for name, least in steps:
        while getattr(detail, name) > least:
            yield (detail := replace(detail, **{name: getattr(detail, name) - 1}))


def is_visible(trial: Trial, settings: LLM) -> bool:
    return not settings.blind or trial.arm == "agent" or trial.source == "default"


def _measure(name: str, value: float | None) -> str:
    return percent(value) if is_fraction(name) or value is None else f"{value:.2f}"


def _against(config: Config, best: Trial | None) -> str:
    base = best.config if best else {}
    return summary({name: value for name, value in config.items() if base.get(name) != value})


def _other_values(parameter: Parameter, config: Config) -> Parameter:
    """A list without the present value. A tiny model would copy that one, or write a number that never ends."""
    values = parameter.choices
    if parameter.span:
        grid = (np.geomspace if parameter.log else np.linspace)(*parameter.span, GRID_POINTS)
        values = tuple(dict.fromkeys(parameter.nearest(float(value)) for value in grid))
    others = tuple(value for value in values if value != config.get(parameter.name))
    return replace(parameter, choices=others or values, span=None)


class Prompter:
    def __init__(self, settings: LLM, record: Record, space: Space, trials: Mapping[int, Trial]) -> None:
        self._settings, self._record, self._space, self._trials = settings, record, space, trials
        loader = FileSystemLoader(Path(__file__).parent)
        environment = Environment(loader=loader, undefined=StrictUndefined, trim_blocks=True, autoescape=False)
        environment.filters["spelled"] = spelled
        self._template = environment.get_template("prompt.jinja", globals={"condition": self._condition})

    def write(
        self, tokens: int, count: int, suggestion: Config | None, rejected: Sequence[replies.Proposal] = ()
    ) -> tuple[str, dict[str, Any]]:
        """The fullest prompt within `tokens`, or else the barest, and the schema of its reply."""
        trials = [t for t in self._trials.values() if t.status in FINISHED and is_visible(t, self._settings)]
        if len(trials) > _YOUNG:
            tokens -= round(_ROW_SHARE * tokens)
        complete = (trial for trial in trials if trial.status == "complete")
        leaders = nlargest(_Detail.best, complete, key=lambda trial: (trial.score, -trial.number))
        best = self._record.trial(leaders[0].number) if leaders else None
        others = [trial for trial in trials[: -_Detail.latest - 1 : -1] if trial not in leaders]
        shown = {
            "best": leaders,
            "latest": [trial for trial in others if trial.status != "failed"],
            "failures": [trial for trial in reversed(trials) if trial.status == "failed"][: _Detail.failures],
        }
        lists = {name: [self._row(trial.number, best) for trial in listed] for name, listed in shown.items()}
        lists["own"] = self._own()
        lists["rejected"] = [f'- "{one_line(p.hypothesis or "", 40)}": {one_line(p.reason, 200)}' for p in rejected]
        facts = self._facts(trials, best)
        everything = self._free({"family", *(p.name for f in self._space.families for p in self._space.of_family(f))})
        near = self._near(best, facts["important"], len(trials)) if best else everything
        for detail in _shrinking(tokens):
            parameters = everything if detail.whole_space else near[: detail.parameters]
            rows = {name: listed[: getattr(detail, name)] for name, listed in lists.items()}
            if best:
                names = best.config if detail.whole_space else {"family", *(each.name for each in parameters)}
                rows["best"][0] += summary({name: value for name, value in best.config.items() if name in names})
            text = self._template.render(
                **facts,
                **rows,
                count=count,
                parameters=parameters,
                explained=detail.explained,
                conditions=detail.whole_space,
                suggestion=_against(suggestion, best) if suggestion and detail.suggestion else None,
            )
            if estimate_tokens(text) <= tokens:
                break
        if detail.whole_space or best is None:
            bases = [trial.number for name, listed in shown.items() for trial in listed[: getattr(detail, name)]]
            return text, replies.schema(parameters, [*bases, None], count, terse=False)
        changed = [_other_values(parameter, best.config) for parameter in parameters]
        return text, replies.schema(changed, [best.number], count, terse=True)

    def _free(self, names: Container[str]) -> list[Parameter]:
        known = self._space.parameters
        return [known[name] for name in known if name in names and not known[name].is_fixed] or [known["family"]]

    def _near(self, best: Trial, important: list[str], seed: int) -> list[Parameter]:
        """The best trial's parameters: a few that matter, then the rest in an order that changes from call to call."""
        free = self._free(best.config)
        random.Random(seed).shuffle(free)
        return sorted(free, key=lambda parameter: parameter.name not in important[:2])

    def _condition(self, parameter: Parameter) -> str:
        parts = []
        for name, values in parameter.when.items():
            choices = self._space.parameters[name].choices
            within, without = ([str(c) for c in choices if (c in values) == side] for side in (True, False))
            if without:
                shorter = "|".join(within) if len(within) <= len(without) else f"not {'|'.join(without)}"
                parts.append(f"; if {name} {shorter}")
        return "".join(parts)

    def _facts(self, trials: list[Trial], best: Trial | None) -> dict[str, Any]:
        study = self._record.study
        scored = [(trial.config, trial.score) for trial in trials[-IMPORTANCE_TRIALS:] if trial.score is not None]
        shares = importance([config for config, _ in scored], [score for _, score in scored])
        thresholds = []
        for name, needed in study.thresholds.items():
            value = best.metrics.get(name) if best else None
            gap = "" if value is None else f", best is {_measure(name, abs(value - needed))} "
            side = "" if value is None else "above" if value >= needed else "short"
            thresholds.append(f"{name} {_measure(name, needed)}{gap}{side}")
        scores = study.reference_scores
        return {
            "task": study.registration.task,
            "objective": study.objective,
            "videos": study.facts["videos"],
            "fused": self._space.shape.fused,
            "notes": one_line(self._settings.notes, 2000),
            "thresholds": thresholds,
            "pool_note": study.pool_note,
            "references": [f"{system} {percent(found.get(study.objective))}" for system, found in scores.items()],
            "finished": len(trials),
            "important": [name for name, share in shares.items() if share > 0][:6],
            "base": best.number if best else None,
        }

    def _row(self, number: int, best: Trial | None) -> str:
        """Its results, and what differs from the best."""
        trial = self._record.trial(number)
        config = _against(trial.config, best)
        if trial.score is None:
            return f"#{number} ({one_line(trial.error, 100)}): {config}"
        found = trial.metrics
        parts = [percent(trial.score), *(["pruned"] if trial.status == "pruned" else []), f"work {trial.work:.2g}"]
        if (train := found.get("train_score")) is not None:
            parts.append(f"gap {100 * (train - trial.score):.0f}")
        names = [name for name in ("hubness", "collapse") if found.get(name) is not None]
        parts += [f"{name} {_measure(name, found[name])}" for name in names]
        curve = [point["score"] for point in self._record.curve(number)]
        if len(curve) > 1:
            points = sorted({round(i * (len(curve) - 1) / (CURVE_POINTS - 1)) for i in range(CURVE_POINTS)})
            parts.append("curve " + ">".join(f"{100 * curve[i]:.0f}" for i in points))
        return f"#{number} {' '.join(parts)}: {config}"

    def _own(self) -> list[str]:
        proposals, trials = schema.proposals.c, schema.trials.c
        query = (
            select(proposals.hypothesis, proposals.predicted, trials.number, trials.score, trials.status)
            .join_from(schema.proposals, schema.trials, trials.proposal == proposals.id)
            .where(proposals.source == "llm")
            .order_by(proposals.id.desc())
            .limit(_Detail.own)
        )
        return [
            f'#{row.number} "{one_line(row.hypothesis, 70)}" predicted {percent(row.predicted)}, '
            + (row.status if row.score is None else f"scored {percent(row.score)}")
            for row in self._record.fetch(query)
        ]
