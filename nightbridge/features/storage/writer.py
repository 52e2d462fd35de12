"""Putting an extraction's results into the store. A file that only gains rows is appended to; any other is replaced."""

import json
import zlib
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from nightbridge.errors import InputError
from nightbridge.features.decoding import VERSION
from nightbridge.features.encoders.settings import is_encoded_here
from nightbridge.features.storage.aligning import TEXT
from nightbridge.features.storage.contents import Contents
from nightbridge.features.storage.index import (
    ENTRY_FILES,
    ENTRY_TYPES,
    FORMAT,
    MANIFEST,
    THUMBNAILS,
    hashes,
    marks,
    span_hashes,
)
from nightbridge.features.storage.pending import Pending
from nightbridge.features.storage.reading import map_array
from nightbridge.features.storage.transaction import Transaction, recover
from nightbridge.features.tables import read_table, table_bytes
from nightbridge.features.video_files import File, bare_name
from nightbridge.locks import locked


@dataclass(frozen=True)
class Update:
    """What the store is to hold. Both tables start with the rows that `Contents` has, in their order."""

    settings: Mapping[str, Any]
    videos: pd.DataFrame
    files: Mapping[str, File]  # by id, the files that the rows are now known to be true to
    encoded: Mapping[str, list[str]]  # by id, the arrays of which there is a pending row
    captions: pd.DataFrame
    benchmark: Mapping[str, Any]
    remembered: Mapping[str, Any]  # for later extractions


@contextmanager
def open_for_writing(folder: Path) -> Iterator[Contents]:
    """Hold the store's lock, and finish or take back whatever a killed extraction left half done."""
    if folder.is_file():
        raise InputError(f"{folder} is a file. Name a folder for the store.")
    folder.mkdir(parents=True, exist_ok=True)
    with locked(folder / ".lock", f"Another extraction is writing to {folder}. Wait for it, or choose another folder."):
        recover(folder)
        yield Contents(folder)


def commit(store: Contents, pending: Pending, update: Update) -> None:
    _Commit(store, pending, update).write()
    pending.clear()


class _Commit:
    def __init__(self, store: Contents, pending: Pending, update: Update) -> None:
        self.store, self.pending, self.update = store, pending, update
        self.change = Transaction(store.folder)

    def write(self) -> None:
        store, update = self.store, self.update
        own = [name for name in update.settings["arrays"] if is_encoded_here(name)]
        marked = store.index.manifest.get("marked", "")
        marked = marked if marked in update.settings["arrays"] else (own or update.settings["arrays"])[0]
        tables = {"videos.csv": self._write_videos(marked)}
        if len(update.captions):
            tables["captions.csv"] = self._write_captions()
        elif store.unread["captions.csv"]:
            tables["captions.csv"] = store.index.as_written("captions.csv")
        encoders = {name: value for name, value in update.settings.items() if name not in ("arrays", "crops")}
        if not store.exists:
            self._write_json("encoders.json", encoders)
        if update.benchmark:
            self._write_json("benchmark.json", update.benchmark)
        manifest = {"format": FORMAT, "tables": tables, "arrays": own, "marked": marked}
        self._write_json(MANIFEST, manifest | {"extraction": update.remembered})
        self.change.commit()

    def _pending_part(self, id: str, part: str) -> np.ndarray:
        return self.pending.read(id, self.update.files[id].stamp, self.update.encoded[id], part)

    def _write_videos(self, marked: str) -> dict[str, Any]:
        store, update, ids = self.store, self.update, self.update.videos.index.tolist()
        entries = self._video_entries(ids)
        for name in update.settings["arrays"]:
            rows = np.concatenate([store.rows, np.full(len(ids) - len(store.rows), -1)])
            rows[[name in update.encoded.get(id, ()) for id in ids]] = -1
            row_of = partial(lambda name, position: self._pending_part(ids[position], name), name)
            path = self._write_array("videos.csv", name, store.arrays.get(name), rows, row_of)
            if name == marked:
                entries["mark"] = marks(map_array(path, 3)[store.unread["videos.csv"] :])
        self._write_entries("videos.csv", entries)
        videos = update.videos.copy()
        seconds = {id: f"{value:.3f}" for id in self._wholly_encoded() if (value := self._pending_part(id, "seconds"))}
        if seconds:
            videos["seconds"] = pd.Series(seconds, dtype=str).reindex(videos.index).fillna(videos.get("seconds", ""))
        return self._write_table("videos.csv", store.videos.reset_index(), videos.reset_index())

    def _wholly_encoded(self) -> list[str]:
        return [id for id, names in self.update.encoded.items() if len(names) == len(self.update.settings["arrays"])]

    def _video_entries(self, ids: list[str]) -> np.ndarray:
        old = self.store.entries
        entries, position = np.concatenate([old, np.zeros(len(ids) - len(old), old.dtype)]), self.store.position.copy()
        position.update((id, number) for number, id in enumerate(ids[len(old) :], len(old)))
        entries["id"][len(old) :] = hashes(ids[len(old) :])
        entries["name"][len(old) :] = hashes(map(bare_name, ids[len(old) :]))
        whole = set(self._wholly_encoded())
        for id, file in self.update.files.items():
            entry = entries[position[id]]
            entry["stamp"], entry["seen"] = file.stamp, file.seen
            if id in whole or entry["decoding"]:
                entry["decoding"] = VERSION

        def thumbnails(kept: int) -> Iterator[bytes]:
            for id in self.update.encoded:
                if picture := self._pending_part(id, "thumbnail").tobytes():
                    entry = entries[position[id]]
                    entry["thumbnail_start"], entry["thumbnail_size"] = kept, len(picture)
                    kept += len(picture)
                    yield picture

        earlier = self.store.thumbnails
        self.change.append(THUMBNAILS, thumbnails(earlier.stat().st_size if earlier.exists() else 0), original=earlier)
        return entries

    def _write_captions(self) -> dict[str, Any]:
        store, captions = self.store, self.update.captions
        texts, rows = captions["caption"].tolist(), captions["row"].to_numpy(int)
        lacking = np.flatnonzero(rows < 0).tolist()
        elsewhere = dict(zip(lacking, store.text_rows([texts[position] for position in lacking]), strict=True))

        def row_of(position: int) -> np.ndarray:
            vectors, row = self.pending.texts.get(texts[position]) or (store.texts, elsewhere[position])
            assert vectors is not None and row >= 0
            return vectors[row]

        path = self._write_array("captions.csv", TEXT, store.texts, rows, row_of)
        entries = np.zeros(len(captions), ENTRY_TYPES["captions.csv"])
        entries["video"], entries["text"] = hashes(captions["video_id"]), hashes(texts)
        entries["span"], entries["given"] = span_hashes(captions), captions["given"]
        entries["mark"] = marks(map_array(path, 2)[store.unread["captions.csv"] :])
        self._write_entries("captions.csv", entries)
        old, new = (table.drop(columns=["row", "given"]) for table in (store.captions, captions))
        return self._write_table("captions.csv", old, new)

    def _write_array(
        self, table: str, name: str, old: np.ndarray | None, rows: np.ndarray, row_of: Callable[[int], np.ndarray]
    ) -> Path:
        """`rows` says where each row lies in the old array. For those with -1, `row_of` gives it by its position."""
        file, unread = f"{name}.npy", self.store.unread[table]
        if old is None:
            return self.change.replace_array(file, len(rows), map(row_of, range(len(rows))))
        kept = len(old) - unread
        if self.store.exists and np.array_equal(rows[:kept], np.arange(kept)) and (rows[kept:] < 0).all():
            if len(rows) == kept:
                return self.store.folder / file
            if self.change.can_append_rows(file):
                return self.change.append_rows(file, len(rows) - kept, map(row_of, range(kept, len(rows))))
        every = enumerate(np.concatenate([np.arange(unread), rows]).tolist(), -unread)
        values = (old[row] if row >= 0 else row_of(position) for position, row in every)
        return self.change.replace_array(file, unread + len(rows), values, like=old[0] if len(old) else None)

    def _write_entries(self, table: str, entries: np.ndarray) -> None:
        old = self.store.index.entries(table)[self.store.unread[table] :]
        only_grows = self.store.unread[table] or (len(old) and np.array_equal(old, entries[: len(old)]))
        if only_grows:
            self.change.append(ENTRY_FILES[table], [entries[len(old) :].tobytes()])
        else:
            self.change.replace(ENTRY_FILES[table], [entries.tobytes()])

    def _write_table(self, name: str, old: pd.DataFrame, new: pd.DataFrame) -> dict[str, Any]:
        """Returns what the manifest says of the file."""
        written, new = self.store.index.as_written(name), new.fillna("")
        columns = written.get("columns", [])
        old_cells, new_cells = (table.reindex(columns=columns, fill_value="").astype(str) for table in (old, new))
        if (
            self.store.index.is_unedited(name, trust_time=True)
            and set(_filled(new)) <= set(columns)
            and np.array_equal(old_cells, new_cells[: len(old)])
        ):
            content = table_bytes(new_cells[len(old) :]).removeprefix(table_bytes(new_cells[:0]))
            path = self.change.append(name, [content], checksum=written["checksum"])
            checksum = zlib.crc32(content, written["checksum"])
        else:
            if self.store.unread[name]:  # the new rows bring a new column
                new = pd.concat([read_table(self.store.folder / name, ["video_id"]), new]).fillna("")
            new = _filled(new)
            content, columns = table_bytes(new), list(new)
            path, checksum = self.change.replace(name, [content]), zlib.crc32(content)
        status = path.stat()
        return {"size": status.st_size, "time": status.st_mtime_ns, "checksum": checksum, "columns": columns}

    def _write_json(self, name: str, content: Mapping[str, Any]) -> None:
        self.change.replace(name, [(json.dumps(content, indent=2) + "\n").encode()])


def _filled(table: pd.DataFrame) -> pd.DataFrame:
    return table.loc[:, (table != "").any()]
