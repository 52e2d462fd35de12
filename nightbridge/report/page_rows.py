"""Every trial as the page's script reads it. Figures are written here, so the page and the terminal round alike."""

from collections.abc import Sequence
from typing import Any

from nightbridge.db.rows import Trial
from nightbridge.report import queries, result_text
from nightbridge.report.formatting import number
from nightbridge.report.overview import Overview
from nightbridge.report.table import smaller_is_better
from nightbridge.report.trial import LONGEST_TEXT, reasoning, setting
from nightbridge.search_space.space import summary
from nightbridge.text import duration, one_line

MAX_POINTS = 100  # of one curve


def _drawn(curve: Sequence[queries.CurvePoint], best: int | None) -> list[queries.CurvePoint]:
    """A long curve is thinned, but keeps its ends and its best epoch."""
    return [
        (epoch, loss and float(f"{loss:.4g}"), round(100 * score, 2))
        for place, (epoch, loss, score) in enumerate(curve)
        if place % (len(curve) // MAX_POINTS + 1) == 0 or epoch in (best, curve[-1][0])
    ]


def board_data(view: Overview, trials: Sequence[Trial]) -> dict[str, Any]:
    names, objective, curves = view.all_metrics, view.study.objective, queries.curves_by_trial(view.record)
    proposals = queries.proposals_by_id(view.record)

    def row(trial: Trial) -> dict[str, Any]:
        return {
            "trial": trial.number,
            "mark": result_text.mark(view, trial),
            "status": view.status_of(trial),
            "arm": trial.arm,
            "source": trial.source,
            "family": result_text.family_label(trial),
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
        "shown": view.shown_metrics,
        "ascending": [name for name in [*names, "seconds", "trial"] if smaller_is_better(name)],
        "references": [
            [system, [number(name, scores.get(name)) for name in names]]
            for system, scores in view.study.reference_scores.items()
        ],
        "trials": [row(trial) for trial in trials],
    }
