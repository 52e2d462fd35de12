"""Encoding text, frames and video files with a store's settings."""

import time
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image

from nightbridge.errors import InputError
from nightbridge.features.decoding import Video
from nightbridge.features.encoders.clip import Clip
from nightbridge.features.encoders.settings import check_video_settings, layers_of
from nightbridge.features.encoders.vjepa import Vjepa, crop
from nightbridge.features.keyframes import Sampler
from nightbridge.features.precision import Precision
from nightbridge.features.samplers import spaced
from nightbridge.features.store import FRAMES

TOKENS_PER_BATCH = {"cpu": 1024, "cuda": 32768}
Shrunk = tuple[np.ndarray, torch.Tensor | None]  # one frame for V-JEPA 2 and, if it reads this one, for CLIP


def encode_text(clip_settings: Mapping[str, Any], texts: Sequence[str], device: str = "cpu") -> np.ndarray:
    """float32 texts x width, not normalised. `clip_settings` is the `clip` entry of encoders.json."""
    return Clip(clip_settings, Precision.of(device, "float32")).encode_text(texts)


@dataclass(frozen=True)
class Prepared:
    """One clip's frames at the encoders' sizes, so that a large video takes no more memory than a small one."""

    crops: list[np.ndarray]  # every frame, for V-JEPA 2
    pixels: list[torch.Tensor]  # the first frame of each pair, for CLIP

    @classmethod
    def of(cls, frames: Sequence[Shrunk]) -> Prepared:
        return cls([small for small, _ in frames], [pixels for _, pixels in frames if pixels is not None])


class VideoEncoder:
    """Makes the named arrays as `extract` does. `encoders` is the content of encoders.json.

    A model is loaded when it is first needed.
    """

    def __init__(
        self, encoders: Mapping[str, Any], arrays: Sequence[str], device: str = "auto", precision: str = "auto"
    ) -> None:
        check_video_settings(encoders.get("vjepa2"))
        self.encoders, self.video = encoders, encoders["vjepa2"]
        self.layers, self.wants_frames = layers_of(arrays), FRAMES in arrays
        self.arithmetic = Precision.of(device, precision)

    @cached_property
    def clip(self) -> Clip:
        settings = self.encoders.get("clip")
        return Clip(settings if isinstance(settings, Mapping) else {}, self.arithmetic)

    @cached_property
    def vjepa(self) -> Vjepa:
        video = self.video
        return Vjepa(video["model"], video["frames"], video["resolution"], list(self.layers), self.arithmetic)

    @cached_property
    def sampler(self) -> Sampler:
        name, seed = self.video.get("sampler", "uniform"), self.video.get("seed", 0)
        return Sampler(name, seed, embed=lambda images: self.clip.encode_images(images))

    @property
    def batch_size(self) -> int:
        budget = TOKENS_PER_BATCH.get(self.arithmetic.device.type, TOKENS_PER_BATCH["cpu"])
        return min(16, max(1, budget // self.vjepa.tokens)) if self.layers else 4

    def encode_frames(self, clips: Iterable[np.ndarray]) -> dict[str, np.ndarray]:
        """Each array as float16 clips x time x width, from uint8 clips of frames x height x width x RGB.

        A clip with the store's number of frames is encoded as it stands; any other is sampled evenly.
        """
        prepared, parts = map(self._prepare_frames, clips), []
        while batch := list(islice(prepared, self.batch_size)):
            parts.append(self.encode(batch))
        if not parts:
            raise InputError("There are no clips to encode.")
        return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}

    def read_frames(self, path: Path | str) -> np.ndarray:
        """The frames that `extract` would encode from this file, ready for `encode_frames`."""
        video = Video(Path(path))
        images = video.read(self.sampler.pairs(video, self.video["frames"]), iter)
        return np.stack([np.asarray(image.resize(images[0].size)) for image in images])

    def prepare(self, video: Video) -> Prepared:
        return Prepared.of(video.read(self.sampler.pairs(video, self.video["frames"]), self.shrink))

    def prepare_still(self, image: Image.Image) -> Prepared:
        """A still is a clip of two equal frames."""
        [(small, pixels)] = self.shrink([image])
        return Prepared.of([(small, pixels), (small, None)])

    def encode(self, batch: Sequence[Prepared], names: Collection[str] | None = None) -> dict[str, np.ndarray]:
        """float16 clips x time x width for each of the encoder's arrays, or for these of them."""
        layers = {layer: name for layer, name in self.layers.items() if names is None or name in names}
        arrays = {}
        try:
            if layers:
                tokens = self.vjepa.encode(np.array([clip.crops for clip in batch]))
                arrays = {name: tokens[layer] for layer, name in layers.items()}
            if self.wants_frames and (names is None or FRAMES in names):
                vectors = self.clip.encode_pixels(torch.stack([image for clip in batch for image in clip.pixels]))
                arrays[FRAMES] = vectors.reshape(len(batch), -1, vectors.shape[-1])
        except torch.OutOfMemoryError:
            raise InputError("The device ran out of memory. Free it, or lower --frames or --resolution.") from None
        return {name: array.astype(np.float16) for name, array in arrays.items()}

    def seconds_per_step(self) -> float:
        """An estimate of the encoders' time for one time step, which is two frames, without decoding and sampling."""
        seconds = self.vjepa.seconds_per_clip() / (self.video["frames"] // 2) if self.layers else 0
        if self.wants_frames:
            blank = self.clip.preprocess(Image.new("RGB", (32, 32))).expand(4, -1, -1, -1)
            for _ in range(2):  # the first call also prepares kernels
                start = time.perf_counter()
                self.clip.encode_pixels(blank)
            seconds += (time.perf_counter() - start) / len(blank)
        return seconds

    def shrink(self, images: Iterable[Image.Image]) -> Iterator[Shrunk]:
        for position, image in enumerate(images):
            wanted = self.wants_frames and position % 2 == 0
            yield crop(image, self.video["resolution"]), self.clip.preprocess(image) if wanted else None

    def _prepare_frames(self, frames: np.ndarray) -> Prepared:
        if frames.dtype != np.uint8 or frames.ndim != 4 or frames.shape[-1] != 3 or not frames.size:
            raise InputError(f"A clip must be uint8 frames x height x width x 3, not {frames.dtype} {frames.shape}.")
        images = (Image.fromarray(frames[index]) for index in spaced(len(frames), self.video["frames"]))
        return Prepared.of(list(self.shrink(images)))
