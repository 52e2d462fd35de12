"""Writing metrics, intervals, commands and tables for people."""

import csv
import io
import shlex
import shutil
import textwrap
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from rich.cells import cell_len
from rich.console import Console
from rich.table import Table
from rich.text import Text

from nightbridge.evaluation.metrics import is_fraction
from nightbridge.text import percent, printable, spreadsheet_cell

GAP = 2  # spaces between columns


def decimals(name: str) -> int:
    return 1 if is_fraction(name) or "_rank" in name else 3


def number(name: str, value: float | None) -> str:
    """A metric as tables show it: per cent without the sign, where it is a share."""
    if value is None or is_fraction(name):
        return percent(value)
    return f"{value:.{decimals(name)}f}"


def amount(name: str, value: float | None) -> str:
    """A metric as sentences show it."""
    return number(name, value) + ("%" if value is not None and is_fraction(name) else "")


def with_interval(name: str, found: Mapping[str, float | None] | None) -> str:
    if not found or found["value"] is None:
        return "-"
    return f"{number(name, found['value'])} ({number(name, found['low'])} to {number(name, found['high'])})"


def points(difference: float) -> str:
    return f"{100 * difference:+z.1f}"


def points_between(found: Mapping[str, float]) -> str:
    return f"{points(found['value'])} ({points(found['low'])} to {points(found['high'])})"


def translator_share(fused: float, alone: float) -> str:
    """What must follow a fused score."""
    return f"; CLIP alone has {percent(alone)}%, so the translator adds {points(fused - alone)} points"


def dollars(usd: float) -> str:
    return f"${usd:.4f}" if 0 < usd < 0.1 else f"${usd:,.2f}"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def times(count: int) -> str:
    return "once" if count == 1 else f"{count:,} times"


def listed(items: Iterable[object]) -> str:
    *others, last = map(str, items)
    return f"{', '.join(others)} and {last}" if others else last


def command(name: str, run: Path, *more: object) -> str:
    """A command line that can be pasted into a shell."""
    path = f"./{run}" if str(run).startswith("-") else str(run)
    return printable(shlex.join(["nightbridge", name, path, *map(str, more)]))


def as_csv(columns: Sequence[str], rows: Sequence[Sequence[object]]) -> str:
    content = io.StringIO()
    csv.writer(content, lineterminator="\n").writerows(map(spreadsheet_cell, row) for row in [columns, *rows])
    return content.getvalue().removesuffix("\n")


def screen_width() -> int:
    return max(40, shutil.get_terminal_size().columns)


def wrapped(text: str, label: str = "") -> list[str]:
    """Prose that fits the screen, hanging from its label."""
    return textwrap.wrap(
        printable(text),
        screen_width(),
        initial_indent=label,
        subsequent_indent=" " * len(label),
        break_on_hyphens=False,
        break_long_words=False,
    )


def grid(columns: Sequence[Sequence[str]], optional: Sequence[Sequence[str]] = ()) -> list[str]:
    """A plain table, given by columns that start with their headings. Nothing in a cell is read as markup.

    Columns that do not fit the screen go into a further table under the same first column, so that no figure is ever
    cut. An optional column is shown where there is room for it.
    """
    first, *others = (_Column(column) for column in columns)
    blocks = [[first]]
    for column in others:
        if len(blocks[-1]) > 1 and _width([*blocks[-1], column]) > screen_width():
            blocks.append([first])
        blocks[-1].append(column)
    for column in map(_Column, optional):
        if _width([*blocks[-1], column]) <= screen_width():
            blocks[-1].append(column)
    lines = _render(blocks[0])
    for block in blocks[1:]:
        lines += ["", *_render(block)]
    return lines


def table(rows: Sequence[Sequence[str]]) -> list[str]:
    """The same, given by rows."""
    return grid(list(zip(*rows, strict=True)))


class _Column:
    def __init__(self, cells: Sequence[str]) -> None:
        lines = [printable(cell).replace("\n", " ").replace("\t", " ") for cell in cells]
        self.text = Text("\n".join(lines))  # one cell of many lines, which rich draws far faster than many cells
        self.width = max(1, *map(cell_len, lines))


def _width(block: Sequence[_Column]) -> int:
    return sum(column.width for column in block) + GAP * (len(block) - 1)


def _render(block: Sequence[_Column]) -> list[str]:
    drawn = Table.grid(padding=(0, GAP, 0, 0))
    for place, column in enumerate(block):
        drawn.add_column(justify="right" if place else "left", no_wrap=True, min_width=column.width)
    drawn.add_row(*(column.text for column in block))
    content = io.StringIO()
    console = Console(file=content, width=_width(block) + GAP, height=1, color_system=None, force_jupyter=False)
    console.print(drawn, crop=False)
    return [line.rstrip() for line in content.getvalue().removesuffix("\n").split("\n")]
