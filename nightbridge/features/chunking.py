"""Cutting a video into chunks, whose runs are the candidate spans of a moment."""

import math
from dataclasses import dataclass

import numpy as np

from nightbridge.errors import InputError

MAX_SPANS = 20_000


@dataclass(frozen=True)
class Chunking:
    """How long a chunk is, and how many of them a candidate span may have."""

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
