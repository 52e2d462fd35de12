"""The sizes of a study's data, which decide what can be tried on it and at what cost."""

from collections.abc import Mapping
from dataclasses import dataclass
from itertools import combinations
from typing import Any

from nightbridge.features.samplers import NEEDS_CLIP

FRAMES = "clip_frames"
MAX_JOINED_WIDTH = 4096
MAX_ARRAYS_TO_PAIR = 6


@dataclass(frozen=True)
class DataShape:
    """It is stored with a run and a model, so a new field needs a default."""

    task: str
    variants: dict[str, list[int]]  # the arrays that a translator may read: time steps, width
    frames: int  # CLIP frames for each video; 0 if the store has none
    clip_width: int
    fused: bool  # whether CLIP's frames are fused with the translator
    examples: int  # for training
    captions: int  # for training
    candidates: int  # in the validation pool
    queries: int  # in the validation pool
    unlabelled: int = 0  # further videos that only train
    stills: int = 0  # photos and crops that only train

    def size(self, variant: str) -> tuple[int, int]:
        """Time steps and width."""
        if variant == FRAMES:
            return self.frames, self.clip_width
        parts = [self.variants[name] for name in arrays_of(variant)]
        return parts[0][0], sum(width for _, width in parts)

    def joinable(self, names: tuple[str, ...]) -> bool:
        steps, widths = zip(*(self.variants[name] for name in names), strict=True)
        return len(set(steps)) == 1 and sum(widths) <= MAX_JOINED_WIDTH

    def all_variants(self) -> list[str]:
        """Every array, and where their time steps agree, every pair and all together."""
        names = tuple(self.variants)
        groups = [*combinations(names, 2), names] if 1 < len(names) <= MAX_ARRAYS_TO_PAIR else []
        return [*names, *dict.fromkeys("+".join(group) for group in groups if self.joinable(group))]


def arrays_read(config: Mapping[str, Any]) -> list[str]:
    """The arrays of a store that a configuration's translator needs."""
    needs_frames = "fusion" in config or config.get("sampler") in NEEDS_CLIP
    return list(dict.fromkeys([*arrays_of(config["variant"]), *([FRAMES] if needs_frames else [])]))


def arrays_of(variant: str) -> list[str]:
    return variant.split("+")
