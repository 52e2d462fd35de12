"""The page's charts. Each is an SVG image, in which nothing can run."""

import base64
import io
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from nightbridge.db.rows import Trial
from nightbridge.evaluation.metrics import RETENTION
from nightbridge.report.arms import best_of, by_arm, forecasts
from nightbridge.report.formatting import amount, points
from nightbridge.report.overview import Overview
from nightbridge.text import one_line

INK, GREY = "#1c2430", "#667085"
COLOURS = {"baseline": "#2563b0", "agent": "#d2691e", "random": "#7d8796"}
STYLE = {
    "svg.fonttype": "none",
    "svg.hashsalt": "nightbridge",
    "text.parse_math": False,
    "font.size": 9,
    "font.sans-serif": ["Helvetica", "Arial", "DejaVu Sans"],
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": "#aab2bf",
    "axes.formatter.useoffset": False,
    "axes.grid": True,
    "axes.axisbelow": True,
    "grid.color": "#edf0f4",
    "xtick.color": GREY,
    "ytick.color": GREY,
    "legend.frameon": False,
    "legend.columnspacing": 1.2,
    "legend.handletextpad": 0.4,
    "legend.handlelength": 1.4,
}
MAX_VECTOR_DOTS = 1000  # more are drawn as pixels, which keeps the page small
MAX_LABELS = 6
WIDE, NARROW = 5.4, 3.7  # inches, for two and for three to a row
Point = tuple[float, float]


@dataclass(frozen=True)
class Chart:
    title: str
    caption: str
    source: str


def draw_charts(view: Overview, trials: Sequence[Trial]) -> dict[str, list[Chart]]:
    """The charts that this run has data for, by the section of the page that shows them."""
    complete = [trial for trial in trials if trial.status == "complete" and trial.score is not None]
    with matplotlib.rc_context(STYLE):  # type: ignore[arg-type]
        return {
            "progress": list(_progress(view, trials)) if complete else [],
            "forecasts": list(_forecasts(view, trials)),
            "cosine": list(_cosine(view, complete)),
            "retention": list(_retention(view, complete)),
        }


def _axes(across: str, up: str, width: float = WIDE) -> Axes:
    axes = Figure(figsize=(width, 3.2)).add_axes((0.6 / width, 0.14, 1 - 0.7 / width, 0.76))
    axes.set(xlabel=one_line(across, 70), ylabel=up)
    axes.locator_params(nbins=6)
    return axes


def _chart(axes: Axes, title: str, caption: str) -> Chart:
    if axes.get_legend_handles_labels()[0]:
        axes.legend(loc="lower left", bbox_to_anchor=(-0.02, 1), ncols=5, borderaxespad=0.2)
    content = io.BytesIO()
    assert isinstance(axes.figure, Figure)
    axes.figure.savefig(content, format="svg", dpi=150, metadata=dict.fromkeys(("Date", "Creator", "Format", "Type")))
    return Chart(title, caption, f"data:image/svg+xml;base64,{base64.b64encode(content.getvalue()).decode()}")


def _dots(axes: Axes, points: Sequence[Point], colour: str, label: str | None = None, marker: str = "o") -> None:
    if points:
        many = len(points) > MAX_VECTOR_DOTS
        look = {"markersize": 2 if many else 4, "markeredgewidth": 0, "alpha": 0.45, "rasterized": many}
        axes.plot(*zip(*points, strict=True), marker, color=colour, label=label, **look)  # type: ignore[arg-type]


def _star(axes: Axes, view: Overview, point: Point) -> None:
    axes.plot(*point, "*", color=INK, markersize=11, label=f"trial {view.winner and view.winner.number}")


def _progress(view: Overview, trials: Sequence[Trial]) -> Iterator[Chart]:
    defaults, arms = by_arm(trials)
    objective, start = view.study.objective, best_of(defaults)
    scores = [trial.score for own in arms.values() for trial in own if trial.status == "complete" and trial.score]
    if not scores:
        return
    longest = max(sum(trial.seconds for trial in own) for own in arms.values())
    unit, length = ("hours", 3600) if longest > 7200 else ("minutes", 60) if longest > 120 else ("seconds", 1)
    top, bottom = 100 * max(*scores, start or 0), 100 * min(sorted(scores)[len(scores) // 4], start or 1)
    margin = max(0.5, (top - bottom) / 8)
    for by_time in (False, True):
        axes = _axes(f"the arm's compute, {unit}" if by_time else "the arm's trials", f"{objective} on validation, %")
        chosen: list[Point] = []
        for arm, own in arms.items():
            ends = accumulate(trial.seconds / length if by_time else 1 for trial in own)
            placed = list(zip(ends, own, strict=True))
            found = [
                (t.source, (x, 100 * t.score)) for x, t in placed if t.status == "complete" and t.score is not None
            ]
            chosen += [
                (x, 100 * t.score) for x, t in placed if t.score and view.winner and t.number == view.winner.number
            ]
            steps = [] if start is None else [(0.0, 100 * start)]
            for _, point in found:
                if not steps or point[1] > steps[-1][1]:
                    steps.append(point)
            if steps:
                steps.append((placed[-1][0], steps[-1][1]))
                axes.step(*zip(*steps, strict=True), where="post", color=COLOURS[arm], linewidth=2, label=arm)
            _dots(axes, [point for source, point in found if source != "llm"], COLOURS[arm])
            _dots(axes, [point for source, point in found if source == "llm"], INK, "from the LLM", "D")
        for point in chosen:
            _star(axes, view, point)
        axes.set_ylim(bottom - margin, top + margin)
        axes.set_xlim(left=0)
        if not by_time:
            axes.xaxis.set_major_locator(MaxNLocator(6, integer=True))
        caption = (
            "Compute is the trials' time on their workers, failed and pruned ones included."
            if by_time
            else "Lines start at the best default. Dots are complete trials; the lowest are cut off."
        )
        yield _chart(axes, f"Best so far, by {'compute' if by_time else 'trials'}", caption)


def _forecasts(view: Overview, trials: Sequence[Trial]) -> Iterator[Chart]:
    if pairs := [(100 * guess, 100 * score) for guess, score in forecasts(view, trials)]:
        axes = _axes(f"{view.study.objective} that the LLM predicted, %", "measured on validation, %")
        _dots(axes, pairs, INK, marker="D")
        ends = [min(map(min, pairs)) - 1, max(map(max, pairs)) + 1]
        axes.plot(ends, ends, color=GREY, linestyle="--", linewidth=1, label="exactly right")
        yield _chart(axes, "How its predictions held", "Below the line, the LLM expected more than it got.")


def _against_objective(view: Overview, trials: Sequence[Trial], name: str, scale: float, label: str) -> Axes | None:
    points = {
        trial.number: (scale * value, 100 * trial.score)
        for trial in trials
        if (value := trial.metrics.get(name)) is not None and trial.score is not None
    }
    if not points:
        return None
    axes = _axes(label, f"{view.study.objective} on validation, %", NARROW if name.startswith(RETENTION) else WIDE)
    _dots(axes, list(points.values()), COLOURS["baseline"], "a trial")
    if view.winner and view.winner.number in points:
        _star(axes, view, points[view.winner.number])
    return axes


def _cosine(view: Overview, trials: Sequence[Trial]) -> Iterator[Chart]:
    if axes := _against_objective(view, trials, "cosine", 1, "cosine to the video's mean caption"):
        caption = "A high cosine need not retrieve."
        if (constant := trials[0].metrics.get("cosine_constant")) is not None:
            axes.axvline(constant, color=GREY, linestyle="--", linewidth=1, label="a constant prediction")
            caption += f" A constant prediction has cosine {amount('cosine', constant)} and retrieves at chance."
        yield _chart(axes, "Cosine against Recall", caption)


def _retention(view: Overview, trials: Sequence[Trial]) -> Iterator[Chart]:
    for name in [name for name in view.shown_metrics if name.startswith(RETENTION)][:MAX_LABELS]:
        label = one_line(name.removeprefix(RETENTION), 40)
        if axes := _against_objective(view, trials, name, 100, f"retention of {label}, %"):
            if name in view.study.thresholds:
                limit = 100 * view.study.thresholds[name]
                axes.axvline(limit, color=GREY, linestyle="--", linewidth=1, label="threshold")
            yield _chart(axes, f"Retention of {label}", _price(view, trials, name))


def _price(view: Overview, trials: Sequence[Trial], name: str) -> str:
    """What the winner keeps, and what it would cost to keep the most."""
    kept = {trial.number: (value, trial.score) for trial in trials if (value := trial.metrics.get(name)) is not None}
    if not view.winner or view.winner.number not in kept:
        return ""
    own, most = kept[view.winner.number], max(kept, key=kept.__getitem__)
    said = f"Trial {view.winner.number} keeps {amount(name, own[0])}."
    if kept[most][0] == own[0]:
        return f"{said} No trial keeps more."
    change = points((kept[most][1] or 0) - (own[1] or 0))
    return f"{said} Trial {most} keeps the most, {amount(name, kept[most][0])}, and scores {change} points."
