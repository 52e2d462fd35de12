"""Videos' vectors from any system, as `evaluate` takes them."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from nightbridge.errors import InputError
from nightbridge.features.store import TEXT, Store
from nightbridge.model.index import read_arrays
from nightbridge.text import one_line


@dataclass(frozen=True)
class GivenVectors:
    """Row for row with a store's videos."""

    vectors: np.ndarray  # videos x width
    bias: np.ndarray
    is_given: np.ndarray  # the other rows are zero
    text: np.ndarray | None  # the system's own caption embeddings, in the order of the store's text array


def read_vectors(path: Path, store: Store) -> GivenVectors:
    """A .npz with `ids`, `vectors`, and perhaps `bias` and `text`; or a .npy with a row for each line of videos.csv."""
    arrays = read_arrays(path)
    if "start" in arrays:
        raise InputError(f"{path} holds spans. Vectors are evaluated for whole videos; for moments, name the model.")
    ids = arrays.get("ids", store.videos["video_id"].to_numpy(str)).astype(str).ravel()
    text = _numbers(path, arrays, "text", len(store.captions), None) if "text" in arrays else None
    width = (store.arrays[TEXT] if text is None else text).shape[1]
    vectors = _numbers(path, arrays, "vectors", len(ids), width)
    if "bias" in arrays:
        bias = _numbers(path, arrays, "bias", len(ids))
    else:
        vectors, bias = vectors / np.linalg.norm(vectors, axis=1, keepdims=True).clip(1e-12), np.zeros(len(ids), "f4")
    names = pd.Index(ids)
    if names.has_duplicates:
        raise InputError(f"{path} has the id {one_line(names[names.duplicated()][0], 40)!r} twice. Give each one row.")
    rows = names.get_indexer(pd.Index(store.videos["video_id"]))
    is_given = rows >= 0
    if not is_given.any():
        example = one_line(store.videos["video_id"].iloc[0], 40)
        raise InputError(f"None of the ids in {path} is in {store.folder}, whose ids look like {example!r}.")
    if text is not None:
        by_line, text = text, np.zeros((len(store.arrays[TEXT]), width), np.float32)
        text[store.rows(TEXT)] = by_line
    return GivenVectors(vectors[rows] * is_given[:, None], bias[rows] * is_given, is_given, text)


def _numbers(path: Path, arrays: dict[str, np.ndarray], name: str, *shape: int | None) -> np.ndarray:
    """A finite float32 array of this shape, in which None stands for any size."""
    array, wanted = arrays.get(name), " x ".join(str(size or "width") for size in shape)
    if array is None:
        raise InputError(f"{path} has no `{name}`. Save it with numpy.savez(path, ids=..., vectors=...).")
    fits = array.ndim == len(shape) and all(
        size in (None, found) for size, found in zip(shape, array.shape, strict=True)
    )
    if array.dtype.kind not in "fiu" or not fits or not array.size:
        own_space = " A system with a text encoder of its own adds `text`, a row for each caption."
        raise InputError(
            f"{path}: `{name}` holds {array.dtype} of shape {array.shape}, and must be numbers, {wanted}."
            + (own_space if name == "vectors" else "")
        )
    array = array.astype(np.float32)
    if not np.isfinite(array).all():
        raise InputError(f"{path}: `{name}` holds NaN or infinite values. Compute it again.")
    return array
