"""From files to a verdict, with crops and photos as extra examples: python -m benchmarks.from_files DATA OUT

The 60 MSR-VTT clips are extracted with crops, and the photos are frames of the MSVD clips. The same search then runs
without and with both extra stores. The test split has about a dozen videos, so this shows that the path works, and
not what it gains. Stores that are in OUT already are carried on.
"""

import argparse
import subprocess
import time
from pathlib import Path

from nightbridge.features.keyframes import sample_keyframes
from tests.tools import COMMAND, write_study

FORMATS = ("jpg", "png", "webp")


def make_photos(clips: Path, folder: Path) -> Path:
    folder.mkdir(parents=True, exist_ok=True)
    for clip in sorted(clips.iterdir()):
        for key, suffix in zip(sample_keyframes(clip, frames=len(FORMATS)), FORMATS, strict=True):
            assert key.image
            key.image.save(folder / f"{clip.stem}-{key.index}.{suffix}")
    return folder


def command(*arguments: object, may_fail: bool = False) -> None:
    words, began = list(map(str, arguments)), time.monotonic()
    print(f"\n$ nightbridge {' '.join(words)}", flush=True)
    status = subprocess.run([*COMMAND, *words], check=not may_fail).returncode
    print(f"(exit status {status}, {time.monotonic() - began:.0f} s)", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("out", type=Path)
    parser.add_argument("--frames", type=int, default=4)
    parser.add_argument("--resolution", type=int, default=128)
    parser.add_argument("--crops", type=int, default=2)
    parser.add_argument("--trials", type=int, default=20)
    options = parser.parse_args()
    data, out = options.data, options.out.resolve()
    photos = make_photos(data / "msvd" / "videos", out / "photo-files")
    light = ["--resolution", options.resolution, "--layers", 20]
    captions = ["--captions", data / "msrvtt800" / "captions.csv"]
    clips = ["--frames", options.frames, "--crops", options.crops]
    command("extract", data / "msrvtt" / "videos", "-o", out / "store", *captions, *clips, *light)
    command("extract", photos, "-o", out / "photos", *light)
    for name, extra in (("alone", []), ("extra", [str(out / "store" / "crops"), str(out / "photos")])):
        study = write_study(out / f"{name}.yaml", out / "store", extra=extra, thresholds={"t2v_r1": "15%"})
        command("run", study, "--dir", out / name, "--trials", options.trials)
        command("verdict", out / name, may_fail=True)  # its status is the verdict


if __name__ == "__main__":
    main()
