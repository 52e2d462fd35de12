"""Hashes of the rows that a study reads, so that changed data is refused while the store may grow or move."""

import hashlib
from collections.abc import Iterable, Mapping

import pandas as pd

from nightbridge.errors import InputError
from nightbridge.features.store import LABEL, Store
from nightbridge.study.registration import Registration

_CAPTION_COLUMNS = ["video", "caption", "start", "end", "query_id"]


def fingerprint(part: Store, arrays: Iterable[str], columns: Iterable[str]) -> dict[str, str]:
    """A hash for each file, of the selected rows alone."""
    prints = {
        "videos.csv": _table_hash(part.videos[["video_id", "group", *columns]]),
        "captions.csv": _table_hash(part.captions[_CAPTION_COLUMNS] if len(part.captions) else pd.DataFrame()),
    }
    return prints | {f"{name}.npy": _array_hash(part, name) for name in arrays}


def fingerprints(
    store: Store, splits: Mapping[str, list[str]], registration: Registration
) -> dict[str, dict[str, str]]:
    """For each of these splits, the hashes of what a study reads."""
    columns = [LABEL + name for name in registration.labels]
    missing = [f"{name}.npy" for name in registration.arrays if name not in store.arrays]
    missing += [f"the column {name.removeprefix(LABEL)}" for name in columns if name not in store.videos]
    if missing:
        raise InputError(f"{store.folder} lacks {' and '.join(missing)}, which the run was registered with.")
    if registration.task == "moments":
        columns.append("seconds")
    return {name: fingerprint(store.select(ids), registration.arrays, columns) for name, ids in splits.items()}


def _table_hash(table: pd.DataFrame) -> str:
    cells = "\x1e".join("\x1f".join(map(str, table[column].tolist())) for column in table)
    return hashlib.sha256(cells.encode()).hexdigest()[:16]


def _array_hash(part: Store, name: str) -> str:
    digest = hashlib.sha256(str(part.arrays[name].shape[1:]).encode())
    for block in part.checked_blocks(name):
        digest.update(block.data)
    return digest.hexdigest()[:16]
