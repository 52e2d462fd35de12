"""Every job that a worker takes and every result that it gives. They are plain data, so nothing is pickled.

Load -> Loaded, References -> ReferenceScores, Trial -> Paused or Finished, Fold -> FoldTally, Fit -> Fitted,
Check -> Checked, Batch -> BatchResults. Any job may give Failed.
"""

from collections.abc import Mapping
from typing import Any

from msgspec import Struct

from nightbridge.search_space.family import Family
from nightbridge.search_space.family_file import built_in_families, read_family
from nightbridge.search_space.parameter import Config
from nightbridge.study.registration import Registration
from nightbridge.trials.progress import Limits, Point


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
    def of(cls, folder: object, splits: Mapping[str, list[str]], registration: Registration) -> Load:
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


class FamilySource(Struct, frozen=True):
    """A written family's file. It travels with each job, so a worker on any machine needs no other."""

    name: str
    text: str
    author: str
    trusted: bool

    @classmethod
    def of(cls, family: Family) -> FamilySource | None:
        """None for a built-in family."""
        return None if family.is_built_in else cls(family.name, family.source, family.author, family.trusted)


class _WithSource(_Job, frozen=True, kw_only=True):
    source: FamilySource | None = None


class Fitting(_WithSource, frozen=True):
    """What every job that trains a configuration holds."""

    number: int  # of the trial
    config: Config
    seed: int

    def read_family(self) -> Family:
        if source := self.source:
            return read_family(source.name, source.text, source.author, trusted=source.trusted)
        return built_in_families()[self.config["family"]]


class Trial(Fitting, frozen=True):
    """Fit a configuration on the training videos, and score it on validation."""

    limits: Limits = Limits()
    keep_above: float | None = None  # the weights come back only with a higher score
    snapshot: bytes | None = None  # from `Paused`, to carry on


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


class Fold(Fitting, frozen=True):
    """One fold of grouped cross-validation over the training and validation videos."""

    epochs: int
    fold: int
    folds: int
    share: float = 1.0  # of the fold's training groups, for a learning curve


class FoldTally(_Result, frozen=True):
    """The objective on a fold's held-out videos, with one entry for each group."""

    hits: list[float]
    counts: list[float]
    videos: int = 0  # that trained


class Fit(Fitting, frozen=True):
    """Train for a known number of epochs: to replace a lost checkpoint, or `with_validation` for the refit."""

    epochs: int
    with_validation: bool = False


class Fitted(_Result, frozen=True):
    """Weights, and their metrics on validation unless those videos trained."""

    checkpoint: Checkpoint
    metrics: dict[str, float | None] = {}


class Check(Fitting, frozen=True):
    """Try a written family briefly, so that a mistake in it is found before the search."""


class Checked(_Result, frozen=True):
    """It works."""


class Failed(_Result, frozen=True):
    """Why a job gave no result."""

    error: str
    lost: bool = False  # the worker died, which may be no fault of the job
    damaged: bool = False  # the worker is of no more use


class Batch(_Job, frozen=True):
    """Several trials at once. Networks of one shape among them train side by side."""

    trials: list[Trial]


class BatchResults(_Result, frozen=True):
    """What each trial of a batch gave, by its number."""

    results: dict[int, Paused | Finished | Failed]


Job = Load | References | Trial | Fold | Fit | Check | Batch
Result = Loaded | ReferenceScores | Paused | Finished | FoldTally | Fitted | Checked | BatchResults | Failed
