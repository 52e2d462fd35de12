"""What passes between the advisor and a model, wherever the model runs."""

import re
from dataclasses import dataclass
from enum import Enum, auto
from typing import Any, Protocol

FREE = (0, 0)  # the usage of a call that nobody bills
_PIECES = re.compile(r" ?[A-Za-z]{1,6}| (?=[!-/:-~])[^A-Za-z]|.", re.DOTALL)


def estimate_tokens(text: str) -> int:
    """On the high side for any common tokeniser: one for each digit, sign, part of a word and byte outside ASCII."""
    return len(_PIECES.findall(text.encode(errors="replace").decode("latin-1")))


def too_slow(seconds: float) -> str:
    return f"no answer within {seconds:g} s. If the model is just slow, raise llm.timeout"


@dataclass(frozen=True)
class Request:
    prompt: str
    schema: dict[str, Any] | None  # None for the check
    reply_tokens: int


class Fault(Enum):
    """What went wrong, by what helps against it."""

    SETTINGS = auto()  # the key, model or URL is wrong
    QUOTA = auto()
    UNREACHABLE = auto()
    PASSING = auto()  # waiting helps
    SLOW = auto()  # waiting helps, or else a shorter prompt
    QUIRK = auto()  # the server refused an option, which the next request leaves out
    OVERFLOW = auto()  # a shorter prompt helps
    CUT_OFF = auto()  # a longer reply limit helps


@dataclass(frozen=True)
class Answer:
    text: str | None = None
    usage: tuple[int, int] | None = None  # prompt and reply tokens; None when nobody knows what was billed
    fault: Fault | None = None
    error: str | None = None
    retry_after: float = 0


class Model(Protocol):
    """`ask` and `warm_up` block, and are called from one thread at a time. `close` ends them from another."""

    def ask(self, request: Request, seed: int) -> Answer:
        """Answers within the study's timeout. A failure is an answer too."""

    def warm_up(self) -> None:
        """Waits until a request would start at once."""

    def close(self) -> None: ...
