"""Weights as a run keeps them, and the spares that a reader leaves while a search holds the database."""

from pathlib import Path
from typing import Any

import msgspec

from nightbridge.db.run_folder import RunFolder
from nightbridge.files import inside, sha256, write_atomically


class Kept(msgspec.Struct, frozen=True):
    """A row of `checkpoints`, or the note beside a spare."""

    path: str  # relative to the run folder
    sha256: str
    metrics: dict[str, float | None] | None = None  # on validation, if the weights were lost and trained again

    def read(self, folder: RunFolder) -> bytes | None:
        """The file's bytes, or None if it is gone or is no longer what was written."""
        path = inside(folder.path, self.path)
        try:
            content = path.read_bytes() if path.is_file() else None
        except FileNotFoundError:  # a live search has just dropped it
            return None
        return content if content and sha256(content) == self.sha256 else None


def find_spare(folder: RunFolder, trial: int, kind: str) -> Kept | None:
    note = _note(folder, trial, kind)
    try:
        return msgspec.json.decode(note.read_bytes(), type=Kept) if note.is_file() else None
    except msgspec.DecodeError:
        return None


def save_spare(folder: RunFolder, trial: int, kind: str, content: bytes, metrics: dict[str, Any] | None) -> None:
    digest = sha256(content)
    kept = Kept(f"checkpoints/spare/trial-{trial}-{digest[:8]}.safetensors", digest, metrics)
    path = inside(folder.path, kept.path)
    path.parent.mkdir(parents=True, exist_ok=True)
    write_atomically(path, content)
    write_atomically(_note(folder, trial, kind), msgspec.json.encode(kept))


def _note(folder: RunFolder, trial: int, kind: str) -> Path:
    return inside(folder.path, f"checkpoints/spare/trial-{trial}-{kind}.json")
