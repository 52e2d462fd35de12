"""An ablation as a figure: on the page, or as a file for a paper."""

import io
from collections.abc import Mapping
from pathlib import Path

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import NullLocator

from nightbridge.errors import InputError
from nightbridge.files import check_output, write_output
from nightbridge.report.ablation import Result, label, twice
from nightbridge.report.drawing import COLOURS, GREY, WIDE, Chart, finish, new_axes, styled
from nightbridge.text import one_line

MARK = "made by nightbridge ablate"
METADATA_KEYS = {".png": "Software", ".svg": "Creator", ".pdf": "Creator"}
LARGEST_FIGURE = 20_000_000  # bytes; a larger file is none of ours
BLUE = COLOURS["baseline"]


def _differences(result: Result) -> Axes:
    """Each change's difference from the winner, with its interval."""
    rows = [row for row in result["rows"] if row["difference"]]
    axes = Figure(figsize=(WIDE, 0.9 + 0.24 * len(rows)), layout="constrained").add_subplot()
    for place, row in enumerate(rows):
        value, low, high = (100 * row["difference"][key] for key in ("value", "low", "high"))
        colour = GREY if low <= 0 <= high else BLUE
        axes.errorbar(value, place, xerr=[[value - low], [high - value]], fmt="o", color=colour, markersize=4)
    names = [one_line(label(result, row), 45) + (" (a ridge)" if row["kept_ridge"] else "") for row in rows]
    axes.set_yticks(range(len(rows)), names)
    axes.set_ylim(len(rows) - 0.4, -0.6)
    axes.axvline(0, color=GREY, linewidth=1)
    axes.set_xlabel(f"{result['objective']} against trial {result['trial']}, points")
    return axes


def _learning_curve(result: Result) -> Axes:
    axes = new_axes("training videos", f"{result['objective']}, %")
    points = sorted((row["videos"], 100 * row["score"]) for row in result["rows"] if row["difference"])
    points.append((result["videos"], 100 * result["score"]))
    axes.plot(*zip(*points, strict=True), "o-", color=BLUE, label="measured")
    if result["twice"] is not None:
        points.append((2 * result["videos"], 100 * (result["score"] + result["twice"])))
        axes.plot(*zip(*points[-2:], strict=True), "o--", color=GREY, markevery=[1], label="estimated")
    axes.set_xscale("log")
    axes.set_xticks([videos for videos, _ in points], [f"{videos:,}" for videos, _ in points])
    axes.xaxis.set_minor_locator(NullLocator())
    return axes


def ablation_charts(results: Mapping[str, Result]) -> dict[str, list[Chart]]:
    charts = {}
    for kind, result in results.items():
        if kind == "curve":
            charts[kind] = [finish(_learning_curve(result), "Learning curve", twice(result))]
        else:
            caption = "An interval in grey includes zero."
            charts[kind] = [finish(_differences(result), "Differences, with 95% intervals", caption)]
    return charts


def _is_figure(path: Path) -> bool:
    return path.stat().st_size < LARGEST_FIGURE and MARK.encode() in path.read_bytes()


def check_figure(path: Path) -> None:
    """Refuse a bad name before any work is done."""
    if path.suffix.lower() not in METADATA_KEYS:
        raise InputError(f"--figure takes a name that ends in {', '.join(METADATA_KEYS)}, not {path.name}.")
    check_output(path, _is_figure)


def write_figure(result: Result, path: Path) -> None:
    suffix, content = path.suffix.lower(), io.BytesIO()
    with styled():
        axes = _learning_curve(result) if result["kind"] == "curve" else _differences(result)
        if result["kind"] == "curve":
            axes.legend()
        assert isinstance(axes.figure, Figure)
        axes.figure.savefig(content, format=suffix[1:], dpi=200, metadata={METADATA_KEYS[suffix]: MARK})
    write_output(path, content.getvalue(), _is_figure)
