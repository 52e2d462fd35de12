"""Files in, plain arrays out: the part of an extraction that can run on another machine."""

from collections import defaultdict, deque
from collections.abc import Iterable, Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image

from nightbridge.features.crops import Crop
from nightbridge.features.decoding import BrokenVideo, Video
from nightbridge.features.encoders.video import Prepared, Shrunk, VideoEncoder
from nightbridge.features.photos import read_photo
from nightbridge.features.samplers import NEEDS_CLIP
from nightbridge.features.thumbnails import make_thumbnail

# {"skipped": reason}, or `seconds`, `thumbnail`, `arrays` as {name: float16 time x width} and `crops`, a list of such.
Result = dict[str, Any]


@dataclass(frozen=True)
class Request:
    """What to make of one file."""

    video: bytes | Path  # the file, or its content
    until: float | None = None  # leaves out everything after so many seconds
    photo: bool = False
    arrays: Sequence[str] | None = None  # None for all of the settings'
    id: str = ""  # seeds the crops
    crops: Sequence[tuple[int, Sequence[str]]] = ()  # each crop's number and arrays


@dataclass
class _Decoded:
    """A file's frames at the encoders' sizes. Each clip comes with the arrays to make of it, the whole video first."""

    clips: list[tuple[Prepared, Sequence[str]]]
    seconds: float
    thumbnail: bytes
    encoded: dict[int, dict[str, np.ndarray]] = field(default_factory=dict)  # by position in `clips`


class EncodingPipeline:
    """`settings` is plain data: encoders.json's entries, and `arrays`, the names of those that may be asked for."""

    def __init__(self, settings: Mapping[str, Any], device: str = "auto", precision: str = "auto") -> None:
        self.encoder = VideoEncoder(settings, settings["arrays"], device, precision)
        self._arrays = list(settings["arrays"])

    def encode(self, **request: Any) -> Result:
        """One file. The arguments are those of `Request`."""
        return self._encode([self._decode(Request(**request))])[0]

    def encode_all(self, jobs: Iterable[tuple[str, dict[str, Any]]]) -> Iterator[tuple[str, Result]]:
        """Files in batches, while threads decode a bounded number of the next ones."""
        size, source = self.encoder.batch_size, iter(jobs)
        if self.encoder.wants_frames or self.encoder.video.get("sampler") in NEEDS_CLIP:
            _ = self.encoder.clip  # loaded here, or each thread would load its own
        threads = 1 if self.encoder.arithmetic.device.type == "cpu" else min(8, torch.get_num_threads())
        pool = ThreadPoolExecutor(threads)
        queue: deque[tuple[str, Future[_Decoded | str]]] = deque()
        try:
            while True:
                for id, request in islice(source, 2 * size + threads - len(queue)):
                    queue.append((id, pool.submit(self._decode, Request(**request))))
                if not queue:
                    return
                ids, futures = zip(*(queue.popleft() for _ in range(min(size, len(queue)))), strict=True)
                yield from zip(ids, self._encode([future.result() for future in futures]), strict=True)
        finally:
            pool.shutdown(wait=False, cancel_futures=True)

    def _decode(self, request: Request) -> _Decoded | str:
        """The reason, if the file cannot be read. Crops and thumbnail are cut as the frames pass by."""
        encoder, frames = self.encoder, self.encoder.video["frames"]
        crops = [Crop.draw(request.id, number) for number, _ in request.crops]
        stills: dict[int, Prepared] = {}
        thumbnail = b""

        def cut_from(images: Iterable[Image.Image], count: int) -> Iterator[Image.Image]:
            nonlocal thumbnail
            for position, image in enumerate(images):
                for which, crop in enumerate(crops):
                    if int(crop.moment * count) == position:
                        stills[which] = encoder.prepare_still(crop.cut(image))
                if position == count // 2:
                    thumbnail = make_thumbnail(image)
                yield image

        def shrink(images: Iterable[Image.Image]) -> Iterator[Shrunk]:
            return encoder.shrink(cut_from(images, frames))

        try:
            if request.photo:
                [image] = cut_from([read_photo(request.video)], 1)
                whole, seconds = encoder.prepare_still(image), 0.0
            else:
                video = Video(request.video, request.until)
                whole = Prepared.of(video.read(encoder.sampler.pairs(video, frames), shrink))
                seconds = video.seconds
        except BrokenVideo as error:
            return str(error)
        clips = [(whole, self._arrays if request.arrays is None else request.arrays)]
        clips += [(stills[which], names) for which, (_, names) in enumerate(request.crops)]
        return _Decoded(clips, seconds, thumbnail)

    def _encode(self, batch: list[_Decoded | str]) -> list[Result]:
        alike = defaultdict(list)  # clips of one length that need the same arrays are encoded together
        for decoded in batch:
            if isinstance(decoded, _Decoded):
                for position, (clip, names) in enumerate(decoded.clips):
                    alike[len(clip.crops), tuple(names)].append((decoded, position))
        for (frames, names), members in alike.items():
            size = self.encoder.batch_size * self.encoder.video["frames"] // frames
            for start in range(0, len(members), size):
                part = members[start : start + size]
                arrays = self.encoder.encode([decoded.clips[position][0] for decoded, position in part], names)
                for row, (decoded, position) in enumerate(part):
                    decoded.encoded[position] = {name: array[row] for name, array in arrays.items()}
        return [{"skipped": decoded} if isinstance(decoded, str) else _result(decoded) for decoded in batch]


def _result(decoded: _Decoded) -> Result:
    whole, *crops = encoded = [decoded.encoded[position] for position in range(len(decoded.clips))]
    if not all(np.isfinite(array).all() for arrays in encoded for array in arrays.values()):
        return {"skipped": "the encoders gave values that are not finite"}
    return {"seconds": decoded.seconds, "thumbnail": decoded.thumbnail, "arrays": whole, "crops": crops}
