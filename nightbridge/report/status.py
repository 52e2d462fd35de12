"""`nightbridge status`, and what `run` says when it ends."""

from dataclasses import asdict
from pathlib import Path
from typing import Any

from nightbridge.db.record import read_run
from nightbridge.report.formatting import wrapped
from nightbridge.report.overview import Overview, model_name, untrained
from nightbridge.report.table import entry
from nightbridge.report.verdict import verdict_of
from nightbridge.text import one_line

LABEL_WIDTH = 12


def status_data(view: Overview) -> dict[str, Any]:
    study, record = view.study, view.record
    return {
        "state": view.state,
        "alive": view.alive,
        "stop_reason": view.stop_reason,
        "stop_detail": view.launch.stop_detail if view.launch else None,
        "elapsed": record.elapsed(),
        "budget": study.settings["budget"],
        "trials": {"finished": view.finished, **view.counts},
        "objective": study.objective,
        "thresholds": study.thresholds,
        "best": entry(view, view.winner) if view.winner else None,
        "confirmed": view.confirmation is not None,
        "tied": view.tied,
        "references": study.reference_scores,
        "verdict": verdict_of(view.verdict) if view.verdict else None,
        "test_openings": len(view.openings),
        "spend": asdict(record.spend()),
        "llm": view.llm,
        "notes": view.notes,
        "next": view.next_command(),
    }


def status_lines(view: Overview) -> list[str]:
    winner, failure = view.winner, view.last_failure
    met = "met" if winner and view.study.met_by(winner) else "not met"
    said = [
        ("State", f"{view.state}. {'' if view.alive else view.why()}"),
        ("Progress", f"{view.trials_done()} in {view.time_used()}."),
        ("Failed", failure and f"trial {failure.number}, the latest: {one_line(failure.error)}"),
        ("Spend", view.llm and view.spent()),
        ("LLM", view.llm_turns()),
        ("", view.llm_trouble()),
        (
            "Best",
            winner and f"trial {winner.number}, {model_name(winner)}: {view.score_of(winner)}.{untrained(winner)}",
        ),
        ("" if winner else "Best", view.standing()),
        ("Against", view.against(winner)),
        ("Thresholds", view.wanted() + (f": {met} on validation." if winner else ".")),
        ("Verdict", view.judgement()),
        *(("Note", note) for note in view.notes),
    ]
    lines = [line for label, text in said if text for line in wrapped(str(text), label.ljust(LABEL_WIDTH))]
    return [*lines, "Next".ljust(LABEL_WIDTH) + view.next_command()]  # never wrapped, so that it can be pasted


def closing_lines(run: Path | str) -> list[str]:
    """Why the search stopped, its best result against the references, and the next command."""
    with read_run(run) as record:
        return status_lines(Overview(record))
