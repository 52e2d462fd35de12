"""A blind race between the agent arm and the baseline, over several seeds."""

from pathlib import Path
from typing import Any

from nightbridge.api.runs import PLANNED_ENDS, Study, read, run
from nightbridge.db.record import read_run
from nightbridge.errors import InputError
from nightbridge.evaluation.intervals import mean_of_runs
from nightbridge.report.arms import compare
from nightbridge.report.formatting import points, points_between, table
from nightbridge.report.overview import Overview
from nightbridge.text import percent


def race(
    study: Study, dir: Path | str, *, seeds: int = 5, time: str | float | None = None, **options: Any
) -> dict[str, Any]:
    """One run for each seed, which share the study's time and the LLM's allowance. `options` are those of `run`."""
    settings = read(study)
    if settings.llm is None or seeds < 2:
        raise InputError("A race needs an LLM in the study file, and at least two seeds.")
    allowance = {"max_usd": settings.llm.max_usd / seeds, "max_tokens": max(1, settings.llm.max_tokens // seeds)}
    fair = {"llm": settings.llm.model_dump() | allowance | {"blind": True}, "baseline_share": None}
    rows = []
    for seed in range(settings.seed, settings.seed + seeds):
        keys = settings.model_dump() | fair | {"seed": seed, "confirmation": {"finalists": 0}, "refit": False}
        outcome = run(
            keys, Path(dir, f"seed-{seed}"), time=time or settings.budget.time / seeds, until="spent", **options
        )
        with read_run(outcome.path) as record:
            found = compare(Overview(record))
        bests = {arm: found["arms"].get(arm, {}).get("best_at_equal_seconds") for arm in ("agent", "baseline")}
        if outcome.reason not in PLANNED_ENDS:
            raise InputError(f"The race stopped in {outcome.path} ({outcome.reason}). The same command carries it on.")
        if None in bests.values():
            raise InputError(f"An arm has no trial of its own in {outcome.path}. Give each run a larger budget.")
        rows.append({"seed": seed, **bests, "llm_trials": found["llm_trials"]})
    gap = mean_of_runs([row["agent"] - row["baseline"] for row in rows])
    winner = "agent" if gap["low"] > 0 else "baseline" if gap["high"] < 0 else None
    return {"objective": found["objective"], "runs": rows, "difference": gap, "winner": winner}


def race_lines(result: dict[str, Any]) -> list[str]:
    rows = [["seed", "agent", "baseline", "difference", "LLM trials"]]
    for row in result["runs"]:
        gap = points(row["agent"] - row["baseline"])
        rows.append([str(row["seed"]), percent(row["agent"]), percent(row["baseline"]), gap, str(row["llm_trials"])])
    finding = f"The {result['winner']} arm is ahead." if result["winner"] else "The arms cannot be told apart."
    return [
        f"Each arm's best {result['objective']} on validation, in per cent, at equal compute:",
        *table(rows),
        f"Agent minus baseline, paired by seed: {points_between(result['difference'])}. {finding}",
    ]
