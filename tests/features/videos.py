"""Small video files whose frames say which frame they are."""

from fractions import Fraction

import av
import numpy as np


def numbered(count, width=48, height=32, start=0):
    """Grey frames, each 4 levels brighter than the last."""
    return [np.full((height, width, 3), 4 * (start + index) % 256, np.uint8) for index in range(count)]


def number_of(image):
    return round(np.asarray(image, float).mean() / 4)


def write_video(path, frames, *, codec="ffv1", format=None, rate=10, times=None, rotation=0, options=None):
    """`times` gives each frame's second, for a variable frame rate."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with av.open(str(path), "w", format=format, container_options=options or {}) as container:
        stream = container.add_stream(codec, rate=rate)
        stream.height, stream.width = frames[0].shape[:2]
        stream.pix_fmt = {"ffv1": "bgr0", "gif": "gray"}.get(codec, "yuv420p")
        if times is not None:
            stream.codec_context.time_base = Fraction(1, 1000)
        if rotation:
            stream.set_display_rotation(rotation)
        for index, pixels in enumerate(frames):
            frame = av.VideoFrame.from_ndarray(pixels, "rgb24")
            if times is not None:
                frame.pts, frame.time_base = round(1000 * times[index]), Fraction(1, 1000)
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    return path
