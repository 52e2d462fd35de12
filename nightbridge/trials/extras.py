"""Examples that only train: videos without captions, photos and crops. They are streamed, however many there are.

A row's teacher is what CLIP makes of it: its mean frame, with its mean caption if it has any. A map that is fitted
on the captioned videos turns teachers into targets, so sums over rows serve every map.
"""

from collections.abc import Hashable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from nightbridge.blocks import blocks
from nightbridge.features.extra_store import ExtraStore
from nightbridge.features.samplers import spaced
from nightbridge.features.store import FRAMES, TEXT, Store
from nightbridge.search_space.shape import arrays_of
from nightbridge.translators.algebra import add_by_owner, product, scatter_of, solved
from nightbridge.translators.least_squares import centred, deviations
from nightbridge.trials.feature_cache import FeatureCache


class Sums(NamedTuple):
    """Over some rows, of their mean tokens x and their teachers y, each less a fixed row to keep the digits."""

    rows: Tensor  # their number
    x: Tensor
    y: Tensor
    xx: Tensor
    xy: Tensor


class ExtraGroup:
    """The rows of one store that have the same kind of teacher."""

    def __init__(self, store: Store, source: np.ndarray, steps: int, device: torch.device) -> None:
        """`steps` is how many the study's own videos have."""
        self.features, self.source = FeatureCache(store, device), source
        self.has_captions, self.has_frames = len(store.captions) > 0, FRAMES in store.arrays
        stored_steps = max(array.shape[1] for name, array in store.arrays.items() if name != TEXT)
        self.is_stills = stored_steps == 1 and steps > 1
        self.weight_name = "still_weight" if self.is_stills else "unlabelled_weight"
        owner = store.captions["video"].to_numpy()
        self._first_caption = np.searchsorted(owner, np.arange(len(store.videos) + 1))

    def has(self, variant: str) -> bool:
        return all(name in self.features.store.arrays for name in arrays_of(variant))

    def teachers(self, rows: Tensor) -> Tensor:
        """rows x CLIP's width"""
        frames = self.features.tokens(FRAMES, rows).mean(1) if self.has_frames else None
        return teacher(frames, self._caption_means(rows.cpu().numpy()) if self.has_captions else None)

    def _caption_means(self, rows: np.ndarray) -> Tensor:
        first, counts = self._first_caption[rows], np.diff(self._first_caption)[rows]
        owner = np.repeat(np.arange(len(rows)), counts)
        captions = first[owner] + np.arange(len(owner)) - (np.cumsum(counts) - counts)[owner]
        text = self.features.rows(TEXT)[torch.from_numpy(captions)]
        return add_by_owner(text.new_zeros(len(rows), text.shape[1]), torch.from_numpy(owner).to(text.device), text)

    def sums(self, variant: str, key: Hashable, rows: np.ndarray) -> Sums:
        """`key` names the rows, for the cache."""

        def compute() -> Sums:
            origin = torch.zeros(1, dtype=torch.long)
            x0, y0 = self.features.tokens(variant, origin).mean(1)[0], self.teachers(origin)[0]
            count, x_sum, y_sum = x0.new_tensor(len(rows)), torch.zeros_like(x0), torch.zeros_like(y0)
            xx, xy = x0.new_zeros(len(x0), len(x0)), x0.new_zeros(len(x0), len(y0))
            for block in self.in_blocks(variant, rows):
                x, y = self.features.tokens(variant, block).mean(1) - x0, self.teachers(block) - y0
                x_sum += x.sum(0)
                y_sum += y.sum(0)
                xx += scatter_of(x)
                xy += product(x.T, y)
            return Sums(count, x_sum, y_sum, xx, xy)

        return self.features.cached(("sums", variant, key), compute)

    def in_blocks(self, variant: str, rows: np.ndarray) -> Iterator[Tensor]:
        steps, width = self.features.size(variant)
        return (torch.from_numpy(rows[block]) for block in blocks(len(rows), steps * width))


@dataclass(frozen=True)
class ExtraRows:
    """The rows of a group that may train beside one training set: those of no video, and those of its videos."""

    group: ExtraGroup
    key: Hashable  # the training set's
    free: np.ndarray
    tied: np.ndarray

    @classmethod
    def beside(cls, group: ExtraGroup, videos: np.ndarray, key: Hashable) -> ExtraRows:
        return cls(group, key, np.flatnonzero(group.source < 0), np.flatnonzero(np.isin(group.source, videos)))

    def __len__(self) -> int:
        return len(self.free) + len(self.tied)

    def moments(self, variant: str) -> tuple[Tensor, Tensor]:
        """The scatter of the rows' mean tokens, and its product with their teachers, around their own means."""

        def compute() -> tuple[Tensor, Tensor]:
            parts = [(("tied", self.key), self.tied), ("free", self.free)]  # every fold shares the second
            found = [self.group.sums(variant, key, rows) for key, rows in parts if len(rows)]
            count, x, y, xx, xy = (torch.stack(terms).sum(0) for terms in zip(*found, strict=True))
            return xx - torch.outer(x, x) / count, xy - torch.outer(x, y) / count

        return self.group.features.cached(("moments", variant, self.key), compute)

    def sample(self, most: int) -> np.ndarray:
        """All of the rows, or `most` of them evenly spaced."""
        return np.sort(np.concatenate([self.free, self.tied]))[spaced(len(self), min(len(self), most))]


def groups_of(extra: ExtraStore, steps: int, device: torch.device) -> list[ExtraGroup]:
    has_captions = np.zeros(len(extra.store.videos), bool)
    has_captions[extra.store.captions["video"].to_numpy()] = True
    parts = [np.flatnonzero(has_captions), np.flatnonzero(~has_captions)]
    return [ExtraGroup(extra.store.take(rows), extra.source[rows], steps, device) for rows in parts if len(rows)]


def teacher(frame_mean: Tensor | None, caption_mean: Tensor | None) -> Tensor:
    if caption_mean is None:
        assert frame_mean is not None
        return frame_mean
    text = F.normalize(caption_mean, dim=1)
    return text if frame_mean is None else (frame_mean + text) / 2


def fit_map(teachers: Tensor, targets: Tensor, penalty: float) -> Tensor:
    """width x width, from centred teachers to targets: the best multiple of the identity, and a ridge on the rest."""
    teachers, targets = centred(teachers), centred(targets)
    scatter, identity = scatter_of(teachers), torch.eye(teachers.shape[1], device=teachers.device)
    total = scatter.trace().clamp_min(1e-12)
    multiple = (teachers * targets).sum() / total
    scatter.diagonal().add_((penalty / len(teachers) + 1e-6) * total)
    rest = solved(scatter, product(teachers.T, targets - multiple * teachers))
    return multiple * identity + rest


def step_sums(features: FeatureCache, variant: str, videos: Tensor, outputs: int) -> tuple[Tensor, Tensor]:
    """The mean scatter of time steps around their video's mean, and its product with the CLIP frames' deviations.

    A video is one example, but each of its steps shows what changes while the captions stay the same.
    """
    steps, width = features.size(variant)
    scatter, cross = (
        torch.zeros(width, width, device=features.device),
        torch.zeros(width, outputs, device=features.device),
    )
    for block in blocks(len(videos), steps * width):
        tokens = deviations(features.tokens(variant, videos[block]))
        scatter += scatter_of(tokens)
        if FRAMES in features.store.arrays:
            frames = features.tokens(FRAMES, videos[block])
            cross += product(tokens.T, deviations(frames[:, spaced(frames.shape[1], steps)]))
    return scatter / (len(videos) * steps), cross / (len(videos) * steps)
