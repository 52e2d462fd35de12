"""Writing a feature store so that a kill at any instant loses only the work in hand.

Each result is first a small file in `.pending`. At the end a whole new set of files is built beside the old one and
then moved into place, with videos.csv last, so that a reader never pairs new rows with old arrays.
"""

import io
import json
import os
import shutil
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from filelock import FileLock, Timeout

from nightbridge.errors import InputError
from nightbridge.features.captions.annotations import CAPTION_COLUMNS
from nightbridge.features.store import PENDING, TEXT, open_store, read_json
from nightbridge.features.tables import read_table, table_bytes
from nightbridge.files import sha256, write_atomically

STAMPS = ".files.json"
_OWN_FILES = ("videos.csv", "captions.csv", "skipped.csv", "benchmark.json", "encoders.json")


@contextmanager
def open_writer(folder: Path) -> Iterator["StoreWriter"]:
    if folder.is_file():
        raise InputError(f"{folder} is a file. Name a folder for the store.")
    folder.mkdir(parents=True, exist_ok=True)
    try:
        lock = FileLock(folder / ".lock").acquire(timeout=0)
    except Timeout:
        raise InputError(f"Another extraction is writing to {folder}. Wait for it, or choose another folder.") from None
    with lock:
        yield StoreWriter(folder)


class StoreWriter:
    def __init__(self, folder: Path) -> None:
        self.folder, self.pending = folder, folder / PENDING
        self._publish()
        self.videos = pd.DataFrame(index=pd.Index([], dtype=str, name="video_id"))
        self.captions = pd.DataFrame(columns=CAPTION_COLUMNS, dtype=str)
        self.arrays: dict[str, np.ndarray] = {}
        self.benchmark, self.stamps = read_json(folder / "benchmark.json"), read_json(folder / STAMPS)
        self._texts: dict[str, tuple[np.ndarray, int]] = {}
        # What earlier runs used. It is None until one of them has saved something.
        self.settings = read_json(self.pending / "settings.json") or None
        encoders = read_json(folder / "encoders.json")
        if (folder / "videos.csv").is_file() and all(isinstance(encoders.get(k), dict) for k in ("clip", "vjepa2")):
            self._read_store()
            self.settings = encoders | {"arrays": [name for name in self.arrays if name != TEXT]}
        elif found := [path.name for path in folder.iterdir() if path.name in _OWN_FILES or path.suffix == ".npy"]:
            raise InputError(f"{folder} has a {found[0]} but is no store made by `extract`. Choose a new folder.")
        for path in sorted(self.pending.glob("texts-*.json")):
            self._index_texts(read_json(path)["texts"], np.load(path.with_suffix(".npy"), mmap_mode="r"))

    def _read_store(self) -> None:
        store = open_store(self.folder, need_captions=(self.folder / "captions.csv").exists())
        self.arrays = store.arrays
        table = read_table(self.folder / "videos.csv", ["video_id"], ["split", "group", "seconds"])
        self.videos = table.set_index("video_id")
        if TEXT in self.arrays:
            table = read_table(self.folder / "captions.csv", CAPTION_COLUMNS[:2], CAPTION_COLUMNS[2:])
            table["video_id"] = self.videos.index[store.captions["video"].to_numpy()]
            self.captions = table.assign(**{name: "" for name in CAPTION_COLUMNS if name not in table})
            self._index_texts(table["caption"].tolist(), self.arrays[TEXT])

    def _index_texts(self, texts: Sequence[str], vectors: np.ndarray) -> None:
        self._texts.update((text, (vectors, row)) for row, text in enumerate(texts))

    def _save(self, path: Path, content: bytes) -> None:
        if not (self.pending / "settings.json").exists():
            self.pending.mkdir(exist_ok=True)
            write_atomically(self.pending / "settings.json", json.dumps(self.settings).encode())
        write_atomically(path, content)

    def _video_path(self, id: str, stamp: str) -> Path:
        return self.pending / f"video-{sha256(f'{id} {stamp}'.encode())[:24]}.npz"

    def has_pending(self, id: str, stamp: str) -> bool:
        return self._video_path(id, stamp).exists()

    def add_video(self, id: str, stamp: str, seconds: float, arrays: Mapping[str, Any]) -> None:
        np.savez(content := io.BytesIO(), seconds=seconds, **arrays)
        self._save(self._video_path(id, stamp), content.getvalue())

    def has_text(self, text: str) -> bool:
        return text in self._texts

    def add_texts(self, texts: Sequence[str], vectors: np.ndarray) -> None:
        listing = json.dumps({"texts": texts}).encode()
        path = self.pending / f"texts-{sha256(listing)[:24]}.npy"
        np.save(content := io.BytesIO(), vectors.astype(np.float16))
        self._save(path, content.getvalue())
        self._save(path.with_suffix(".json"), listing)
        self._index_texts(texts, np.load(path, mmap_mode="r"))

    def commit(
        self, videos: pd.DataFrame, new: Mapping[str, str], captions: pd.DataFrame, benchmark: Mapping[str, Any]
    ) -> None:
        """`videos` starts with the store's rows in their order. `new` maps the pending videos' ids to their stamps."""
        assert self.settings
        staging = self.pending / "staging"
        shutil.rmtree(staging, ignore_errors=True)
        staging.mkdir(parents=True)

        def pending(id: str, name: str) -> np.ndarray:
            with np.load(self._video_path(id, new[id])) as saved:
                return saved[name]

        for name in self.settings["arrays"] if new else ():
            rows = (pending(id, name) if id in new else self.arrays[name][row] for row, id in enumerate(videos.index))
            _write_rows(staging / f"{name}.npy", len(videos), rows)
        seconds = pd.Series({id: f"{pending(id, 'seconds'):.3f}" for id in new}, dtype=str)
        videos = videos.assign(seconds=seconds.reindex(videos.index).fillna(videos.get("seconds", "")))
        files = {
            "videos.csv": table_bytes(_filled(videos.reset_index())),
            "encoders.json": _json({name: value for name, value in self.settings.items() if name != "arrays"}),
            STAMPS: _json(self.stamps | dict(new)),
        }
        if benchmark:
            files["benchmark.json"] = _json(benchmark)
        if len(captions):
            files["captions.csv"] = table_bytes(_filled(captions))
        if (texts := captions["caption"].tolist()) != self.captions["caption"].tolist():
            rows = (vectors[row] for vectors, row in map(self._texts.__getitem__, texts))
            _write_rows(staging / f"{TEXT}.npy", len(texts), rows)
        for name, content in files.items():
            write_atomically(staging / name, content)
        staging.rename(self.pending / "ready")
        self._publish()

    def _publish(self) -> None:
        ready = self.pending / "ready"
        if not ready.is_dir():
            return
        if len(paths := sorted(ready.iterdir(), key=lambda path: path.name == "videos.csv")) > 1:
            (self.folder / "videos.csv").unlink(missing_ok=True)
        for path in paths:
            path.replace(self.folder / path.name)
        for path in self.pending.glob("texts-*.json"):  # a listing must never outlive its vectors
            path.unlink()
        shutil.rmtree(self.pending, ignore_errors=True)  # a network file system keeps mapped files for a while


def _filled(table: pd.DataFrame) -> pd.DataFrame:
    table = table.fillna("")
    return table.loc[:, (table != "").any()]


def _json(content: Mapping[str, Any]) -> bytes:
    return (json.dumps(content, indent=2) + "\n").encode()


def _write_rows(path: Path, count: int, rows: Iterable[np.ndarray]) -> None:
    """A .npy file written row by row, so that it is never in memory. It keeps the first row's type."""
    with path.open("wb") as file:
        for position, row in enumerate(rows):
            if position == 0:
                kind, shape = row.dtype, row.shape
                header = {"descr": kind.str, "fortran_order": False, "shape": (count, *shape)}
                np.lib.format.write_array_header_1_0(file, header)
            if row.shape != shape:
                raise InputError(f"{path.name} has rows of shape {shape}, not {row.shape}. Choose a new output folder.")
            file.write(row.astype(kind).tobytes())
        file.flush()
        os.fsync(file.fileno())
