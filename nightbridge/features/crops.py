"""Random square crops of a video's frames, which train as further examples. They depend on the video's id alone."""

from dataclasses import dataclass

import numpy as np
from PIL import Image, ImageOps

from nightbridge.files import sha256

CROPS = "crops"  # the extra store, inside the store of the videos
SIDES = (0.45, 0.85)  # as shares of the frame's short side


def crop_id(video_id: str, number: int) -> str:
    return f"{video_id}-crop{number}"


@dataclass(frozen=True)
class Crop:
    """Where one crop lies. All but `mirrored` are shares of the room that there is."""

    moment: float
    side: float
    left: float
    top: float
    mirrored: bool

    @classmethod
    def draw(cls, video_id: str, number: int) -> Crop:
        rng = np.random.default_rng([int(sha256(video_id.encode()), 16), number])
        return cls(rng.random(), rng.uniform(*SIDES), rng.random(), rng.random(), rng.random() < 0.5)

    def cut(self, frame: Image.Image) -> Image.Image:
        side = max(1, round(self.side * min(frame.size)))
        left, top = round(self.left * (frame.width - side)), round(self.top * (frame.height - side))
        square = frame.crop((left, top, left + side, top + side))
        return ImageOps.mirror(square) if self.mirrored else square
