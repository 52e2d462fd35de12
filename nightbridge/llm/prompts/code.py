"""What a prompt says of written families: those that exist, and what is needed to write another."""

import re
from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

import nightbridge
from nightbridge.db.record import Record
from nightbridge.llm.authoring import MAX_TRIES, Submission
from nightbridge.llm.lineage import lineages
from nightbridge.llm.prompts.evidence import Evidence
from nightbridge.search_space.declaration import OPTIONAL
from nightbridge.search_space.parameter import spelled
from nightbridge.search_space.space import Space
from nightbridge.study.settings import Budget
from nightbridge.text import duration, one_line, printable

MAX_ERROR = 3000  # characters
_HELPERS = "nightbridge.translators.least_squares"


@cache
def _module_source(name: str) -> str:
    """Read as text, so that the prompt shows the interface as it is and no torch is imported."""
    return Path(nightbridge.__file__).parents[1].joinpath(*name.split(".")).with_suffix(".py").read_text().strip()


def _interface() -> str:
    classes = re.split(r"\n\n\n", _module_source("nightbridge.translators.interface"))
    shown = "\n".join(text for text in classes if re.match(r"class (Extra|Moments|Train)\b", text))
    return re.sub(r'@property\s+def (\w+)\(self\) -> (.+):\s+"""(.+)"""', r"\1: \2  # \3", shown).replace("\n\n", "\n")


def family_rows(record: Record, space: Space, evidence: Evidence, most: int) -> list[str]:
    """The written families, the best first: where each came from, how it did and, for the first `most`, its values."""
    results = evidence.best_by("family")
    written = {each.name: each for each in lineages(record) if each.name in space.families}
    order = [name for name in dict.fromkeys([*results, *written]) if name in written][: 5 * most]
    rows = []
    for index, name in enumerate(order):
        origin, best = written[name], results[name][0] if name in results else None
        parts = [name + (f" (from {origin.parent})" if origin.parent else "")]
        parts.append(f"best {evidence.result(best)}" if best else "no result yet")
        parts.append(f'"{one_line(origin.hypothesis or space.family(name).about, 300 if index < most else 150)}"')
        if index < most and not (best and best.status == "failed"):
            declared = {parameter.name for parameter in space.family(name).parameters}
            own = [parameter for parameter in space.of_family(name) if parameter.name in declared]
            parts.append(", ".join(f"{each.name} {each.describe()}; {spelled(each.default)}" for each in own))
        rows.append(" | ".join(parts))
    return rows


def code_facts(
    record: Record, space: Space, evidence: Evidence, failed: Sequence[Submission], files_left: int, sources: int
) -> dict[str, Any]:
    """It shows the source of the leading families, and with room to spare, of the LLM's latest that ran."""
    leading = [name for name, (best, _) in evidence.best_by("family").items() if best.score and name in space.families]
    latest = [name for name in reversed(space.families) if name in leading and space.family(name).author == "llm"]
    names = list(dict.fromkeys([*leading[: (sources + 1) // 2], *latest[: sources // 2], *leading]))[:sources]
    shown = {name: space.family(name).source.strip() for name in names}
    return {
        "trial_time": duration(Budget(**record.study.settings["budget"]).for_one_trial),
        "usable": [parameter.name for parameter in OPTIONAL],
        "interface": _interface(),
        "modules": {_HELPERS: _module_source(_HELPERS)} if any(_HELPERS in text for text in shown.values()) else {},
        "sources": shown,
        "failed": [replace(each, error=printable(each.error)[:MAX_ERROR]) for each in failed],
        "files_left": files_left,
        "max_tries": MAX_TRIES,
    }
