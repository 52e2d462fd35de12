"""Everything that needs a GPU to measure, in eight minutes: python -m benchmarks.gpu [--yardstick YARDSTICK.py]

Each part is a process with a share of the time, so one that fails or hangs does not cost the others. The encoders are
downloaded first, outside that time. `--tiny` shrinks every part, to try this script on a CPU.
"""

import argparse
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from statistics import mean

import psutil
import torch

import nightbridge
from nightbridge.api.demo import STORE
from nightbridge.devices import describe_device, open_device
from nightbridge.features.shapes import make_scenes, render
from nightbridge.features.store import open_store

SECONDS = {"agreement": 70, "throughput": 150, "batches": 50, "search": 100, "extraction": 110}  # at most, for each


@dataclass(frozen=True)
class Size:
    """How much work each part is given."""

    videos: int
    steps: int
    configurations: int
    epochs: int
    search_seconds: int
    clips: int
    frames: int
    resolution: int


FULL = Size(10_000, steps=32, configurations=16, epochs=5, search_seconds=60, clips=12, frames=64, resolution=256)
TINY = Size(100, steps=4, configurations=2, epochs=1, search_seconds=20, clips=2, frames=2, resolution=32)


def search(store: Path, size: Size) -> None:
    """A default search, and how busy it keeps the machine."""
    study = {"features": store, "thresholds": {"t2v_r1": 0.5}, "llm": "none"}
    with tempfile.TemporaryDirectory() as run:
        began = time.monotonic()
        with sampling_load() as samples:
            outcome = nightbridge.run(study, run, time=f"{size.search_seconds}s", quiet=True)
        seconds, trials = time.monotonic() - began, nightbridge.leaderboard(run)
    scored = int(trials["t2v_mean"].notna().sum()) if len(trials) else 0
    print(f"{scored} of {len(trials)} trials scored in {seconds:.0f} s: {3600 * scored / seconds:.0f} an hour")
    print(f"it ended with: {outcome.reason}")
    for name, values in samples.items():
        print(f"{name} busy: {mean(values):.0f}% in the mean, start included, and {max(values):.0f}% at most")
    if not scored:
        sys.exit(1)


@contextmanager
def sampling_load() -> Iterator[dict[str, list[float]]]:
    """Per cent, twice a second: of all cores, and for each card of the time in which it ran a kernel."""
    samples: dict[str, list[float]] = {}
    done = threading.Event()

    def sample() -> None:
        while not done.is_set():
            samples.setdefault("cores", []).append(psutil.cpu_percent(0.5))
            for card, load in card_loads().items():
                samples.setdefault(f"card {card}", []).append(load)

    thread = threading.Thread(target=sample)
    thread.start()
    try:
        yield samples
    finally:
        done.set()
        thread.join()


def card_loads() -> dict[str, float]:
    """By the driver's index. A card that is split by MIG reports none."""
    if not shutil.which("nvidia-smi"):
        return {}
    query = ["nvidia-smi", "--query-gpu=index,utilization.gpu", "--format=csv,noheader,nounits"]
    rows = [line.partition(", ") for line in subprocess.run(query, capture_output=True, text=True).stdout.splitlines()]
    return {card: float(load) for card, _, load in rows if load.isdecimal()}


def extraction(size: Size) -> None:
    """Rendered clips, which borrow the demo store's names and captions."""
    from benchmarks.extraction import race
    from scripts.make_demo_store import write_lossless

    store = open_store(STORE)
    with tempfile.TemporaryDirectory() as folder:
        paths = [Path(folder, f"{name}.mkv") for name in store.videos["video_id"][: size.clips]]
        for path, scene in zip(paths, make_scenes(size.clips, 0), strict=True):
            write_lossless(path, render(scene, size.frames))
        device = "cuda" if torch.cuda.is_available() else "cpu"
        race(store, paths, argparse.Namespace(frames=size.frames, resolution=size.resolution, device=device))


def run_part(name: str, arguments: list[object]) -> bool:
    print(f"\n## {name}", flush=True)
    began = time.monotonic()
    process = subprocess.Popen([sys.executable, "-u", "-m", *map(str, arguments)], start_new_session=True)
    try:
        process.wait(SECONDS[name])
    except subprocess.TimeoutExpired:
        print("it was ended at its time limit")
    finally:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
    print(f"({time.monotonic() - began:.0f} s)", flush=True)
    return process.wait() == 0


def run_all(options: argparse.Namespace, size: Size) -> None:
    from benchmarks.scale import generate
    from scripts.download_models import download_encoders

    # In a process of its own, since a card in exclusive mode serves only one.
    subprocess.run([sys.executable, "-m", "benchmarks.gpu", "--part", "machine"], check=True)
    download_encoders()
    with tempfile.TemporaryDirectory() as scratch:
        store = options.store or generate(Path(scratch, "store"), size.videos, size.steps, 1024)
        own = ["benchmarks.gpu", "--store", store, *(["--tiny"] if options.tiny else []), "--part"]
        budget = ["--configurations", size.configurations, "--epochs", size.epochs]
        parts = {
            "agreement": ["nightbridge", "doctor", scratch],
            "throughput": ["benchmarks.throughput", store, options.yardstick, *budget],
            "batches": ["benchmarks.batches", STORE, "--epochs", 4 * size.epochs],
            "search": [*own, "search"],
            "extraction": [*own, "extraction"],
        }
        if not options.yardstick:
            print("Without --yardstick, the part that compares with it is left out.")
            del parts["throughput"]
        failed = [name for name, arguments in parts.items() if not run_part(name, arguments)]
    if failed:
        sys.exit(f"\nThese parts did not finish: {', '.join(failed)}.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--yardstick", type=Path, help="the plain Optuna search of benchmarks.throughput")
    parser.add_argument("--store", type=Path, help="in place of a generated one of 10,000 videos")
    parser.add_argument("--tiny", action="store_true")
    parser.add_argument("--part", choices=["machine", "search", "extraction"], help=argparse.SUPPRESS)
    options = parser.parse_args()
    size = TINY if options.tiny else FULL
    match options.part:
        case "machine":
            print(f"{describe_device(open_device())}, torch {torch.__version__}")
        case "search":
            search(options.store, size)
        case "extraction":
            extraction(size)
        case None:
            run_all(options, size)


if __name__ == "__main__":
    main()
