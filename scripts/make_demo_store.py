"""Render the demo's clips and encode them with the real encoders: python scripts/make_demo_store.py [FOLDER]"""

import json
import shutil
import sys
import tempfile
from pathlib import Path

import av
import numpy as np
import pandas as pd

from nightbridge.features.extract import extract
from nightbridge.features.shapes import describe, make_scenes, render

SPLITS = {"train": 225, "val": 75, "test": 75}  # as many as fit in 10 MB
FRAMES, RESOLUTION, LAYERS = 8, 128, (16, 24)
NOTE = "The clips are rendered shapes, not real videos: scores show how the tool works and nothing more."


def write_lossless(path: Path, frames: np.ndarray) -> None:
    with av.open(str(path), "w") as container:
        stream = container.add_stream("ffv1", rate=4)
        stream.height, stream.width = frames.shape[1:3]
        stream.pix_fmt = "bgr0"
        for frame in frames:
            container.mux(stream.encode(av.VideoFrame.from_ndarray(frame, "rgb24")))
        container.mux(stream.encode())


def main(target: Path) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        videos, captions, store = (Path(scratch, name) for name in ("videos", "rendered.csv", "store"))
        videos.mkdir()
        rows = []
        for seed, (split, count) in enumerate(SPLITS.items()):
            for number, scene in enumerate(make_scenes(count, seed)):
                id = f"{split}{number:03d}"
                write_lossless(videos / f"{id}.mkv", render(scene, FRAMES))
                rows += [
                    {"video_id": id, "caption": text, "split": split, **scene.labels()} for text in describe(scene)
                ]
        pd.DataFrame(rows).to_csv(captions, index=False)
        extract(videos, store, captions, frames=FRAMES, resolution=RESOLUTION, layers=LAYERS, crops=0)
        table = pd.read_csv(store / "videos.csv", dtype=str)
        table.drop(columns="path").to_csv(store / "videos.csv", index=False)
        (store / "benchmark.json").write_text(json.dumps({"note": NOTE}, indent=2) + "\n")
        shutil.copytree(store, target, ignore=shutil.ignore_patterns(".*", "skipped.csv"), dirs_exist_ok=True)


if __name__ == "__main__":
    main(Path(sys.argv[1]) if sys.argv[1:] else Path(__file__).parents[1] / "nightbridge" / "demo_store")
