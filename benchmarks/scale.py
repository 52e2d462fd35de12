"""Generated stores of MSR-VTT's full size: python -m benchmarks.scale OUT

`size` trains every family on 1,000 and on 10,000 videos, and reports time for each epoch and the peak of memory.
`stills` does so beside 100,000 and 1,000,000 extra stills, which take 3.4 GB of disk.
`order` runs the default search on captions that depend on the tokens nonlinearly, and on their order.
The full store stays in OUT/videos-10000, where `benchmarks.throughput` can use it on a GPU.
"""

import argparse
import os
import subprocess
import time
from contextlib import closing, suppress
from pathlib import Path

import numpy as np
import pandas as pd
import psutil
import torch

import nightbridge
from nightbridge.db.record import read_run
from nightbridge.search_space.family_file import built_in_families
from nightbridge.workers.local import LocalWorker
from nightbridge.workers.messages import Fit, Load
from tests.tools import COMMAND, write_study

CAPTIONS, CLIP_WIDTH, FACTORS = 20, 512, 24
FAMILIES = len(built_in_families()) + 1  # trials: a search begins with the defaults of each, and a second ridge


def generate(folder: Path, videos: int, steps: int, width: int) -> Path:
    """Each half of a video shows one hidden state. Captions tell the size of its parts, and which half had more."""
    if (folder / "captions.csv").exists():
        return folder
    folder.mkdir(parents=True, exist_ok=True)
    rng = np.random.default_rng(0)
    halves = rng.standard_normal((videos, 2, FACTORS), np.float32)
    first, second = halves[:, 0], halves[:, 1]
    meaning = np.concatenate([np.abs(first + second) - 1.1, np.tanh(first - second), 0.3 * (first + second)], 1)
    meaning = meaning @ rng.standard_normal((3 * FACTORS, CLIP_WIDTH), np.float32) / FACTORS**0.5
    states = halves.repeat(steps // 2, 1)
    basis = rng.standard_normal((FACTORS, width), np.float32) / FACTORS**0.5
    arrays = {
        "vjepa2_layer24": ((videos, steps, width), lambda rows: states[rows] @ basis, 1),
        "clip_frames": ((videos, steps, CLIP_WIDTH), lambda rows: meaning[rows, None].repeat(steps, 1), 30),
        "clip_captions": ((videos * CAPTIONS, CLIP_WIDTH), lambda rows: meaning[rows // CAPTIONS], 6),
    }
    for name, (shape, signal, noise) in arrays.items():
        array = np.lib.format.open_memmap(folder / f"{name}.npy", "w+", np.float16, shape)
        for rows in np.array_split(np.arange(shape[0]), 50):
            array[rows] = signal(rows) + noise * rng.standard_normal((len(rows), *shape[1:]), np.float32)
    ids = np.array([f"video{index}" for index in range(videos)])
    splits = np.array(["train"] * 8 + ["val", "test"])[np.arange(videos) % 10]
    pd.DataFrame({"video_id": ids, "split": splits}).to_csv(folder / "videos.csv", index=False)
    captions = {"video_id": ids.repeat(CAPTIONS), "caption": [f"caption {i}" for i in range(videos * CAPTIONS)]}
    pd.DataFrame(captions).to_csv(folder / "captions.csv", index=False)
    return folder


def generate_stills(folder: Path, rows: int, width: int) -> Path:
    """Noise, since only their number matters."""
    if (folder / "videos.csv").exists():
        return folder
    folder.mkdir(parents=True, exist_ok=True)
    rng = np.random.default_rng(1)
    for name, columns in (("vjepa2_layer24", width), ("clip_frames", CLIP_WIDTH)):
        array = np.lib.format.open_memmap(folder / f"{name}.npy", "w+", np.float16, (rows, 1, columns))
        for part in np.array_split(array, 100):
            part[:] = torch.from_numpy(rng.random(part.shape, np.float32) - 0.5).half().numpy()
    pd.DataFrame({"video_id": [f"still{index}" for index in range(rows)]}).to_csv(folder / "videos.csv", index=False)
    return folder


def peak_memory(command: list[object]) -> tuple[float, float]:
    """Bytes of the command and its children together: with mapped files, which count once, and without."""
    with_files = without = 0
    with psutil.Popen(list(map(str, command)), stdout=subprocess.DEVNULL) as process:
        while process.poll() is None:
            with suppress(psutil.Error):
                found = [each.memory_full_info() for each in (process, *process.children())]
                with_files = max(with_files, sum(each.pss for each in found))
                without = max(without, sum(each.rss - each.shared for each in found))
            time.sleep(0.25)
    if process.returncode:
        raise SystemExit(f"{command} failed")
    return with_files, without


def stills(out: Path, sizes: list[int]) -> None:
    store = generate(out / "videos-10000", 10_000, 32, 1024)
    for rows in sizes:
        extra, run = generate_stills(out / f"stills-{rows}", rows, 1024), out / f"run-stills-{rows}"
        keys = {"extra": [str(extra)], "space": {"epochs": 1}, "confirmation": {"finalists": 0}}
        study, before = write_study(run.with_suffix(".yaml"), store, **keys), os.times()
        _, peak = peak_memory([*COMMAND, "run", study, "--dir", run, "--trials", FAMILIES, "--workers", 2])
        now = os.times()
        print(
            f"{rows} stills: {now.elapsed - before.elapsed:.0f} s, {sum(now[2:4]) - sum(before[2:4]):.0f} CPU s, ",
            end="",
        )
        print(f"peak with 2 workers {peak / 1e9:.2f} GB beside mapped files")
        with read_run(run) as record:
            for trial in record.trials():
                print(f"  {trial.config['family']:12} {trial.status} in {trial.seconds:.1f} s")


def size(out: Path) -> None:
    per_epoch: dict[str, list[float]] = {}
    for videos in (1000, 10_000):
        store, run = generate(out / f"videos-{videos}", videos, 32, 1024), out / f"run-{videos}"
        study = write_study(run.with_suffix(".yaml"), store, space={"epochs": 1}, confirmation={"finalists": 0})
        peak, _ = peak_memory([*COMMAND, "run", study, "--dir", run, "--trials", FAMILIES, "--workers", 2])
        stored = sum(path.stat().st_size for path in store.iterdir())
        print(f"{videos} videos: store {stored / 1e9:.2f} GB, peak with 2 workers {peak / 1e9:.2f} GB")
        with read_run(run) as record, closing(LocalWorker()) as worker:
            worker.call(Load.of(store, record.splits(), record.study.registration))
            for trial in record.trials():
                print(f"  {trial.config['family']:12} {trial.status} in {trial.seconds:.1f} s")
                if "epochs" in trial.config:
                    more = (1 if trial.config["family"] == "transformer" else 5) * 10_000 // videos
                    config = trial.config | {"epochs": more}
                    seconds = [worker.call(Fit(trial.number, config, 0, epochs)).seconds for epochs in (0, 0, more)]
                    per_epoch.setdefault(trial.config["family"], []).append((seconds[2] - seconds[1]) / more)
    for family, (small, large) in per_epoch.items():
        print(f"{family:12} an epoch takes {small:.3f} s and {large:.3f} s: {large / small:.1f} times")


def order(out: Path, seconds: float) -> None:
    store, run = generate(out / "ordered", 10_000, 8, 256), out / "run-ordered"
    nightbridge.run(write_study(run.with_suffix(".yaml"), store), run, time=seconds, quiet=True)
    trials = nightbridge.leaderboard(run).query("status == 'complete'")
    print(trials.groupby("family")["t2v_mean"].agg(["count", "max"]))
    closed_forms = [name for name, family in built_in_families().items() if not family.is_network]
    closed = int(trials[trials["family"].isin(closed_forms)]["trial"].iloc[0])
    for name, trial in (("the winner", None), ("the best closed form", closed)):
        result = nightbridge.verdict(run, trial=trial)
        family = nightbridge.show(run, result["trial"])["config"]["family"]
        print(
            f"{name}, {family}, on test:", {end: round(100 * x, 1) for end, x in result["metrics"]["t2v_mean"].items()}
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", type=lambda text: Path(text).resolve())
    parser.add_argument("--parts", nargs="+", choices=["size", "stills", "order"], default=["size", "stills", "order"])
    parser.add_argument("--stills", type=int, nargs="+", default=[100_000, 1_000_000])
    parser.add_argument("--seconds", type=float, default=300)
    options = parser.parse_args()
    if "size" in options.parts:
        size(options.out)
    if "stills" in options.parts:
        stills(options.out, options.stills)
    if "order" in options.parts:
        order(options.out, options.seconds)


if __name__ == "__main__":
    main()
