"""Train, validation and test splits, cross-validation folds, and fingerprints of the rows that they hold."""

import hashlib
from collections.abc import Iterable, Mapping
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from nightbridge.errors import InputError
from nightbridge.features.store import LABEL, Store, open_store
from nightbridge.study.registration import Registration

SPLITS = ("train", "val", "test")
MIN_VIDEOS = 10
HELD_OUT_SHARE = 0.2
MAX_HELD_OUT = 1000


def make_splits(store: Store, seed: int, *, keep_given: bool = True) -> dict[str, list[str]]:
    """Each split's video ids. Given splits are kept, the others are drawn by group, and videos need a caption."""
    videos = store.videos.iloc[np.unique(store.captions["video"])].sort_values("video_id")
    groups = videos["group"]
    split = videos["split"] if keep_given else pd.Series("", videos.index)
    of_group = split[split != ""].groupby(groups).first()
    split = split.where(split != "", groups.map(of_group)).fillna("").astype(str)

    rng = np.random.default_rng(seed)
    wanted = int(np.clip(round(HELD_OUT_SHARE * len(videos)), MIN_VIDEOS, MAX_HELD_OUT))
    for name in ("test", "val"):
        if not (split == name).any():
            # Videos without a split go first; then whole groups are carved from the given training videos.
            sizes = [groups[split == source].value_counts().sort_index() for source in ("", "train")]
            drawn = pd.concat([part.iloc[rng.permutation(len(part))] for part in sizes])
            chosen = drawn.index[(drawn.cumsum() - drawn < wanted).to_numpy()]
            split = split.mask(groups.isin(chosen) & split.isin(["", "train"]), name)
    split = split.replace("", "train")

    splits = {name: videos["video_id"][split == name].tolist() for name in SPLITS}
    for name, ids in splits.items():
        if len(ids) < MIN_VIDEOS:
            sizes_text = ", ".join(f"{len(members)} {label}" for label, members in splits.items())
            redraw = keep_given and len(videos) >= 3 * MIN_VIDEOS and (videos["split"] != "").any()
            raise InputError(
                f"{store.folder / 'videos.csv'}: the {name} split is too small to measure ({sizes_text}). Each split "
                f"needs {MIN_VIDEOS} videos with captions, and a group stays in one split. Add videos"
                + (", or draw new splits with `splits: random` in the study file." if redraw else ".")
            )
    return splits


def describe_splits(store: Store, splits: dict[str, list[str]], *, keep_given: bool = True) -> list[str]:
    """What a reader of any score on these splits must be told."""
    notes = []
    groups = [set(store.select(ids).videos["group"]) for ids in splits.values()]
    if crossing := len(groups[0] & groups[1] | groups[0] & groups[2] | groups[1] & groups[2]):
        notes.append(f"{crossing} groups of videos cross the given splits.")
    if left_out := len(store.videos) - sum(map(len, splits.values())):
        notes.append(f"{left_out} videos have no caption and are left out.")
    name, expected = store.benchmark.get("name"), store.benchmark.get("expected", {})
    given = store.videos["split"].iloc[np.unique(store.captions["video"])].value_counts()
    if name and (not keep_given or any(split not in given for split in expected)):
        notes.append(f"Not the official splits of {name}: scores do not compare with published ones.")
    elif short := [f"{s} has {given[s]} of {n} videos" for s, n in expected.items() if given[s] < n]:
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


def fingerprint(part: Store, arrays: Iterable[str], columns: Iterable[str]) -> dict[str, str]:
    """A hash for each file, of the selected rows alone, so that the store may grow or move."""
    tables = {
        "videos.csv": part.videos[["video_id", "group", *columns]],
        "captions.csv": part.captions[["video", "caption", "start", "end", "query_id"]],
    }
    prints = {}
    for name, table in tables.items():
        cells = "\x1e".join("\x1f".join(map(str, table[column].tolist())) for column in table)
        prints[name] = hashlib.sha256(cells.encode()).hexdigest()[:16]
    for name in arrays:
        digest = hashlib.sha256(str(part.arrays[name].shape[1:]).encode())
        for block in part.checked_blocks(name):
            digest.update(block.data)
        prints[f"{name}.npy"] = digest.hexdigest()[:16]
    return prints


def fingerprints(
    store: Store, splits: Mapping[str, list[str]], registration: Registration
) -> dict[str, dict[str, str]]:
    """For each of these splits, the hashes of what a study reads."""
    columns = [LABEL + name for name in registration.labels]
    missing = [f"{name}.npy" for name in registration.arrays if name not in store.arrays]
    missing += [f"the column {name.removeprefix(LABEL)}" for name in columns if name not in store.videos]
    if missing:
        raise InputError(f"{store.folder} lacks {' and '.join(missing)}, which the run was registered with.")
    columns += ["seconds"] * (registration.task == "moments")
    return {name: fingerprint(store.select(ids), registration.arrays, columns) for name, ids in splits.items()}


def open_splits(folder: Path | str, splits: Mapping[str, list[str]], registration: Registration) -> Store:
    """These splits' videos, one split after the other, with the registered arrays. Changed data is refused."""
    store = open_store(folder)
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
    return store.select([video for ids in splits.values() for video in ids])
