"""Every job that a worker takes and every result that it gives. They are plain data, so nothing is pickled.

Load -> Loaded, References -> ReferenceScores, Trial -> Paused or Finished, Fold -> FoldTally, Fit -> Fitted.
Any job may give Failed.
"""

import math
from collections.abc import Mapping
from typing import Any

from msgspec import Struct

from nightbridge.search_space.parameter import Config
from nightbridge.study.registration import Registration


class _Job(Struct, tag=True, frozen=True, kw_only=True):
    pass


class _Result(Struct, tag=True, frozen=True, kw_only=True):
    seconds: float = 0.0  # that the job took on its worker


class Load(_Job, frozen=True):
    """A worker's first job, which tells it of the data."""

    folder: str
    splits: dict[str, list[str]]
    registration: Registration
    device: str = "auto"
    slot: int = 0  # the worker's place in the pool, by which workers share out the cards

    @classmethod
    def of(cls, folder: object, splits: Mapping[str, list[str]], registration: Registration) -> "Load":
        """The test split is left out."""
        return cls(str(folder), {name: ids for name, ids in splits.items() if name != "test"}, registration)


class Loaded(_Result, frozen=True):
    """Where a worker computes."""

    device: str  # as torch spells it, like cuda:0
    name: str  # for people, like cuda:0 (NVIDIA A100)
    cards: int  # that it could have chosen from
    memory: float  # bytes on the device
    place: str  # equal for workers that share that memory


class References(_Job, frozen=True):
    """Score the untrained systems on validation."""


class ReferenceScores(_Result, frozen=True):
    """Each untrained system's metrics."""

    scores: dict[str, dict[str, float | None]]


class Limits(Struct, frozen=True):
    """When a network's training is scored, pruned, paused and ended."""

    seconds: float = math.inf  # end here, and keep the best epoch so far
    pause_after: float = math.inf  # seconds, after which a snapshot is handed back
    score_every: int = 1  # epochs
    pruning_thresholds: list[tuple[float, float]] = []  # an epoch, and the score that must be reached by then


class Trial(_Job, frozen=True):
    """Fit a configuration on the training videos, and score it on validation."""

    number: int
    config: Config
    seed: int
    limits: Limits = Limits()
    keep_above: float | None = None  # the weights come back only with a higher score
    snapshot: bytes | None = None  # from `Paused`, to carry on


class Point(Struct, frozen=True):
    """One point of a learning curve."""

    epoch: int
    loss: float | None
    score: float


class Paused(_Result, frozen=True):
    """A trial's state so far. It carries on when it is sent again with this snapshot."""

    curve: list[Point]
    snapshot: bytes
    sha256: str


class Checkpoint(Struct, frozen=True):
    """Weights as safetensors. Workers hash them, since workers are many and the coordinator is one."""

    weights: bytes
    sha256: str
    examples: list[dict[str, Any]] = []  # validation queries that the report shows


class Finished(_Result, frozen=True):
    """A trial's scores on validation. `hits` and `counts` are the objective's, with one entry for each group."""

    ended: str  # why: closed form, last epoch, no better score, time limit or pruned
    epoch: int
    best_epoch: int
    curve: list[Point]
    metrics: dict[str, float | None]
    hits: list[float]
    counts: list[float]
    checkpoint: Checkpoint | None = None


class Fold(_Job, frozen=True):
    """One fold of grouped cross-validation over the training and validation videos."""

    number: int  # of the trial
    config: Config
    seed: int
    epochs: int
    fold: int
    folds: int


class FoldTally(_Result, frozen=True):
    """The objective on a fold's held-out videos, with one entry for each group."""

    hits: list[float]
    counts: list[float]


class Fit(_Job, frozen=True):
    """Train for a known number of epochs: to replace a lost checkpoint, or `with_validation` for the refit."""

    number: int  # of the trial
    config: Config
    seed: int
    epochs: int
    with_validation: bool = False


class Fitted(_Result, frozen=True):
    """Weights, and their metrics on validation unless those videos trained."""

    checkpoint: Checkpoint
    metrics: dict[str, float | None] = {}


class Failed(_Result, frozen=True):
    """Why a job gave no result."""

    error: str
    lost: bool = False  # the worker died, which may be no fault of the job
    damaged: bool = False  # the worker is of no more use


Job = Load | References | Trial | Fold | Fit
Result = Loaded | ReferenceScores | Paused | Finished | FoldTally | Fitted | Failed
