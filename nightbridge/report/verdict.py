"""A recorded verdict in words."""

from collections.abc import Sequence

from nightbridge.evaluation.judge import Result, gain_outcome, threshold_outcomes
from nightbridge.evaluation.judge import reaches as reaches
from nightbridge.evaluation.judge import verdict_of as verdict_of
from nightbridge.evaluation.metrics import depends_on_pool
from nightbridge.report.formatting import (
    amount,
    listed,
    number,
    points,
    points_between,
    table,
    times,
    translator_share,
    with_interval,
    wrapped,
)

WITHOUT_TRANSLATOR = "this model's CLIP alone"
OUTCOMES = {"PASS": "clears", "FAIL": "falls short", "INCONCLUSIVE": "undecided"}


def outcomes(result: Result) -> dict[str, str]:
    """How each threshold fares, in a word or two."""
    return {name: OUTCOMES[outcome] for name, outcome in threshold_outcomes(result).items()}


def values(intervals: Result) -> dict[str, float | None]:
    return {name: found["value"] for name, found in intervals.items() if found}


def _references(result: Result) -> tuple[Result, Result]:
    """Each one's scores, and the lead over it. For a fused model the strongest is itself without the translator."""
    references, leads = dict(result["references"]), dict(result["against"])
    if (alone := result["metrics"].get("clip_alone")) and result.get("gain"):
        references[WITHOUT_TRANSLATOR], leads[WITHOUT_TRANSLATOR] = {result["headline"][0]: alone}, result["gain"]
    return references, leads


def system_rows(result: Result, names: Sequence[str]) -> list[list[str]]:
    """The judged trial and each reference on the test split, under a heading."""
    references, leads = _references(result)
    systems = {f"trial {result['trial']}": result["metrics"], **references}
    names = [name for name in names if any(name in found for found in references.values())]
    rows = [["on the same videos", *names, "its lead, points"]]
    for system, found in systems.items():
        lead = leads.get(system)
        scores = [with_interval(name, found.get(name)) for name in names]
        rows.append([system, *scores, points_between(lead) if lead else ""])
    return rows


def reason(result: Result) -> str:
    """Why the verdict is what it is."""
    fared = threshold_outcomes(result)
    short, undecided = ([name for name in fared if fared[name] == outcome] for outcome in ("FAIL", "INCONCLUSIVE"))
    if short:
        return f"The 95% interval of {listed(short)} lies wholly short of the threshold, or is missing."
    said = "Every 95% interval clears its threshold."
    if undecided:
        said = f"For {listed(undecided)}, the threshold lies inside the 95% interval: more test videos would decide."
    match gain_outcome(result):
        case "FAIL":
            return f"{said} But CLIP does better without the translator."
        case "INCONCLUSIVE":
            return f"{said} A PASS needs the translator to add to CLIP, and that is not shown."
    return said


def share(result: Result) -> str:
    """The translator's own part in the score of a model that reads CLIP's frames; nothing for any other."""
    objective, gain = result["headline"][0], result.get("gain")
    if not gain and not result["metrics"].get("clip_alone"):
        return ""
    own = result["metrics"][objective]["value"]
    alone = own - gain["value"] if gain else result["metrics"]["clip_alone"]["value"]
    paired = f" ({points(gain['low'])} to {points(gain['high'])})" if gain else ""
    return f"On test, {objective} is {amount(objective, own)}{translator_share(own, alone)}{paired}."


def remarks(result: Result) -> list[str]:
    """What a reader needs beside the figures: the fall from validation, and how worn the test split is."""
    said = [fused] if (fused := share(result)) else []
    if result.get("refit"):
        said.append("The judged weights were fitted again, on the training and validation videos.")
    if "cosine" in result["thresholds"] and (constant := result["diagnostics"].get("cosine_constant")) is not None:
        said.append(f"A constant prediction has cosine {amount('cosine', constant)}.")
    if (drop := result.get("drop")) and None not in (drop["validation"], drop["test"]):
        name, fall = drop["measure"], drop["validation"] - drop["test"]
        pools = f"On pools of {drop['pool']:,} videos, " if depends_on_pool(name) else ""
        if result.get("refit"):
            pools = f"Before the refit, {pools.lower()}"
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
    rows = [["measure", "test, % (95% interval)", "threshold", ""]]
    for name in _shown(result):
        limit = number(name, thresholds[name]) if name in thresholds else ""
        rows.append([name, with_interval(name, result["metrics"].get(name)), limit, fared.get(name, "")])
    judged = [name for name in result["headline"] if name == result["headline"][0] or name in thresholds]
    lines += [*table(rows), *_reference_lines(result, judged)]
    return [*lines, "", *(line for remark in remarks(result) for line in wrapped(remark))]


def evaluation_lines(result: Result) -> list[str]:
    """The text form of `nightbridge evaluate`."""
    rows = [[f"on {result['pool']:,} videos", "% (95% interval)"]]
    rows += [[name, with_interval(name, result["metrics"].get(name))] for name in _shown(result)]
    said = [f"Some or all of these videos have now been scored {times(result['openings'])}.", *result["notes"]]
    if gain := result.get("gain"):
        said.insert(0, f"The translator adds {points_between(gain)} points to CLIP alone.")
    lines = [*table(rows), *_reference_lines(result, result["headline"][:2])]
    return [*lines, "", *(line for remark in said for line in wrapped(remark))]


def _shown(result: Result) -> list[str]:
    return [*result["headline"], *(["clip_alone"] if "clip_alone" in result["metrics"] else [])]


def _reference_lines(result: Result, names: Sequence[str]) -> list[str]:
    """The references' scores, and the lead over each that has the objective."""
    references, leads = _references(result)
    names = [name for name in names if any(name in found for found in references.values())]
    rows = [["on the same videos", *names, f"lead in {result['headline'][0]}"]]
    for system, found in references.items():
        scores, lead = values(found), leads.get(system)
        if any(name in scores for name in names):
            cells = [number(name, scores.get(name)) for name in names]
            rows.append([system, *cells, points_between(lead) if lead else "-"])
    return ["", *table(rows)] if len(rows) > 1 else []
