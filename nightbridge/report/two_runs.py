"""`nightbridge compare RUN OTHER`: two winners side by side, from what each run recorded. It opens no test split."""

from pathlib import Path
from typing import Any

import numpy as np

from nightbridge.db.record import read_run
from nightbridge.db.rows import Trial
from nightbridge.errors import InputError
from nightbridge.evaluation.intervals import difference
from nightbridge.report.formatting import points, points_between, table, with_interval, wrapped
from nightbridge.report.overview import Overview
from nightbridge.report.result_text import model_name
from nightbridge.text import percent

Comparison = dict[str, Any]


def _side(view: Overview, winner: Trial, objective: str) -> dict[str, Any]:
    return {
        "run": str(view.run),
        "trial": winner.number,
        "model": model_name(winner),
        "config": winner.config,
        "trials": view.finished,
        "score": winner.metrics.get(objective),
        "pool": view.study.facts["videos"]["val"],
        "test": view.verdict["metrics"].get(objective) if view.verdict else None,
        "test_pool": view.study.facts["videos"]["test"],
    }


def _obstacle(first: Overview, second: Overview) -> str | None:
    """Why the winners' validation results cannot be paired."""
    if first.record.splits().get("val") != second.record.splits().get("val"):
        return "their validation videos differ, so their scores do not compare"
    if first.study.objective != second.study.objective:
        return f"one maximised {first.study.objective} and the other {second.study.objective}"
    ours, theirs = (view.record.tally(view.record.chosen().number) for view in (first, second))
    if ours is None or theirs is None:
        return "a winner from release 0.1.0 has no results by video"
    if not np.array_equal(ours.counts, theirs.counts):
        return "their validation videos have other captions or groups"
    return None


def compare(run: Path | str, other: Path | str) -> Comparison:
    """`difference` is the winner of `run` minus that of `other`, on validation; None where they cannot be paired."""
    with read_run(run) as first, read_run(other) as second:
        if first.study.registration.task != second.study.registration.task:
            raise InputError(f"{run} and {other} have different tasks, so their winners do not compare.")
        objective, views = first.study.objective, [Overview(first), Overview(second)]
        sides = [_side(view, view.record.chosen(), objective) for view in views]
        obstacle = _obstacle(*views)
        ours, theirs = first.tally(sides[0]["trial"]), second.tally(sides[1]["trial"])
        paired = difference(ours, theirs) if ours and theirs and not obstacle else None
        same_test = first.splits().get("test") == second.splits().get("test")
    return {
        "objective": objective,
        "split": "val",
        "runs": sides,
        "difference": paired,
        "unpaired_because": obstacle,
        "same_test_videos": same_test,
    }


def _finding(found: Comparison) -> str:
    first, second = (side["run"] for side in found["runs"])
    gap = found["difference"]
    if gap is None:
        return f"The winners cannot be compared in pairs: {found['unpaired_because']}."
    said = f"{first} minus {second}, paired on validation: {points_between(gap)} points."
    if gap["low"] <= 0 <= gap["high"]:
        return f"{said} The winners cannot be told apart."
    return f"{said} The winner of {first if gap['low'] > 0 else second} is ahead."


def comparison_lines(found: Comparison) -> list[str]:
    objective, sides = found["objective"], found["runs"]
    rows = [
        ["", *(side["run"] for side in sides)],
        ["winner", *(f"trial {side['trial']}" for side in sides)],
        ["model", *(side["model"] for side in sides)],
        ["trials", *(f"{side['trials']:,}" for side in sides)],
        ["validation videos", *(f"{side['pool']:,}" for side in sides)],
        [f"{objective}, validation", *(percent(side["score"]) for side in sides)],
        [f"{objective}, test", *(with_interval(objective, side["test"]) for side in sides)],
    ]
    notes = ["Both searches chose on validation, which flatters the one with more trials."]
    ours, theirs = (side["test"] for side in sides)
    if not ours or not theirs:
        notes.append("Only a recorded verdict gives a test score: this command opens no test split.")
    elif found["same_test_videos"]:
        notes.append(
            f"On the same test videos, the verdicts differ by {points(ours['value'] - theirs['value'])} points."
        )
    else:
        notes.append("The test videos differ, so the test scores do not compare.")
    return [*wrapped(_finding(found)), "", *table(rows), "", *wrapped(" ".join(notes))]
