"""The rows that the rest of the program passes around."""

from dataclasses import dataclass, field
from typing import Any

from nightbridge.evaluation.judge import meets
from nightbridge.evaluation.metrics import HEADLINE, depends_on_pool
from nightbridge.search_space.shape import arrays_of
from nightbridge.study.registration import Registration

FINISHED = ("complete", "pruned", "failed")


@dataclass(slots=True)
class Trial:
    """One row of `trials`: a configuration, and what came of it."""

    number: int
    status: str  # complete, pruned, failed, running, or queued after an interruption
    arm: str  # baseline, agent, random or user
    source: str  # default, llm, optuna, random or user
    config: dict[str, Any]
    seed: int
    score: float | None = None  # the objective on validation
    seconds: float = 0.0  # on its worker
    work: float = 0.0  # the same, estimated from the configuration: it repeats from run to run
    clock: float | None = None  # how long the search had run when the trial ended
    crashes: int = 0
    best_epoch: int | None = None
    ended: str | None = None
    proposal: int | None = None
    error: str | None = None
    metrics: dict[str, float | None] = field(default_factory=dict)

    @property
    def is_ridge_in_effect(self) -> bool:
        """Whether this is a network that kept epoch 0, and so is only the ridge that it started from."""
        return self.best_epoch == 0 and self.config.get("start") == "ridge"

    @property
    def reads_clip(self) -> bool:
        """Whether CLIP's own frames reach the output, so that a good score may be none of the translator's doing."""
        return "fusion" in self.config or "clip_frames" in arrays_of(self.config["variant"])


@dataclass(frozen=True)
class Study:
    """The one row of `study`, without its splits."""

    created_at: str
    registration: Registration  # what cannot change: task, objective, thresholds, inputs, seed, fingerprints
    facts: dict[str, Any]  # about the data: pool sizes, array shapes, chance, encoders, notes
    settings: dict[str, Any]  # the study file as last given
    reference_scores: dict[str, dict[str, float | None]]  # untrained systems on validation
    key_check: str | None

    @property
    def objective(self) -> str:
        return self.registration.objective

    @property
    def thresholds(self) -> dict[str, float]:
        return dict(self.registration.thresholds)

    @property
    def fitted_kind(self) -> str:
        """The kind of checkpoint from which the judged and exported weights are made."""
        return "refit" if self.registration.refit else "best"

    @property
    def trained_splits(self) -> tuple[str, ...]:
        """The splits whose videos that checkpoint has learnt from."""
        return ("train", "val") if self.registration.refit else ("train",)

    @property
    def headline(self) -> list[str]:
        """The measures that a table shows, the objective first."""
        kept = [f"retention_{label}" for label in self.registration.labels]
        return list(dict.fromkeys([self.objective, *HEADLINE[self.registration.task], *self.thresholds, *kept]))

    @property
    def pool_note(self) -> str | None:
        """The mark for comparing validation scores with thresholds that refer to a pool of another size."""
        pools = self.facts["videos"]
        if pools["val"] == pools["test"] or not any(map(depends_on_pool, self.thresholds)):
            return None
        return (
            f"The thresholds refer to the test pool of {pools['test']} videos; validation has {pools['val']}, "
            f"which makes Recall {'higher' if pools['val'] < pools['test'] else 'lower'}."
        )

    def met_by(self, trial: Trial) -> bool:
        return trial.status == "complete" and meets(self.thresholds, trial.metrics)


@dataclass(frozen=True)
class Spend:
    """What the LLM has cost."""

    calls: int
    tokens: int
    usd: float | None  # None when the model has no known price
