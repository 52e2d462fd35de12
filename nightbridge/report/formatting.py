"""Writing measures, intervals, commands and tables for people."""

import shlex
import shutil
import textwrap
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from nightbridge.evaluation.metrics import is_fraction
from nightbridge.text import percent, printable

GAP = "  "


def number(name: str, value: float | None) -> str:
    """A measure as tables show it: per cent without the sign, where it is a share."""
    if value is None or is_fraction(name):
        return percent(value)
    return f"{value:.1f}" if "_rank" in name else f"{value:.3f}"


def amount(name: str, value: float | None) -> str:
    """A measure as sentences show it."""
    return number(name, value) + ("%" if value is not None and is_fraction(name) else "")


def with_interval(name: str, found: Mapping[str, float | None] | None) -> str:
    if not found or found["value"] is None:
        return "-"
    return f"{number(name, found['value'])} ({number(name, found['low'])} to {number(name, found['high'])})"


def points(difference: float) -> str:
    return f"{100 * difference:+.1f}"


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

    def padded(column: Sequence[str], left: bool) -> list[str]:
        cells = [printable(cell) for cell in column]
        width = max(map(len, cells))
        return [cell.ljust(width) if left else cell.rjust(width) for cell in cells]

    def fits(block: list[list[str]], column: list[str]) -> bool:
        return sum(len(other[0]) + len(GAP) for other in block) + len(column[0]) <= screen_width()

    blocks = [[first := padded(columns[0], left=True)]]
    for index, given in enumerate([*columns[1:], *optional], 1):
        column = padded(given, left=False)
        if fits(blocks[-1], column):
            blocks[-1].append(column)
        elif index < len(columns):
            blocks.append([first, column])
    return [line for block in blocks for line in ("", *(GAP.join(row).rstrip() for row in zip(*block, strict=True)))][
        1:
    ]


def table(rows: Sequence[Sequence[str]]) -> list[str]:
    """The same, given by rows."""
    return grid(list(zip(*rows, strict=True)))
