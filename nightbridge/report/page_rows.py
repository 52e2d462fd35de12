"""The leaderboard as the page's script reads it: every trial's true values, and what each field is."""

from collections.abc import Sequence
from typing import Any

from nightbridge.db.rows import Trial
from nightbridge.report import queries, result_text
from nightbridge.report.filters import NUMBER_FIELDS, WORD_FIELDS, is_share
from nightbridge.report.formatting import decimals
from nightbridge.report.overview import Overview
from nightbridge.report.table import smaller_is_better
from nightbridge.report.trial import LONGEST_TEXT, effect_text, measured_effect, reasoning, setting
from nightbridge.text import duration, one_line

MAX_POINTS = 100  # of one curve


def _drawn(curve: Sequence[queries.CurvePoint], best_epoch: int | None) -> list[queries.CurvePoint]:
    """A long curve is thinned, but keeps its ends and its best epoch."""
    step, points = len(curve) // MAX_POINTS + 1, []
    for place, (epoch, loss, score) in enumerate(curve):
        if place % step == 0 or epoch in (best_epoch, curve[-1][0]):
            points.append((epoch, None if loss is None else float(f"{loss:.4g}"), round(100 * score, 2)))
    return points


def _fields(view: Overview, rows: Sequence[dict[str, Any]]) -> list[dict[str, Any]]:
    """The names that `--where` knows. A word that `isClosed` may only be tested for one of its choices."""

    def numeric(name: str) -> dict[str, Any]:
        kind = "share" if is_share(view, name) else "number"
        return {"name": name, "kind": kind, "ascending": smaller_is_better(name)}

    fields = [numeric(name) for name in NUMBER_FIELDS]
    for name in WORD_FIELDS:
        fields.append({"name": name, "kind": "word", "ascending": True, "choices": sorted({row[name] for row in rows})})
    for name, parameter in view.parameters.items():
        field = {"name": name, "kind": "number", "ascending": True, "isParameter": True}
        if isinstance(parameter.default, bool):
            field["kind"] = "flag"
        elif isinstance(parameter.default, str):
            tried = [row["config"][name] for row in rows if name in row["config"]]
            choices = list(dict.fromkeys(map(str, [*parameter.choices, *tried])))
            field |= {"kind": "word", "choices": choices, "isClosed": name != "variant"}
        fields.append(field)
    for place, name in enumerate(view.all_metrics):
        fields.append(numeric(name) | {"place": place, "digits": decimals(name)})
    return fields


def board_data(view: Overview, trials: Sequence[Trial]) -> dict[str, Any]:
    curves, proposals = queries.curves_by_trial(view.record), queries.proposals_by_id(view.record)

    def row(trial: Trial) -> dict[str, Any]:
        return {
            "trial": trial.number,
            "title": f"{trial.number} {result_text.mark(view, trial).replace('*', '★')}".strip(),
            "status": view.status_of(trial),
            "arm": trial.arm,
            "source": trial.source,
            "label": result_text.family_label(trial),
            "meets": view.study.met_by(trial),
            "score": trial.score,
            "seconds": trial.seconds,
            "time": duration(trial.seconds),
            "about": setting(trial),
            "config": trial.config,
            "metrics": [trial.metrics.get(name) for name in view.all_metrics],
            "reasoning": reasoning(view.study.objective, proposals.get(trial.proposal)),
            "effect": effect_text(measured_effect(view, trial, proposals.get(trial.proposal))),
            "error": one_line(trial.error or "", LONGEST_TEXT),
            "best": trial.best_epoch,
            "curve": _drawn(curves.get(trial.number, []), trial.best_epoch),
        }

    rows = [row(trial) for trial in trials]
    return {
        "objective": view.study.objective,
        "winner": view.winner.number if view.winner else None,
        "fields": _fields(view, rows),
        "shown": view.shown_metrics,
        "references": [
            {"system": system, "metrics": [scores.get(name) for name in view.all_metrics]}
            for system, scores in view.study.reference_scores.items()
        ],
        "trials": rows,
    }
