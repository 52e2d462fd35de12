"""A few hundred of each row's values, which are enough to tell a copy and quick to read."""

import numpy as np

from nightbridge.features.store import Store

SKETCH_WIDTH = 256
_BLOCK_VALUES = 1 << 22


def chosen_columns(width: int) -> np.ndarray:
    return np.sort(np.random.default_rng(0).permutation(width)[:SKETCH_WIDTH])


def sketch_in_time(store: Store, name: str) -> np.ndarray:
    """Videos x sketch, from all over the time steps. Two scenes of one film differ in it; two encodings do not."""
    array, rows = store.arrays[name], store.rows(name)
    steps, columns = np.divmod(chosen_columns(array[0].size), array.shape[2])
    sketch = np.empty((len(rows), len(columns)), np.float32)
    size = _BLOCK_VALUES // len(columns)
    for start in range(0, len(rows), size):
        sketch[start : start + size] = array[rows[start : start + size, None], steps, columns]
    return _finite(sketch)


def sketch_of_mean(store: Store, name: str) -> np.ndarray:
    """Videos x sketch of the mean over time, which compares between stores with different numbers of steps."""
    array, rows = store.arrays[name], store.rows(name)
    columns, size = chosen_columns(array.shape[2]), max(1, _BLOCK_VALUES // array[0].size)
    blocks = (array[rows[start : start + size]].take(columns, 2) for start in range(0, len(rows), size))
    return _finite(np.concatenate([block.mean(1, dtype=np.float32) for block in blocks]))


def sketch_of_direction(vectors: np.ndarray) -> np.ndarray:
    """Rows x sketch of CLIP embeddings, whose length means nothing."""
    return unit(vectors.take(chosen_columns(vectors.shape[-1]), -1))


def unit(vectors: np.ndarray) -> np.ndarray:
    vectors = _finite(vectors.astype(np.float32))
    return vectors / np.maximum(np.linalg.norm(vectors, axis=-1, keepdims=True), 1e-12)


def _finite(values: np.ndarray) -> np.ndarray:
    """Rows that are not finite are refused, by name, when they are fingerprinted."""
    values[~np.isfinite(values)] = 0
    return values
