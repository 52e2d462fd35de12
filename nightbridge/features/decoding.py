"""Decoding a video in order, upright, and with its true timeline. Headers are not trusted, and nothing seeks."""

import io
from array import array
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeVar

import av
import numpy as np
from PIL import Image

from nightbridge.errors import InputError
from nightbridge.features.samplers import spaced

T = TypeVar("T")
Choice = Callable[[], np.ndarray]  # frame indices in time order, worked out from the video's present timeline

MAX_PIXELS = 8192 * 8192
MAX_ASPECT = 100
DAMAGE_ALLOWED = 0.02  # the share of packets that may fail to decode; old benchmark files have a few
_TEXT_CODECS = ("ansi", "bintext", "xbin", "idf")  # FFmpeg renders text files as video


class BrokenVideo(InputError):
    """A file that gives no usable frames. The message is the reason alone, without the file's name."""


class Video:
    """`times` and `seconds` start as a guess from the packets, and are exact after the first `read`."""

    def __init__(self, source: Path | bytes, until: float | None = None) -> None:
        self.source, self.until, self.exact = source, until or np.inf, False
        stamps, last, end = array("d"), None, 0.0
        with self._open() as (container, stream):
            self.step = 1 / float(stream.guessed_rate or stream.average_rate or 25)
            for packet in container.demux():
                if not packet.size:
                    continue
                stamp = packet.dts if packet.pts is None else packet.pts
                last, end = packet, max(end, float(((stamp or 0) + (packet.duration or 0)) * packet.time_base))
                if packet.stream.index == stream.index and not packet.is_discard:
                    stamps.append(len(stamps) * self.step if stamp is None else stamp * packet.time_base)
            if last is None or not stamps:
                raise BrokenVideo("it holds no frames")
            # Matroska drops a partial packet in silence, but states its duration reliably.
            stated = (container.duration or 0) / av.time_base if "matroska" in container.format.name else 0
            if last.is_corrupt or end < 0.9 * stated - 0.5:
                raise BrokenVideo(f"the file is cut short after {len(stamps)} frames")
        self._set_timeline(stamps, 0)

    def evenly(self, k: int) -> np.ndarray:
        """The frame on show in the middle of each of k equal parts of the time. Frames may repeat."""
        n = len(self.times)
        if np.abs(self.times * n / self.seconds - np.arange(n)).max() < 0.5:  # a constant rate, but for rounding
            return spaced(n, k)
        return self.at((np.arange(k) + 0.5) * self.seconds / k)

    def at(self, seconds: np.ndarray) -> np.ndarray:
        return np.searchsorted(self.times, seconds + 1e-3, side="right") - 1  # containers round to milliseconds

    def read(self, choose: Choice, convert: Callable[[Iterator[Image.Image]], Iterable[T]]) -> list[T]:
        """What `convert` makes of the chosen frames, which it gets one at a time.

        One pass is enough unless the packets misled; then the choice is made again from the true timeline.
        """
        wanted = choose()
        results = list(convert(self.images(wanted)))
        if not np.array_equal(wanted, right := choose()):
            results = list(convert(self.images(right)))
        return results

    def images(self, indices: np.ndarray) -> Iterator[Image.Image]:
        wanted = Counter(indices.tolist())
        stamps, duration = array("d"), 0.0
        with self._open() as (container, stream):
            for index, frame in enumerate(_frames(container, stream)):
                following = stamps[-1] + self.step if stamps else 0
                stamp = following if frame.pts is None else float(frame.pts * stream.time_base)
                if stamps and stamp - stamps[0] >= self.until:
                    break
                stamps.append(stamp)
                duration = float((frame.duration or 0) * stream.time_base)
                if count := wanted.pop(index, 0):
                    yield from [_upright(frame)] * count
                if self.exact and not wanted:
                    return
        if not stamps:
            raise BrokenVideo("none of its frames can be decoded")
        self._set_timeline(stamps, duration)
        self.exact = True

    def _set_timeline(self, stamps: Iterable[float], last_duration: float) -> None:
        times = np.sort(np.asarray(stamps))  # AVI gives reordered frames the times of their packets
        times = times - times[0] if times[-1] > times[0] else np.arange(len(times)) * self.step
        self.times = times[times < self.until]
        usual = float(np.median(np.diff(times))) if len(times) > 1 else 0
        self.seconds = min(float(times[-1]) + (max(last_duration, usual) or self.step), self.until)

    @contextmanager
    def _open(self) -> Iterator[tuple[Any, Any]]:
        # FFmpeg gets an open file and no protocol, so a playlist cannot make it read other files or the network.
        options = {"protocol_whitelist": "none"}
        try:
            with io.BytesIO(self.source) if isinstance(self.source, bytes) else self.source.open("rb") as file:
                if not file.read(1):
                    raise BrokenVideo("the file is empty")
                file.seek(0)
                with av.open(file, "r", container_options=options, metadata_errors="ignore") as container:
                    stream = container.streams.best("video")
                    if stream is None or stream.disposition & av.stream.Disposition.attached_pic:
                        raise BrokenVideo("it has no video stream")
                    _check_stream(stream)
                    yield container, stream
        except (av.FFmpegError, OSError) as error:
            raise BrokenVideo(f"it cannot be read as a video ({error.strerror})") from None


def _check_stream(stream: Any) -> None:
    codec = stream.codec_context
    if codec is None or codec.name in _TEXT_CODECS:
        raise BrokenVideo("it is not in a known video format")
    codec.options = {"max_pixels": str(MAX_PIXELS)}
    if codec.width * codec.height > MAX_PIXELS:
        raise BrokenVideo(f"its frames are {codec.width} x {codec.height}; the limit is {MAX_PIXELS} pixels")
    if codec.width * codec.height >= 1280 * 720:
        stream.thread_type = "AUTO"


def _frames(container: Any, stream: Any) -> Iterator[av.VideoFrame]:
    packets = failed = 0
    for packet in container.demux(stream):
        packets += 1
        try:
            yield from packet.decode()
        except av.InvalidDataError:
            failed += 1
    if failed > DAMAGE_ALLOWED * packets:
        raise BrokenVideo(f"it is damaged: {failed} of {packets - 1} packets cannot be decoded")


def _upright(frame: av.VideoFrame) -> Image.Image:
    """Turned as the camera recorded. Pixels count as square, as they do in the benchmarks' usual preparation."""
    if max(frame.width, frame.height) > MAX_ASPECT * min(frame.width, frame.height):
        raise BrokenVideo(f"its frames are {frame.width} x {frame.height}; the limit is {MAX_ASPECT} to 1")
    image = Image.fromarray(frame.to_ndarray(format="rgb24"))
    return image.rotate(frame.rotation, expand=True) if frame.rotation else image
