"""Frame samplers: which k of a video's n frames, or cached time steps, to keep."""

from itertools import pairwise

import numpy as np

from nightbridge.errors import InputError

SAMPLERS = ("all", "uniform", "random", "motion", "clip4video", "representative")
NEEDS_CLIP = ("clip4video", "representative")


def check_sampler(sampler: str, k: int) -> None:
    if sampler not in SAMPLERS:
        raise InputError(f"There is no sampler named {sampler!r}. Choose from {', '.join(SAMPLERS)}.")
    if k < 1:
        raise InputError(f"A sampler needs at least 1 frame to pick, not {k}.")


def pick(
    sampler: str,
    n: int,
    k: int,
    *,
    embeddings: np.ndarray | None = None,
    change: np.ndarray | None = None,
    seed: int = 0,
    coarse: int | None = None,
) -> np.ndarray:
    """Exactly min(k, n) distinct indices in time order; `all` gives all n. Ties go to the earlier frame.

    `embeddings` is n x width, at any scale. `change[i]` is how much frame i differs from frame i - 1, so `change[0]`
    is ignored; without it, `motion` takes the distance between neighbouring embeddings. `coarse` is the number of
    frames in clip4video's first step, frame 0 included: by default half of k, rounded up.
    """
    check_sampler(sampler, k)
    if sampler == "all" or k >= n:
        return np.arange(n)
    if sampler == "uniform":
        return spaced(n, k)
    if sampler == "random":
        return np.sort(np.random.default_rng(seed).choice(n, k, replace=False))
    if sampler == "motion" and change is not None:
        if len(change) != n:
            raise InputError(f"`change` needs one value for each of the {n} frames, not {len(change)}.")
        return _largest(np.asarray(change, dtype=np.float64)[1:], k)
    if embeddings is None or len(embeddings) != n:
        raise InputError(f"The sampler {sampler} needs one embedding for each of the {n} frames.")
    vectors = np.asarray(embeddings, dtype=np.float64)
    if sampler == "motion":
        return _largest(np.linalg.norm(np.diff(vectors, axis=0), axis=1), k)
    unit = vectors / np.maximum(np.linalg.norm(vectors, axis=1, keepdims=True), 1e-12)
    if sampler == "representative":
        return _representative(unit, k)
    return _clip4video(np.einsum("ij,ij->i", unit[:-1], unit[1:]), k, (k + 1) // 2 if coarse is None else coarse)


def spaced(n: int, k: int) -> np.ndarray:
    """The middle frame of each of k equal parts. Frames repeat when k > n."""
    return (2 * np.arange(k) + 1) * n // (2 * k)


def _largest(steps: np.ndarray, k: int) -> np.ndarray:
    return np.sort(np.argsort(-steps, kind="stable")[:k] + 1)


def _representative(unit: np.ndarray, k: int) -> np.ndarray:
    """Add, k times, the frame that turns the chosen frames' mean closest to the whole video's."""
    towards = unit @ unit.sum(axis=0)
    squares = np.einsum("ij,ij->i", unit, unit)
    total = np.zeros(unit.shape[1])
    taken: list[int] = []
    for _ in range(k):
        lengths = np.sqrt(np.maximum(total @ total + 2 * (unit @ total) + squares, 1e-12))
        closeness = np.round((towards[taken].sum() + towards) / lengths, 9)  # rounding noise must not break ties
        closeness[taken] = -np.inf
        taken.append(int(closeness.argmax()))
        total += unit[taken[-1]]
    return np.sort(taken)


def _clip4video(cosines: np.ndarray, k: int, coarse: int) -> np.ndarray:
    """Zhang and Zhang 2024, doi:10.4236/jcc.2024.1211002. `cosines[i - 1]` compares frames i - 1 and i.

    The fine step repeats until there are k frames. When it offers more than are wanted, the lowest cosines win.
    """
    if not 1 <= coarse <= k:
        raise InputError(f"The number of coarse frames must be from 1 to {k}, not {coarse}.")
    n = len(cosines) + 1
    by_novelty = np.concatenate(([0], np.argsort(np.round(cosines, 12), kind="stable") + 1))
    rank = np.argsort(by_novelty)
    taken = by_novelty[:coarse].tolist()
    while len(taken) < k:
        wanted = min(k, 2 * len(taken))
        segments = [(cut + 1, end) for cut, end in pairwise([*sorted(taken), n]) if cut + 1 < end]
        offered = sorted(rank[start:end].min() for start, end in segments)
        taken += by_novelty[offered[: wanted - len(taken)]].tolist()
        if len(taken) < wanted:  # the picks of empty segments
            taken += by_novelty[~np.isin(by_novelty, taken)][: wanted - len(taken)].tolist()
    return np.sort(taken)
