"""Train, validation and test splits and cross-validation folds: making them, and opening the registered ones."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd

from nightbridge.errors import InputError
from nightbridge.features.store import FRAMES, TEXT, Store, open_store
from nightbridge.study.assignment import SPLITS, Assignment
from nightbridge.study.drawing import MIN_VIDEOS
from nightbridge.study.fingerprints import fingerprints
from nightbridge.study.groups import Groups, find_groups
from nightbridge.study.registration import Registration

__all__ = ["MIN_VIDEOS", "SPLITS", "Splits", "make_folds", "make_splits", "open_splits", "videos_gained"]


@dataclass(frozen=True)
class Splits:
    """A store's videos, divided."""

    ids: dict[str, list[str]]  # each split's captioned videos, sorted
    groups: Groups
    withheld: np.ndarray  # for each video of the store, whether it is in no split and may not train either
    official: bool  # whether these are a benchmark's own splits
    notes: list[str]  # what a reader of any score on them must be told

    def groups_of(self, split: str, store: Store) -> np.ndarray:
        """The group's number for each of a split's videos."""
        return self.groups.number[pd.Index(store.videos["video_id"]).get_indexer(pd.Index(self.ids[split]))]


def make_splits(
    store: Store,
    seed: int,
    *,
    keep_given: bool = True,
    by_id: bool = True,
    array: str | None = None,
    earlier: Mapping[str, list[str]] | None = None,
) -> Splits:
    """Divide the captioned videos, or refuse a store that is too small to measure on.

    Copies are sought in `array`: by default the first encoder's, if there is any. A video in `earlier`, the splits of
    another run, keeps the split that it had there.
    """
    given = store.videos["split"].to_numpy("U8") if keep_given else np.full(len(store.videos), "", "U8")
    captioned = np.bincount(store.captions["video"], minlength=len(given)) > 0
    benchmark_notes = _benchmark_notes(store, given[captioned])
    official = bool(store.benchmark.get("name")) and _has_expected_splits(store, given[captioned])
    for name, ids in (earlier or {}).items():
        given = np.where(store.videos["video_id"].isin(ids), name, given)
    held_out = np.isin(given, ["val", "test"])

    if array is None:
        array = min(set(store.arrays) - {TEXT}, key=lambda name: (name == FRAMES, name), default=None)
    groups = find_groups(store, np.flatnonzero(captioned | held_out), array, by_id=by_id)
    assignment = Assignment(store, groups, seed, given)
    assignment.join_relatives(official=official)
    assignment.draw_missing()
    assignment.lend_from_validation()
    assignment.separate(official=official)
    assignment.require_enough()
    withheld = (assignment.split == "left out") | (held_out & ~captioned)
    return Splits(assignment.ids(), groups, withheld, official, [*groups.notes, *assignment.notes, *benchmark_notes])


def _has_expected_splits(store: Store, given: np.ndarray) -> bool:
    return bool((given != "").any()) and all(name in given for name in store.benchmark.get("expected", {}))


def _benchmark_notes(store: Store, given: np.ndarray) -> list[str]:
    """`given` holds the captioned videos' splits."""
    notes = []
    name, expected = store.benchmark.get("name"), store.benchmark.get("expected", {})
    counts = {split: np.count_nonzero(given == split) for split in expected}
    short = [
        f"{split} has {counts[split]} of {size} videos" for split, size in expected.items() if counts[split] < size
    ]
    if name and not _has_expected_splits(store, given):
        notes.append(f"Not the official splits of {name}: scores do not compare with published ones.")
    elif short:
        notes.append(f"Incomplete {name} pool ({', '.join(short)}): scores do not compare with published ones.")
    if note := store.benchmark.get("note"):
        notes.append(str(note))
    return notes


def make_folds(groups: np.ndarray, folds: int, seed: int) -> np.ndarray:
    """Each video's fold. Groups stay whole, and the folds are as even as that allows."""
    _, group, sizes = np.unique(groups, return_inverse=True, return_counts=True)
    order = np.random.default_rng(seed).permutation(len(sizes))
    fold, filled = np.empty(len(sizes), int), np.zeros(folds, int)
    for index in order[np.argsort(-sizes[order], kind="stable")]:
        fold[index] = filled.argmin()
        filled[fold[index]] += sizes[index]
    return fold[group]


def open_splits(folder: Path | str, splits: Mapping[str, list[str]], registration: Registration) -> Store:
    """These splits' videos, split after split, with the registered arrays and groups. Changed data is refused."""
    store = open_store(folder).with_labels(registration.labels)
    changes = [
        f"{file} in the {split} split (registered {registration.fingerprints[split][file]}, now {digest})"
        for split, prints in fingerprints(store, splits, registration).items()
        for file, digest in prints.items()
        if digest != registration.fingerprints[split][file]
    ]
    if changes:
        raise InputError(
            f"The data in {folder} differs from what the run was registered with: {'; '.join(changes)}. "
            "Name the original store with --features, or start a new run in another --dir."
        )
    store = replace(store, arrays={name: store.arrays[name] for name in registration.arrays})
    store = store.select([video for ids in splits.values() for video in ids])
    if not registration.groups:
        return store
    groups = [f"group {number:07}" for name in splits for number in registration.groups[name]]
    return replace(store, videos=store.videos.assign(group=groups))


def videos_gained(folder: Path | str, splits: Mapping[str, list[str]], registration: Registration) -> int:
    """How many videos the store has gained since the run was registered. The run does not use them."""
    store = open_store(folder)
    if registration.store_videos is None:  # an older run knew of the captioned videos alone, and used them all
        return max(0, store.captions["video"].nunique() - sum(map(len, splits.values())))
    return max(0, len(store.videos) - registration.store_videos)
