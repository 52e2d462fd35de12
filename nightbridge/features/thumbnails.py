"""The small picture that `extract` keeps of each video."""

import io
from collections.abc import Iterable
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from nightbridge.features.storage.index import THUMBNAILS, Index, hashes
from nightbridge.features.storage.transaction import Snapshot

SIZE = 160  # pixels on the longer side
MAX_BYTES = 1 << 16


def make_thumbnail(image: Image.Image) -> bytes:
    content = io.BytesIO()
    small = ImageOps.contain(image, (SIZE, SIZE), Image.Resampling.BOX) if max(image.size) > SIZE else image
    Image.fromarray(np.asarray(small)).save(content, "JPEG", quality=70, optimize=True)  # the pixels, no metadata
    return content.getvalue()


def read_thumbnails(store: Path | str, ids: Iterable[str]) -> dict[str, bytes]:
    """JPEG files by video id. Ids that have none, such as those of a store made by hand, are left out."""
    snapshot, names = Snapshot(Path(store)), list(ids)
    if not snapshot.path(THUMBNAILS).is_file():
        return {}
    wanted = dict(zip(hashes(names).tolist(), names, strict=True))
    entries = Index(snapshot).entries("videos.csv")
    pictures = {}
    with snapshot.path(THUMBNAILS).open("rb") as file:
        for entry in entries[np.isin(entries["id"], list(wanted))]:
            if entry["thumbnail_start"] >= 0 and 0 < entry["thumbnail_size"] <= MAX_BYTES:
                file.seek(entry["thumbnail_start"])
                pictures[wanted[int(entry["id"])]] = file.read(entry["thumbnail_size"])
    return {id: picture for id, picture in pictures.items() if picture.startswith(b"\xff\xd8")}
