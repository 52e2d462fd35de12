"""A recorded verdict in words."""

from collections.abc import Mapping, Sequence
from typing import Any

from nightbridge.evaluation.judge import Verdict, judge
from nightbridge.evaluation.metrics import depends_on_pool
from nightbridge.report.formatting import (
    amount,
    listed,
    number,
    points_between,
    table,
    times,
    translator_share,
    with_interval,
    wrapped,
)

OUTCOMES = {"PASS": "clears", "FAIL": "falls short", "INCONCLUSIVE": "undecided"}
Result = Mapping[str, Any]


def _bounds(result: Result) -> dict[str, tuple[float | None, float | None]]:
    return {name: (found["low"], found["high"]) for name, found in result["metrics"].items() if found}


def verdict_of(result: Result) -> Verdict:
    return judge(result["thresholds"], _bounds(result))


def _alone(threshold: float, bounds: tuple[float | None, float | None]) -> Verdict:
    """How one threshold fares. The judge passes nothing without a Recall, so one that holds stands beside it."""
    return judge({"moment_r1": 0, "own": threshold}, {"moment_r1": (0, 0), "own": bounds})


def reaches(threshold: float, value: float | None) -> bool:
    return _alone(threshold, (value, value)) == "PASS"


def outcomes(result: Result) -> dict[str, str]:
    bounds, thresholds = _bounds(result), result["thresholds"]
    return {name: OUTCOMES[_alone(limit, bounds.get(name, (None, None)))] for name, limit in thresholds.items()}


def values(intervals: Result) -> dict[str, float | None]:
    return {name: found["value"] for name, found in intervals.items() if found}


def system_rows(result: Result, names: Sequence[str]) -> list[list[str]]:
    """The judged trial and each reference on the test split, under a heading."""
    systems = {f"trial {result['trial']}": result["metrics"], **result["references"]}
    names = [name for name in names if any(name in found for found in result["references"].values())]
    rows = [["on the same videos", *names, "its lead, points"]]
    for system, found in systems.items():
        lead = result["against"].get(system)
        scores = [with_interval(name, found.get(name)) for name in names]
        rows.append([system, *scores, points_between(lead) if lead else ""])
    return rows


def reason(result: Result) -> str:
    def named(outcome: str) -> str:
        return listed(name for name, found in outcomes(result).items() if found == outcome)

    match verdict_of(result):
        case "PASS":
            return "Every 95% interval clears its threshold."
        case "INCONCLUSIVE":
            return (
                f"For {named('undecided')}, the threshold lies inside the 95% interval: more test videos would decide."
            )
        case _:
            return f"The 95% interval of {named('falls short')} lies wholly short of the threshold, or is missing."


def share(result: Result) -> str:
    """The translator's own part in a fused score; nothing for a model that is not fused."""
    if not (alone := result["metrics"].get("clip_alone")):
        return ""
    objective = result["headline"][0]
    own = result["metrics"][objective]["value"]
    return f"On test, {objective} is {amount(objective, own)}{translator_share(own, alone['value'])}."


def remarks(result: Result) -> list[str]:
    """What a reader needs beside the figures: the fall from validation, and how worn the test split is."""
    said = [fused] if (fused := share(result)) else []
    if "cosine" in result["thresholds"] and (constant := result["diagnostics"].get("cosine_constant")) is not None:
        said.append(f"A constant prediction has cosine {amount('cosine', constant)}.")
    if (drop := result.get("drop")) and None not in (drop["validation"], drop["test"]):
        name, fall = drop["measure"], drop["validation"] - drop["test"]
        pools = f"On pools of {drop['pool']:,} videos, " if depends_on_pool(name) else ""
        said.append(
            f"{pools}{name} is {amount(name, drop['validation'])} on validation and "
            f"{amount(name, drop['test'])} on test: {100 * abs(fall):.1f} points {'higher' if fall < 0 else 'lower'}."
        )
    return [*said, f"The test split has been opened {times(result['openings'])}.", *result["notes"]]


def verdict_lines(result: Result) -> list[str]:
    """The text form of `nightbridge verdict`."""
    thresholds, fared = result["thresholds"], outcomes(result)
    lines = [f"{verdict_of(result)}: trial {result['trial']} on the test split of {result['pool']:,} videos"]
    lines += [*wrapped(reason(result)), ""]
    names = dict.fromkeys([*result["headline"], *({"clip_alone"} & set(result["metrics"]))])
    rows = [["measure", "test, % (95% interval)", "threshold", ""]]
    for name in names:
        limit = number(name, thresholds[name]) if name in thresholds else ""
        rows.append([name, with_interval(name, result["metrics"].get(name)), limit, fared.get(name, "")])
    lines += table(rows)
    if references := result["references"]:
        judged = {result["headline"][0], *thresholds}
        shown = [name for name in names if name in judged and any(name in found for found in references.values())]
        rows = [["on the same videos", *shown, f"lead in {result['headline'][0]}"]]
        for system, found in references.items():
            scores = [number(name, found[name]["value"] if found.get(name) else None) for name in shown]
            lead = result["against"].get(system)
            rows.append([system, *scores, points_between(lead) if lead else "-"])
        lines += ["", *table(rows)]
    return [*lines, "", *(line for remark in remarks(result) for line in wrapped(remark))]
