"""A video's clock as a player follows it: across jumps and restarts, and from when the sound begins."""

from array import array
from typing import Any

import av
import numpy as np

JUMP_SECONDS = 10  # FFmpeg's own threshold
LATE_SECONDS = 0.2  # sound leads the picture by less than this in ordinary files


class Clock:
    """Give `note` each packet of a file, and then call `mend`. Times are in seconds."""

    def __init__(self, container: Any, stream: Any) -> None:
        self.step = 1 / float(stream.guessed_rate or stream.average_rate or 25)
        self.stamps = array("d")  # of each frame that is to be shown, in the file's order
        self.shifts: dict[int, float] = {}  # what is added to the clock from the video packet with this number on
        self.repeats = array("d")  # the stamps of empty packets, each of which repeats the frame before it
        self._stream = stream
        self._may_jump = bool(container.format.flags & av.format.Flags.ts_discont.value)  # broadcast formats
        self._packets = 0
        self._numbers = array("q")  # each stamp's packet
        self._restarts: set[int] = set()  # positions in `stamps`
        self._sound = array("d")
        self._latest, self._last_decoded = -np.inf, -np.inf

    def note(self, packet: Any) -> None:
        ticks = packet.dts if packet.pts is None else packet.pts
        stamp = None if ticks is None else ticks * float(packet.time_base)
        if packet.stream.index != self._stream.index:
            if stamp is not None and packet.stream.type == "audio" and not packet.is_discard:
                self._sound.append(stamp)
            return
        self._packets += 1
        if packet.size and not packet.is_discard:
            if stamp is None:
                stamp = self.stamps[-1] + self.step if self.stamps else 0
            self._note_frame(packet, stamp)
        elif not packet.size and stamp is not None and self.stamps:
            self.repeats.append(stamp)

    def _note_frame(self, packet: Any, stamp: float) -> None:
        # Frames are stored out of order, but a keyframe is shown after all before it, and decoding times only rise.
        restarts = packet.is_keyframe and packet.pts is not None and stamp < self._latest - self.step
        if self._may_jump and packet.dts is not None:
            decoded = packet.dts * float(packet.time_base)
            restarts = restarts or decoded < self._last_decoded - 2 * self.step
            self._last_decoded = decoded
        if restarts:
            self._restarts.add(len(self.stamps))
        self._latest = stamp if restarts else max(self._latest, stamp)
        self._numbers.append(self._packets - 1)
        self.stamps.append(stamp)

    def mend(self) -> np.ndarray:
        """Join the stretches between jumps and restarts end to end. Returns the frames' stamps after that."""
        stretches = np.split(np.array(self.stamps), sorted(self._restarts))
        gaps = np.concatenate([np.diff(np.sort(stretch)) for stretch in stretches])
        usual = float(np.median(gaps)) if gaps.any() else self.step
        if self._may_jump:
            stretches = [part for stretch in stretches for part in np.split(stretch, self._jumps(stretch, usual))]
        mended, position = [stretches[0]], len(stretches[0])
        for stretch in stretches[1:]:
            shift = self.shifts[self._numbers[position]] = mended[-1].max() + usual - stretch.min()
            mended.append(stretch + shift)
            position += len(stretch)
        return np.concatenate(mended)

    def origin(self, first_frame: float) -> float:
        """The stamp at which playing begins: the first frame's, unless there is sound well before it."""
        if self._sound and first_frame - self._sound[0] > LATE_SECONDS and self._plays(self._sound[0], first_frame):
            return self._sound[0]
        return first_frame

    def last_frame_lasts(self, otherwise: float) -> float:
        """For how long the last frame stays on show, which is known where empty packets repeat frames."""
        if self.repeats:
            return max(0, self.repeats[-1] - self._latest) + self.step
        return otherwise or self.step

    def _jumps(self, stamps: np.ndarray, usual: float) -> list[int]:
        latest = np.maximum.accumulate(stamps)
        long_gaps = np.flatnonzero(np.diff(latest) > max(JUMP_SECONDS, 10 * usual))
        return [int(gap) + 1 for gap in long_gaps if not self._plays(latest[gap], latest[gap + 1])]

    def _plays(self, start: float, end: float) -> bool:
        """Whether sound or repeats of a frame fill the middle of this time, which then really passes."""
        middle, reach = (start + end) / 2, (end - start) / 4
        return any((np.abs(np.asarray(stamps) - middle) < reach).any() for stamps in (self._sound, self.repeats))
