"""The indexes of the last few stores that were queried, kept in the user's state folder."""

from collections.abc import Iterable
from contextlib import suppress
from importlib.metadata import version

from nightbridge.errors import InputError
from nightbridge.features.chunking import Chunking
from nightbridge.features.storage.transaction import Snapshot
from nightbridge.features.store import Store
from nightbridge.files import sha256, state_folder
from nightbridge.model.index import Index
from nightbridge.model.layout import Description

KEPT = 4


class KeptIndex:
    """One model's index of one store. Any change to the weights, the videos or their arrays gives another file."""

    def __init__(self, model: Description, store: Store, arrays: Iterable[str], chunking: Chunking | None) -> None:
        files = [Snapshot(store.folder).path(f"{name}.npy").stat() for name in arrays]
        key = (
            version("nightbridge"),
            model.model_dump(include={"weights_sha256", "config", "shape"}),
            chunking,
            [(file.st_dev, file.st_ino, file.st_size, file.st_mtime_ns, file.st_ctime_ns) for file in files],
            [store.videos[column].tolist() for column in ("video_id", "row", "seconds")],
        )
        self._path = state_folder() / "indexes" / f"{sha256(repr(key).encode())[:32]}.npz"

    def load(self) -> Index | None:
        try:
            index = Index.load(self._path)
        except InputError:
            return None
        with suppress(OSError):
            self._path.touch()
        return index

    def save(self, index: Index) -> None:
        with suppress(OSError, InputError):  # a full or read-only folder costs only time
            self._path.parent.mkdir(parents=True, exist_ok=True, mode=0o700)
            self._path.unlink(missing_ok=True)
            index.save(self._path)
            for unused in sorted(self._path.parent.glob("*.npz"), key=lambda path: path.stat().st_mtime_ns)[:-KEPT]:
                unused.unlink()
