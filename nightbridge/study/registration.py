"""What a study fixes before its first trial."""

from nightbridge.evaluation.protocol import EvaluationProtocol


class Registration(EvaluationProtocol, frozen=True, kw_only=True):
    """The protocol and the data. It is stored once and never rewritten, so new fields need defaults."""

    seed: int
    inputs: list[str]
    splits: str = "given"  # or random
    refit: bool = False  # whether the winner is fitted again on the training and validation videos
    arrays: list[str] = []  # every array that is read
    fingerprints: dict[str, dict[str, str]] = {}  # for each split, a hash of each file's rows
