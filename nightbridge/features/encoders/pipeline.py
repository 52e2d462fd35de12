"""Video files in, plain arrays out: the part of an extraction that can run on another machine."""

from collections import deque
from collections.abc import Iterable, Iterator, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import torch

from nightbridge.features.decoding import BrokenVideo, Video
from nightbridge.features.encoders.video import Prepared, VideoEncoder

Result = dict[str, Any]  # {"seconds": float, "arrays": {name: float16 time x width}} or {"skipped": reason}
_Decoded = tuple[Prepared, float] | str


class EncodingPipeline:
    """`settings` is plain data: encoders.json's entries, and `arrays`, the names of those to make."""

    def __init__(self, settings: Mapping[str, Any], device: str = "auto", precision: str = "auto") -> None:
        self.encoder = VideoEncoder(settings, settings["arrays"], device, precision)

    def encode(self, video: bytes | Path, until: float | None = None) -> Result:
        """One video, from its file's content. `until` leaves out everything after so many seconds."""
        return self._encode([self._decode(video, until)])[0]

    def encode_all(
        self, videos: Iterable[tuple[str, Path]], until: float | None = None
    ) -> Iterator[tuple[str, Result]]:
        """Videos in batches, while threads decode a bounded number of the next ones."""
        size, source = self.encoder.batch_size, iter(videos)
        _ = self.encoder.clip  # loaded here, or each thread would load its own
        threads = 1 if self.encoder.arithmetic.device.type == "cpu" else min(8, torch.get_num_threads())
        pool = ThreadPoolExecutor(threads)
        queue: deque[tuple[str, Future[_Decoded]]] = deque()
        try:
            while True:
                for id, path in islice(source, 2 * size + threads - len(queue)):
                    queue.append((id, pool.submit(self._decode, path, until)))
                if not queue:
                    return
                ids, futures = zip(*(queue.popleft() for _ in range(min(size, len(queue)))), strict=True)
                yield from zip(ids, self._encode([future.result() for future in futures]), strict=True)
        finally:
            pool.shutdown(wait=False, cancel_futures=True)

    def _decode(self, source: bytes | Path, until: float | None) -> _Decoded:
        try:
            video = Video(source, until)
            return self.encoder.prepare(video), video.seconds
        except BrokenVideo as error:
            return str(error)

    def _encode(self, batch: list[_Decoded]) -> list[Result]:
        good = [item[0] for item in batch if not isinstance(item, str)]
        arrays = self.encoder.encode(good) if good else {}
        rows = (dict(zip(arrays, values, strict=True)) for values in zip(*arrays.values(), strict=True))
        return [{"skipped": item} if isinstance(item, str) else _result(item[1], next(rows)) for item in batch]


def _result(seconds: float, arrays: dict[str, np.ndarray]) -> Result:
    if not all(np.isfinite(array).all() for array in arrays.values()):
        return {"skipped": "the encoders gave values that are not finite"}
    return {"seconds": seconds, "arrays": arrays}
