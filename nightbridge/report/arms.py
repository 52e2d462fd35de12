"""Did the LLM help? The arms of one run side by side, with what one run can and cannot show."""

import math
from bisect import bisect
from collections.abc import Sequence
from itertools import accumulate
from statistics import fmean, median
from typing import Any

from nightbridge.db import schema
from nightbridge.db.record import T
from nightbridge.db.rows import FINISHED, Trial
from nightbridge.evaluation.correlation import rank_correlation
from nightbridge.report.formatting import counted, points
from nightbridge.report.overview import Overview
from nightbridge.text import percent

ARMS = ("baseline", "agent", "random")
FEWEST_PAIRS = 8
Z = 1.96
Comparison = dict[str, Any]


def best_of(trials: Sequence[Trial]) -> float | None:
    scores = [trial.score for trial in trials if trial.status == "complete" and trial.score is not None]
    return max(scores, default=None)


def by_arm(trials: Sequence[Trial]) -> tuple[list[Trial], dict[str, list[Trial]]]:
    """The default configurations, which belong to every arm, and each arm's own finished trials in order."""
    finished = sorted((trial for trial in trials if trial.status in FINISHED), key=lambda trial: trial.number)
    own = {arm: [trial for trial in finished if trial.arm == arm and trial.source != "default"] for arm in ARMS}
    return [trial for trial in finished if trial.source == "default"], {arm: own[arm] for arm in ARMS if own[arm]}


def duels(proposed: Sequence[Trial], baseline: Sequence[Trial]) -> dict[str, float] | None:
    """How often an LLM's trial outscores the baseline's trial nearest in time, with Wilson's 95% interval.

    Both sides learn as the run goes on, hence the nearest; each trial is used once, so that the pairs are independent.
    """
    unpaired, wins = list(baseline), []
    for trial in proposed[: len(baseline)]:
        after = bisect(unpaired, trial.number, key=lambda other: other.number)
        near = [place for place in (after - 1, after) if 0 <= place < len(unpaired)]
        opponent = unpaired.pop(min(near, key=lambda place: abs(unpaired[place].number - trial.number)))
        ours, theirs = (-1 if side.score is None else side.score for side in (trial, opponent))
        wins.append(0.5 if ours == theirs else float(ours > theirs))
    if not wins:
        return None
    pairs, share = len(wins), fmean(wins)
    centre = (share * pairs + Z**2 / 2) / (pairs + Z**2)
    margin = Z * math.sqrt(share * (1 - share) * pairs + Z**2 / 4) / (pairs + Z**2)
    return {"pairs": pairs, "value": share, "low": max(0.0, centre - margin), "high": min(1.0, centre + margin)}


def forecasts(view: Overview, trials: Sequence[Trial]) -> list[tuple[float, float]]:
    """The predicted and the measured score of the LLM's complete trials."""
    predicted = {row.id: row.predicted for row in view.record.rows(schema.proposals)}
    pairs = [(predicted.get(t.proposal), t.score) for t in trials if t.source == "llm" and t.status == "complete"]
    return [(guess, score) for guess, score in pairs if guess is not None and score is not None]


def _predictions(pairs: Sequence[tuple[float, float]]) -> dict[str, Any] | None:
    if not pairs:
        return None
    errors = [guess - score for guess, score in pairs]
    return {
        "count": len(pairs),
        "mean_error": fmean(errors),
        "mean_absolute_error": fmean(map(abs, errors)),
        "rank_correlation": rank_correlation(*zip(*pairs, strict=True)),
    }


def compare(view: Overview, trials: Sequence[Trial] | None = None) -> Comparison:
    trials = view.record.trials(T.status.in_(FINISHED), metrics=False) if trials is None else trials
    defaults, arms = by_arm(trials)
    clocks = {arm: list(accumulate(trial.seconds for trial in own)) for arm, own in arms.items()}
    count = min(map(len, arms.values()), default=0)  # what every arm has had, in trials and in seconds
    seconds = min((clock[-1] for clock in clocks.values()), default=0)
    spend = view.record.spend()
    proposals = view.llm.proposals if view.llm else {}
    rows = {}
    for arm, own in arms.items():
        scores = [trial.score for trial in own if trial.score is not None]
        rows[arm] = {
            "trials": len(own),
            "failed": sum(trial.status == "failed" for trial in own),
            "seconds": clocks[arm][-1],
            "tokens": spend.tokens if arm == "agent" else 0,
            "usd": spend.usd if arm == "agent" else 0.0,
            "median": median(scores) if scores else None,
            "best": best_of(defaults + own),
            "best_at_equal_trials": best_of(defaults + own[:count]),
            "best_at_equal_seconds": best_of(defaults + own[: bisect(clocks[arm], seconds)]),
        }
        best = rows[arm]["best"]
        if "clip_alone" in view.objective_columns and best is not None:
            leader = next(trial for trial in defaults + own if trial.status == "complete" and trial.score == best)
            rows[arm]["clip_alone"] = view.record.trial(leader.number).metrics.get("clip_alone")
    proposed = [trial for trial in arms.get("agent", []) if trial.source == "llm"]
    total = sum(proposals.values())
    found: Comparison = {
        "objective": view.study.objective,
        "best_default": best_of(defaults),
        "equal": {"trials": count, "seconds": seconds},
        "arms": rows,
        "llm_trials": len(proposed),
        "llm_best": best_of(proposed),
        "duels": duels(proposed, arms.get("baseline", [])),
        "proposals": total,
        "invalid_share": proposals["invalid"] / total if total else None,
        "repeated_share": proposals["repeated"] / total if total else None,
        "predictions": _predictions(forecasts(view, trials)),
        "blind": bool((view.study.settings["llm"] or {}).get("blind")),
    }
    leaders = {view.confirmation.trial, *view.tied} if view.confirmation else set()
    level = any(trial.number in leaders for trial in defaults + arms.get("baseline", []))
    found["finding"], found["answer"] = _finding(view, found, level)
    return found | {"evidence": _evidence(found), "caveats": _caveats(view, found), "notes": view.study.facts["notes"]}


def _lead(found: Comparison) -> float | None:
    ours, theirs = (found["arms"].get(arm, {}).get("best_at_equal_seconds") for arm in ("agent", "baseline"))
    return None if ours is None or theirs is None else ours - theirs


def _finding(view: Overview, found: Comparison, level: bool) -> tuple[str, str]:
    """The best of many trials is mostly luck, so a lead counts only if the LLM's typical proposal is better too.

    `level` says that cross-validation cannot tell one of the baseline's trials from the winner.
    """
    duel, lead = found["duels"], _lead(found)
    if not view.llm:
        return "no llm", "This run had no LLM."
    if not found["llm_trials"]:
        return "untested", "None of the LLM's proposals has run, so every result here is Optuna's or a default."
    if not duel:
        return "untested", "The baseline has no trials of its own to compare the LLM with."
    if duel["pairs"] < FEWEST_PAIRS:
        why = f"with {counted(duel['pairs'], 'pair')} of trials it is too early to tell"
    elif duel["high"] < 0.5:
        why = "its proposals scored lower than the baseline's"
    elif duel["low"] <= 0.5:
        why = "its proposals cannot be told from the baseline's"
    elif lead is None or lead <= 0:
        why = "its typical proposal scored higher, but its arm found no better model for the same compute"
    elif level:
        why = "its typical proposal scored higher, but in cross-validation the baseline's best is level or ahead"
    else:
        return (
            "ahead",
            "The LLM was ahead in this run: its proposals scored higher, and its arm found the better model.",
        )
    return "no better", f"As far as this run can show, the LLM was no better than the baseline: {why}."


def _evidence(found: Comparison) -> list[str]:
    said, duel, guesses = [], found["duels"], found["predictions"]
    if duel:
        said.append(
            f"Paired with the baseline's trial nearest in time, its proposal won {percent(duel['value'])}% of "
            f"{counted(duel['pairs'], 'pair')} (95% interval {percent(duel['low'])} to {percent(duel['high'])})."
        )
    if (lead := _lead(found)) is not None:
        gap = f"{percent(abs(lead))} points {'above' if lead > 0 else 'below'}" if lead else "the same as"
        said.append(f"For equal compute, the agent arm's best is {gap} the baseline's.")
    if found["proposals"]:
        said.append(
            f"Of its {counted(found['proposals'], 'proposal')}, {percent(found['invalid_share'])}% were invalid and "
            f"{percent(found['repeated_share'])}% repeated an earlier one."
        )
    if guesses:
        order = guesses["rank_correlation"]
        said.append(
            f"Over {counted(guesses['count'], 'complete trial')}, its predicted scores missed by "
            f"{percent(guesses['mean_absolute_error'])} points on average (mean error {points(guesses['mean_error'])})"
            + ("." if order is None else f"; their rank correlation with the results is {order:.2f}.")
        )
    return said


def _caveats(view: Overview, found: Comparison) -> list[str]:
    if len(found["arms"]) < 2:
        return []
    said = ["One run cannot establish a winner. The race command repeats a blind race over several seeds."]
    if view.llm and not found["blind"]:
        said.append("The race was not blind: the LLM saw the baseline's trials and could build on them.")
    return said
