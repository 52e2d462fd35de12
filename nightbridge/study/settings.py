"""What a study file may say. A key that is not here is a mistake."""

import re
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field, SecretStr, field_validator

from nightbridge.study.llm_settings import LLM
from nightbridge.study.values import Bytes, Fraction, Names, Paths, Seconds, Section, Word, beyond_doubt, lowered


def family_name(written: str) -> str:
    return written.strip().lower().replace("-", "_")


class Budget(Section):
    """A total across resumes."""

    time: Seconds = 8 * 3600
    trials: Annotated[int, Field(ge=1, le=10**9)] | None = None
    trial_time: Seconds | None = None
    until: Word[Literal["converged", "spent"]] = "converged"  # spent: search on when nothing improves any more

    @property
    def for_one_trial(self) -> float:
        return self.trial_time or max(self.time / 10, 20)


class Moments(Section):
    """How videos are cut into candidate spans."""

    chunk_seconds: Seconds = 5
    max_chunks: Annotated[int, Field(ge=1, le=1000)] = 6
    chunks: Annotated[int, Field(ge=1, le=10_000)] | None = None


class Checkpoints(Section):
    """How many weights a run keeps, and how often a running trial is saved."""

    count: Annotated[int, Field(ge=1)] = 20
    size: Bytes = 2e9
    every: Seconds = 60  # a running trial's state is saved so often


class Confirmation(Section):
    """The cross-validation that chooses the winner."""

    finalists: Annotated[int, Field(ge=0, le=100)] = 16  # fewer than two: the leader on validation wins
    folds: Annotated[int, Field(ge=2, le=10)] = 5


class Settings(Section):
    """A study file, as docs/search.md describes it."""

    features: Path
    thresholds: Annotated[dict[str, Fraction], BeforeValidator(beyond_doubt), Field(min_length=1)]
    llm: LLM | None
    task: Word[Literal["videos", "moments"]] = "videos"
    inputs: Annotated[Names, Field(min_length=1)] = ["vjepa2"]
    objective: Word[str] | None = None
    labels: Names | None = None
    splits: Word[Literal["given", "random"]] = "given"
    group_by_id: bool = True  # whether ids such as talk_10_20 and talk_20_30 are taken to name one source
    moments: Moments = Moments()
    seed: Annotated[int, Field(ge=0, lt=2**32)] = 0
    extra: Paths = []  # further stores, which only train
    refit: bool | None = None  # unstated, it is true for a new run, and a run that exists keeps its own
    families: dict[str, Path] = {}  # the user's own families: each one's name and Python file
    budget: Budget = Budget()
    baseline: Word[Literal["tuned", "optuna"]] = "tuned"  # optuna: stock TPE, with no values taken from the leader
    baseline_share: Fraction | None = None  # by default the arms share the compute equally
    random_share: Fraction = 0
    space: dict[str, Any] = {}
    together: Annotated[int, Field(ge=1, le=64)] = 1  # trials that a worker takes at once
    checkpoints: Checkpoints = Checkpoints()
    confirmation: Confirmation = Confirmation()
    notify: SecretStr | None = Field(None, exclude=True)  # such a URL often holds a token, so it is never stored

    @field_validator("notify")
    @classmethod
    def _web_address(cls, given: SecretStr | None) -> SecretStr | None:
        if given is not None and not re.fullmatch(r"(?i)https?://[^\s/?#]+\S*", given.get_secret_value()):
            raise ValueError("write a URL that starts with http:// or https://")
        return given

    @field_validator("llm", mode="before")
    @classmethod
    def _none_or_section(cls, given: object) -> object:
        if isinstance(given, str) and lowered(given) != "none":
            raise ValueError("write `llm: none`, or a section with `model: NAME`")
        return None if isinstance(given, str) else given

    @field_validator("families")
    @classmethod
    def _plain_names(cls, given: dict[str, Path]) -> dict[str, Path]:
        families = {family_name(name): path for name, path in given.items()}
        if len(families) < len(given) or not all(re.fullmatch("[a-z][a-z0-9_]{0,39}", name) for name in families):
            raise ValueError("give each family its own name of up to 40 letters, digits and _, like {mine: mine.py}")
        return families

    @field_validator("space")
    @classmethod
    def _family_names_as_keys(cls, space: dict[str, Any]) -> dict[str, Any]:
        """`family: [My-Net]` must find `families: {My-Net: ...}`, whose key the reader has made `my_net`."""
        chosen = space.get("family")
        if isinstance(chosen, list):
            return space | {"family": [family_name(name) if isinstance(name, str) else name for name in chosen]}
        return space | {"family": family_name(chosen)} if isinstance(chosen, str) else space

    def arm_shares(self) -> dict[str, float]:
        """Each arm's share of the compute."""
        rest = 1 - self.random_share
        baseline = rest if self.llm is None else rest / 2 if self.baseline_share is None else self.baseline_share
        shares = {"baseline": baseline, "agent": rest - baseline, "random": self.random_share}
        return {arm: share for arm, share in shares.items() if share > 1e-9}
