"""Which of a store's videos a model has seen, by their ids and signatures in its splits.json."""

import numpy as np

from nightbridge.errors import InputError
from nightbridge.evaluation import signatures
from nightbridge.features.store import Store
from nightbridge.model.layout import Signatures, Splits


def seen_videos(splits: Splits, store: Store) -> np.ndarray:
    """For each video, whether the model trained on it, was chosen on it, or did so on another video of its group.

    The model's own test videos stay unseen: its study has already decided on them.
    """
    marks = np.array([signatures.mark(video) for video in store.videos["video_id"]])
    if splits.signatures is None or splits.signatures.array not in store.arrays:
        seen, is_test = np.isin(marks, [*splits.train, *splits.val]), np.isin(marks, splits.test)
    else:
        known, found = splits.signatures, _signed_like(splits.signatures, store)
        seen = signatures.is_among(found, _unpacked(known.videos)) | _is_namesake(marks, found, known.videos)
        is_test = _is_namesake(marks, found, known.test)
    groups = store.videos["group"]
    return groups.isin(groups[seen]).to_numpy() & ~is_test


def renamed_copies(splits: Splits, store: Store) -> tuple[np.ndarray, np.ndarray]:
    """Among the videos whose ids the model does not know: those that it has seen, and those of its test split."""
    marks = [signatures.mark(video) for video in store.videos["video_id"]]
    is_new = ~np.isin(marks, [*splits.train, *splits.val, *splits.test])
    known = splits.signatures
    if known is None or known.array not in store.arrays:
        return np.zeros_like(is_new), np.zeros_like(is_new)
    found = _signed_like(known, store)
    seen, tested = (is_new & signatures.is_among(found, _unpacked(each)) for each in (known.videos, known.test))
    return seen, tested


def _signed_like(known: Signatures, store: Store) -> np.ndarray:
    if len(known.centre) != store.arrays[known.array].shape[2]:
        raise InputError("The model's splits.json is damaged. Export the model again.")
    return signatures.signatures(store, known.array, known.centre)


def _is_namesake(marks: np.ndarray, found: np.ndarray, known: dict[str, str]) -> np.ndarray:
    """Whether each video has a known one's id and looks like it. Two data sets may well both have a `video1`."""
    places = {name: place for place, name in enumerate(known)}
    alike = np.isin(marks, list(places))
    namesakes = _unpacked(known)[[places[name] for name in marks[alike]]]
    alike[alike] = signatures.distances(found[alike], namesakes) <= signatures.SAME_IF_NAMED_ALIKE
    return alike


def _unpacked(known: dict[str, str]) -> np.ndarray:
    return np.frombuffer(bytes.fromhex("".join(known.values())), np.uint8).reshape(-1, signatures.BYTES)
