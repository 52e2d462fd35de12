"""What each way to more Recall is worth on msrvtt800: python -m benchmarks.levers DATA OUT

Each row changes one thing in the default ridge that has every part on. All but the refit are cross-validated over
the training and validation clips. The refit has no held-out clips there, so it alone is scored on test.
"""

import argparse
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.search import STILLS, with_fewer_captions
from nightbridge.evaluation.held_out import HeldOut
from nightbridge.evaluation.intervals import Tally, difference
from nightbridge.report.formatting import points_between
from nightbridge.search_space.declaration import RECIPE
from nightbridge.search_space.shape import DataShape
from nightbridge.search_space.space import Space
from nightbridge.study.register import register
from nightbridge.study.splits import open_splits
from nightbridge.study.study_file import settings_of
from nightbridge.text import percent
from nightbridge.trials.heads import local_head
from nightbridge.workers import messages
from nightbridge.workers.jobs import JobHandler

FOLDS = 4


class Study:
    """A registered study with a worker in this process."""

    def __init__(self, store: Path, extra: list[Path]) -> None:
        keys = {"features": store, "extra": extra, "thresholds": {"t2v_r1": "25%"}, "llm": "none"}
        study, self._store = register(settings_of(keys)), store
        self._splits, self._registration = study["splits"], study["registration"]
        self._space, self._worker = Space(DataShape(**study["facts"]["shape"])), JobHandler()
        self._do(messages.Load.of(store, self._splits, self._registration))

    def _do(self, job: messages.Job) -> Any:
        if isinstance(result := self._worker.handle(job), messages.Failed):
            raise SystemExit(result.error)
        return result

    def _config(self, changes: dict[str, Any]) -> dict[str, Any]:
        recipe = {name: value for name, value in RECIPE.items() if name in self._space.parameters}
        return self._space.validate(recipe | changes, widest=True)

    def cross_validated(self, epochs: int = 0, **changes: Any) -> Tally:
        folds = [self._do(messages.Fold(0, self._config(changes), 0, epochs, fold, FOLDS)) for fold in range(FOLDS)]
        return Tally.joined([Tally(np.array(fold.hits), np.array(fold.counts)) for fold in folds])

    def validated(self, **changes: Any) -> Tally:
        result = self._do(messages.Trial(0, self._config(changes), 0))
        return Tally(np.array(result.hits), np.array(result.counts))

    def on_test(self, *, refit: bool) -> Tally:
        config, store = self._config({}), open_splits(self._store, self._splits, self._registration)
        weights = self._do(messages.Fit(0, config, 0, 0, refit)).checkpoint.weights
        rest, test = np.split(np.arange(len(store.videos)), [-len(self._splits["test"])])
        held_out = HeldOut(store, self._registration, config, weights, self._space.family_of(config), local_head)
        return held_out.measure(rest, test).tallies["t2v_mean"].by(store.videos["group"].to_numpy(str)[test])


def row(name: str, with_it: Tally, without: Tally) -> None:
    gain = points_between(difference(with_it, without))
    print(f"| {name} | {percent(with_it.value)} | {percent(without.value)} | {gain} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("out", type=Path)
    options = parser.parse_args()
    store, (crops, photos) = options.data / "msrvtt800", (options.data / name for name in STILLS)
    study = Study(store, [crops, photos])
    full = study.cross_validated()
    print("| lever | with | without | gain |\n|---|---|---|---|")
    row("both stores of stills", full, study.cross_validated(still_weight=0))
    row("the crops, beside the photos", full, Study(store, [photos]).cross_validated())
    row("the photos, beside the crops", full, Study(store, [crops]).cross_validated())
    plain = study.cross_validated(refine=0)
    row("the second stage", full, plain)
    row("scaled targets", full, study.cross_validated(scale_targets=False))
    row("`step_kernel` in place of ridge", study.cross_validated(family="step_kernel", steadiness=1), full)
    for start in ("ridge", "scratch"):
        network = {"family": "mlp", "start": start, "width": 512, "lr": 1e-4 if start == "ridge" else 2e-3}
        row(f"`mlp` from {start}, against ridge with no second stage", study.cross_validated(20, **network), plain)
    row("the refit, on test", study.on_test(refit=True), study.on_test(refit=False))
    fewer = Study(with_fewer_captions(store, options.out / "quarter"), [])
    row(
        "360 videos without captions beside 120, on validation", fewer.validated(), fewer.validated(unlabelled_weight=0)
    )


if __name__ == "__main__":
    main()
