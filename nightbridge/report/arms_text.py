"""The comparison of a run's arms as a table, for the terminal and the page."""

from nightbridge.report import result_text, search_text
from nightbridge.report.arms import Comparison
from nightbridge.report.formatting import counted, dollars, table, wrapped
from nightbridge.report.overview import Overview
from nightbridge.text import duration, percent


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
        lines += wrapped(search_text.baseline(view))
    for key in ("evidence", "caveats", "notes"):
        if found[key]:
            lines.append("")
        for sentence in found[key]:
            lines += wrapped(sentence, "- ")
    return lines
