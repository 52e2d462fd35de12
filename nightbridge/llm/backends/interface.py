"""What passes between the LLM proposer and a model, wherever the model runs."""

import re
from dataclasses import dataclass
from enum import Enum, auto
from typing import Any, Protocol

FREE = (0, 0)  # the usage of a call that nobody bills
FORMATS = ("json_schema", "json_object", None)  # from the strictest to the one that every server takes
_PIECES = re.compile(r" ?[A-Za-z]{1,6}| (?=[!-/:-~])[^A-Za-z]|.", re.DOTALL)


def estimate_tokens(text: str) -> int:
    """On the high side for any common tokeniser: one for each digit, sign, part of a word and byte outside ASCII."""
    return len(_PIECES.findall(text.encode(errors="replace").decode("latin-1")))


def too_slow(seconds: float) -> str:
    return f"no answer within {seconds:g} s. If the model is just slow, raise llm.timeout"


@dataclass(frozen=True)
class Request:
    """One prompt, and what its reply is to be."""

    prompt: str
    schema: dict[str, Any] | None  # None for a reply in plain text
    reply_tokens: int
    format: str | None = FORMATS[0]  # how a server is told of the schema
    is_check: bool = False  # any answer will do, since it only tries the key, model and URL


class Fault(Enum):
    """What went wrong, by what helps against it."""

    SETTINGS = auto()  # the key, model or URL is wrong
    QUOTA = auto()
    UNREACHABLE = auto()
    PASSING = auto()  # waiting helps
    SLOW = auto()  # waiting helps, or at last a shorter prompt
    REFUSED = auto()  # no cause is known, so a simpler request may help
    FORMAT = auto()  # a simpler format helps
    OVERFLOW = auto()  # a lower reply limit helps, or else a shorter prompt
    CUT_OFF = auto()  # a longer reply limit helps


@dataclass(frozen=True)
class Answer:
    """A reply, or the reason why there is none."""

    text: str | None = None
    usage: tuple[int, int] | None = None  # prompt and reply tokens; None when nobody knows what was billed
    fault: Fault | None = None
    error: str | None = None
    retry_after: float = 0
    usd: float | None = None  # the cost, where the server states it


class Model(Protocol):
    """`ask` and `warm_up` block, and are called from one thread at a time. `close` ends them from another."""

    def ask(self, request: Request, seed: int) -> Answer:
        """Answers within the study's timeout. A failure is an answer too."""

    def warm_up(self) -> None:
        """Waits until a request would start at once."""

    def close(self) -> None: ...
