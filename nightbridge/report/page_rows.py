"""Every trial as the page's script reads it. Figures are written here, so the page and the terminal round alike."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from sqlalchemy import select

from nightbridge.db import schema
from nightbridge.db.rows import Trial
from nightbridge.report.formatting import number
from nightbridge.report.leaderboard import mark
from nightbridge.report.overview import Overview
from nightbridge.report.table import measure_names, smaller_is_better, status_of
from nightbridge.report.trial import LONGEST_TEXT, reasoning, setting
from nightbridge.search_space.space import summary
from nightbridge.text import duration, one_line

MAX_POINTS = 100  # of one curve
Point = tuple[int, float | None, float]  # epoch, loss, score


def curves_of(view: Overview) -> dict[int, list[Point]]:
    found, curves = defaultdict(list), schema.curves
    rows: Sequence[Any] = view.record.fetch(select(curves).order_by(*curves.primary_key))
    for trial, epoch, loss, score in rows:
        found[trial].append((epoch, loss, score))
    return found


def _drawn(curve: Sequence[Point], best: int | None) -> list[Point]:
    """A long curve is thinned, but keeps its ends and its best epoch."""
    return [
        (epoch, loss and float(f"{loss:.4g}"), round(100 * score, 2))
        for place, (epoch, loss, score) in enumerate(curve)
        if place % (len(curve) // MAX_POINTS + 1) == 0 or epoch in (best, curve[-1][0])
    ]


def board_data(view: Overview, trials: Sequence[Trial]) -> dict[str, Any]:
    names, objective, curves = measure_names(view), view.study.objective, curves_of(view)
    proposals = {row.id: row for row in view.record.rows(schema.proposals)}

    def row(trial: Trial) -> dict[str, Any]:
        return {
            "trial": trial.number,
            "mark": mark(view, trial),
            "status": status_of(view, trial),
            "arm": trial.arm,
            "source": trial.source,
            "family": trial.config.get("family"),
            "variant": trial.config.get("variant"),
            "meets": view.study.met_by(trial),
            "seconds": round(trial.seconds, 3),
            "time": duration(trial.seconds),
            "about": setting(trial),
            "config": summary(trial.config),
            "scores": [number(name, trial.metrics.get(name)) for name in names],
            "reasoning": reasoning(objective, proposals.get(trial.proposal)),
            "error": one_line(trial.error or "", LONGEST_TEXT),
            "best": trial.best_epoch,
            "curve": _drawn(curves.get(trial.number, []), trial.best_epoch),
        }

    return {
        "objective": objective,
        "measures": names,
        "shown": view.measures,
        "ascending": [name for name in [*names, "seconds", "trial"] if smaller_is_better(name)],
        "references": [
            [system, [number(name, scores.get(name)) for name in names]]
            for system, scores in view.study.reference_scores.items()
        ],
        "trials": [row(trial) for trial in trials],
    }
