"""Recognising in any store the videos that a model has learnt from, without keeping their features.

A video's signature is the signs of 256 random projections of its middle time step. Signatures of one video differ in
few bits, even if it was encoded again or renamed. Those of two videos differ in about half.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from nightbridge.features.store import Store
from nightbridge.files import sha256

BYTES = 32
SAME_VIDEO = 12  # differing bits, at most: a cosine of 0.99
SAME_IF_NAMED_ALIKE = 80  # a cosine of 0.55
MAX_SIGNED = 200_000  # videos
_BLOCK = 512


def mark(video_id: str) -> str:
    """A short hash that stands for an id in a model folder."""
    return sha256(video_id.encode())[:12]


def centre_of(store: Store, array: str) -> np.ndarray:
    """What all videos have in common, from a sample of them."""
    rows = store.rows(array)
    return _middle_steps(store, array, rows[:: max(1, len(rows) // 1000)]).mean(0)


def signatures(store: Store, array: str, centre: Sequence[float] | np.ndarray) -> np.ndarray:
    """videos x BYTES"""
    # Models are shared between machines, and only this older generator is promised never to change.
    projection = np.random.RandomState(0).standard_normal((len(centre), 8 * BYTES)).astype(np.float32)
    rows, parts = store.rows(array), [np.empty((0, BYTES), np.uint8)]
    for start in range(0, len(rows), _BLOCK):
        steps = _middle_steps(store, array, rows[start : start + _BLOCK]) - np.asarray(centre, np.float32)
        parts.append(np.packbits(steps @ projection > 0, axis=1))
    return np.concatenate(parts)


def signed(stores: list[Store], test: Store, array: str) -> dict[str, Any]:
    """Signatures of the study's own store, which comes first, of extra videos, and of the test split."""
    centre = centre_of(stores[0], array)
    videos: dict[str, str] = {}
    for store in stores:
        if array in store.arrays and store.arrays[array].shape[1] == stores[0].arrays[array].shape[1]:
            room = np.arange(min(len(store.videos), MAX_SIGNED - len(videos)))
            part = store.take(room)
            for video, signature in zip(part.videos["video_id"], signatures(part, array, centre), strict=True):
                name = mark(video) if mark(video) not in videos else mark(f"{len(videos)} {video}")
                videos[name] = signature.tobytes().hex()
    sealed = zip(test.videos["video_id"], signatures(test, array, centre), strict=True)
    tested = {mark(video): signature.tobytes().hex() for video, signature in sealed}
    return {"array": array, "centre": centre.tolist(), "videos": videos, "test": tested}


def distances(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """The bits in which each row of `first` differs from the same row of `second`."""
    return np.bitwise_count(first ^ second).sum(-1, dtype=int)


def is_among(asked: np.ndarray, known: np.ndarray) -> np.ndarray:
    """For each of the `asked` signatures, whether it is that of a `known` video."""
    found = np.zeros(len(asked), bool)
    for start in range(0, len(known), 8 * _BLOCK):
        signs = _signs(known[start : start + 8 * _BLOCK])
        for row in range(0, len(asked), _BLOCK):
            agreement = _signs(asked[row : row + _BLOCK]) @ signs.T
            found[row : row + _BLOCK] |= agreement.max(1) >= 8 * BYTES - 2 * SAME_VIDEO
    return found


def _signs(packed: np.ndarray) -> np.ndarray:
    return np.unpackbits(packed, axis=1).astype(np.float32) * 2 - 1


def _middle_steps(store: Store, array: str, rows: np.ndarray) -> np.ndarray:
    values = store.arrays[array]
    return np.nan_to_num(values[rows, values.shape[1] // 2].astype(np.float32))
