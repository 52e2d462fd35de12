"""A store's videos as tensors on a device, with the work that trials share done once."""

import zlib
from collections.abc import Callable, Hashable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from cachetools import LRUCache
from torch import Tensor

from nightbridge.blocks import blocks
from nightbridge.features.samplers import NEEDS_CLIP, pick, spaced
from nightbridge.features.store import FRAMES, TEXT, Store
from nightbridge.search_space.shape import arrays_of

CACHE_BYTES = 256 << 20
FITS_BYTES = 32 << 20
CPU_RESIDENT_BYTES = 48 << 20  # larger arrays stay memory-mapped, where all workers share them
GPU_RESIDENT_SHARE = 0.15  # of the card's free memory, for one array


def spread(count: int, limit: int) -> Tensor:
    """All of `count` positions, or `limit` of them evenly spaced."""
    return torch.from_numpy(spaced(count, min(count, limit)))


class Rows:
    """An array's selected rows as float32: resident on the device if they fit, otherwise streamed from the file."""

    def __init__(self, store: Store, name: str, device: torch.device) -> None:
        self._array, self._rows, self._device = store.arrays[name], store.rows(name), device
        self._unit = name in (TEXT, FRAMES)  # CLIP's embeddings count by direction alone
        self.shape = (len(self._rows), *self._array.shape[1:])
        room = GPU_RESIDENT_SHARE * torch.cuda.mem_get_info(device)[0] if device.type == "cuda" else CPU_RESIDENT_BYTES
        self.resident: Tensor | None = None
        if 4 * np.prod(self.shape) <= room:
            resident = torch.empty(self.shape, device=device)
            for block in blocks(len(resident), int(np.prod(self.shape[1:]))):
                resident[block] = self._read(self._rows[block])
            self.resident = resident

    def _read(self, rows: np.ndarray | tuple[np.ndarray, np.ndarray]) -> Tensor:
        values = self._array[rows]
        values = values if values.dtype == np.float16 else values.astype(np.float32, copy=False)
        tensor = torch.from_numpy(np.ascontiguousarray(values)).to(self._device).float()
        return F.normalize(tensor, dim=-1) if self._unit else tensor

    def __getitem__(self, index: Tensor) -> Tensor:
        if self.resident is None:
            return self._read(self._rows[index.cpu().numpy()])
        return self.resident.index_select(0, index.to(self._device))

    def steps(self, index: Tensor, picks: Tensor) -> Tensor:
        """rows x picks x width: of each row, only the time steps in its row of `picks`."""
        if self.resident is None:
            return self._read((self._rows[index.cpu().numpy(), None], picks.cpu().numpy()))
        return self.resident[index.to(self._device)[:, None], picks]


@dataclass(frozen=True)
class Spans:
    """Whole videos, or parts of them. These are what a translator embeds."""

    video: Tensor  # positions in the store
    bounds: Tensor | None = None  # spans x (start, end), as shares of the video's length
    cells: Tensor | None = None  # spans x (start, length), in chunks

    def __len__(self) -> int:
        return len(self.video)

    def __getitem__(self, index: Tensor | slice) -> Spans:
        return Spans(*(None if part is None else part[index] for part in (self.video, self.bounds, self.cells)))  # type: ignore[arg-type]


class FeatureCache:
    """A store's arrays on a device, and what trials have computed from them."""

    def __init__(self, store: Store, device: torch.device) -> None:
        self.store, self.device = store, device
        self._rows: dict[str, Rows] = {}
        pooled_bytes = sum(4 * len(store.videos) * array.shape[-1] for array in store.arrays.values())
        self._cache: LRUCache[Hashable, Any] = LRUCache(CACHE_BYTES + pooled_bytes, _bytes_of)
        self._fits: LRUCache[Hashable, Any] = LRUCache(FITS_BYTES, lambda state: _bytes_of(tuple(state.values())))

    def cached[Cached](self, key: Hashable, compute: Callable[[], Cached]) -> Cached:
        """A tensor, or a tuple of tensors, that callers must not change."""
        return _look_up(self._cache, key, compute)

    def recent_fit(self, key: Hashable, fit: Callable[[], dict[str, Tensor]]) -> dict[str, Tensor]:
        """Likewise. Most fits are used once, so they have a cache of their own and push nothing else out."""
        return _look_up(self._fits, key, fit)

    def rows(self, name: str) -> Rows:
        if name not in self._rows:
            self._rows[name] = Rows(self.store, name, self.device)
        return self._rows[name]

    @property
    def all_resident(self) -> bool:
        return all(rows.resident is not None for rows in self._rows.values())

    def whole(self, videos: np.ndarray) -> Spans:
        return Spans(torch.tensor(videos, device=self.device))

    def size(self, variant: str) -> tuple[int, int]:
        shapes = [self.store.arrays[name].shape for name in arrays_of(variant)]
        return shapes[0][1], sum(shape[2] for shape in shapes)

    def tokens(self, variant: str, videos: Tensor, picks: Tensor | None = None) -> Tensor:
        """Videos x time x width."""
        arrays = [self.rows(name) for name in arrays_of(variant)]
        parts = [rows[videos] if picks is None else rows.steps(videos, picks[videos]) for rows in arrays]
        return parts[0] if len(parts) == 1 else torch.cat(parts, -1)

    def picks(self, variant: str, sampler: str, count: int) -> Tensor | None:
        """Videos x count: the time steps that a sampler keeps. None keeps all."""
        steps, width = self.size(variant)
        if sampler == "all" or count >= steps:
            return None
        source = FRAMES if sampler in NEEDS_CLIP else variant if sampler == "motion" else None

        def compute() -> Tensor:
            ids, chosen = self.store.videos["video_id"].tolist(), []
            changes = self._changes(variant).numpy() if sampler == "motion" else [None] * len(ids)
            for block in blocks(len(ids), steps * width):
                seen: Any = [None] * (block.stop - block.start)
                if sampler in NEEDS_CLIP:
                    seen = self.tokens(FRAMES, torch.arange(block.start, block.stop)).cpu().numpy()
                    seen = seen[:, spaced(seen.shape[1], steps)]
                for name, embeddings, change in zip(ids[block], seen, changes[block], strict=True):
                    seed = zlib.crc32(name.encode())  # a video's picks go by its id, not its row
                    chosen.append(pick(sampler, steps, count, embeddings=embeddings, change=change, seed=seed))
            return torch.from_numpy(np.stack(chosen)).to(self.device)

        return self.cached(("picks", source, steps, sampler, count), compute)

    def _changes(self, variant: str) -> Tensor:
        """Videos x time, on the CPU: how far each time step is from the one before."""
        steps, width = self.size(variant)

        def compute() -> Tensor:
            videos = torch.arange(len(self.store.videos))
            differences = (
                self.tokens(variant, videos[block]).diff(dim=1) for block in blocks(len(videos), steps * width)
            )
            return F.pad(torch.cat([each.square_().sum(2) for each in differences]).sqrt(), (1, 0)).cpu()

        return self.cached(("changes", variant), compute)

    def pooled(self, variant: str, sampler: str = "all", count: int = 0) -> Tensor:
        """Videos x width: the mean of the time steps that a sampler keeps."""
        picks = self.picks(variant, sampler, count)

        def compute(name: str) -> Tensor:
            steps, width = self.size(name)
            videos = torch.arange(len(self.store.videos), device=self.device)
            pooled = torch.empty(len(videos), width, device=self.device)
            for block in blocks(len(videos), steps * width):
                pooled[block] = self.tokens(name, videos[block], picks).mean(1)
            return pooled

        how = None if picks is None else (sampler, count, variant if sampler == "motion" else None)
        parts = [self.cached(("pooled", name, how), partial(compute, name)) for name in arrays_of(variant)]
        return parts[0] if len(parts) == 1 else torch.cat(parts, -1)


def _look_up[Cached](cache: LRUCache[Hashable, Any], key: Hashable, compute: Callable[[], Cached]) -> Cached:
    if key in cache:
        return cache[key]
    value = compute()
    with suppress(ValueError):  # larger than the whole cache
        cache[key] = value
    return value


def _bytes_of(value: Tensor | tuple[Tensor, ...]) -> int:
    return value.nbytes if isinstance(value, Tensor) else sum(part.nbytes for part in value)
