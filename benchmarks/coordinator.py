"""What the coordinator costs: python -m benchmarks.coordinator STORE

`busy` gives it 64 simulated workers whose trials take 10 s on average. `share` fills the database with 5,000
simulated trials, in which the cheapest families lead, and then times it in a real search from there.
"""

import argparse
import random
import tempfile
import threading
import time
from pathlib import Path

import nightbridge
from nightbridge import awake
from nightbridge.agent.launch import Options, launch
from nightbridge.db import schema
from nightbridge.db.record import read_run
from nightbridge.db.run_folder import RunFolder
from nightbridge.study.study_file import settings_of
from nightbridge.workers import messages


class Simulated:
    """An executor that is its own workers. They sleep, and return made-up scores with 10 MB of weights."""

    device = "cpu"

    def __init__(self, workers: int, seconds: float) -> None:
        self._workers, self._seconds, self._rng, self._closed = workers, seconds, random.Random(0), threading.Event()
        self.spans: list[tuple[float, float]] = []

    def call(self, job: messages.Job) -> messages.Result:
        if isinstance(job, messages.Load):
            return messages.Loaded("cpu", "cpu", cards=0, memory=1e12, place="")
        if not isinstance(job, messages.Trial):
            return messages.Failed("only trials are simulated")
        began, seconds = time.monotonic(), self._seconds * self._rng.uniform(0.5, 1.5)
        if self._closed.wait(seconds):
            return messages.Failed("closed", lost=True, damaged=True)
        self.spans.append((began, time.monotonic()))
        score = self._rng.gauss(0.4 if "epochs" in job.config else 0.45, 0.02)
        kept = messages.Checkpoint(bytes(10_000_000), "made up") if score > (job.keep_above or 0) else None
        hits = [20 * score + self._rng.gauss(0, 1) for _ in range(160)]
        curve, metrics = [messages.Point(0, None, score)], {"t2v_mean": score}
        return messages.Finished("closed form", 0, 0, curve, metrics, hits, [20.0] * 160, kept, seconds=seconds)

    def spawn(self) -> Simulated:
        return self

    def capacity(self, loaded: messages.Loaded | None) -> int:
        return self._workers

    def is_alive(self) -> bool:
        return True

    def close(self) -> None:
        self._closed.set()


def simulate(store: Path, run: str, executor: Simulated, budget: dict[str, float | str]) -> None:
    study = {
        "features": store,
        "thresholds": {"t2v_r1": 0.2},
        "llm": "none",
        "confirmation": {"finalists": 0},
        "refit": False,
    }
    launch(
        RunFolder(run),
        settings_of(study | {"budget": budget}),
        executor,
        awake.now(),
        Options(quiet=True),
    )


def busy(store: Path, seconds: float) -> None:
    with tempfile.TemporaryDirectory() as run:
        executor, began = Simulated(64, 10), time.monotonic()
        simulate(store, run, executor, {"time": seconds, "until": "spent"})
    worked = sum(max(0, min(end, began + seconds) - start) for start, end in executor.spans)
    print(f"64 workers were busy for {worked / 64 / seconds:.1%} of {seconds:.0f} s, the start included")


def share(store: Path, seconds: float) -> None:
    with tempfile.TemporaryDirectory() as run:
        simulate(store, run, Simulated(2, 0), {"trials": 5000})
        nightbridge.resume(run, time=nightbridge.status(run)["elapsed"] + seconds, trials=10**6, quiet=True)
        with read_run(run) as record:
            last = record.rows(schema.launches)[-1]
            print(f"{record.finished() - 5000} real trials after 5,000: ", end="")
    print(f"the coordinator worked for {last.coordinator_seconds / last.seconds:.1%} of {last.seconds:.0f} s")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("store", type=Path)
    parser.add_argument("--parts", nargs="+", choices=["busy", "share"], default=["busy", "share"])
    parser.add_argument("--seconds", type=float, default=90)
    options = parser.parse_args()
    for part in options.parts:
        {"busy": busy, "share": share}[part](options.store, options.seconds)


if __name__ == "__main__":
    main()
