"""Untrained CLIP's Recall in NumPy, for `init`, which should not wait for torch. A test holds it to the evaluator's."""

import numpy as np

from nightbridge.evaluation.moments import scoring_rule
from nightbridge.evaluation.protocol import EvaluationProtocol
from nightbridge.evaluation.rank_counts import RankCounts
from nightbridge.features.chunking import Chunking
from nightbridge.features.moments import answers_of, candidates_of, queries_of
from nightbridge.features.store import FRAMES, TEXT, Store
from nightbridge.study.measures import words_of
from nightbridge.study.sketches import unit

_BLOCK_SCORES = 1 << 22


def untrained_clip(pool: Store, protocol: EvaluationProtocol) -> dict[str, float]:
    """Recall at 1 and 5 of the mean frame, for single captions."""
    frames, text = (unit(pool.arrays[name][pool.rows(name)]) for name in (FRAMES, TEXT))
    if protocol.task == "moments":
        return _on_moments(pool, frames, text, protocol)
    from scipy.sparse import csr_array

    videos, words = unit(frames.mean(1)), words_of(pool, protocol)
    has_words = csr_array((np.ones(len(words), bool), (words, pool.captions["video"].to_numpy())))
    counts, size = [], max(1, _BLOCK_SCORES // len(videos))
    for start in range(0, len(text), size):
        scores, right = text[start : start + size] @ videos.T, has_words[words[start : start + size]].toarray()
        best = np.where(right, scores, -np.inf).max(1, keepdims=True)
        counts.append([(scores > best).sum(1), (scores == best).sum(1), (right & (scores == best)).sum(1)])
    ranks = RankCounts(*np.concatenate(counts, 1))
    return {f"t2v_r{k}": float(ranks.recall(k).mean()) for k in (1, 5)}


def _on_moments(pool: Store, frames: np.ndarray, text: np.ndarray, protocol: EvaluationProtocol) -> dict[str, float]:
    candidates = candidates_of(pool, Chunking(**protocol.moments))
    answers, edges = answers_of(pool, candidates), np.linspace(0, 1, frames.shape[1] + 1)
    captions, credits = pool.captions, []
    score = scoring_rule(protocol.any_window_hits)
    for rows in captions.groupby(queries_of(captions)).indices.values():
        video = captions["video"].iloc[rows[0]]
        first = candidates.first[video]
        own = slice(first, first + candidates.count[video])
        start, end = candidates.shares[own].T[:, :, None]
        weights = np.maximum(np.minimum(end, edges[1:]) - np.maximum(start, edges[:-1]), 0)  # spans x frames
        scores = unit(weights @ frames[video]) @ text[rows[0]]
        credits.append(score(scores[None], candidates.seconds[None, own], answers[None, rows] - first))
    return {name: float(np.mean([credit[name] for credit in credits])) for name in credits[0]}
