"""Noticing that a table was sorted or corrected without its arrays, in a store that has no index.

Such a store may be read-only and is never written to, so what its rows were is noted in the user's state folder. The
note pairs each row's id or text with a mark of its values. Rows that change together with their values are fine.
"""

import io
import zipfile
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from nightbridge.errors import InputError
from nightbridge.features.progress import say
from nightbridge.features.storage.index import hashes, marks, pair_rows
from nightbridge.features.storage.transaction import checksum
from nightbridge.features.tables import table_bytes
from nightbridge.files import sha256, state_folder, write_atomically
from nightbridge.text import one_line


@dataclass(frozen=True)
class _Note:
    """What a table and one of its arrays held, when they were last used."""

    path: Path
    keys: np.ndarray
    marks: np.ndarray
    version: np.ndarray  # the table's checksum, the array's time, and the folder's inode


class FirstUse:
    """Compares one table, `videos.csv` or `captions.csv`, with the notes on its arrays."""

    def __init__(self, path: Path, table: pd.DataFrame, *, remember: bool) -> None:
        self.path, self.table, self.remember = path, table, remember
        self.column = "caption" if path.name == "captions.csv" else "video_id"
        self._checksum, self._keys = checksum(path), np.empty(0, np.int64)

    def check(self, name: str, array: np.ndarray, *, refuse: bool = True) -> np.ndarray:
        """The rows whose values are known to be those of another id or text. With `refuse`, there are none."""
        wrong = np.zeros(len(array), bool)
        if not len(array):
            return wrong
        folder = self.path.parent
        # The name starts with the first row's mark, so that a store is known again when it has moved or grown.
        prefix = f"{int(marks(array[:1]).view(np.uint64)[0]):016x}"
        own = state_folder() / "stores" / f"{prefix}-{sha256(bytes(folder.resolve() / name))[:16]}.npz"
        earlier = _read(own) or next(filter(None, map(_read, sorted(own.parent.glob(f"{prefix}-*.npz")))), None)
        version = np.array([self._checksum, (folder / name).stat().st_mtime_ns, folder.stat().st_ino % 2**63])
        if earlier and earlier.path == own and np.array_equal(earlier.version, version):
            return wrong
        now = _Note(own, self._hashed_keys(), marks(array), version)
        if earlier:
            wrong = self._compare(earlier, now, name, refuse)
        if self.remember and not wrong.any():
            _write(now, folder)
        return wrong

    def _hashed_keys(self) -> np.ndarray:
        if not len(self._keys):  # a spreadsheet drops leading zeros, and CLIP does not see letter case
            texts = self.table[self.column].tolist()
            self._keys = hashes(" ".join(text.casefold().split()).lstrip("0") for text in texts)
        return self._keys

    def _compare(self, earlier: _Note, now: _Note, name: str, refuse: bool) -> np.ndarray:
        shared = min(len(earlier.keys), len(now.keys))
        changed = np.zeros(len(now.keys), bool)
        changed[:shared] = now.marks[:shared] == earlier.marks[:shared]
        changed &= ~np.isin(now.keys ^ now.marks, earlier.keys ^ earlier.marks)
        moved = changed & np.isin(now.keys, earlier.keys)
        wrong = changed if self.column == "caption" else moved  # an id may be renamed
        if not wrong.any() or not refuse:
            return wrong
        row = int(moved.argmax() if moved.any() else wrong.argmax())
        place = f"{self.path}, line {self.table.index[row]}: {one_line(self.table[self.column].iloc[row], 60)!r}"
        override = f"If the table is right as it is, delete {earlier.path}."
        if moved.any():
            raise InputError(
                f"{place} stands in another row than when this data was last used, but {name} has not changed, so "
                f"{moved.sum()} rows would get the features of others. Was the table sorted? "
                f"{self._offer_old_order(earlier, now)} {override}"
            )
        cause = (
            f"{place} has changed since this data was last used, but its row of {name} still is the old text's "
            f"embedding ({wrong.sum()} captions in all)."
        )
        if earlier.path != now.path and not np.array_equal(earlier.version[1:], now.version[1:]):
            say(f"Warning: {cause}")  # a copy, of which nothing says whether it or the other has the true text
            return np.zeros_like(wrong)
        again = f"nightbridge extract {self.path.parent} -o {self.path.parent}"
        raise InputError(f"{cause} Compute those rows again, or run `{again}`. {override}")

    def _offer_old_order(self, earlier: _Note, now: _Note) -> str:
        rows = pair_rows([([now.keys], [earlier.keys])], len(now.keys))
        if self.remember and (rows >= 0).all() and len(rows) == len(earlier.keys):
            copy = now.path.with_name(f"{now.path.stem}-{self.path.name}")
            with suppress(OSError):
                write_atomically(copy, table_bytes(self.table.iloc[np.argsort(rows)]))
                return f"Replace it with {copy}, which has its rows in their old order."
        return "Put its rows back in their old order."


def _read(path: Path) -> _Note | None:
    try:
        with np.load(path) as saved:
            return _Note(path, saved["keys"], saved["marks"], saved["version"])
    except OSError, ValueError, EOFError, zipfile.BadZipFile:
        return None


def _write(note: _Note, store: Path) -> None:
    content = io.BytesIO()
    np.savez(content, keys=note.keys, marks=note.marks, version=note.version)
    try:
        note.path.parent.mkdir(parents=True, exist_ok=True)
        write_atomically(note.path, content.getvalue(), durable=False)
    except OSError as error:
        say(f"Warning: {note.path.parent} cannot be written ({error.strerror}), so sorting {store} will go unnoticed.")
