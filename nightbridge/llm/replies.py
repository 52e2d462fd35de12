"""The parts of a reply: proposals in JSON, families in fenced Python, and the notebook. Nothing in it is run here."""

import json
import re
import textwrap
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import islice
from typing import Any

from nightbridge.text import printable

MAX_REPLY_CHARACTERS = 400_000
NOTEBOOK_WORDS, MAX_NOTEBOOK = 400, 6000  # what is asked for, and the characters that are kept
_OPENINGS_TRIED = 200
_FENCE = re.compile(r"(\s{0,8})(`{3,9}|~{3,9})\s?(\w{0,20})[^`]{0,200}")
_FAMILY = re.compile("^(def fit|class Network)", re.M)
_MARKUP = r"[\s#*_>-]{0,10}"
_FIELD = re.compile(rf"{_MARKUP}(family|name|parent|base|hypothesis|predicted|try)[\s*_]{{0,4}}:[\s*]{{0,4}}(.*)", re.I)
_NOTEBOOK = re.compile(rf"{_MARKUP}notebook[\s*_]{{0,4}}(?::[\s*]{{0,4}}(.*))?", re.I)
_PROPOSALS = re.compile(rf"{_MARKUP}proposals[\s*_:]{{0,4}}", re.I)


@dataclass
class Draft:
    """A family as it was handed in. Only its source is required."""

    source: str = ""
    name: str = ""
    hypothesis: str = ""
    parent: str = ""
    base: str | None = None
    predicted: str | None = None
    tries: list[object] = field(default_factory=list)  # the changes of each trial that is asked for


@dataclass
class Reply:
    """What could be read. `problem` is for a reply from which nothing comes."""

    proposals: list[object] = field(default_factory=list)
    drafts: list[Draft] = field(default_factory=list)
    notebook: str | None = None
    problem: str = 'the reply held no JSON object with a list of "proposals".'


def read_reply(text: str) -> Reply:
    if len(text) > MAX_REPLY_CHARACTERS:
        return Reply(problem=f"the reply was oversized: more than {MAX_REPLY_CHARACTERS:,} characters.")
    if not text.lstrip().startswith("{"):
        text = text.rpartition("</think>")[2]
    drafts, notebook = _sections(text)
    meant = [draft for draft in drafts if draft.name or _FAMILY.search(draft.source)]  # the others only illustrate
    found = _json_part(text)
    given = found.get("notebook") or notebook
    if isinstance(given, dict):
        given = "\n".join(f"{heading}: {words}" for heading, words in given.items())
    notebook = printable(given).strip()[:MAX_NOTEBOOK] if isinstance(given, str) else ""
    return Reply(found.get("proposals", []), meant or drafts, notebook or None)


def _json_part(text: str) -> dict[str, Any]:
    """The object with a list of proposals, also from behind a code fence or a sentence. Empty if there is none."""
    places = [match.start() for match in islice(re.finditer(r'\{\s*"(notebook|proposals)"', text), _OPENINGS_TRIED)]
    for place in (text.find("{"), *places):
        with suppress(ValueError, RecursionError):
            found = json.JSONDecoder(strict=False).raw_decode(text, max(place, 0))[0]
            if isinstance(found, dict) and isinstance(found.get("proposals"), list):
                return found
    return {}


def _sections(text: str) -> tuple[list[Draft], str]:
    """Each Python block with the lines before it, and what stands under the heading "Notebook"."""
    drafts: list[Draft] = []
    notebook: list[str] = []
    words: list[str] = []  # since the last block
    draft, in_notebook = Draft(), False
    lines = iter(text.replace("\r\n", "\n").split("\n"))
    for line in lines:
        if fence := _FENCE.fullmatch(line):
            block = []
            for inner in lines:
                if inner.strip() == fence[2]:
                    break
                block.append(inner)
            source = textwrap.dedent("\n".join(block)).strip("\n") + "\n"
            is_unmarked_code = not fence[3] and _FAMILY.search(source)
            if fence[3].lower() in ("python", "python3", "py") or is_unmarked_code:
                draft.source, draft.hypothesis = source, draft.hypothesis or " ".join(words)
                drafts.append(draft)
                draft, in_notebook, words = Draft(), False, []
        elif heading := _NOTEBOOK.fullmatch(line):
            in_notebook, notebook = True, [heading[1] or ""]
        elif _PROPOSALS.fullmatch(line) or line.startswith('{"proposals"'):
            in_notebook = False
        elif (named := _FIELD.fullmatch(line)) and (not in_notebook or named[1].lower() in ("family", "name")):
            in_notebook = False
            _fill(draft, named[1].lower(), named[2].strip())
        else:
            (notebook if in_notebook else words).append(line)
    return drafts, "\n".join(notebook)


def _fill(draft: Draft, key: str, value: str) -> None:
    if key == "try":
        try:
            tries = json.loads(value.strip("`"))
        except ValueError, RecursionError:
            tries = value  # rejected later, with the reason
        draft.tries += tries if isinstance(tries, list) else [tries]
    elif key == "hypothesis":
        draft.hypothesis = value
    elif key == "base":
        draft.base = number[0] if (number := re.search(r"\d{1,10}", value)) else None
    elif words := value.strip("`*\"' ").split():
        setattr(draft, "name" if key == "family" else key, words[0].strip("`*\"',;"))
