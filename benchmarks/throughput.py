"""Trials an hour on a list of the yardstick's configurations: python -m benchmarks.throughput STORE YARDSTICK.py

Both sides take the same steps, with early stopping off. The yardstick's own `train` is timed without its imports and
loading. nightbridge is timed as a whole `resume`, with its start, database, checkpoints, every measure and the report.
It takes its turn between the two halves of the yardstick's list. Both use a GPU if there is one.

On 10,000 videos, take fewer: `--configurations 9 --epochs 10`.
"""

import argparse
import importlib.util
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import mean
from typing import Any

import optuna
import pandas as pd
import torch

import nightbridge
from nightbridge.evaluation.intervals import mean_of_runs
from tests.tools import COMMAND

PLAIN = {"start": "scratch", "standardise": False, "centre": False, "whiten": 0, "bank": "none", "target": "mix"}


def our_turn(store: Path, configs: list[dict[str, Any]], epochs: int) -> tuple[pd.DataFrame, float, float]:
    """The trials, and the seconds and CPU seconds of the `resume` that ran them."""
    with tempfile.TemporaryDirectory() as run:
        study = {"features": store, "inputs": ["vjepa2_layer24"], "thresholds": {"t2v_r1": 0.2}, "llm": "none"}
        nightbridge.run(study | {"confirmation": {"finalists": 0}}, run, trials=1, quiet=True)
        for config in configs:
            loss = "cosine" if config["loss"] == "mse" else config["loss"]  # its mse is between unit vectors
            nightbridge.queue(run, PLAIN | config | {"loss": loss, "epochs": epochs, "patience": epochs})
        before = os.times()
        subprocess.run([*COMMAND, "resume", run, "--trials", str(1 + len(configs))], check=True, capture_output=True)
        now, trials = os.times(), nightbridge.leaderboard(run).query("source == 'user'").sort_values("trial")
    return trials, now.elapsed - before.elapsed, sum(now[2:4]) - sum(before[2:4])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("store", type=Path)
    parser.add_argument("yardstick", type=Path)
    parser.add_argument("--configurations", type=int, default=24)
    parser.add_argument("--epochs", type=int, default=12)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    sys.dont_write_bytecode = True
    specification = importlib.util.spec_from_file_location("plain_search", options.yardstick)
    assert specification and specification.loader
    plain: Any = importlib.util.module_from_spec(specification)
    specification.loader.exec_module(plain)
    plain.MAX_EPOCHS = plain.PATIENCE = options.epochs
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    drawing = optuna.create_study(sampler=optuna.samplers.RandomSampler(options.seed))
    configs = [plain.suggest(drawing.ask()) for _ in range(options.configurations)]

    data, half = plain.load(options.store, "cuda" if torch.cuda.is_available() else "cpu"), len(configs) // 2
    theirs, their_cpu = [], 0.0
    for index, config in enumerate(configs):
        if index == half:
            ours, our_seconds, our_cpu = our_turn(options.store, configs, options.epochs)
        began, cpu_began = time.monotonic(), time.process_time()
        theirs.append((plain.train(config, data)[0], time.monotonic() - began))
        their_cpu += time.process_time() - cpu_began
    scores, their_seconds = (100 * ours["t2v_mean"]).tolist(), sum(seconds for _, seconds in theirs)
    for config, (score, seconds), own, own_seconds in zip(configs, theirs, scores, ours["seconds"], strict=True):
        name = f"{config['family']} {config.get('width', '')} {config.get('depth', '')} batch {config['batch']}"
        print(f"{name:32} yardstick {score:5.1f} in {seconds:6.2f} s; one worker {own:5.1f} in {own_seconds:6.2f} s")
    gap = mean_of_runs([own - score for own, (score, _) in zip(scores, theirs, strict=True)])
    print(f"trials an hour: yardstick {3600 * len(configs) / their_seconds:.0f}, ", end="")
    print(f"nightbridge {3600 * len(configs) / our_seconds:.0f}: {their_seconds / our_seconds:.2f} times")
    print(f"CPU seconds: yardstick {their_cpu:.0f} on {torch.get_num_threads()} threads, nightbridge {our_cpu:.0f}")
    print(f"mean score {mean(scores):.1f}; minus the yardstick's:", {end: f"{x:+.2f}" for end, x in gap.items()})


if __name__ == "__main__":
    main()
