"""The `llm` section of a study file."""

import re
from typing import Annotated
from urllib.parse import urlsplit

from pydantic import AfterValidator, Field, field_validator

from nightbridge.study.values import Fraction, Seconds, Section, lowered

OPENAI_URL = "https://api.openai.com/v1"
LOCAL = "local:"


def _without_secrets(url: str) -> str:
    parts = urlsplit(url)
    if parts.scheme not in ("http", "https") or not parts.hostname or parts.port == 0:
        raise ValueError("write a URL like http://localhost:11434/v1")
    if "@" in parts.netloc or parts.query or parts.fragment:
        raise ValueError("the URL is recorded, so it may hold no password or query. Name the key with api_key_env")
    return url.rstrip("/")


def _variable_name(name: str) -> str:
    if not re.fullmatch(r"[A-Z_][A-Z0-9_]{0,63}|[a-z]+(_[a-z]+)*", name):
        raise ValueError("give the name of an environment variable, like MY_API_KEY, and not the key itself")
    return name


class Price(Section):
    """Dollars for a million tokens."""

    prompt: Annotated[float, Field(ge=0, le=1e6)]
    reply: Annotated[float, Field(ge=0, le=1e6)]


class LLM(Section):
    model: Annotated[str, Field(min_length=1, max_length=300)]
    base_url: Annotated[str, AfterValidator(_without_secrets)] = OPENAI_URL
    api_key_env: Annotated[str, AfterValidator(_variable_name)] | None = None
    max_usd: Annotated[float, Field(gt=0)] = 5
    max_tokens: Annotated[int, Field(ge=1)] = 2_000_000  # prompts and replies, over the whole run
    share: Annotated[Fraction, Field(gt=0)] | None = None  # of the agent arm's turns; None lets it earn them
    blind: bool = False
    batch: Annotated[int, Field(ge=1, le=16)] = 3
    timeout: Seconds = 180
    notes: Annotated[str, Field(max_length=2000)] = ""
    prompt_tokens: Annotated[int, Field(ge=400, le=100_000)] | None = None  # by default what fits a small model
    price: Price | None = None  # for a model whose price is not known, or has changed

    @property
    def is_local(self) -> bool:
        return self.model.startswith(LOCAL)

    @field_validator("share", mode="before")
    @classmethod
    def _auto(cls, given: object) -> object:
        return None if lowered(given) == "auto" else given
