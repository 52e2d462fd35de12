"""The page's charts of the trials."""

from collections.abc import Iterator, Sequence
from itertools import accumulate

from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator, NullLocator

from nightbridge.db.rows import Trial
from nightbridge.evaluation.metrics import RETENTION, pool_size
from nightbridge.report.ablation_figure import ablation_charts
from nightbridge.report.arms import best_of, by_arm, forecasts
from nightbridge.report.drawing import COLOURS, GREY, INK, NARROW, WIDE, Chart, Point, dots, finish, new_axes, styled
from nightbridge.report.formatting import amount, points
from nightbridge.report.overview import Overview
from nightbridge.text import one_line

MAX_LABELS = 6
POOL_METRIC = "t2v_r1"


def draw_charts(view: Overview, trials: Sequence[Trial]) -> dict[str, list[Chart]]:
    """The charts that this run has data for, by the section of the page that shows them."""
    complete = [trial for trial in trials if trial.status == "complete" and trial.score is not None]
    with styled():
        return {
            "progress": list(_progress(view, trials)) if complete else [],
            "forecasts": list(_forecasts(view, trials)),
            "pools": list(_pools(view)),
            **ablation_charts(view.ablations),
            "cosine": list(_cosine(view, complete)),
            "retention": list(_retention(view, complete)),
        }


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
        axes = new_axes(
            f"the arm's compute, {unit}" if by_time else "the arm's trials", f"{objective} on validation, %"
        )
        ends: dict[int, float] = {}  # where each trial ends on its arm's axis, by number
        for arm, own in arms.items():
            costs = [trial.seconds / length if by_time else 1 for trial in own]
            ends |= dict(zip((trial.number for trial in own), accumulate(costs), strict=True))
            _draw_arm(axes, arm, own, ends, start)
        if view.winner and view.winner.score and view.winner.number in ends:
            _star(axes, view, (ends[view.winner.number], 100 * view.winner.score))
        axes.set_ylim(bottom - margin, top + margin)
        axes.set_xlim(left=0)
        if not by_time:
            axes.xaxis.set_major_locator(MaxNLocator(6, integer=True))
        caption = (
            "Compute is the trials' time on their workers, failed and pruned ones included."
            if by_time
            else "Lines start at the best default. Dots are complete trials; the lowest are cut off."
        )
        yield finish(axes, f"Best so far, by {'compute' if by_time else 'trials'}", caption)


def _draw_arm(axes: Axes, arm: str, own: Sequence[Trial], ends: dict[int, float], start: float | None) -> None:
    """A dot for each complete trial, and a line for the best so far."""
    from_llm: list[Point] = []
    others: list[Point] = []
    steps = [] if start is None else [(0.0, 100 * start)]
    for trial in own:
        if trial.status != "complete" or trial.score is None:
            continue
        point = ends[trial.number], 100 * trial.score
        (from_llm if trial.source == "llm" else others).append(point)
        if not steps or point[1] > steps[-1][1]:
            steps.append(point)
    if steps:
        steps.append((ends[own[-1].number], steps[-1][1]))
        axes.step(*zip(*steps, strict=True), where="post", color=COLOURS[arm], linewidth=2, label=arm)
    dots(axes, others, COLOURS[arm])
    dots(axes, from_llm, INK, "from the LLM", "D")


def _by_pool_size(view: Overview, metrics: dict[str, float | None]) -> list[Point]:
    sizes = {view.study.facts["videos"]["val"]: metrics.get(POOL_METRIC)}
    for name, value in metrics.items():
        size = pool_size(name)
        if size and name == f"{POOL_METRIC}_pool{size}":
            sizes[size] = value
    return [(size, 100 * value) for size, value in sorted(sizes.items()) if value is not None]


def _pools(view: Overview) -> Iterator[Chart]:
    if not view.winner or len(own := _by_pool_size(view, view.winner.metrics)) < 2:
        return
    axes = new_axes("videos in the pool", f"{POOL_METRIC} on validation, %")
    axes.plot(*zip(*own, strict=True), "o-", color=COLOURS["baseline"], label=f"trial {view.winner.number}")
    for system, line in (("untrained CLIP", "o--"), ("chance", "o:")):
        if found := _by_pool_size(view, view.study.reference_scores.get(system, {})):
            axes.plot(*zip(*found, strict=True), line, color=GREY, markersize=3, label=system)
    axes.set_xscale("log")
    axes.set_xticks([size for size, _ in own], [f"{size:,}" for size, _ in own])
    axes.xaxis.set_minor_locator(NullLocator())
    scores = ", ".join(f"{value:.1f}% among {size:,}" for size, value in own)
    yield finish(axes, "Recall against pool size", f"{scores}. Scores compare only at one pool size.")


def _forecasts(view: Overview, trials: Sequence[Trial]) -> Iterator[Chart]:
    if pairs := [(100 * guess, 100 * score) for guess, score in forecasts(view, trials)]:
        axes = new_axes(f"{view.study.objective} that the LLM predicted, %", "measured on validation, %")
        dots(axes, pairs, INK, marker="D")
        ends = [min(map(min, pairs)) - 1, max(map(max, pairs)) + 1]
        axes.plot(ends, ends, color=GREY, linestyle="--", linewidth=1, label="exactly right")
        yield finish(axes, "How its predictions held", "Below the line, the LLM expected more than it got.")


def _against_objective(view: Overview, trials: Sequence[Trial], name: str, scale: float, label: str) -> Axes | None:
    points = {
        trial.number: (scale * value, 100 * trial.score)
        for trial in trials
        if (value := trial.metrics.get(name)) is not None and trial.score is not None
    }
    if not points:
        return None
    axes = new_axes(label, f"{view.study.objective} on validation, %", NARROW if name.startswith(RETENTION) else WIDE)
    dots(axes, list(points.values()), COLOURS["baseline"], "a trial")
    if view.winner and view.winner.number in points:
        _star(axes, view, points[view.winner.number])
    return axes


def _cosine(view: Overview, trials: Sequence[Trial]) -> Iterator[Chart]:
    if axes := _against_objective(view, trials, "cosine", 1, "cosine to the video's mean caption"):
        caption = "A high cosine need not retrieve."
        if (constant := trials[0].metrics.get("cosine_constant")) is not None:
            axes.axvline(constant, color=GREY, linestyle="--", linewidth=1, label="a constant prediction")
            caption += f" A constant prediction has cosine {amount('cosine', constant)} and retrieves at chance."
        yield finish(axes, "Cosine against Recall", caption)


def _retention(view: Overview, trials: Sequence[Trial]) -> Iterator[Chart]:
    for name in [name for name in view.shown_metrics if name.startswith(RETENTION)][:MAX_LABELS]:
        label = one_line(name.removeprefix(RETENTION), 40)
        if axes := _against_objective(view, trials, name, 100, f"retention of {label}, %"):
            if name in view.study.thresholds:
                limit = 100 * view.study.thresholds[name]
                axes.axvline(limit, color=GREY, linestyle="--", linewidth=1, label="threshold")
            yield finish(axes, f"Retention of {label}", _price(view, trials, name))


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
