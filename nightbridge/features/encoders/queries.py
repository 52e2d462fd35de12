"""Embedding a few sentences quickly, with a copy of CLIP's text tower that is kept in the user's cache folder."""

import json
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from importlib.metadata import version
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from platformdirs import user_cache_path

from nightbridge.features.encoders.text_tower import TextTower
from nightbridge.files import sha256, write_atomically

if TYPE_CHECKING:
    from nightbridge.features.encoders.clip import Clip

MAX_QUICK_TEXTS = 64  # open_clip's batches repay its import for more
COPIES_KEPT = 4
_FORMAT = 1
_PROBES = ("A dog runs.", "  It's 25°C &amp; the café isn't OPEN!? 猫 🐈", "one word after another, " * 100)


class QueryEncoder:
    """Gives the vectors of `Clip.encode_text`. Once the copy exists, it imports neither torch nor open_clip.

    A copy is kept only if it matches open_clip on some probes. Other kinds of tower always go through open_clip.
    """

    def __init__(self, settings: Mapping[str, Any], device: str = "cpu") -> None:
        """`settings` is the `clip` entry of encoders.json. The copy runs on the CPU, and open_clip on `device`."""
        self._settings, self._device = settings, device
        self.cut_short = 0  # texts so far that were too long for the context

    def encode_text(self, texts: Sequence[str]) -> np.ndarray:
        """float32 texts x width, not normalised."""
        tower = self._tower if len(texts) <= MAX_QUICK_TEXTS else None
        if tower is None:
            self._clip.cut_short = 0
            vectors = self._clip.encode_text(texts)
            self.cut_short += self._clip.cut_short
            return vectors
        tokenized = [tower.tokenize(text) for text in texts]
        self.cut_short += sum(len(tokens) > tower.context for tokens in tokenized)
        return np.stack([tower.encode(tokens) for tokens in tokenized])

    @cached_property
    def _clip(self) -> Clip:
        from nightbridge.features.encoders.clip import Clip
        from nightbridge.features.precision import Precision

        return Clip(self._settings, Precision.of(self._device, "float32"))

    @cached_property
    def _tower(self) -> TextTower | None:
        path = user_cache_path("nightbridge") / "text" / f"{_fingerprint(self._settings)}.safetensors"
        if tower := TextTower.load(path):
            with suppress(OSError):
                path.touch()
            return tower
        tower = TextTower.copied_from(self._clip)
        if tower is None or not _agrees(tower, self._clip):
            return None
        with suppress(OSError):  # a full or read-only cache costs only time
            path.parent.mkdir(parents=True, exist_ok=True)
            write_atomically(path, tower.to_bytes(), durable=False)
            copies = sorted(path.parent.glob("*.safetensors"), key=lambda copy: copy.stat().st_mtime_ns)
            for unused in copies[:-COPIES_KEPT]:
                unused.unlink()
        return tower


def _agrees(tower: TextTower, clip: Clip) -> bool:
    expected = clip.encode_text(_PROBES)
    try:
        vectors = np.stack([tower.encode(tower.tokenize(text)) for text in _PROBES])
    except KeyError, ValueError:  # its blocks have other weights
        return False
    return bool(np.abs(vectors - expected).max() <= 1e-4 * np.abs(expected).max())


def _fingerprint(settings: Mapping[str, Any]) -> str:
    """It changes with the settings, with open_clip's release, and with any local file that the settings name."""
    name, pretrained = str(settings.get("model")), str(settings.get("pretrained"))
    files = [Path(pretrained)] if pretrained.endswith(".safetensors") else []
    if name.startswith("local-dir:"):
        files += sorted(Path(name.removeprefix("local-dir:")).glob("open_clip_*"))
    states = []
    for file in files:
        with suppress(OSError, ValueError):
            state = file.stat()
            states.append((str(file.resolve()), state.st_size, state.st_mtime_ns, state.st_ctime_ns))
    return sha256(json.dumps([_FORMAT, version("open_clip_torch"), name, pretrained, states]).encode())[:32]
