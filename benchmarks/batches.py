"""Networks side by side against one after another: python -m benchmarks.batches STORE

One worker trains eight networks of one shape, with different learning rates, in both ways, on a GPU if there is one.
"""

import argparse
from contextlib import closing
from pathlib import Path

from nightbridge.search_space.shape import DataShape
from nightbridge.search_space.space import Space
from nightbridge.study.register import register
from nightbridge.study.settings import Settings
from nightbridge.workers.local import LocalWorker
from nightbridge.workers.messages import Batch, BatchResults, Finished, Limits, Load, Trial

TOGETHER = 8
SHAPES = (
    {"family": "linear"},
    {"family": "mlp", "width": 128, "depth": 2},
    {"family": "residual", "width": 256},
    {"family": "transformer", "width": 128},
)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("store", type=lambda text: Path(text).resolve())
    parser.add_argument("--epochs", type=int, default=20)
    options = parser.parse_args()
    study = register(Settings(features=options.store, thresholds={"t2v_r1": "20%"}, llm="none"))
    space = Space(DataShape(**study["facts"]["shape"]))
    common = {"start": "scratch", "batch": 64, "epochs": options.epochs, "patience": options.epochs}
    limits = Limits(score_every=options.epochs)
    with closing(LocalWorker()) as worker:
        worker.call(Load.of(options.store, study["splits"], study["registration"]))
        for shape in SHAPES:
            configs = [space.validate(common | shape | {"lr": 2e-4 * (1 + n)}, widest=True) for n in range(TOGETHER)]
            trials = [Trial(n, config, n, limits, keep_above=1) for n, config in enumerate(configs)]
            worker.call(Batch(trials[:2]))  # fills the caches
            together = worker.call(Batch(trials))
            assert isinstance(together, BatchResults), together
            seconds, gaps = 0.0, []
            for trial in trials:
                alone, own = worker.call(trial), together.results[trial.number]
                assert isinstance(alone, Finished) and isinstance(own, Finished)
                seconds += alone.seconds
                gaps.append(100 * abs(own.metrics["t2v_mean"] - alone.metrics["t2v_mean"]))
            speed = seconds / together.seconds
            print(f"{shape}: {speed:.2f} times as fast side by side; scores differ by at most {max(gaps):.2f} points")


if __name__ == "__main__":
    main()
