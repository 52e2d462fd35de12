"""How a study measures. It is part of the registration, so no trial can change it."""

from typing import Any

from msgspec import Struct


class EvaluationProtocol(Struct, frozen=True, kw_only=True):
    """The task, the metrics and the thresholds. A field's default is what a run from before that field meant."""

    task: str  # videos or moments
    objective: str
    thresholds: dict[str, float] = {}
    directions: list[str] = []  # those of `metrics.DIRECTIONS` that the data allows
    labels: list[str] = []  # columns of videos.csv whose retention is measured
    variants: list[str] = []  # the arrays that a translator may read
    moments: dict[str, Any] = {}  # the fields of a `Chunking`
    same_words_hit: bool = False  # whether any video that has a query's very words as a caption is a right answer
    any_window_hits: bool = False  # whether each of a query's spans is a right answer, or one annotator's opinion
