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
from nightbridge.evaluation.importance import rank_correlation
from nightbridge.report import result_text
from nightbridge.report.formatting import counted, dollars, points, table, wrapped
from nightbridge.report.overview import Overview
from nightbridge.text import duration, percent

ARMS = ("baseline", "agent", "random")
FEWEST_PAIRS = 8
Z = 1.96
Comparison = dict[str, Any]


def best_of(trials: Sequence[Trial]) -> float | None:
    return max(
        (trial.score for trial in trials if trial.status == "complete" and trial.score is not None), default=None
    )


def by_arm(trials: Sequence[Trial]) -> tuple[list[Trial], dict[str, list[Trial]]]:
    """The default configurations, which belong to every arm, and each arm's own finished trials in order."""
    finished = sorted((trial for trial in trials if trial.status in FINISHED), key=lambda trial: trial.number)
    own = {arm: [trial for trial in finished if trial.arm == arm and trial.source != "default"] for arm in ARMS}
    return [trial for trial in finished if trial.source == "default"], {arm: own[arm] for arm in ARMS if own[arm]}


def duels(proposed: Sequence[Trial], baseline: Sequence[Trial]) -> dict[str, float] | None:
    """How often an LLM's trial outscores the baseline's trial nearest in time, with Wilson's 95% interval.

    Both sides learn as the run goes on, hence the nearest; each trial is used once, so that the pairs are independent.
    """
    rivals, wins = list(baseline), []
    for trial in proposed[: len(baseline)]:
        after = bisect(rivals, trial.number, key=lambda rival: rival.number)
        near = [place for place in (after - 1, after) if 0 <= place < len(rivals)]
        rival = rivals.pop(min(near, key=lambda place: abs(rivals[place].number - trial.number)))
        ours, theirs = (-1 if side.score is None else side.score for side in (trial, rival))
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
    count, seconds = min(map(len, arms.values()), default=0), min((clock[-1] for clock in clocks.values()), default=0)
    spend, proposals = view.record.spend(), view.llm.proposals if view.llm else {}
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
        if "clip_alone" in view.objective_columns and (best := rows[arm]["best"]) is not None:
            leader = next(trial for trial in defaults + own if trial.status == "complete" and trial.score == best)
            rows[arm]["clip_alone"] = view.record.trial(leader.number).metrics.get("clip_alone")
    proposed, total = [trial for trial in arms.get("agent", []) if trial.source == "llm"], sum(proposals.values())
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


def arm_rows(found: Comparison) -> list[list[str]]:
    """The comparison as a table: a heading, then one row for each thing compared."""
    arms, equal = list(found["arms"].values()), found["equal"]
    rows = [
        ["", *found["arms"]],
        ["trials", *(f"{arm['trials']:,}" for arm in arms)],
        ["failed", *(f"{arm['failed']:,}" for arm in arms)],
        ["compute", *(duration(arm["seconds"]) for arm in arms)],
    ]
    if "agent" in found["arms"]:
        rows.append(["LLM tokens", *(f"{arm['tokens']:,}" for arm in arms)])
        rows.append(["money", *("no price" if arm["usd"] is None else dollars(arm["usd"]) for arm in arms)])
    scores = {"median": f"median {found['objective']}, %", "best": "best"}
    if any("clip_alone" in arm for arm in arms):
        scores["clip_alone"] = "clip_alone of that trial"
    if len(arms) > 1:
        scores["best_at_equal_trials"] = f"best after {counted(equal['trials'], 'trial')} each"
        scores["best_at_equal_seconds"] = f"best after {duration(equal['seconds'])} each"
    return rows + [[title, *(percent(arm.get(key)) for arm in arms)] for key, title in scores.items()]


def comparison_lines(view: Overview, found: Comparison) -> list[str]:
    lines = wrapped(found["answer"])
    if found["arms"]:
        start = f"Every arm starts from the default configurations, whose best is {percent(found['best_default'])}."
        lines += ["", *table(arm_rows(found)), "", *wrapped(f"Validation, on {result_text.pool(view)}. {start}")]
        lines += wrapped(result_text.against(view) or "", "References: ")
    for key in ("evidence", "caveats", "notes"):
        lines += ["", *(line for sentence in found[key] for line in wrapped(sentence, "- "))] if found[key] else []
    return lines
