"""What a study fixes before its first trial."""

from msgspec import Struct

from nightbridge.evaluation.protocol import EvaluationProtocol


class RegisteredExtra(Struct, frozen=True, kw_only=True):
    """A store of extra examples, and which of its rows may train."""

    path: str  # where it was
    relative: str  # the same from the study's store, with which it may move; "." is that store itself
    arrays: list[str]  # those of the study's arrays that it has
    sources: str  # for each row, its `ExtraStore.source` or that it is left out; see `extras.packed`
    fingerprint: dict[str, str]  # a hash of each file's rows in use


class Registration(EvaluationProtocol, frozen=True, kw_only=True):
    """The protocol and the data. It is stored once and never rewritten, so new fields need defaults."""

    seed: int
    inputs: list[str]
    splits: str = "given"  # or random
    group_by_id: bool = True
    refit: bool = False  # whether the winner is fitted again on the training and validation videos
    fold_pool: int | None = None  # a fold with more held-out videos is scored in pools of this size
    arrays: list[str] = []  # every array that is read
    fingerprints: dict[str, dict[str, str]] = {}  # for each split, a hash of each file's rows
    groups: dict[str, list[int]] = {}  # for each split, its videos' groups; empty where the `group` column says it all
    store_videos: int | None = None  # how many videos the store had, in the splits or not
    extras: list[RegisteredExtra] = []
