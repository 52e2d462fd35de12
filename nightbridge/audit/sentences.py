"""An audit's figures as plain sentences and as a table."""

from collections.abc import Iterator, Mapping
from typing import Any

from nightbridge.audit.probing import CLIP_MEAN, CLIP_ORDERED, ORDERED, OUTPUT, POOLED, PROJECTION, SHUFFLED
from nightbridge.audit.scenes import ARROW
from nightbridge.evaluation.intervals import Interval
from nightbridge.text import one_line

Figures = Mapping[str, Any]
PARTS = {"rendered": "rendered", "videos": "your videos", "store": "store"}
CONTROLS = (PROJECTION, CLIP_MEAN, CLIP_ORDERED, SHUFFLED)
_LUCK = 0.02  # among several labels, one interval often misses chance by a hair


def _whole(share: float) -> int:
    return round(100 * share)


def _spread(found: Interval | None, sign: str = "%") -> str:
    return f"{_whole(found['value'])}{sign} ({_whole(found['low'])} to {_whole(found['high'])})" if found else "-"


def sentences(figures: Figures) -> list[str]:
    said = [sentence for part in PARTS if part in figures for sentence in _part(part, figures[part])]
    return [
        *said,
        "Brackets hold 95% intervals. A probe finds even a faint trace, so what is kept is not always something that a "
        "text query can ask for.",
    ]


def _part(part: str, found: Figures) -> Iterator[str]:
    if part == "rendered":
        yield (
            f"On {found['clips']} rendered clips of moving shapes, each also reversed and encoded again. Their arrow "
            "of time is that the shape grows. They may be far from what the translator was trained on."
        )
    elif part == "videos":
        left_out = f" {found['left_out']} of the training and test splits are left out." * bool(found["left_out"])
        yield f"On {found['clips']} of your videos, each also reversed and encoded again.{left_out}"
    else:
        yield "On the store's label columns, held out from the translator's training, and without the test split."
    yield from (_label(name, reading) for name, reading in found["labels"].items())
    choices = {name: reading["choice"] for name, reading in found["labels"].items() if "choice" in reading}
    for name, choice in choices.items():
        own, named = choice[OUTPUT], "change of size" if name == ARROW else name
        naming = f"a caption that names the {named}" if part == "rendered" else "its caption"
        grade = "better than" if own["low"] > 0.5 else "worse than" if own["high"] < 0.5 else "not clearly better than"
        yield (
            f"Given {naming}, it chooses a clip over its reverse {_spread(own)} of the time: {grade} guessing. "
            f"The mean CLIP frame has {_whole(choice[CLIP_MEAN]['value'])}%."
        )
    if moved := found.get("moved"):
        after, before = (", ".join(_spread(each[view]) for each in moved.values()) for view in (OUTPUT, POOLED))
        yield (
            f"Reversing, shuffling and freezing the frames move its output by {after} of the distance to another "
            f"clip; they move the pooled tokens by {before}."
        )
    astray = [name for name, r in found["labels"].items() if r["accuracy"][SHUFFLED]["low"] > r["chance"] + _LUCK]
    yield (
        f"Distrust the figures for {one_line(', '.join(astray))}: shuffled labels come out above chance."
        if astray
        else "Probes fitted to shuffled labels do no better than chance, as they should."
    )


def _label(name: str, reading: Figures) -> str:
    name, accuracy, kept = one_line(name, 60), reading["accuracy"], reading["retention"]
    read = (
        f"A probe is right on {_whole(accuracy[OUTPUT]['value'])}% from its output and "
        f"{_whole(accuracy[reading['before']]['value'])}% from the {reading['before']}; "
        f"chance is {_whole(reading['chance'])}%."
    )
    if not kept:
        return f"{name.capitalize()}: the tokens do not clearly hold it, so no share kept can be given. {read}"
    doubt = ", which cannot be told from nothing" * (kept["low"] <= 0)
    return f"{name.capitalize()}: the translator keeps {_spread(kept)} of what the tokens held{doubt}. {read}"


def rows(figures: Figures) -> list[list[str]]:
    """The probes' accuracies in per cent, the heading first."""
    table = [["probe, % right", "chance", ORDERED, POOLED, OUTPUT, "% kept", *CONTROLS]]
    for part, title in PARTS.items():
        for name, reading in figures.get(part, {}).get("labels", {}).items():
            found = reading["accuracy"] | {"% kept": reading["retention"]}
            cells = [_spread(found.get(column), "") for column in table[0][2:]]
            table.append([f"{title}: {one_line(name, 60)}", str(_whole(reading["chance"])), *cells])
    return table
