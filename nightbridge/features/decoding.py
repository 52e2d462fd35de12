"""Decoding a video in order, as a player shows it. Headers are not trusted, and nothing seeks."""

import io
from array import array
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import av
import numpy as np
from av.video.reformatter import VideoReformatter
from PIL import Image

from nightbridge.errors import InputError
from nightbridge.features.clock import Clock
from nightbridge.features.pictures import Display, render
from nightbridge.features.samplers import spaced

Choice = Callable[[], np.ndarray]  # frame indices in time order, worked out from the video's present timeline

VERSION = 2  # rises whenever some file decodes differently; see `decoded_wrongly`
MAX_PIXELS = 8192 * 8192
MAX_ASPECT = 100
DAMAGE_ALLOWED = 0.02  # the share of packets that may fail to decode; old benchmark files have a few
_TEXT_CODECS = ("ansi", "bintext", "xbin", "idf")  # FFmpeg renders text files as video
# PyAV 18 must be told to put up with a title that is not UTF-8.
_ANY_METADATA: dict[str, Any] = {"metadata_errors": "ignore"} if av.__version__.startswith("18.") else {}


class BrokenVideo(InputError):
    """A file that gives no usable frames. The message is the reason alone, without the file's name."""


class Video:
    """A video file or its content, up to `until` seconds.

    `times` holds the second at which each frame appears, and `seconds` is the length. Both start as a guess from the
    packets, and are exact after the first `read`.
    """

    def __init__(self, source: Path | bytes, until: float | None = None) -> None:
        self.source, self.until, self.exact = source, until or np.inf, False
        last, end = None, 0.0
        with self._open() as (container, stream):
            self.clock = Clock(container, stream)
            for packet in container.demux():
                self.clock.note(packet)
                if packet.size:
                    last = packet
                if ticks := packet.pts or packet.dts:
                    end = max(end, (ticks + (packet.duration or 0)) * float(packet.time_base))
            if last is None or not self.clock.stamps:
                raise BrokenVideo("it holds no frames")
            # Matroska drops a partial packet in silence, but states its duration reliably.
            stated = (container.duration or 0) / av.time_base if "matroska" in container.format.name else 0
            if last.is_corrupt or end < 0.9 * stated - 0.5:
                raise BrokenVideo(f"the file is cut short after {len(self.clock.stamps)} frames")
        self._set_timeline(self.clock.mend(), 0)

    def evenly(self, k: int) -> np.ndarray:
        """The frame on show in the middle of each of k equal parts of the time. Frames may repeat."""
        n = len(self.times)
        if np.abs(self.times * n / self.seconds - np.arange(n)).max() < 0.5:  # a constant rate, but for rounding
            return spaced(n, k)
        return self.at((np.arange(k) + 0.5) * self.seconds / k)

    def at(self, seconds: np.ndarray) -> np.ndarray:
        """The frame on show at each of these times. The first frame also stands for the time before it."""
        shown = np.searchsorted(self.times, seconds + 1e-3, side="right") - 1  # containers round to milliseconds
        return np.maximum(shown, 0)

    def read[T](self, choose: Choice, convert: Callable[[Iterator[Image.Image]], Iterable[T]]) -> list[T]:
        """What `convert` makes of the chosen frames, which it gets one at a time.

        One pass is enough unless the packets misled; then the choice is made again from the true timeline.
        """
        wanted = choose()
        results = list(convert(self.images(wanted)))
        if not np.array_equal(wanted, right := choose()):
            results = list(convert(self.images(right)))
        return results

    def images(self, indices: np.ndarray) -> Iterator[Image.Image]:
        """The frames with these indices, in time order."""
        wanted, reformatter = Counter(indices.tolist()), VideoReformatter()
        stamps, duration, stop = array("d"), 0.0, np.inf
        with self._open() as (container, stream):
            tick = float(stream.time_base)
            for index, frame in enumerate(_frames(container, stream, self.clock)):
                following = stamps[-1] + self.clock.step if stamps else 0
                stamp = following if frame.pts is None else frame.pts * tick
                if stamp >= stop:
                    break
                if not stamps:
                    stop = self.clock.origin(stamp) + self.until
                stamps.append(stamp)
                duration = (frame.duration or 0) * tick
                if count := wanted.pop(index, 0):
                    yield from [render(frame, _display(frame, stream), reformatter)] * count
                if self.exact and not wanted:
                    return
        if not stamps:
            raise BrokenVideo("none of its frames can be decoded")
        self._set_timeline(stamps, duration)
        self.exact = True

    def _set_timeline(self, stamps: Iterable[float], last_duration: float) -> None:
        times = np.sort(np.asarray(stamps))  # AVI gives reordered frames the times of their packets
        if times[-1] == times[0]:
            times = times[0] + np.arange(len(times)) * self.clock.step
        times = times - self.clock.origin(times[0])
        self.times = times[: max(1, np.searchsorted(times, self.until - 1e-9))]
        usual = float(np.median(np.diff(times))) if len(times) > 1 else 0
        self.seconds = min(float(times[-1]) + self.clock.last_frame_lasts(max(last_duration, usual)), self.until)

    @contextmanager
    def _open(self) -> Iterator[tuple[Any, Any]]:
        # FFmpeg gets an open file and no protocol, so a playlist cannot make it read other files or the network.
        options = {"protocol_whitelist": "none"}
        try:
            with io.BytesIO(self.source) if isinstance(self.source, bytes) else self.source.open("rb") as file:
                if not file.read(1):
                    raise BrokenVideo("the file is empty")
                file.seek(0)
                with av.open(file, "r", container_options=options, **_ANY_METADATA) as container:
                    stream = container.streams.best("video")
                    if stream is None or stream.disposition & av.stream.Disposition.attached_pic:
                        raise BrokenVideo("it has no video stream")
                    _check_stream(stream)
                    yield container, stream
        except (av.FFmpegError, OSError) as error:
            raise BrokenVideo(f"it cannot be read as a video ({error.strerror})") from None


def decoded_wrongly(path: Path, version: int) -> bool:
    """Whether that `VERSION` gave this file other pictures or times. It reads the packets and decodes one frame."""
    if version >= VERSION:
        return False
    try:
        video = Video(path)
        with video._open() as (container, stream):
            frame = next(_frames(container, stream, video.clock), None)
            if frame is None:
                return False
            display, first = _display(frame, stream), (frame.pts or 0) * float(stream.time_base)
    except BrokenVideo:
        return False
    only_turned = Display(hdr=False, width=frame.width, mirrored=False, degrees=frame.rotation % 360)
    if display != only_turned or display.degrees % 90:
        return True
    return bool(video.clock.shifts or video.clock.repeats) or video.clock.origin(first) < first


def _check_stream(stream: Any) -> None:
    codec = stream.codec_context
    if codec is None or codec.name in _TEXT_CODECS:
        raise BrokenVideo("it is not in a known video format")
    codec.options = {"max_pixels": str(MAX_PIXELS)}
    if codec.width * codec.height > MAX_PIXELS:
        raise BrokenVideo(f"its frames are {codec.width} x {codec.height}; the limit is {MAX_PIXELS} pixels")
    if codec.width * codec.height >= 1280 * 720:
        stream.thread_type = "AUTO"


def _frames(container: Any, stream: Any, clock: Clock) -> Iterator[av.VideoFrame]:
    """Every frame in the order of showing, stamped by the mended clock."""
    packets = failed = shift = 0
    for number, packet in enumerate(container.demux(stream)):
        if number in clock.shifts:
            shift = round(clock.shifts[number] / float(stream.time_base))
        if not packet.size:  # it repeats the last frame, and the decoder would take it for the end
            continue
        if shift and packet.pts is not None:
            packet.pts += shift
        packets += 1
        try:
            yield from packet.decode()
        except av.InvalidDataError:
            failed += 1
    try:
        yield from stream.decode(None)
    except av.InvalidDataError:
        failed += 1
    if failed > DAMAGE_ALLOWED * (packets + 1):
        raise BrokenVideo(f"it is damaged: {failed} of {packets} packets cannot be decoded")


def _display(frame: av.VideoFrame, stream: Any) -> Display:
    display = Display.of(frame, stream.sample_aspect_ratio)
    shorter, longer = sorted((display.width, frame.height))
    if longer > MAX_ASPECT * shorter or longer * shorter > MAX_PIXELS:
        limits = f"{MAX_ASPECT} to 1 and {MAX_PIXELS} pixels"
        raise BrokenVideo(f"its frames are {display.width} x {frame.height}; the limit is {limits}")
    return display
