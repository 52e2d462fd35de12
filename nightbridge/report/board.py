"""Every trial as the page's script reads it. Figures are written here, so the page and the terminal round alike."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from sqlalchemy import select

from nightbridge.db import schema
from nightbridge.db.rows import Trial
from nightbridge.report.leaderboard import mark
from nightbridge.report.overview import Overview
from nightbridge.report.table import measure_names, smaller_is_better, status_of
from nightbridge.report.trial import LONGEST_TEXT, reasoning, setting
from nightbridge.report.words import number
from nightbridge.search_space.space import summary
from nightbridge.text import duration, one_line

MAX_POINTS = 100  # of one curve


def _curves(view: Overview) -> dict[int, list[list[Any]]]:
    """Each trial's epoch, loss and score in per cent."""
    found, curves = defaultdict(list), schema.curves
    for trial, epoch, loss, score in view.record.fetch(select(curves).order_by(*curves.primary_key)):
        found[trial].append([epoch, loss and float(f"{loss:.4g}"), round(100 * score, 2)])
    return found


def board_data(view: Overview, trials: Sequence[Trial]) -> dict[str, Any]:
    names, objective, curves = measure_names(view), view.study.objective, _curves(view)
    proposals = {row.id: row for row in view.record.rows(schema.proposals)}

    def row(trial: Trial) -> dict[str, Any]:
        curve = curves.get(trial.number, [])
        step = max(1, -(-len(curve) // MAX_POINTS))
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
            "curve": [
                p for i, p in enumerate(curve) if i % step == 0 or i == len(curve) - 1 or p[0] == trial.best_epoch
            ],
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
