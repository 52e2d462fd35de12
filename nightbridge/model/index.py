"""A store's translated videos or spans, and the best of them for a query."""

import io
import zipfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from nightbridge.errors import InputError
from nightbridge.features.chunking import overlap
from nightbridge.files import write_output
from nightbridge.text import one_line

SAME_MOMENT = 0.5  # a span that overlaps a better one by more than this is not listed


def read_arrays(path: Path) -> dict[str, np.ndarray]:
    """The arrays of a .npz file, or a .npy file's one array as `vectors`. Nothing is unpickled."""
    try:
        loaded = np.load(path)
        if isinstance(loaded, np.ndarray):
            return {"vectors": loaded}
        with loaded:
            return {name: np.asarray(array) for name, array in loaded.items()}
    except (OSError, ValueError, EOFError, zipfile.BadZipFile) as error:
        raise InputError(
            f"{path} is not a NumPy file of plain arrays: {one_line(error, 80)} "
            "Save it with numpy.savez, with `ids` as an array of str."
        ) from None


def is_saved_index(path: Path) -> bool:
    """Whether the file holds what `Index.save` writes, and nothing else."""
    if not zipfile.is_zipfile(path):
        return False
    with zipfile.ZipFile(path) as archive:
        names = [name.removesuffix(".npy") for name in archive.namelist()]
    return names in (["ids", "vectors", "bias"], ["ids", "vectors", "bias", "start", "end"])


@dataclass(frozen=True)
class Hit:
    """A video, or a span of it, that a query found."""

    video: str
    score: float
    start: float | None = None  # seconds
    end: float | None = None
    path: str | None = None  # of the video's file, and its first caption, where a store has them
    caption: str | None = None


@dataclass(frozen=True)
class Index:
    """A caption's score for row i is its unit CLIP embedding . vectors[i] + bias[i]."""

    ids: np.ndarray
    vectors: np.ndarray
    bias: np.ndarray
    spans: np.ndarray | None = None  # rows x (start, end) in seconds; None for whole videos

    @classmethod
    def load(cls, path: Path) -> Index:
        """Read what `save` wrote."""
        arrays = read_arrays(path)
        spans = np.stack([arrays["start"], arrays["end"]], 1) if "start" in arrays else None
        return cls(arrays["ids"], arrays["vectors"], arrays["bias"], spans)

    def save(self, path: Path | str) -> None:
        """Write a .npz file. Nothing but an earlier one is replaced."""
        arrays: dict[str, Any] = {"ids": self.ids, "vectors": self.vectors, "bias": self.bias}
        if self.spans is not None:
            arrays |= {"start": self.spans[:, 0], "end": self.spans[:, 1]}
        content = io.BytesIO()
        np.savez(content, **arrays)
        write_output(Path(path), content.getvalue(), is_saved_index)

    def search(self, query: np.ndarray, top: int = 10) -> list[Hit]:
        """The best rows for a unit CLIP embedding. Ties go to the earlier row."""
        scores = self.vectors @ query + self.bias
        hits: list[Hit] = []
        listed: dict[str, list[np.ndarray]] = {}
        for row in np.argsort(-scores, kind="stable"):
            if len(hits) >= top:
                break
            video, score = str(self.ids[row]), float(scores[row])
            if self.spans is None:
                hits.append(Hit(video, score))
            elif all(overlap(self.spans[row], span) <= SAME_MOMENT for span in listed.setdefault(video, [])):
                listed[video].append(self.spans[row])
                hits.append(Hit(video, score, *self.spans[row].tolist()))
        return hits
