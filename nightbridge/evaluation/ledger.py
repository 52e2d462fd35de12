"""The user's count of how often test videos have been scored. It lies outside every store and run.

A video is known by its marks: 64-bit hashes of its features and captions, from which neither can be read.
"""

import hashlib
import secrets
from collections.abc import Iterable
from contextlib import AbstractContextManager
from pathlib import Path

import numpy as np

from nightbridge.errors import InputError
from nightbridge.files import STATE_VARIABLE, state_folder, write_atomically
from nightbridge.locks import locked

MARK = np.dtype("<u8")
_PATIENCE = 60.0  # seconds


def hashed(parts: Iterable[bytes]) -> np.ndarray:
    """One mark for each part."""
    return np.frombuffer(b"".join(hashlib.sha256(part).digest()[: MARK.itemsize] for part in parts), MARK)


class Ledger:
    """One file for each opening, which holds the marks of the videos that were scored."""

    def __init__(self) -> None:
        self._folder = state_folder() / "openings"

    def openings(self, marks: np.ndarray) -> set[str]:
        """The keys of the openings that scored any of these videos."""
        return {path.stem for path in self._folder.glob("*.marks") if np.isin(marks, _read(path)).any()}

    def open(self, marks: np.ndarray) -> tuple[str, int]:
        """Record a new opening. Returns its key, and how many there have been with this one."""
        key = secrets.token_hex(8)
        try:
            with self._locked():
                self._write(key, marks)
                return key, len(self.openings(marks))
        except OSError as error:
            raise InputError(
                f"Openings of test videos are counted in {self._folder}, which cannot be written: {error.strerror}. "
                f"Set {STATE_VARIABLE} to a folder that can, and that lasts."
            ) from None

    def remember(self, keys: Iterable[str], marks: np.ndarray) -> None:
        """Take in openings that a run has recorded, such as those of another machine. Known ones count once."""
        for key in keys:
            path = self._folder / f"{key}.marks"
            if not np.isin(marks, known := _read(path)).all():
                with self._locked():
                    self._write(key, np.union1d(known, marks))

    def _locked(self) -> AbstractContextManager[None]:
        self._folder.mkdir(parents=True, exist_ok=True, mode=0o700)
        return locked(self._folder / "lock", f"Another program keeps {self._folder} locked. End it.", _PATIENCE)

    def _write(self, key: str, marks: np.ndarray) -> None:
        write_atomically(self._folder / f"{key}.marks", marks.astype(MARK).tobytes())


def _read(path: Path) -> np.ndarray:
    return np.fromfile(path, MARK) if path.is_file() else np.empty(0, MARK)
