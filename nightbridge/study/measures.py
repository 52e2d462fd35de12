"""Which objectives and thresholds a study may register, and what chance scores on each."""

import difflib
from collections.abc import Mapping

import numpy as np
import pandas as pd

from nightbridge.errors import InputError
from nightbridge.evaluation import metrics as names
from nightbridge.evaluation.intervals import Tally, interval
from nightbridge.evaluation.judge import reaches
from nightbridge.evaluation.protocol import EvaluationProtocol
from nightbridge.evaluation.rank_counts import RankCounts
from nightbridge.features.chunking import Chunking
from nightbridge.features.moments import answers_of, candidates_of, queries_of
from nightbridge.features.store import Store
from nightbridge.study.registration import Registration
from nightbridge.text import one_line, percent


def check_measures(registration: Registration, parts: dict[str, Store]) -> None:
    """Refuse an objective or a threshold that the data cannot give, or that chance would meet."""
    task, thresholds = registration.task, registration.thresholds
    largest_pool = min(len(parts["val"].videos), len(parts["test"].videos))
    objectives = names.objectives(task, registration.directions, small_pools=False)
    others = [names.RETENTION + label for label in registration.labels]
    if task == "videos":
        others.append("cosine")
    for key, name in [("objective", registration.objective), *(("thresholds", name) for name in thresholds)]:
        allowed = objectives + (others if key == "thresholds" else [])
        pool = names.pool_size(name)
        if name in allowed or (pool and pool <= largest_pool and name.removesuffix(f"_pool{pool}") in allowed):
            continue
        if names.direction_of(name) in names.FRAME_DIRECTIONS and "clip" in registration.inputs:
            raise InputError(f"{key}: with clip among the inputs, {name} would be self-retrieval. Use a t2v measure.")
        listed = ", ".join(allowed)
        pooled = f", and each Recall with _poolN for N from 2 to {largest_pool}" if task == "videos" else ""
        close = "".join(f" (did you mean {match}?)" for match in difflib.get_close_matches(name[:50], allowed, 1, 0.9))
        raise InputError(f"{key}: {one_line(name, 40)} is not allowed here{close}. Allowed: {listed}{pooled}.")
    if not any(map(names.is_recall, thresholds)):
        raise InputError(
            f"thresholds: at least one must be a Recall threshold, such as {names.HEADLINE[task][0]}. "
            "A translator can have a high cosine and still retrieve at chance."
        )
    for name in filter(names.is_recall, thresholds):
        level = chance(name, parts["test"], registration)
        if thresholds[name] <= level + 1e-9:
            raise InputError(
                f"thresholds: {name} of {percent(thresholds[name])}% is at or below chance, which is "
                f"{percent(level)}% on the {len(parts['test'].videos)} test videos. Raise it."
            )


def most_provable(name: str, pool: Store, groups: np.ndarray) -> float:
    """The highest threshold that a Recall can clear on this pool: the low end of a perfect score's interval."""
    queries = np.bincount(pool.captions["video"], minlength=len(pool.videos)).astype(float)
    if names.direction_of(name) not in ("t2v", "moment"):
        queries = np.ones_like(queries)
    return interval(Tally(queries, queries).by(groups))["low"]


def notes_on_thresholds(thresholds: Mapping[str, float], test: Store, groups: np.ndarray) -> list[str]:
    """One for each threshold that the test split is too small to prove."""
    limits = {name: most_provable(name, test, groups) for name in thresholds if names.is_recall(name)}
    return [
        f"No model can PASS: on {len(test.videos)} test videos, even a perfect {name} is only shown to be above "
        f"{percent(limit)}%, and the threshold is {percent(thresholds[name])}%. A new run needs a lower one, "
        "or more videos."
        for name, limit in limits.items()
        if not reaches(thresholds[name], limit)
    ]


def chance(name: str, pool: Store, protocol: EvaluationProtocol) -> float:
    """The Recall of a constant score. It reads the tables of videos and captions, and no array."""
    direction, kind, *_ = name.split("_")
    videos, owner = len(pool.videos), pool.captions["video"].to_numpy()
    words = words_of(pool, protocol)
    pairs = np.unique(np.stack([owner, words], 1), axis=0)  # each video with each of its different captions
    # For each query: the candidates, the right ones, and those of the right ones that are in any pool with it.
    if direction == "moment":
        candidates = candidates_of(pool, Chunking(**protocol.moments))
        size = candidates.count[owner]
        right = own = np.ones_like(size)
        if protocol.any_window_hits:
            rows = pd.DataFrame({"size": size, "answer": answers_of(pool, candidates)})
            queries = rows.groupby(queries_of(pool.captions))
            size, right = queries["size"].first().to_numpy(), queries["answer"].nunique().to_numpy()
    elif direction == "t2v":
        size, right, own = np.full(len(owner), videos), np.bincount(pairs[:, 1])[words], np.ones_like(owner)
    elif direction == "v2t":
        size, own = np.full(videos, len(owner)), np.bincount(owner)
        right = np.bincount(pairs[:, 0], np.bincount(words)[pairs[:, 1]]).astype(int)
    else:
        size = np.full(videos, videos)
        right = own = np.ones_like(size)
        if direction == "v2mean":
            caption_sets = pd.factorize(pd.Series(words).groupby(owner).agg(frozenset))[0]
            right = np.bincount(caption_sets)[caption_sets]
    if pool_size := names.pool_size(name):
        size = size * pool_size // videos
        right = own + np.rint((right - own) * (pool_size - 1) / (videos - 1)).astype(int)
    all_tied = RankCounts(np.zeros_like(size), size, right)
    return float(np.mean([all_tied.recall(k) for k in (names.CUTOFFS if kind == "mean" else [int(kind[1:])])]))


def words_of(pool: Store, protocol: EvaluationProtocol) -> np.ndarray:
    """A number for each caption, which is the same for captions that count as one answer."""
    own = np.arange(len(pool.captions))
    if not protocol.same_words_hit:
        return own
    words = same_words(pool.captions["caption"])
    return np.where(words == "", len(own) + own, pd.factorize(words)[0])


def same_words(captions: pd.Series) -> pd.Series:
    return captions.str.strip().str.casefold()
