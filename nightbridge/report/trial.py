"""`nightbridge show`: one trial in full."""

import math
from typing import Any

from sqlalchemy import Row

from nightbridge.db.rows import Trial
from nightbridge.evaluation.metrics import CUTOFFS, DIRECTIONS, POOLED
from nightbridge.report import result_text
from nightbridge.report.formatting import amount, number, table, wrapped
from nightbridge.report.overview import Overview
from nightbridge.report.table import entry
from nightbridge.search_space.space import summary
from nightbridge.text import duration, one_line

LONGEST_TEXT = 4000
SHOWN_EPOCHS = 60
KINDS = (*(f"r{k}" for k in CUTOFFS), "mean", "median_rank", "mean_rank")


def setting(trial: Trial) -> str:
    said = f"Source {trial.source}, arm {trial.arm}, seed {trial.seed}, {duration(trial.seconds)}"
    if trial.ended and trial.ended != trial.status:
        said += f", ended by: {trial.ended}"
    return f"{said}.{result_text.untrained(trial)}"


def reasoning(objective: str, proposal: Row[Any] | None) -> str:
    if proposal is None:
        return ""
    guess = "" if proposal.predicted is None else f" (Predicted {objective}: {amount(objective, proposal.predicted)}.)"
    return (one_line(proposal.hypothesis or "", LONGEST_TEXT) + guess).strip()


def trial_data(view: Overview, trial: Trial) -> dict[str, Any]:
    proposal = view.record.proposal(trial)
    return entry(view, trial) | {
        "seed": trial.seed,
        "ended": trial.ended,
        "curve": view.record.curve(trial.number),
        "hypothesis": proposal.hypothesis if proposal else None,
        "predicted": proposal.predicted if proposal else None,
    }


def _curve_lines(objective: str, curve: list[dict[str, Any]], best_epoch: int | None) -> list[str]:
    step = math.ceil(len(curve) / SHOWN_EPOCHS)
    rows = [["epoch", "loss", objective, ""]]
    for place, point in enumerate(curve, 1):
        is_best = point["epoch"] == best_epoch
        if is_best or place % step == 0 or place == len(curve):
            loss = "-" if point["loss"] is None else f"{point['loss']:.4g}"
            rows.append([str(point["epoch"]), loss, number(objective, point["score"]), "best" if is_best else ""])
    return table(rows)


def _measure_lines(metrics: dict[str, float | None]) -> list[str]:
    """Recall and rank as a table by direction, then the rest."""
    rest, rows = dict(metrics), []
    for suffix in ("", POOLED):
        for direction in DIRECTIONS:
            names = [f"{direction}_{kind}{suffix}" for kind in KINDS]
            if names[0] in rest:
                rows.append([f"  {direction}{suffix}", *(number(name, rest.pop(name, None)) for name in names)])
    others = ", ".join(f"{name}={amount(name, value)}" for name, value in rest.items())
    return [*(table([["  Recall in per cent", *KINDS], *rows]) if rows else []), *wrapped(others, "  ")]


def trial_lines(view: Overview, trial: Trial) -> list[str]:
    data, objective = trial_data(view, trial), view.study.objective
    lines = wrapped(f"Trial {trial.number}, {result_text.model_name(trial)}: {view.status_of(trial)}")
    lines += wrapped(setting(trial))
    if trial.score is not None:
        met = "meets" if data["meets_thresholds"] else "does not meet"
        lines += wrapped(
            f"{result_text.score_of(view, trial)}. It {met} the thresholds there ({result_text.thresholds(view)})."
        )
        lines += wrapped(result_text.against(view, trial) or "", "Against ")
        lines += [line for note in view.notes for line in wrapped(note)]
    if data["winner"] or data["tied_with_winner"]:
        lines += wrapped(result_text.standing(view))
    why = reasoning(objective, view.record.proposal(trial))
    sections = {
        "Error": one_line(trial.error or "", LONGEST_TEXT),
        "The LLM's reasoning" if trial.source == "llm" else "Reasoning": why,
        "Configuration": summary(trial.config),
    }
    for title, text in sections.items():
        if text:
            lines += ["", title, *wrapped(text, "  ")]
    if trial.metrics:
        lines += ["", "Measures on validation", *_measure_lines(trial.metrics)]
    if len(data["curve"]) > 1:
        lines += ["", "Curve", *(f"  {line}" for line in _curve_lines(objective, data["curve"], trial.best_epoch))]
    return lines
