"""What a study file may say. A key that is not here is a mistake."""

import re
from pathlib import Path
from typing import Annotated, Any, Literal, TypeVar
from urllib.parse import urlsplit

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, field_validator

OPENAI_URL = "https://api.openai.com/v1"
LOCAL = "local:"
_SECONDS = {"": 1, "s": 1, "sec": 1, "second": 1, "m": 60, "min": 60, "minute": 60, "h": 3600, "hr": 3600, "hour": 3600}
_SECONDS |= {"d": 86400, "day": 86400}
_BYTES = {"": 1.0, "b": 1.0, "k": 1e3, "kb": 1e3, "m": 1e6, "mb": 1e6, "g": 1e9, "gb": 1e9, "t": 1e12, "tb": 1e12}
_AMOUNT = r"(\d+(?:\.\d*)?(?:e[+-]?\d+)?|\.\d+) ?([a-z]*) ?"
Choice = TypeVar("Choice")


def _amount(given: object, units: dict[str, Any], example: str) -> float:
    text = " ".join(str(given).lower().split())
    parts = re.findall(_AMOUNT, text) if len(text) < 40 and not re.sub(_AMOUNT, "", text) else []
    factors = [float(units.get(unit) or units.get(unit.removesuffix("s"), 0)) for _, unit in parts]
    if not parts or not all(factors) or (len(parts) > 1 and not all(unit for _, unit in parts)):
        raise ValueError(f"write it like {example}")
    return sum(float(number) * factor for (number, _), factor in zip(parts, factors, strict=True))


def seconds_of(given: object) -> float:
    return _amount(given, _SECONDS, "90s, 45m, 8h or 1h30m")


def fraction_of(given: object) -> float:
    """0.25, 25 and 25% are the same; 1 is 100%."""
    text = str(given).strip()
    try:
        number = float(text.removesuffix("%").replace(",", "."))
    except ValueError:
        number = -1
    if not 0 <= number <= 100:
        raise ValueError("write a share from 0 to 100%, like 25%, 25 or 0.25")
    return number / 100 if text.endswith("%") or number > 1 else number


def _lower(given: object) -> object:
    return given.strip().lower() if isinstance(given, str) else given


def _listed(given: object) -> object:
    return [part.strip() for part in re.split("[,;]", given)] if isinstance(given, str) else given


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


Seconds = Annotated[float, BeforeValidator(seconds_of), Field(gt=0, le=1e9)]
Fraction = Annotated[float, BeforeValidator(fraction_of)]
Word = Annotated[Choice, BeforeValidator(_lower)]
Names = Annotated[list[str], BeforeValidator(_listed)]


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)


class Budget(Section):
    """A total across resumes."""

    time: Seconds = 8 * 3600
    trials: Annotated[int, Field(ge=1, le=10**9)] | None = None
    trial_time: Seconds | None = None

    @property
    def for_one_trial(self) -> float:
        return self.trial_time or max(self.time / 10, 20)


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
        return None if _lower(given) == "auto" else given


class Moments(Section):
    chunk_seconds: Seconds = 5
    max_chunks: Annotated[int, Field(ge=1, le=1000)] = 6
    chunks: Annotated[int, Field(ge=1, le=10_000)] | None = None


class Checkpoints(Section):
    count: Annotated[int, Field(ge=1)] = 20
    size: Annotated[float, BeforeValidator(lambda given: _amount(given, _BYTES, "500MB or 2GB")), Field(gt=0)] = 2e9
    every: Seconds = 60  # a running trial's state is saved so often


class Confirmation(Section):
    finalists: Annotated[int, Field(ge=0, le=100)] = 16  # fewer than two: the leader on validation wins
    folds: Annotated[int, Field(ge=2, le=10)] = 5


class Settings(Section):
    features: Path
    thresholds: Annotated[dict[str, Fraction], Field(min_length=1)]
    llm: LLM | None
    task: Word[Literal["videos", "moments"]] = "videos"
    inputs: Annotated[Names, Field(min_length=1)] = ["vjepa2"]
    objective: Word[str] | None = None
    labels: Names | None = None
    splits: Word[Literal["given", "random"]] = "given"
    moments: Moments = Moments()
    seed: Annotated[int, Field(ge=0, lt=2**32)] = 0
    budget: Budget = Budget()
    baseline_share: Fraction | None = None  # by default the arms share the compute equally
    random_share: Fraction = 0
    space: dict[str, Any] = {}
    checkpoints: Checkpoints = Checkpoints()
    confirmation: Confirmation = Confirmation()

    @field_validator("llm", mode="before")
    @classmethod
    def _none_or_section(cls, given: object) -> object:
        if isinstance(given, str) and _lower(given) != "none":
            raise ValueError("write `llm: none`, or a section with `model: NAME`")
        return None if isinstance(given, str) else given

    def arm_shares(self) -> dict[str, float]:
        """Each arm's share of the compute."""
        rest = 1 - self.random_share
        baseline = rest if self.llm is None else rest / 2 if self.baseline_share is None else self.baseline_share
        shares = {"baseline": baseline, "agent": rest - baseline, "random": self.random_share}
        return {arm: share for arm, share in shares.items() if share > 1e-9}
