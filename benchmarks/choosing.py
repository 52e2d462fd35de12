"""What cross-validation during the search is worth, on simulated trials: python -m benchmarks.choosing

Each variant gets the same number of fits, trials and folds together. The figure is the winner's true score.
"""

import argparse
import contextlib
import io
import tempfile
from pathlib import Path
from unittest import mock

import numpy as np

from nightbridge.db.record import read_run
from nightbridge.evaluation.intervals import mean_of_runs
from nightbridge.workers import messages
from tests.simulation import Simulated, World, simulate
from tests.tools import make_store

VARIANTS = {
    "as shipped": contextlib.nullcontext,
    "folds only at the end": lambda: mock.patch("nightbridge.agent.screening.WARM_UP", 10**9),
    "near copies allowed": lambda: mock.patch("nightbridge.agent.proposers.near_copies.NEAR", 0),
}


def true_score_of_winner(store: Path, seed: int, fits: int) -> float:
    world, done = World(seed), []

    def count(job: messages.Job) -> None:
        done.append(job)

    with (
        tempfile.TemporaryDirectory() as run,
        contextlib.redirect_stderr(io.StringIO()),
        mock.patch("nightbridge.agent.explanation.MOST_OF_BUDGET", 0),
        mock.patch("nightbridge.agent.search.Search._trials_left", lambda _: len(done) < fits),
    ):
        simulate(store, run, Simulated(world, fault=count), seed=seed, budget={"until": "spent"})
        with read_run(run) as record:
            return float(100 * world.truth(record.chosen().config))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=20)
    parser.add_argument("--fits", type=int, default=800)
    options = parser.parse_args()
    scores = {}
    with tempfile.TemporaryDirectory() as folder:
        store = make_store(Path(folder, "store"))
        for name, variant in VARIANTS.items():
            with variant():
                scores[name] = np.array([true_score_of_winner(store, n, options.fits) for n in range(options.seeds)])
            gap = mean_of_runs(list(scores[name] - scores["as shipped"]))
            print(
                f"{name}: {scores[name].mean():.2f}, {gap['value']:+.2f} ({gap['low']:+.2f} to {gap['high']:+.2f})",
                flush=True,
            )


if __name__ == "__main__":
    main()
