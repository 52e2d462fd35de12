"""Hashes of the rows that a study reads, so that changed data is refused while the store may grow or move."""

import hashlib
import os
import time
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path

import pandas as pd
from platformdirs import user_cache_path

from nightbridge.errors import InputError
from nightbridge.features.store import LABEL, Store
from nightbridge.files import write_atomically
from nightbridge.study.registration import Registration

CACHED_FROM_BYTES = 1 << 24
_BEFORE_START_NS = time.time_ns() - 2 * 10**9  # some file systems keep times to two seconds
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
    """Every worker asks for the same hashes, so those of large arrays are kept until the file changes."""
    entry = _cache_entry(part, name)
    if entry is None:
        return _hashed_rows(part, name)
    with suppress(OSError):
        return entry.read_text()
    digest = _hashed_rows(part, name)
    with suppress(OSError):  # without a cache it is only slower
        entry.parent.mkdir(parents=True, exist_ok=True)
        write_atomically(entry, digest.encode())
    return digest


def _cache_entry(part: Store, name: str) -> Path | None:
    """A file named after the rows and the array's state on disk. No program can set a file's ctime back."""
    rows, path = part.rows(name), part.folder / f"{name}.npy"
    if not len(rows) or len(rows) * part.arrays[name][0].nbytes < CACHED_FROM_BYTES or not path.is_file():
        return None
    state = path.stat()
    if state.st_ctime_ns > _BEFORE_START_NS:  # this process may have mapped an earlier version of it
        return None
    identity = f"{path.resolve()} {state.st_ino} {state.st_size} {state.st_mtime_ns} {state.st_ctime_ns}"
    key = hashlib.sha256(os.fsencode(identity) + rows.astype("<i8").tobytes()).hexdigest()[:32]
    return user_cache_path("nightbridge") / "fingerprints" / key


def _hashed_rows(part: Store, name: str) -> str:
    digest = hashlib.sha256(str(part.arrays[name].shape[1:]).encode())
    for block in part.checked_blocks(name):
        digest.update(block.data)
    return digest.hexdigest()[:16]
