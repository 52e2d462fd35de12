"""How charts look. On the page each is an SVG image, in which nothing can run."""

import base64
import io
from collections.abc import Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure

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
WIDE, NARROW = 5.4, 3.7  # inches, for two and for three to a row
Point = tuple[float, float]


@dataclass(frozen=True)
class Chart:
    """A finished chart. `source` is its image as a data URL."""

    title: str
    caption: str
    source: str


def styled() -> AbstractContextManager[None]:
    return matplotlib.rc_context(STYLE)  # type: ignore[arg-type]


def new_axes(across: str, up: str, width: float = WIDE) -> Axes:
    axes = Figure(figsize=(width, 3.2)).add_axes((0.6 / width, 0.14, 1 - 0.7 / width, 0.76))
    axes.set(xlabel=one_line(across, 70), ylabel=up)
    axes.locator_params(nbins=6)
    return axes


def finish(axes: Axes, title: str, caption: str) -> Chart:
    if axes.get_legend_handles_labels()[0]:
        axes.legend(loc="lower left", bbox_to_anchor=(-0.02, 1), ncols=5, borderaxespad=0.2)
    content = io.BytesIO()
    assert isinstance(axes.figure, Figure)
    no_metadata = dict.fromkeys(("Date", "Creator", "Format", "Type"))
    axes.figure.savefig(content, format="svg", dpi=150, metadata=no_metadata, transparent=True)
    return Chart(title, caption, f"data:image/svg+xml;base64,{base64.b64encode(content.getvalue()).decode()}")


def dots(axes: Axes, points: Sequence[Point], colour: str, label: str | None = None, marker: str = "o") -> None:
    if points:
        many = len(points) > MAX_VECTOR_DOTS
        look = {"markersize": 2 if many else 4, "markeredgewidth": 0, "alpha": 0.45, "rasterized": many}
        axes.plot(*zip(*points, strict=True), marker, color=colour, label=label, **look)  # type: ignore[arg-type]
