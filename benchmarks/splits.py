"""What registering costs on generated stores: python -m benchmarks.splits OUT

`copies` finds planted re-encodings among 10,000 and 100,000 videos, beside the first ridge trial on the same store.
`extras` screens 100,000 and 1,000,000 stills against 10,000 videos. OUT needs about 6 GB.
"""

import argparse
import time
from pathlib import Path

import numpy as np
import pandas as pd
from msgspec.structs import replace

import nightbridge
from nightbridge.features.store import open_store
from nightbridge.study.extras import open_extras, register_extras
from nightbridge.study.groups import find_groups
from nightbridge.study.register import plan
from nightbridge.study.study_file import read_study
from tests.tools import sql, write_study

ARRAY, WIDTH, CLIP_WIDTH, FACTORS = "vjepa2_layer20", 1024, 512, 64
PLANTED, CHANGE = 1000, 0.3  # copies lie 0.2 of the typical distance from their originals, as coarse encodings do


def generate(folder: Path, rows: int, steps: int, *, captions: bool) -> Path:
    """The last rows of the video encoder's array copy the first."""
    if (folder / "videos.csv").exists():
        return folder
    folder.mkdir(parents=True, exist_ok=True)
    rng = np.random.default_rng([rows, steps])
    meaning = rng.standard_normal((rows, FACTORS), np.float32)
    shapes = {ARRAY: (steps, WIDTH), "clip_frames": (steps, CLIP_WIDTH), "clip_captions": (CLIP_WIDTH,)}
    for name, shape in shapes.items():
        if name == "clip_captions" and not captions:
            continue
        basis = np.random.default_rng(shape[-1]).standard_normal((FACTORS, shape[-1]), np.float32) / FACTORS**0.5
        array = np.lib.format.open_memmap(folder / f"{name}.npy", "w+", np.float16, (rows, *shape))
        for block in np.array_split(np.arange(rows), 100):
            signal = (meaning[block] @ basis).reshape(len(block), *[1] * (len(shape) - 1), -1)
            array[block] = signal + rng.random((len(block), *shape), np.float32) - 0.5
        if name == ARRAY:
            array[-PLANTED:] = array[:PLANTED] + CHANGE * rng.standard_normal((PLANTED, *shape), np.float32)
    ids = [f"{folder.name}-n{index}" for index in range(rows)]
    if captions:
        pd.DataFrame({"video_id": ids, "caption": ids}).to_csv(folder / "captions.csv", index=False)
    pd.DataFrame({"video_id": ids}).to_csv(folder / "videos.csv", index=False)
    return folder


def copies(out: Path) -> None:
    for videos in (10_000, 100_000):
        folder = generate(out / f"videos{videos}", videos, 8, captions=True)
        store, began = open_store(folder), time.process_time()
        group = find_groups(store, np.arange(videos), ARRAY).number
        seconds, found = time.process_time() - began, (group[:PLANTED] == group[-PLANTED:]).sum()
        invented = videos - len(np.unique(group)) - found
        print(f"{videos} videos: {seconds:.1f} CPU s, {found} of {PLANTED} copies found, {invented} invented")
        run = out / f"run{videos}"
        study = write_study(run.with_suffix(".yaml"), folder, space={"family": "ridge"}, confirmation={"finalists": 0})
        nightbridge.run(study, run, trials=1, workers=1, quiet=True)
        print(f"  the first ridge trial: {sql(run, 'SELECT seconds FROM trials ORDER BY number')[0][0]:.1f} s")


def extras(out: Path) -> None:
    store = open_store(generate(out / "videos10000", 10_000, 8, captions=True))
    registration, splits = plan(store, read_study(write_study(out / "extras.yaml", store.folder)))
    for rows in (100_000, 1_000_000):
        folder = generate(out / f"stills{rows}", rows, 1, captions=False)
        began = time.process_time()
        found = register_extras(store, splits, registration, [folder])
        screened = time.process_time()
        open_extras(store.folder, replace(registration, extras=found.registered))
        print(
            f"{rows} stills: {screened - began:.1f} CPU s to register, {time.process_time() - screened:.1f} to open; "
            f"{found.stills} train"
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", type=lambda text: Path(text).resolve())
    parser.add_argument("--parts", nargs="+", choices=["copies", "extras"], default=["copies", "extras"])
    options = parser.parse_args()
    if "copies" in options.parts:
        copies(options.out)
    if "extras" in options.parts:
        extras(options.out)


if __name__ == "__main__":
    main()
