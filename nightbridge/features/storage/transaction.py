"""Changing several files of a store at once, so that a reader sees all of a change or none, even after a kill.

A change appends to some files and replaces others. Before a file is appended to, its length goes into the undo
record, and readers stop there. Replacements are built in a staging folder. Renaming that folder to `ready` commits
the change: from then on readers take each file from `ready`, until it has been moved into place.
"""

import io
import json
import os
import shutil
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from itertools import chain
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from nightbridge.errors import InputError
from nightbridge.files import write_atomically

PENDING = ".pending"  # where an extraction keeps what it has not yet written into the store
_STAGING, _READY, _UNDO = (f"{PENDING}/{name}" for name in ("staging", "ready", "undo.json"))


def checksum(path: Path, size: int | None = None) -> int:
    """The CRC-32 of a file, or of its first `size` bytes. Unlike a hash, it can be carried on after an append."""
    value = 0
    with path.open("rb") as file:
        while block := file.read(1 << 20 if size is None else min(1 << 20, size - file.tell())):
            value = zlib.crc32(block, value)
    return value


class Snapshot:
    """A store's files as of the last committed change. What was read counts only if `is_current` holds afterwards."""

    def __init__(self, folder: Path) -> None:
        self.folder, self._version = folder, _version(folder)
        self._undo = _read_undo(folder)

    def is_current(self) -> bool:
        return self._version == _version(self.folder)

    def path(self, name: str) -> Path:
        ready = self.folder / _READY / name
        return ready if ready.exists() else self.folder / name

    def array_names(self) -> list[str]:
        return sorted({path.stem for root in (self.folder, self.folder / _READY) for path in root.glob("[!.]*.npy")})

    def rows(self, name: str) -> int | None:
        """How many of an array's rows are committed, or None for all."""
        return self._undo.get(name, {}).get("rows")

    def size(self, name: str) -> int:
        return self._undo.get(name, {}).get("size", self.path(name).stat().st_size)

    @contextmanager
    def table(self, name: str) -> Iterator[Path]:
        """A file that holds the table's committed rows and no others."""
        path = self.path(name)
        if name not in self._undo or _was_edited(path, self._undo[name]):
            yield path
            return
        with TemporaryDirectory() as scratch, path.open("rb") as file:
            Path(scratch, name).write_bytes(file.read(self.size(name)))
            yield Path(scratch, name)


class Transaction:
    """One change. The caller holds the store's lock, and has called `recover`."""

    def __init__(self, folder: Path) -> None:
        self.folder, self.staging = folder, folder / _STAGING
        self._undo: dict[str, dict[str, int]] = {}
        shutil.rmtree(self.staging, ignore_errors=True)
        self.staging.mkdir(parents=True)

    def replace(self, name: str, blocks: Iterable[bytes]) -> Path:
        path = self.staging / name
        path.parent.mkdir(exist_ok=True)
        _write(path, "wb", blocks)
        return path

    def append(self, name: str, blocks: Iterable[bytes], original: Path | None = None, **before: int) -> Path:
        """Add to the store's file, or to a copy of `original`.

        `before` joins the undo record: an array's `rows`, or a table's `checksum`.
        """
        path = self.folder / name
        original = original or path
        if original == path and _is_ours_alone(path):
            self._undo[name] = {"size": path.stat().st_size, **before}
            write_atomically(self.folder / _UNDO, json.dumps(self._undo).encode())
        else:
            path = self.replace(name, ())
            if original.exists():
                shutil.copyfile(original, path)
        _write(path, "ab", blocks)
        return path

    def replace_array(self, name: str, count: int, rows: Iterator[np.ndarray], like: np.ndarray | None = None) -> Path:
        """Written row by row, so that it is never in memory. Rows get the type of `like`, or else of the first."""
        if like is None:
            like = next(rows)
            rows = chain([like], rows)
        return self.replace(name, chain([_header(like.dtype, (count, *like.shape))], _row_bytes(name, rows, like)))

    def can_append_rows(self, name: str) -> bool:
        """Whether the array lies as numpy.save lays it out, which leaves room in the header for a longer count."""
        path = self.folder / name
        array = np.lib.format.open_memmap(path, mode="r")
        room = len(_header(array.dtype, array.shape))
        return array.flags.c_contiguous and array.offset == room and path.stat().st_size == room + array.nbytes

    def append_rows(self, name: str, count: int, rows: Iterable[np.ndarray]) -> Path:
        array = np.lib.format.open_memmap(self.folder / name, mode="r")
        like = np.empty(array.shape[1:], array.dtype)
        path = self.append(name, _row_bytes(name, rows, like), rows=len(array))
        _set_row_count(path, len(array) + count)
        return path

    def commit(self) -> None:
        self.staging.rename(self.folder / _READY)
        recover(self.folder)


def recover(folder: Path) -> None:
    """Finish a change that was committed, or take back the appends of one that was not."""
    ready = folder / _READY
    if ready.is_dir():
        (folder / _UNDO).unlink(missing_ok=True)
        paths = sorted((path for path in ready.rglob("*") if path.is_file()), key=lambda p: p.name == "videos.csv")
        if (ready / "videos.csv").exists():  # it comes last, so that no other program pairs old rows with new arrays
            (folder / "videos.csv").unlink(missing_ok=True)
        for path in paths:
            target = folder / path.relative_to(ready)
            target.parent.mkdir(exist_ok=True)
            path.replace(target)
        shutil.rmtree(ready)
    for name, before in _read_undo(folder).items():
        path = folder / name
        if _is_ours_alone(path) and path.resolve().is_relative_to(folder.resolve()) and not _was_edited(path, before):
            if "rows" in before:
                _set_row_count(path, before["rows"])
            os.truncate(path, before["size"])
    (folder / _UNDO).unlink(missing_ok=True)


def _read_undo(folder: Path) -> dict[str, dict[str, int]]:
    with suppress(FileNotFoundError, NotADirectoryError):
        if not (folder / _READY).is_dir():
            return dict(json.loads((folder / _UNDO).read_bytes()))
    return {}


def _version(folder: Path) -> list[tuple[str, int, int, int]]:
    """Differs after any step of a change."""
    version = []
    for name in (_UNDO, _READY, ".index", "videos.csv", "captions.csv"):
        with suppress(FileNotFoundError, NotADirectoryError):
            status = (folder / name).stat()
            version.append((name, status.st_ino, status.st_size, status.st_mtime_ns))
    return version


def _was_edited(path: Path, before: dict[str, int]) -> bool:
    """Whether someone saved a table anew after a kill. Cutting it back would then lose their work."""
    return "checksum" in before and checksum(path, before["size"]) != before["checksum"]


def _is_ours_alone(path: Path) -> bool:
    """A file that is linked from elsewhere may be another store's too, and is not changed in place."""
    return path.is_file() and not path.is_symlink() and path.stat().st_nlink == 1 and os.access(path, os.W_OK)


def _write(path: Path, mode: str, blocks: Iterable[bytes]) -> None:
    with path.open(mode) as file:
        file.writelines(blocks)
        file.flush()
        os.fsync(file.fileno())


def _header(dtype: np.dtype, shape: tuple[int, ...]) -> bytes:
    content = io.BytesIO()
    np.lib.format.write_array_header_1_0(content, {"descr": dtype.str, "fortran_order": False, "shape": shape})
    return content.getvalue()


def _set_row_count(path: Path, count: int) -> None:
    array = np.lib.format.open_memmap(path, mode="r")
    _write(path, "r+b", [_header(array.dtype, (count, *array.shape[1:]))])


def _row_bytes(name: str, rows: Iterable[np.ndarray], like: np.ndarray) -> Iterator[bytes]:
    for row in rows:
        if row.shape not in (like.shape, (1, *like.shape)):  # an array of videos x width has one time step
            raise InputError(f"{name} has rows of shape {like.shape}, not {row.shape}. Choose a new output folder.")
        yield row.astype(like.dtype).tobytes()
