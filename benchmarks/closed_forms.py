"""Closed-form trials an hour against an earlier release: python -m benchmarks.closed_forms STORE CHECKOUT

Both get the same random list of ridge, cca and kernel configurations through `queue` and `resume`, and take turns.
A turn is timed from its first finished trial to its last, so the coordinator's work and the checkpoints count, and
the start does not. Then one worker of each runs those configurations on a fold of cross-validation.
"""

import argparse
import json
import os
import sqlite3
import subprocess
import sys
import tempfile
from contextlib import closing
from pathlib import Path
from typing import Any

import numpy as np

from nightbridge.workers.local import WORKER_ENVIRONMENT

FAMILIES = ("ridge", "cca", "kernel")
UNTIMED = 4  # trials of each turn, in which workers fill their caches
_TURN = """
import json, sys, nightbridge
study, run, configs, trials = json.load(sys.stdin)
if study:
    nightbridge.run(study, run, trials=1, quiet=True)
for config in configs:
    nightbridge.queue(run, config)
nightbridge.resume(run, trials=trials, quiet=True)
"""
_FOLDS_EARLIER = """
from nightbridge.agent.registration import register
from nightbridge.agent.study_file import settings_of
from nightbridge.trials.service import TrialService
found, worker = register(settings_of(study)), TrialService()
splits = {name: found["splits"][name] for name in ("train", "val")}
worker.load(study["features"], splits, found["registration"], "auto", 0)
fold = lambda config: worker.fold(config, 0, 0, 0, 5)["hits"]
"""
_FOLDS_NOW = """
from nightbridge.study.register import register
from nightbridge.study.study_file import settings_of
from nightbridge.workers import jobs, messages
found, worker = register(settings_of(study)), jobs.JobHandler()
worker.handle(messages.Load.of(study["features"], found["splits"], found["registration"]))
fold = lambda config: worker.handle(messages.Fold(0, config, 0, 0, 0, 5)).hits
"""
_FOLDS = """
import json, sys, time
study, configs = json.load(sys.stdin)
{}
fold(configs[0])
began = time.process_time()
for config in configs[1:]:
    fold(config)
print((time.process_time() - began) / len(configs[1:]))
"""


def drawn(count: int, rng: np.random.Generator) -> list[dict[str, Any]]:
    """The families in turn, each with every kind of query bank. No two share a fit."""
    configs = []
    for index in range(count):
        config = {"family": FAMILIES[index % 3], "bank": ("plain", "balanced", "none")[index // 3 % 3]}
        ranges = {"penalty": (0.05, 3), "text_share": (0.3, 1), "whiten": (0, 0.4), "whiten_query": (0, 0.3)}
        ranges |= {"gamma": (0.05, 1)} if config["family"] == "kernel" else {"steadiness": (0, 3), "distil": (0, 1.5)}
        configs.append(config | {name: round(rng.uniform(*ends), 3) for name, ends in ranges.items()})
    return configs


def python(checkout: Path, program: str, given: object) -> str:
    environment = os.environ | WORKER_ENVIRONMENT | {"PYTHONPATH": str(checkout)}
    command = [sys.executable, "-P", "-c", program]
    return subprocess.check_output(command, input=json.dumps(given), env=environment, text=True)


def completed(run: Path, after: int) -> list[tuple[float, float, str]]:
    """The clock, the score and the configuration of each trial from this number on."""
    with closing(sqlite3.connect(run / "study.db")) as database:
        query = "SELECT clock, score, config FROM trials WHERE number >= ? AND status = 'complete' ORDER BY number"
        return database.execute(query, [after]).fetchall()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("store", type=lambda text: str(Path(text).resolve()))
    parser.add_argument("checkout", type=lambda text: Path(text).resolve(), help="of release 0.1.0")
    parser.add_argument("--trials", type=int, default=180, help="timed in a turn; take 18 for 10,000 videos")
    parser.add_argument("--turns", type=int, default=2)
    parser.add_argument("--folds", type=int, default=9)
    options = parser.parse_args()
    sides = {"earlier": options.checkout, "now": Path(__file__).parents[1]}
    study = {"features": options.store, "thresholds": {"t2v_r1": 0.2}, "llm": "none", "confirmation": {"finalists": 0}}
    rng, size = np.random.default_rng(0), UNTIMED + options.trials
    seconds = dict.fromkeys(sides, 0.0)
    with tempfile.TemporaryDirectory() as folder:
        for turn in range(options.turns):
            configs = drawn(size, rng)
            for name, checkout in sides.items():
                run, first = Path(folder, name), 1 + turn * size
                python(checkout, _TURN, [None if turn else study, str(run), configs, first + size])
                clocks = sorted(clock for clock, _, _ in completed(run, first))
                seconds[name] += clocks[size - 1] - clocks[UNTIMED - 1]
        trials = {name: completed(Path(folder, name), 1) for name in sides}
    rates = {name: 3600 * options.turns * options.trials / taken for name, taken in seconds.items()}
    print(f"trials an hour: earlier {rates['earlier']:.0f}, now {rates['now']:.0f}: ", end="")
    print(f"{rates['now'] / rates['earlier']:.2f} times")
    gap = max(abs(earlier[1] - now[1]) for earlier, now in zip(*trials.values(), strict=True))
    print(f"the largest difference in score: {100 * gap:.3f} points")
    earlier, now = (
        float(
            python(
                sides[name],
                _FOLDS.format(start),
                [study, [json.loads(t[2]) for t in trials[name][: 1 + options.folds]]],
            )
        )
        for name, start in (("earlier", _FOLDS_EARLIER), ("now", _FOLDS_NOW))
    )
    print(f"CPU seconds a fold: earlier {earlier:.3f}, now {now:.3f}: {earlier / now:.2f} times")


if __name__ == "__main__":
    main()
