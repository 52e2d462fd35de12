"""`nightbridge show`: one trial in full."""

import math
from typing import Any

from sqlalchemy import Row

from nightbridge.db.rows import Trial
from nightbridge.evaluation.intervals import difference
from nightbridge.evaluation.metrics import CUTOFFS, DIRECTIONS, pool_size
from nightbridge.llm.lineage import Lineage, lineage
from nightbridge.report import result_text
from nightbridge.report.formatting import amount, number, points_between, table, wrapped
from nightbridge.report.overview import Overview
from nightbridge.report.table import entry
from nightbridge.search_space.space import summary
from nightbridge.text import duration, one_line, printable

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


def measured_effect(view: Overview, trial: Trial, proposal: Row[Any] | None) -> dict[str, Any] | None:
    """A proposal's paired difference on validation from the trial that it started from."""
    if proposal is None or proposal.base is None:
        return None
    own, base = view.record.tally(trial.number), view.record.tally(proposal.base)
    return {"base": proposal.base, **difference(own, base)} if own and base else None


def effect_text(effect: dict[str, Any] | None) -> str:
    if not effect:
        return ""
    return f"{points_between(effect)} points on validation against trial {effect['base']}, from which it started."


def written_family(view: Overview, trial: Trial) -> Lineage | None:
    """The very version that the trial ran; None for a built-in family."""
    version = trial.config.get("version")
    return None if version is None else lineage(view.record, trial.config["family"], str(version))


def _family_data(family: Lineage | None) -> dict[str, Any] | None:
    keys = ("name", "version", "author", "parent", "hypothesis", "source", "diff")
    return {key: getattr(family, key) for key in keys} if family else None


def _family_lines(family: Lineage) -> list[str]:
    about = f"{result_text.authorship(family)} {one_line(family.hypothesis or '', LONGEST_TEXT)}"
    lines = ["", "Family", *wrapped(about, "  ")]
    for title, code in ((f"What changed from {family.parent}", family.diff), ("Source", family.source)):
        if code:
            lines += ["", printable(title), *(f"  {printable(line)}".rstrip() for line in code.splitlines())]
    return lines


def trial_data(view: Overview, trial: Trial) -> dict[str, Any]:
    proposal = view.record.proposal(trial)
    return entry(view, trial) | {
        "seed": trial.seed,
        "ended": trial.ended,
        "curve": view.record.curve(trial.number),
        "hypothesis": proposal.hypothesis if proposal else None,
        "predicted": proposal.predicted if proposal else None,
        "written_family": _family_data(written_family(view, trial)),
        "effect": measured_effect(view, trial, proposal),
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


def _metric_lines(metrics: dict[str, float | None]) -> list[str]:
    """Recall and rank as a table by direction, then the rest."""
    rest, rows = dict(metrics), []
    sizes = sorted({size for name in metrics if (size := pool_size(name))})
    for suffix in ["", *(f"_pool{size}" for size in sizes)]:
        for direction in DIRECTIONS:
            names = [f"{direction}_{kind}{suffix}" for kind in KINDS]
            if any(name in rest for name in names):
                rows.append([f"  {direction}{suffix}", *(number(name, rest.pop(name, None)) for name in names)])
    others = ", ".join(f"{name}={amount(name, value)}" for name, value in rest.items())
    return [*(table([["  Recall in per cent", *KINDS], *rows]) if rows else []), *wrapped(others, "  ")]


def trial_lines(view: Overview, trial: Trial) -> list[str]:
    data, objective = trial_data(view, trial), view.study.objective
    lines = wrapped(f"Trial {trial.number}, {result_text.model_name(trial)}: {view.status_of(trial)}")
    lines += wrapped(setting(trial))
    if trial.score is not None:
        met = "meets" if data["meets_thresholds"] else "does not meet"
        wanted = result_text.thresholds(view)
        lines += wrapped(f"{result_text.score_of(view, trial)}. It {met} the thresholds on validation ({wanted}).")
        lines += wrapped(result_text.against(view, trial) or "", "Against ")
        lines += [line for note in view.notes for line in wrapped(note)]
    if data["winner"] or data["tied_with_winner"]:
        lines += wrapped(result_text.standing(view))
    why = reasoning(objective, view.record.proposal(trial))
    sections = {
        "Error": one_line(trial.error or "", LONGEST_TEXT),
        "The LLM's reasoning" if trial.source == "llm" else "Reasoning": why,
        "Measured": effect_text(data["effect"]),
        "Configuration": summary(trial.config),
    }
    for title, text in sections.items():
        if text:
            lines += ["", title, *wrapped(text, "  ")]
    if trial.metrics:
        lines += ["", "Metrics on validation", *_metric_lines(trial.metrics)]
    if len(data["curve"]) > 1:
        lines += ["", "Curve", *(f"  {line}" for line in _curve_lines(objective, data["curve"], trial.best_epoch))]
    if family := written_family(view, trial):
        lines += _family_lines(family)
    return lines
