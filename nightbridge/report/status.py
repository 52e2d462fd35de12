"""`nightbridge status`, and what `run` says when it ends."""

from dataclasses import asdict
from pathlib import Path
from typing import Any

from nightbridge.db.record import read_run
from nightbridge.db.rows import Trial
from nightbridge.evaluation.judge import verdict_of
from nightbridge.report import ablation, result_text, search_text
from nightbridge.report.formatting import wrapped
from nightbridge.report.overview import Overview
from nightbridge.report.table import entry
from nightbridge.text import one_line

LABEL_WIDTH = 12


def status_data(view: Overview) -> dict[str, Any]:
    study, record = view.study, view.record
    return {
        "state": view.state,
        "alive": view.alive,
        "stop_reason": view.stop_reason,
        "stop_detail": view.launch.stop_detail if view.launch else None,
        "devices": view.devices,
        "elapsed": record.elapsed(),
        "budget": study.settings["budget"],
        "trials": {"finished": view.finished, **view.counts},
        "objective": study.objective,
        "thresholds": study.thresholds,
        "best": entry(view, view.winner) if view.winner else None,
        "confirmed": view.confirmation is not None,
        "tied": view.tied,
        "ablations": view.ablations,
        "references": study.reference_scores,
        "verdict": verdict_of(view.verdict) if view.verdict else None,
        "test_openings": view.openings,
        "spend": asdict(record.spend()),
        "llm": asdict(view.llm) if view.llm else None,
        "notes": view.notes,
        "next": search_text.next_command(view),
    }


def _best(view: Overview, winner: Trial) -> str:
    name, score = result_text.model_name(winner), result_text.score_of(view, winner)
    return f"trial {winner.number}, {name}: {score}.{result_text.untrained(winner)}"


def status_lines(view: Overview) -> list[str]:
    winner, failure = view.winner, view.last_failure
    met = "met" if winner and view.study.met_by(winner) else "not met"
    said = [
        ("State", f"{view.state}. {'' if view.alive else search_text.why_stopped(view)}"),
        ("Progress", f"{search_text.trials_done(view)} in {search_text.time_used(view)}."),
        ("Device", search_text.devices(view)),
        ("Failed", failure and f"trial {failure.number}, the latest: {one_line(failure.error)}"),
        ("Spend", view.llm and search_text.spent(view)),
        ("LLM", search_text.llm_turns(view)),
        ("", search_text.llm_trouble(view)),
        *(("Invalid", reason) for reason in search_text.invalid_reasons(view)),
        ("Best", winner and _best(view, winner)),
        ("" if winner else "Best", result_text.standing(view)),
        ("Against", result_text.against(view, winner)),
        ("Parts", "parts" in view.ablations and ablation.worth(view.ablations["parts"])),
        ("More videos", "curve" in view.ablations and ablation.twice(view.ablations["curve"])),
        ("Thresholds", result_text.thresholds(view) + (f": {met} on validation." if winner else ".")),
        ("Verdict", result_text.judgement(view)),
        *(("Note", note) for note in view.notes),
    ]
    lines = [line for label, text in said if text for line in wrapped(str(text), label.ljust(LABEL_WIDTH))]
    unwrapped = "Next".ljust(LABEL_WIDTH) + search_text.next_command(view)  # so that it can be pasted
    return [*lines, unwrapped]


def closing_lines(run: Path | str) -> list[str]:
    """Why the search stopped, its best result against the references, and the next command."""
    with read_run(run) as record:
        return status_lines(Overview(record))
