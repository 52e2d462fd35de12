"""What a store holds, as an extraction needs to know it. Nothing here writes to the store."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from nightbridge.errors import InputError
from nightbridge.features.captions.annotations import CAPTION_COLUMNS
from nightbridge.features.decoding import decoded_wrongly
from nightbridge.features.storage import aligning
from nightbridge.features.storage.aligning import FRAMES, TEXT
from nightbridge.features.storage.index import ENTRY_TYPES, THUMBNAILS, Index, hashes
from nightbridge.features.storage.reading import read_json
from nightbridge.features.storage.transaction import PENDING, Snapshot
from nightbridge.features.video_files import File, bare_name

OLD_STAMPS = ".files.json"  # where release 0.1.0 kept each file's stamp
_OWN_FILES = ("videos.csv", "captions.csv", "skipped.csv", "benchmark.json", "encoders.json")


class Contents:
    """The tables of a store are read only when `load` is called, or when someone has edited them.

    Until then `videos` and `captions` are empty and `unread` counts their rows. An extraction that brings only new
    videos can leave it so, and then costs as much for a large store as for a small one.
    """

    def __init__(self, folder: Path, *, remember: bool = True) -> None:
        if folder.is_file():
            raise InputError(f"{folder} is a file. Name a folder for the store.")
        self.folder, self._remember = folder, remember
        self._snapshot = snapshot = Snapshot(folder)
        self.index = Index(snapshot)
        self.videos = pd.DataFrame(index=pd.Index([], dtype=str, name="video_id"))
        self.rows = np.empty(0, int)  # of `videos` in the arrays
        self.entries = np.zeros(0, ENTRY_TYPES["videos.csv"])  # of `videos`
        self.position: dict[str, int] = {}  # in `videos`, by id
        self._outdated: dict[str, bool] = {}
        # `row` is where the text's embedding lies, or -1; `given` is as in the index.
        self.captions = pd.DataFrame(columns=CAPTION_COLUMNS, dtype=str).assign(row=0, given=0)
        self.unread = {"videos.csv": 0, "captions.csv": 0}
        self.arrays: dict[str, np.ndarray] = {}
        self.texts: np.ndarray | None = None
        self.thumbnails = snapshot.path(THUMBNAILS)
        self.benchmark = read_json(snapshot.path("benchmark.json"))
        self.remembered: dict[str, Any] = self.index.manifest.get("extraction", {})
        # What earlier extractions used. It is None until one of them has saved something.
        self.settings = read_json(folder / PENDING / "settings.json") or None

        encoders = read_json(snapshot.path("encoders.json"))
        has_settings = all(isinstance(encoders.get(name), dict) for name in ("clip", "vjepa2"))
        self.exists = snapshot.path("videos.csv").is_file() and has_settings
        if self.exists:
            self._open()
            self.settings = encoders | {"arrays": list(self.arrays), "crops": self.remembered.get("crops", 0)}
        elif found := [path.name for path in folder.glob("*") if path.name in _OWN_FILES or path.suffix == ".npy"]:
            raise InputError(f"{folder} has a {found[0]} but is no store made by `extract`. Choose a new folder.")

    @property
    def video_count(self) -> int:
        return self.unread["videos.csv"] + len(self.videos)

    @property
    def caption_count(self) -> int:
        return self.unread["captions.csv"] + len(self.captions)

    @property
    def has_spans(self) -> bool:
        if self.unread["captions.csv"]:
            return "start" in self.index.as_written("captions.csv")["columns"]
        return bool((self.captions["start"] != "").any())

    def _open(self) -> None:
        self.arrays = aligning.map_video_arrays(self._snapshot)
        counts = {"videos.csv": {len(array) for array in self.arrays.values()}}
        if self._snapshot.path("captions.csv").exists():
            if not self._snapshot.path(f"{TEXT}.npy").exists():
                raise InputError(f"{self.folder} has a captions.csv but no {TEXT}.npy. Move it out, and give it again.")
            self.texts = aligning.map_text_array(self._snapshot)
            counts["captions.csv"] = {len(self.texts)}
        for table, lengths in counts.items():
            if not self.index.is_unedited(table, trust_time=True) or lengths != {len(self.index.entries(table))}:
                self._read_tables()
                return
        self.unread |= {table: lengths.pop() for table, lengths in counts.items()}

    def load(self) -> None:
        if self.unread["videos.csv"]:
            self._read_tables()

    def load_if_known(self, names: Iterable[str] = (), stamps: Iterable[str] = ()) -> None:
        """Load the tables if any of these names could mean a stored video, or any of these files is one."""
        if self.unread["videos.csv"]:
            entries, bare = self.index.entries("videos.csv"), set(map(bare_name, names))
            if (
                not bare.isdisjoint(map(bare_name, self.remembered.get("aliases", {})))
                or np.isin(entries["name"], hashes(bare)).any()
                or np.isin(entries["stamp"], np.array(list(stamps), entries["stamp"].dtype)).any()
            ):
                self.load()

    def _read_tables(self) -> None:
        self.unread = dict.fromkeys(self.unread, 0)
        found = aligning.align_videos(self._snapshot, self.index, remember=self._remember)
        self.videos, self.rows = found.table.set_index("video_id"), found.rows
        self.position = {id: position for position, id in enumerate(self.videos.index.tolist())}
        self.entries = self._entries(found)
        if self.texts is not None:
            found = aligning.align_captions(
                self._snapshot, self.index, self.videos.index, remember=self._remember, allow_stale=True
            )
            table = found.table.assign(**{name: "" for name in CAPTION_COLUMNS if name not in found.table})
            given, entries = hashes(table["caption"]), self.index.entries("captions.csv")
            if found.indexed and len(entries) == len(self.texts):
                given = np.where(found.rows >= 0, entries["given"][found.rows], given)
            table = table.assign(row=np.where(found.stale, -1, found.rows), given=given)
            was_emptied = found.stale & (table["caption"] == "").to_numpy()
            self.captions = table[~was_emptied].reset_index(drop=True)

    def _entries(self, found: aligning.Aligned) -> np.ndarray:
        known, ids = self.index.entries("videos.csv"), list(self.position)
        if found.indexed and len(known) > found.rows.max(initial=0):
            entries = known[found.rows]
        else:
            entries = np.zeros(len(ids), known.dtype)
            stamps = read_json(self.folder / OLD_STAMPS)
            entries["stamp"] = [str(stamps.get(id, "")).encode() for id in ids]
            entries["decoding"] = entries["stamp"] != b""  # version 1
            by_id = pd.Index(known["id"]).get_indexer(pd.Index(hashes(ids)))
            entries[by_id >= 0] = known[by_id[by_id >= 0]]
        entries["id"], entries["name"] = hashes(ids), hashes(map(bare_name, ids))
        return entries

    def has_changed(self, id: str, file: File) -> bool:
        """Whether the stored video of this id was made from another file."""
        stored = self.entries["stamp"][self.position[id]].decode() if id in self.position else ""
        return bool(stored and file.stamp) and stored != file.stamp

    def is_outdated(self, id: str, file: File) -> bool:
        """Whether it was made from another file, or by a decoding that got this file wrong."""
        if id not in self.position:
            return False
        if id not in self._outdated:
            version = int(self.entries["decoding"][self.position[id]])
            self._outdated[id] = self.has_changed(id, file) or (version > 0 and decoded_wrongly(file.path, version))
        return self._outdated[id]

    def lacking(self, id: str, file: File, arrays: Sequence[str]) -> list[str]:
        """Those of these arrays that have no good row for this video."""
        if id not in self.position or self.is_outdated(id, file):
            return list(arrays)
        return [name for name in arrays if name not in self.arrays]

    def text_rows(self, texts: Sequence[str]) -> np.ndarray:
        """For each text, a row of the text array that holds its embedding, or -1."""
        wanted = hashes(texts)
        if self.unread["captions.csv"]:
            keys = self.index.entries("captions.csv")["text"]
            rows = np.flatnonzero(np.isin(keys, wanted))
            known = pd.Series(rows, keys[rows])
        else:
            encoded = self.captions[(self.captions["row"] >= 0) & self.captions["caption"].isin(texts)]
            known = pd.Series(encoded["row"].to_numpy(int), hashes(encoded["caption"]))
        return known[~known.index.duplicated()].reindex(wanted, fill_value=-1).to_numpy()

    def start_from(self, other: Contents, clip: dict[str, Any]) -> None:
        """Become a copy of `other` that is to have another CLIP, and so lacks all that CLIP made."""
        other.load()
        assert other.settings
        self.videos, self.rows, self.entries, self.position = other.videos, other.rows, other.entries, other.position
        self.captions = other.captions.assign(row=-1)
        self.arrays = {name: array for name, array in other.arrays.items() if name != FRAMES}
        self.thumbnails, self.benchmark, self.remembered = other.thumbnails, other.benchmark, other.remembered
        self.settings = other.settings | {"clip": clip}
