"""Results that are not yet in the store. Each is a small file of its own, so a kill loses only the work in hand."""

import io
import json
import shutil
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from nightbridge.features.storage.reading import read_json
from nightbridge.features.storage.transaction import PENDING
from nightbridge.files import sha256, write_atomically


class Pending:
    """The `.pending` folder of a store. `settings` are saved with the first result, for a rerun to keep to."""

    def __init__(self, store: Path, settings: Mapping[str, Any]) -> None:
        self.folder, self._settings = store / PENDING, settings
        self.texts: dict[str, tuple[np.ndarray, int]] = {}  # the vectors that hold each text, and its row there
        for path in sorted(self.folder.glob("texts-*.json")):
            self._note_texts(read_json(path)["texts"], path.with_suffix(".npy"))

    def _path(self, id: str, stamp: str, names: Iterable[str]) -> Path:
        return self.folder / f"video-{sha256(json.dumps([id, stamp, sorted(names)]).encode())[:24]}.npz"

    def has(self, id: str, stamp: str, names: Iterable[str]) -> bool:
        """Whether these arrays of this file have been computed."""
        return self._path(id, stamp, names).exists()

    def add(self, id: str, stamp: str, arrays: Mapping[str, Any], seconds: float = 0, thumbnail: bytes = b"") -> None:
        content = io.BytesIO()
        np.savez(content, seconds=seconds, thumbnail=np.frombuffer(thumbnail, np.uint8), **arrays)
        self._save(self._path(id, stamp, arrays), content.getvalue())

    def read(self, id: str, stamp: str, names: Iterable[str], part: str) -> np.ndarray:
        """`part` is one of the arrays, `seconds` or `thumbnail`."""
        with np.load(self._path(id, stamp, names)) as saved:
            return saved[part]

    def add_texts(self, texts: Sequence[str], vectors: np.ndarray) -> None:
        listing, content = json.dumps({"texts": texts}).encode(), io.BytesIO()
        path = self.folder / f"texts-{sha256(listing)[:24]}.npy"
        np.save(content, vectors.astype(np.float16))
        self._save(path, content.getvalue())
        self._save(path.with_suffix(".json"), listing)
        self._note_texts(texts, path)

    def clear(self) -> None:
        for path in self.folder.glob("texts-*.json"):  # a listing must never outlive its vectors
            path.unlink()
        shutil.rmtree(self.folder, ignore_errors=True)  # a network file system keeps mapped files for a while

    def _note_texts(self, texts: Sequence[str], path: Path) -> None:
        vectors = np.load(path, mmap_mode="r")
        self.texts.update((text, (vectors, row)) for row, text in enumerate(texts))

    def _save(self, path: Path, content: bytes) -> None:
        if not (self.folder / "settings.json").exists():
            self.folder.mkdir(parents=True, exist_ok=True)
            write_atomically(self.folder / "settings.json", json.dumps(self._settings).encode())
        write_atomically(path, content)
