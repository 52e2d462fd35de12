"""The `llm` section of a study file."""

import json
import os
import re
from typing import Annotated, Any, Self
from urllib.parse import urlsplit

from pydantic import AfterValidator, Field, field_validator, model_validator

from nightbridge.study.values import Fraction, Seconds, Section, Word, lowered

OPENAI_URL = "https://api.openai.com/v1"
OPENAI_KEY = "OPENAI_API_KEY"
LOCAL = "local:"
_OWN_FIELDS = {"model", "messages", "stream", "n", "max_tokens", "max_completion_tokens", "response_format"}


def gateway_url() -> str | None:
    """The server that the key in OPENAI_API_KEY belongs to, if the environment says that it is not OpenAI."""
    for name in ("OPENAI_BASE_URL", "OPENAI_API_BASE"):
        if url := os.environ.get(name, "").strip().rstrip("/"):
            return None if url == OPENAI_URL else url
    return None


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


def _typed(given: Any) -> Any:
    """A study file's values are text, and a server wants its numbers and truth values as such."""
    if isinstance(given, dict):
        return {name: _typed(value) for name, value in given.items()}
    if isinstance(given, list):
        return [_typed(value) for value in given]
    if isinstance(given, str) and re.fullmatch(r"true|false|-?(0|[1-9]\d{0,17})(\.\d+)?(e-?\d\d?)?", given.lower()):
        return json.loads(given.lower())
    return given


def _request_fields(fields: dict[str, Any]) -> dict[str, Any]:
    if taken := sorted(_OWN_FIELDS & set(fields)):
        raise ValueError(f"nightbridge sets {taken[0]} itself. The reply's limit is llm.reply_tokens")
    return dict(_typed(fields))


class Price(Section):
    """Dollars for a million tokens."""

    prompt: Annotated[float, Field(ge=0, le=1e6)]
    reply: Annotated[float, Field(ge=0, le=1e6)]


class LLM(Section):
    """Which model proposes, how it is reached, and what it may do and spend."""

    model: Annotated[str, Field(min_length=1, max_length=300)]
    base_url: Annotated[str, AfterValidator(_without_secrets)] = OPENAI_URL
    api_key_env: Annotated[str, AfterValidator(_variable_name)] | None = None
    max_usd: Annotated[float, Field(gt=0)] = 5
    max_tokens: Annotated[int, Field(ge=1)] = 2_000_000  # prompts and replies, over the whole run
    share: Annotated[Fraction, Field(gt=0)] | None = None  # of the agent arm's turns; None lets it earn them
    wait: bool = False  # whether the agent arm waits for each turn that the LLM is owed
    blind: bool = False
    batch: Annotated[int, Field(ge=1, le=16)] = 3
    timeout: Seconds = 600
    notes: Annotated[str, Field(max_length=2000)] = ""
    prompt_tokens: Annotated[int, Field(ge=400, le=500_000)] | None = None
    reply_tokens: Annotated[int, Field(ge=100, le=200_000)] | None = None  # a model's thinking included
    reasoning_effort: Word[Annotated[str, Field(pattern="^[a-z]{1,20}$")]] | None = None
    extra_body: Annotated[dict[str, Any], AfterValidator(_request_fields)] = {}  # further fields of each request
    code: bool = False  # whether it may write families
    max_families: Annotated[int, Field(ge=1, le=1000)] = 40  # files that it may hand in, repairs included
    price: Price | None = None  # for a model whose price is not known, or has changed

    @property
    def is_local(self) -> bool:
        return self.model.startswith(LOCAL)

    @model_validator(mode="before")
    @classmethod
    def _through_gateway(cls, given: Any) -> Any:
        """Without a base_url, OPENAI_API_KEY goes where OpenAI's own client would send it."""
        gateway = gateway_url()
        if not gateway or not isinstance(given, dict) or "base_url" in given:
            return given
        if str(given.get("model")).startswith(LOCAL):
            return given
        if given.get("api_key_env") not in (None, OPENAI_KEY):
            raise ValueError(
                "OPENAI_BASE_URL names a gateway and api_key_env another key, so it is unclear which server is to "
                "get that key. State it in llm.base_url"
            )
        return given | {"base_url": gateway}

    @model_validator(mode="after")
    def _code_needs_a_server(self) -> Self:
        if self.code and self.is_local:
            raise ValueError("a local: model replies in JSON alone, so it cannot write code. Serve it, as with Ollama")
        return self

    @field_validator("share", mode="before")
    @classmethod
    def _auto(cls, given: object) -> object:
        return None if lowered(given) == "auto" else given
