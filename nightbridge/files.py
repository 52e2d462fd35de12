"""Writing files so that a crash leaves the old or the new, and reading only inside a folder."""

import hashlib
import os
from pathlib import Path

from nightbridge.errors import InputError


def write_atomically(path: Path, content: bytes, *, durable: bool = True) -> None:
    """Replace `path` with `content` in one step. Unless it is `durable`, a power cut may still damage it."""
    partial = path.with_name(f".{path.name}.{os.getpid()}.partial")
    try:
        with partial.open("wb") as file:
            file.write(content)
            if durable:
                file.flush()
                os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def inside(folder: Path, name: str) -> Path:
    """The file `name` in `folder`. Folders may come from strangers, so a path or link that leaves it is refused."""
    path = folder / name
    if not path.resolve().is_relative_to(folder.resolve()):
        raise InputError(f"{name} points outside {folder}, so it is not opened. Put the file itself in the folder.")
    return path


def sha256(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()
