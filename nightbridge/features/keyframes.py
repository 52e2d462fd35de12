"""The frame samplers applied to video files: before encoding, or as a first step for any other model."""

import io
import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageDraw, ImageOps

from nightbridge.errors import InputError
from nightbridge.features.decoding import BrokenVideo, Choice, Video
from nightbridge.features.encoders.settings import CLIP
from nightbridge.features.samplers import NEEDS_CLIP, check_sampler, pick, spaced
from nightbridge.files import write_atomically

Embed = Callable[[Iterator[Image.Image]], Iterable[np.ndarray]]

CANDIDATES_PER_SECOND = 5
MAX_CANDIDATES = 6000  # 20 minutes; longer videos are looked at less often, so that memory stays flat
MAX_IMAGES = 1000
_THUMBNAIL = 240


@dataclass(frozen=True)
class Keyframe:
    """A chosen frame, and the second at which it appears."""

    index: int  # among all decoded frames
    seconds: float
    image: Image.Image | None = field(default=None, repr=False, compare=False)


@dataclass(frozen=True)
class Sampler:
    """A frame sampler with its options. `embed` gives CLIP's vectors to the samplers that need them."""

    name: str
    seed: int = 0
    coarse: int | None = None
    embed: Embed | None = None

    def keys(self, video: Video, k: int) -> Choice:
        """The choice of min(k, n) distinct frames."""
        if self.name == "uniform":
            return lambda: _distinct(video.evenly(k), len(video.times), k)
        if self.name in ("all", "random"):
            return lambda: pick(self.name, len(video.times), k, seed=self.seed)

        def candidates() -> np.ndarray:
            rate = max(CANDIDATES_PER_SECOND, 2 * k / video.seconds)
            count = min(math.ceil(video.seconds * rate), max(MAX_CANDIDATES, k))
            return _distinct(video.at(np.arange(count) * video.seconds / count), len(video.times), k)

        if self.embed and self.name in NEEDS_CLIP:
            embeddings = np.array(video.read(candidates, self.embed))
            picked = pick(self.name, len(embeddings), k, embeddings=embeddings, coarse=self.coarse)
        else:
            change = np.array(video.read(candidates, pixel_changes))
            picked = pick(self.name, len(change), k, change=change)
        return lambda: candidates()[picked]

    def pairs(self, video: Video, frames: int) -> Choice:
        """Exactly `frames` frames for V-JEPA 2, which fuses pairs: a keyframe's partner is the frame after it."""
        if self.name == "uniform":
            return lambda: video.evenly(frames)
        keys = self.keys(video, frames // 2)

        def with_partners() -> np.ndarray:
            chosen = keys()
            chosen = chosen[spaced(len(chosen), frames // 2)]
            return np.minimum(chosen[:, None] + [0, 1], len(video.times) - 1).ravel()

        return with_partners


def _distinct(indices: np.ndarray, n: int, k: int) -> np.ndarray:
    """`indices` without repeats, topped up to min(k, n) where one frame stays on show for long."""
    chosen = np.unique(indices)
    missing = min(k, n) - len(chosen)
    if missing <= 0:
        return chosen
    rest = np.setdiff1d(np.arange(n), chosen)
    return np.union1d(chosen, rest[spaced(len(rest), missing)])


def pixel_changes(images: Iterable[Image.Image]) -> Iterator[float]:
    """How much each image differs from the one before it."""
    before = None
    for image in images:
        now = np.asarray(image.resize((64, 64), Image.Resampling.BOX), np.float32)
        yield 0.0 if before is None else float(np.abs(now - before).mean())
        before = now


def sample_keyframes(
    video: Path | str,
    sampler: str = "uniform",
    frames: int = 8,
    *,
    seed: int = 0,
    coarse: int | None = None,
    images: bool = True,
    embed: Embed | None = None,
    clip: Mapping[str, Any] = CLIP,
    device: str = "auto",
) -> list[Keyframe]:
    """min(frames, n) distinct frames of a video in time order, each with its upright RGB image if `images` is set.

    `clip4video` and `representative` load CLIP, unless `embed` turns a stream of images into a stream of vectors.
    """
    check_sampler(sampler, frames)
    if frames > MAX_CANDIDATES or seed < 0:
        raise InputError(f"Ask for at most {MAX_CANDIDATES} frames, with a seed from 0 up.")
    if not Path(video).is_file():
        raise InputError(f"{video} is not a file. Name one video.")
    try:
        source = Video(Path(video))
        if sampler in NEEDS_CLIP and embed is None:
            from nightbridge.features.encoders.clip import Clip
            from nightbridge.features.precision import Precision

            embed = Clip(clip, Precision.of(device)).encode_images
        choose = Sampler(sampler, seed, coarse, embed).keys(source, frames)
        if images and len(choose()) > MAX_IMAGES:
            raise InputError(f"{len(choose())} images are too many to hold; the limit is {MAX_IMAGES}. Ask for fewer.")
        # Without images the video is still read, for its true timeline.
        pictures = source.read(choose if images else lambda: np.empty(0, int), iter)
    except BrokenVideo as error:
        raise InputError(f"{video} cannot be sampled: {error}.") from None
    return [
        Keyframe(index, round(float(source.times[index]), 3), pictures[position] if images else None)
        for position, index in enumerate(choose().tolist())
    ]


def save_keyframes(keyframes: Sequence[Keyframe], folder: Path) -> None:
    """Write frame_INDEX.jpg for each keyframe, and contact_sheet.jpg."""
    pictures = {key: key.image for key in keyframes if key.image}
    if folder.exists() and not folder.is_dir():
        raise InputError(f"{folder} is a file. Name a folder for the keyframes.")
    if any(folder.glob("frame_*.jpg")) or (folder / "contact_sheet.jpg").exists():
        raise InputError(f"{folder} already holds keyframes, which would be mixed with these. Choose another folder.")
    folder.mkdir(parents=True, exist_ok=True)
    width, height = ImageOps.contain(next(iter(pictures.values())), (_THUMBNAIL, _THUMBNAIL)).size
    columns = math.ceil(math.sqrt(2 * len(pictures))) if len(pictures) > 4 else len(pictures)
    across, down = max(width, 120) + 4, height + 24
    sheet = Image.new("RGB", (columns * across, math.ceil(len(pictures) / columns) * down), "white")
    for position, (key, image) in enumerate(pictures.items()):
        _save(image, folder / f"frame_{key.index:06d}.jpg")
        left, top = position % columns * across + 2, position // columns * down + 2
        sheet.paste(image.resize((width, height)), (left, top))
        ImageDraw.Draw(sheet).text(
            (left, top + height + 2), f"#{key.index}  {key.seconds:.2f} s", "black", font_size=13
        )
    _save(sheet, folder / "contact_sheet.jpg")


def _save(image: Image.Image, path: Path) -> None:
    image.save(content := io.BytesIO(), "JPEG", quality=92)
    write_atomically(path, content.getvalue())
