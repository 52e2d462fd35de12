"""Encoding a clip and its altered copies once. The frames are altered and encoded again, never the tokens."""

import io
import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any
from zipfile import BadZipFile

import numpy as np
from platformdirs import user_cache_path

from nightbridge.features.store import FRAMES
from nightbridge.files import sha256, write_atomically

Arrays = dict[str, np.ndarray]
PAIR = ("forward", "reversed")
SCRAMBLED = ("shuffled", "frozen")
_VERSION = 1  # of what `frame_order` and the encoders make of a clip


@dataclass(frozen=True)
class Source:
    """A clip that can be encoded again with its frames changed."""

    key: str  # a hash of its content
    frames: Callable[[], np.ndarray]


def frame_order(copy: str, frames: int, key: str) -> np.ndarray:
    """Which frame stands where in a copy. Shuffling breaks up the pairs that V-JEPA 2 fuses into one token."""
    order = np.arange(frames)
    if copy == "shuffled":
        rng = np.random.default_rng(list(key.encode()))
        order[::2], order[1::2] = rng.permutation(order[::2]), rng.permutation(order[1::2])
    return {"reversed": order[::-1], "frozen": np.full(frames, frames // 2)}.get(copy, order)


class ProbeCache:
    """One small file for each copy, so that an interrupted audit carries on where it stopped."""

    def __init__(
        self, encoders: Mapping[str, Any], layers: Sequence[str], folder: Path | str | None = None, device: str = "auto"
    ) -> None:
        self._encoders, self._layers, self._device = encoders, [name for name in layers if name != FRAMES], device
        settings = json.dumps([_VERSION, encoders, sorted(layers)], sort_keys=True)
        self.folder = Path(folder or user_cache_path("nightbridge") / "probes") / sha256(settings.encode())[:16]
        self._loaded: dict[str, Any] = {}

    def encoder(self, *arrays: str) -> Any:
        from nightbridge.features.encoders.video import (
            VideoEncoder,  # slow to import, and a full cache needs none of it
        )

        if arrays[0] not in self._loaded:
            self._loaded[arrays[0]] = VideoEncoder(self._encoders, arrays, self._device)
        return self._loaded[arrays[0]]

    def missing(self, source: Source, copies: Sequence[str]) -> int:
        return sum(not (self.folder / f"{source.key}-{copy}.npz").exists() for copy in copies)

    def copies(self, source: Source, copies: Sequence[str]) -> dict[str, Arrays]:
        """Each copy's arrays, time x width.

        CLIP sees the first frame of each pair alone, so a copy gets the original's embeddings in its own order.
        Had the reversed clip shown CLIP the other frames, they would give it away without any sense of order.
        """
        decoded: list[np.ndarray] = []

        def encode(arrays: Sequence[str], order: np.ndarray) -> Arrays:
            decoded[:] = decoded or [source.frames()]
            return {name: rows[0] for name, rows in self.encoder(*arrays).encode_frames([decoded[0][order]]).items()}

        count, found = self._encoders["vjepa2"]["frames"], {}
        seen = self._kept(f"{source.key}-clip", partial(encode, [FRAMES], np.arange(count)))[FRAMES]
        for copy in copies:
            order = frame_order(copy, count, source.key)
            tokens = self._kept(f"{source.key}-{copy}", partial(encode, self._layers, order) if self._layers else dict)
            found[copy] = tokens | {FRAMES: seen[order[::2] // 2]}
        return found

    def captions(self, texts: Sequence[str]) -> np.ndarray:
        key = sha256("\n".join(texts).encode())[:20]
        return self._kept(f"{key}-text", lambda: {"text": self.encoder(FRAMES).clip.encode_text(texts)})["text"]

    def _kept(self, name: str, compute: Callable[[], Arrays]) -> Arrays:
        path = self.folder / f"{name}.npz"
        try:
            with path.open("rb") as file:
                return dict(np.load(file))
        except FileNotFoundError, BadZipFile, ValueError, EOFError:
            arrays: dict[str, Any] = compute()
        np.savez(content := io.BytesIO(), **arrays)
        self.folder.mkdir(parents=True, exist_ok=True)
        write_atomically(path, content.getvalue())
        return arrays
