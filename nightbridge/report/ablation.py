"""A recorded ablation as a table, CSV, JSON or LaTeX, and in the sentences of the page's first screen."""

import json
from collections.abc import Mapping
from typing import Any

from nightbridge.report.formatting import as_csv, counted, listed, points, points_between, table, wrapped
from nightbridge.search_space.parameter import spelled
from nightbridge.search_space.space import summary
from nightbridge.text import one_line, percent

Result = Mapping[str, Any]  # as agent/ablation.py records it
Row = Mapping[str, Any]
KEPT_RIDGE = "kept epoch 0, so it is the ridge that it started from"
_LATEX = str.maketrans(
    {character: f"\\{character}" for character in "#$%&_{}"}
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "|": r"\textbar{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "[": "{[}", "]": "{]}", "*": "{*}"}
)


def label(result: Result, row: Row) -> str:
    if result["kind"] == "curve" and row["videos"]:
        return counted(row["videos"], "video")
    return summary(row["change"])


def base_label(result: Result) -> str:
    videos = f", {counted(result['videos'], 'video')}" if result["kind"] == "curve" else ""
    return f"trial {result['trial']}{videos}"


def remark(row: Row) -> str:
    if row["error"]:
        return f"failed: {one_line(row['error'])}"
    said = [KEPT_RIDGE] if row["kept_ridge"] else []
    if row["ignored"]:
        said.append(f"has no {listed(row['ignored'])}")
    return "; ".join(said)


def method(result: Result) -> str:
    return (
        f"{result['objective']} in per cent, by {result['folds']}-fold cross-validation over the training and "
        f"validation videos, with {counted(result['seeds'], 'seed')}. Differences are from trial {result['trial']}, "
        "in points, with paired 95% intervals over the videos."
    )


def _marks(result: Result) -> dict[str, str]:
    """Each distinct remark, with the mark that stands for it in a table."""
    remarks = dict.fromkeys(filter(None, (remark(row) for row in result["rows"])))
    return {text: f"[{place}]" for place, text in enumerate(remarks, 1)}


def footnotes(result: Result) -> list[str]:
    return [f"{mark} {text}" for text, mark in _marks(result).items()]


def _difference(row: Row) -> str:
    return points_between(row["difference"]) if row["difference"] else "-"


def rows(result: Result) -> list[list[str]]:
    """Under a heading, the winner and then each change."""
    marks = _marks(result)
    found = [["change", result["objective"], "difference"], [base_label(result), percent(result["score"]), ""]]
    for row in result["rows"]:
        name = f"{label(result, row)} {marks.get(remark(row), '')}".strip()
        found.append([name, percent(row["score"]), _difference(row)])
    return found


def _crossed_rows(result: Result) -> list[list[str]]:
    """A grid of two parameters, with the first down the side and the second along the top."""
    (down, sides), (across, tops) = result["axes"].items()
    marks, cells = _marks(result), iter(result["rows"])
    found = [[f"{down} / {across}", *map(spelled, tops)]]
    for side in sides:
        scores, differences = [spelled(side)], [""]
        for _ in tops:
            row = next(cells)
            scores.append(f"{percent(row['score'])} {marks.get(remark(row), '')}".strip())
            differences.append(_difference(row))
        found += [scores, differences]
    return found


def _layout(result: Result) -> tuple[list[list[str]], list[str]]:
    """The table's rows, and the notes below it."""
    if len(result["axes"]) != 2:
        return rows(result), footnotes(result)
    return _crossed_rows(result), [f"Trial {result['trial']} scores {percent(result['score'])}.", *footnotes(result)]


def twice(result: Result) -> str:
    """What a learning curve says of more videos."""
    if result["twice"] is None:
        return "The learning curve has too few points to say what more videos would add."
    return (
        f"Twice the videos ({2 * result['videos']:,}, where each fold trains on {result['videos']:,}) would add about "
        f"{100 * result['twice']:.1f} points. That extends the learning curve, and is no measurement."
    )


def parts_by_effect(result: Result) -> tuple[list[tuple[str, str]], list[str]]:
    """The parts whose interval excludes zero, each with its worth, the largest first; then the other parts."""
    measured = sorted((row for row in result["rows"] if row["difference"]), key=lambda row: row["difference"]["value"])
    clear, unclear = [], []
    for row in measured:
        lost = row["difference"]
        if lost["low"] <= 0 <= lost["high"]:
            unclear.append(row["part"])
        else:
            clear.append((row["part"], f"{points(-lost['value'])} ({points(-lost['high'])} to {points(-lost['low'])})"))
    return clear, unclear


def worth(result: Result) -> str:
    clear, unclear = parts_by_effect(result)
    said = ["Worth in points: " + ", ".join(f"{part} {gain}" for part, gain in clear) + "."] if clear else []
    if unclear:
        said.append(f"No clear effect: {', '.join(unclear)}.")
    return " ".join(said)


def as_text(result: Result) -> str:
    cells, notes = _layout(result)
    if result["kind"] == "curve":
        notes.append(twice(result))
    below = [line for note in notes for line in wrapped(note)]
    return "\n".join([*wrapped(method(result)), "", *table(cells), *([""] if below else []), *below])


def as_latex(result: Result) -> str:
    """A `tabular` that needs no package, for `\\input`."""

    def escaped(text: str) -> str:
        plain = one_line(text, 400).encode("ascii", "replace").decode()
        return plain.translate(_LATEX)

    def line(cells: list[str]) -> str:
        figures = [escaped(cell).replace("-", "$-$") for cell in cells[1:]]
        return " & ".join([escaped(cells[0]), *figures]) + r" \\"

    (heading, *body), notes = _layout(result)
    width = len(heading)
    return "\n".join(
        [
            f"% {one_line(method(result), 400)}",
            rf"\begin{{tabular}}{{l{'r' * (width - 1)}}}",
            r"\hline",
            " & ".join(map(escaped, heading)) + r" \\",
            r"\hline",
            *map(line, body),
            r"\hline",
            *(rf"\multicolumn{{{width}}}{{l}}{{\footnotesize {escaped(note)}}} \\" for note in notes),
            r"\end{tabular}",
        ]
    )


def _as_csv(result: Result) -> str:
    names = list(dict.fromkeys(name for row in result["rows"] for name in row["change"]))
    cells = []
    for row in result["rows"]:
        difference = [row["difference"][end] if row["difference"] else None for end in ("value", "low", "high")]
        changed = [row["change"].get(name) for name in names]
        cells.append([*changed, row["score"], *difference, row["videos"], remark(row)])
    return as_csv([*names, "score", "difference", "low", "high", "videos", "remark"], cells)


def render(result: Result, form: str) -> str:
    if form == "json":
        return json.dumps(result["rows"], indent=2)
    return {"table": as_text, "csv": _as_csv, "latex": as_latex}[form](result)
