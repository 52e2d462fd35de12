"""Candidate spans of a video, and DiDeMo's rule for scoring a ranking of them."""

import math
from dataclasses import dataclass

import numpy as np

from nightbridge.errors import InputError
from nightbridge.measures.ties import Standing

MAX_SPANS = 20_000
BEST_ANNOTATORS = 3
TIE_ORDERS = 32


@dataclass(frozen=True)
class Chunking:
    chunk_seconds: float = 5.0
    max_chunks: int = 6  # the longest candidate
    chunks: int | None = None  # the same number for every video, as in DiDeMo; otherwise as many as it is long

    def spans(self, seconds: float) -> np.ndarray:
        """Every run of chunks, as spans x (start, end) in seconds. A rest under a fifth of a chunk joins the last."""
        count = self.chunks or max(1, math.ceil(seconds / self.chunk_seconds - 0.2))
        if count * min(count, self.max_chunks) > MAX_SPANS:
            raise InputError(
                f"A video of {seconds:g} s would have more than {MAX_SPANS:,} candidate spans. "
                "Raise moments.chunk_seconds or lower moments.max_chunks."
            )
        edges = np.arange(count + 1, dtype=np.float64) * self.chunk_seconds
        if self.chunks is None:
            edges[-1] = seconds
        runs = [(a, b) for a in range(count) for b in range(a + 1, min(count, a + self.max_chunks) + 1)]
        return edges[np.array(runs)]


DIDEMO = Chunking(chunks=6)


def overlap(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Intersection over union of spans (... x 2), broadcast against each other."""
    shared = np.minimum(first[..., 1], second[..., 1]) - np.maximum(first[..., 0], second[..., 0])
    return np.maximum(shared, 0) / (
        np.maximum(first[..., 1], second[..., 1]) - np.minimum(first[..., 0], second[..., 0])
    )


def score_moments(scores: np.ndarray, spans: np.ndarray, answers: np.ndarray) -> dict[str, np.ndarray]:
    """Each query's credit for `moment_r1`, `moment_r5` and `moment_miou`.

    `scores` is queries x candidates and `spans` queries x candidates x 2. `answers` is queries x annotators: the
    candidate that each one marked, and -1 where a query has fewer. The three best annotators count.
    """
    given = answers >= 0
    rows = np.arange(len(scores))[:, None]
    counted = np.minimum(given.sum(1), BEST_ANNOTATORS)

    def mean_of_best(values: np.ndarray) -> np.ndarray:
        """The mean of the lowest values; queries x candidates x annotators -> queries x candidates."""
        lowest = np.sort(np.where(given[:, None], values, np.inf), axis=-1)[..., :BEST_ANNOTATORS]
        return np.where(np.isfinite(lowest), lowest, 0).sum(-1) / counted[:, None]

    top = scores == scores.max(1, keepdims=True)
    agreement = -mean_of_best(-overlap(spans[:, :, None], spans[rows, answers][:, None]))
    credits = {"moment_miou": (agreement * top).sum(1) / top.sum(1)}

    own = scores[rows, answers][:, :, None]
    better, tied = (scores[:, None] > own).sum(-1), (scores[:, None] == own).sum(-1)
    ranks = [better + 1]
    if (tied[counted > 1] > 1).any():  # ties among several annotators have no closed form: average over seeded orders
        rng = np.random.default_rng(0)
        orders = (rng.permutation(scores.shape[1]) for _ in range(TIE_ORDERS))
        ranks = [
            ranks[0] + ((scores[:, None] == own) & (order < order[answers][:, :, None])).sum(-1) for order in orders
        ]
    means = np.stack([mean_of_best(rank[:, None])[:, 0] for rank in ranks])
    alone = Standing(better[:, 0], tied[:, 0], np.ones(len(scores)))
    for k in (1, 5):
        credits[f"moment_r{k}"] = np.where(counted > 1, (means <= k).mean(0), alone.recall(k))
    return credits
