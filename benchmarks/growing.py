"""What adding one video costs in a small and in a large store: python -m benchmarks.growing

The encoders are toys, so that the store's share of the time is as large as it can be. The stores are generated
without an index, as 0.1.0 wrote them; the first addition builds the index, and is timed apart.
"""

import argparse
import contextlib
import io
import shutil
import subprocess
import tempfile
import time
from collections import defaultdict
from pathlib import Path
from statistics import median

import numpy as np
import pandas as pd

from nightbridge.features.extract import extract
from nightbridge.features.store import TEXT
from tests.features.stores import add_clips, make_tiny_encoders
from tests.tools import COMMAND


def one_video(scratch: Path, name: str) -> tuple[Path, Path]:
    """A folder with one new clip, and its captions file."""
    folder = add_clips(scratch / name, name)
    (folder / "captions.csv").write_text(f"video_id,caption\n{name},a caption of {name}\n")
    return folder, folder / "captions.csv"


def generate(folder: Path, like: Path, videos: int, captions: int) -> Path:
    folder.mkdir()
    shutil.copy(like / "encoders.json", folder)
    rng, ids = np.random.default_rng(videos), np.array([f"video{number}" for number in range(videos)])
    for path in like.glob("*.npy"):
        shape = (videos * captions if path.stem == TEXT else videos, *np.load(path).shape[1:])
        np.save(folder / path.name, rng.standard_normal(shape, np.float32).astype(np.float16))
    pd.DataFrame({"video_id": ids, "seconds": 10}).to_csv(folder / "videos.csv", index=False)
    texts = [f"this is the generated caption number {number}" for number in range(videos * captions)]
    pd.DataFrame({"video_id": ids.repeat(captions), "caption": texts}).to_csv(folder / "captions.csv", index=False)
    return folder


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sizes", type=int, nargs=2, default=[1_000, 100_000])
    parser.add_argument("--captions", type=int, default=5, help="for each video")
    parser.add_argument("--repeats", type=int, default=5)
    parser.add_argument("--cpu-time", action="store_true", help="for a busy machine; leaves out the shell")
    options = parser.parse_args()
    clock = time.process_time if options.cpu_time else time.monotonic
    ways = ["Python, building the index", *["Python"] * options.repeats]
    ways += [] if options.cpu_time else ["shell"] * 2
    seconds: dict[str, dict[int, list[float]]] = defaultdict(lambda: defaultdict(list))
    with tempfile.TemporaryDirectory() as name, contextlib.redirect_stderr(io.StringIO()):
        scratch = Path(name)
        folder, captions = one_video(scratch, "first")
        like = extract(folder, scratch / "like", captions, **make_tiny_encoders(scratch)).store
        stores = {size: generate(scratch / str(size), like, size, options.captions) for size in options.sizes}
        for number, way in enumerate(ways):
            folder, captions = one_video(scratch, f"new{number}")
            for size, store in stores.items():
                began = clock()
                if way == "shell":
                    command = [*COMMAND, "extract", folder, "-o", store, "--captions", captions]
                    subprocess.run(command, check=True, capture_output=True)
                else:
                    assert extract(folder, store, captions).videos == size + number + 1
                seconds[way][size].append(clock() - began)
    for way, by_size in seconds.items():
        small, large = (median(by_size[size]) for size in options.sizes)
        print(f"{way:27} {small:6.2f} s, and {large:6.2f} s in the large store: {large / small:.1f} times")


if __name__ == "__main__":
    main()
