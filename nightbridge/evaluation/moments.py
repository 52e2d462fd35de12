"""Scoring a ranking of a video's spans, by DiDeMo's rule for annotators or with several right windows."""

from collections.abc import Callable

import numpy as np

from nightbridge.evaluation.rank_counts import RankCounts
from nightbridge.features.chunking import overlap

BEST_ANNOTATORS = 3
TIE_ORDERS = 32


def scoring_rule(any_window_hits: bool) -> Callable[[np.ndarray, np.ndarray, np.ndarray], dict[str, np.ndarray]]:
    return score_windows if any_window_hits else score_moments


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
    alone = RankCounts(better[:, 0], tied[:, 0], np.ones(len(scores)))
    for k in (1, 5):
        credits[f"moment_r{k}"] = np.where(counted > 1, (means <= k).mean(0), alone.recall(k))
    return credits


def score_windows(scores: np.ndarray, spans: np.ndarray, answers: np.ndarray) -> dict[str, np.ndarray]:
    """As `score_moments`, but each of a query's answers is right, so its best one counts."""
    rows = np.arange(len(scores))[:, None]
    answers = np.where(answers >= 0, answers, answers[:, :1])
    is_right = np.zeros(scores.shape, bool)
    is_right[rows, answers] = True
    best = scores[rows, answers].max(1, keepdims=True)
    ranks = RankCounts((scores > best).sum(1), (scores == best).sum(1), (is_right & (scores == best)).sum(1))
    top = scores == scores.max(1, keepdims=True)
    overlaps = overlap(spans[:, :, None], spans[rows, answers][:, None]).max(-1)
    return {"moment_miou": (overlaps * top).sum(1) / top.sum(1)} | {f"moment_r{k}": ranks.recall(k) for k in (1, 5)}
