"""Writing files so that a crash leaves the old or the new, and reading only inside a folder."""

import hashlib
import os
from collections.abc import Callable
from pathlib import Path

import platformdirs

from nightbridge.errors import InputError

STATE_VARIABLE = "NIGHTBRIDGE_STATE"


def state_folder() -> Path:
    """Where nightbridge keeps what it must remember for this user, across runs and stores. It may not exist yet."""
    return Path(os.environ.get(STATE_VARIABLE) or platformdirs.user_state_dir("nightbridge"))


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


def check_output(path: Path, is_ours: Callable[[Path], bool]) -> None:
    """Refuse an output that the user named, unless nothing is there or `is_ours` knows the file for nightbridge's."""
    if not path.parent.is_dir():
        raise InputError(f"{path} cannot be written: there is no folder {path.parent}. Make it, or name another file.")
    if os.path.lexists(path) and not (path.is_file() and (path.stat().st_size == 0 or is_ours(path))):
        raise InputError(f"{path} exists, and this command did not make it. Name another file, or remove that one.")


def write_output(path: Path, content: bytes, is_ours: Callable[[Path], bool]) -> None:
    """Write an output that the user named, replacing only an earlier one of its kind."""
    try:
        check_output(path, is_ours)
        write_atomically(path, content)
    except OSError as error:
        raise InputError(f"{path} cannot be written: {error.strerror}. Name another file.") from None


def marked_with(mark: bytes) -> Callable[[Path], bool]:
    """An `is_ours` for files that hold `mark` in their first 4,096 bytes."""

    def is_marked(path: Path) -> bool:
        with path.open("rb") as file:
            return mark in file.read(4096)

    return is_marked


def inside(folder: Path, name: str) -> Path:
    """The file `name` in `folder`. Folders may come from strangers, so a path or link that leaves it is refused."""
    path = folder / name
    if not path.resolve().is_relative_to(folder.resolve()):
        raise InputError(f"{name} points outside {folder}, so it is not opened. Put the file itself in the folder.")
    return path


def sha256(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()
