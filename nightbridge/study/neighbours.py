"""Finding near-copies of a set of vectors in nearly linear time, with a forest of random-projection trees."""

from collections.abc import Iterator

import numpy as np
from threadpoolctl import threadpool_limits

# Distances are shares of the typical distance between two of the vectors. docs/splits.md has the measured ones.
MAX_DISTANCE = 0.42
MAX_RATIO = 0.5  # to the distance of a vector's NEIGHBOUR-th nearest, so that a tight class is no set of copies
ALWAYS_DISTANCE = 0.03  # so near is a copy however many there are
ROUNDING_DISTANCE = 0.002
NEIGHBOUR = 8
FAR_NEIGHBOUR = 32  # for a video with many copies; against this one the ratio is squared
COINCIDENCES = 0.01  # the number of false matches to expect; in few dimensions it tightens the limits above

_LEAF, _ONE_LEAF = 128, 2048
_TREES, _TREES_FOR_RADII = 10, 3
_SAMPLE, _QUERY_BLOCK = 2048, 4096

# The products are small and many. On a busy machine, or under a CPU quota, threads would mostly wait for each other.
_on_one_thread = threadpool_limits.wrap(limits=1, user_api="blas")


class CopyIndex:
    """Reference vectors, each with the radius within which another vector is its copy."""

    @_on_one_thread
    def __init__(self, vectors: np.ndarray, owners: np.ndarray | None = None) -> None:
        """`vectors` is rows x width. Rows of one owner, such as a video's frames, are not each other's neighbours."""
        sample = vectors[:: max(1, len(vectors) // _SAMPLE)]
        spread = sample.std(0, dtype=np.float64)
        varies = spread > 1e-6 * np.abs(sample).max(0)
        self._centre = sample.mean(0)
        self._scale = (varies / np.where(varies, spread, 1) / np.sqrt(2 * max(1, varies.sum()))).astype(np.float32)
        self._points = self._standardised(vectors)
        self._owners = np.arange(len(vectors)) if owners is None else owners
        depth = int(np.ceil(np.log2(len(vectors) / _LEAF))) if len(vectors) > _ONE_LEAF else 0
        trees = (_TREES if depth else 1) if varies.any() else 0  # a constant array says nothing about copies
        self._trees = [_Tree(self._points, depth, seed) for seed in range(trees)]
        self._lengths = _squared_lengths(self._points)
        if trees:
            self._squared_radii = self._radii(_dimensions(self._standardised(sample))) ** 2

    def matches(self, vectors: np.ndarray) -> np.ndarray:
        """Pairs x 2: a row of `vectors`, and a reference vector that it copies."""
        return self._matches(self._standardised(vectors))

    def own_matches(self) -> np.ndarray:
        """Pairs x 2 of different reference vectors, of which the first copies the second."""
        pairs = self._matches(self._points)
        return pairs[pairs[:, 0] != pairs[:, 1]]

    def _standardised(self, vectors: np.ndarray) -> np.ndarray:
        points = vectors - self._centre
        points *= self._scale
        return points

    @_on_one_thread
    def _matches(self, queries: np.ndarray) -> np.ndarray:
        lengths, count = _squared_lengths(queries), len(self._points)
        found = np.empty(0, int)  # each pair as one number
        for tree in self._trees:
            parts = [found]
            for rows, members in tree.meetings(queries):
                # |q - p|^2 <= r^2, arranged so that the large matrix is touched as little as it can be
                products = queries[rows] @ self._points[members].T
                products -= (self._lengths[members] - self._squared_radii[members]) / 2
                row, member = np.divmod(np.flatnonzero(products >= lengths[rows, None] / 2), len(members))
                parts.append(rows[row] * count + members[member])
            found = np.unique(np.concatenate(parts))
        return np.stack(np.divmod(found, count), 1)

    def _radii(self, dimensions: float) -> np.ndarray:
        count = len(self._points)
        squared = np.full((count, 2), np.inf, np.float32)  # to the near and the far neighbour
        for tree in self._trees[:_TREES_FOR_RADII]:
            for members in tree.leaves:
                points, lengths, owners = self._points[members], self._lengths[members], self._owners[members]
                distances = lengths[:, None] + lengths - 2 * (points @ points.T)
                distances[owners[:, None] == owners] = np.inf
                ranks = np.minimum([NEIGHBOUR, FAR_NEIGHBOUR], len(members) - 1) - 1
                squared[members] = np.minimum(squared[members], np.sort(distances)[:, ranks])
        # Within a share s of some distance lie about s^dimensions as many unrelated vectors as within all of it.
        ratio = min(MAX_RATIO, (COINCIDENCES / (count * NEIGHBOUR)) ** (1 / dimensions))
        always = np.clip((COINCIDENCES / count**2) ** (1 / dimensions), ROUNDING_DISTANCE, ALWAYS_DISTANCE)
        near, far = np.sqrt(np.maximum(squared, 0)).T
        return np.clip(np.maximum(ratio * near, ratio**2 * far), always, MAX_DISTANCE).astype(np.float32)


class _Tree:
    """Each level halves every node at its median along one random direction."""

    def __init__(self, points: np.ndarray, depth: int, seed: int) -> None:
        self._directions = np.random.default_rng(seed).standard_normal((depth, points.shape[1]), np.float32)
        self._medians: list[np.ndarray] = []
        nodes = np.resize(np.arange(len(points)), (1, -(-len(points) // 2**depth) * 2**depth))  # filled with repeats
        for heights in self._directions @ points.T:
            half = nodes.shape[1] // 2
            nodes = np.take_along_axis(nodes, np.argpartition(heights[nodes], half), 1)
            self._medians.append(heights[nodes[:, half]])
            nodes = nodes.reshape(-1, half)
        self.leaves = nodes  # leaves x members

    def meetings(self, queries: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """The queries that fall into each leaf, with its members."""
        leaf = np.zeros(len(queries), int)
        for heights, medians in zip(self._directions @ queries.T, self._medians, strict=True):
            leaf = 2 * leaf + (heights >= medians[leaf])
        order = np.argsort(leaf)
        ends = np.cumsum(np.bincount(leaf, minlength=len(self.leaves)))
        for members, rows in zip(self.leaves, np.split(order, ends[:-1]), strict=True):
            for start in range(0, len(rows), _QUERY_BLOCK):
                yield rows[start : start + _QUERY_BLOCK], members


def _squared_lengths(points: np.ndarray) -> np.ndarray:
    return np.einsum("ij,ij->i", points, points)


def _dimensions(points: np.ndarray) -> float:
    """The participation ratio: in how many directions the points spread."""
    scatter = (points.T @ points).astype(np.float64)
    return float(np.trace(scatter) ** 2 / np.square(scatter).sum())
