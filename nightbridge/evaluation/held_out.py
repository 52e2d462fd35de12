"""A finished translator on held-out videos, with intervals, beside the reference systems and its validation score."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch

from nightbridge.evaluation.evaluator import Evaluator, task_of
from nightbridge.evaluation.intervals import Interval, Tally, difference, interval
from nightbridge.evaluation.metrics import HEADLINE, depends_on_pool
from nightbridge.evaluation.protocol import EvaluationProtocol
from nightbridge.features.store import Store
from nightbridge.trials.feature_cache import FeatureCache
from nightbridge.trials.translator import load_translator

SUBSAMPLES = 10  # of the larger split, to compare it with the smaller on pools of one size


def examine(
    store: Store,
    registration: EvaluationProtocol,
    splits: Mapping[str, np.ndarray],
    config: Mapping[str, Any],
    weights: bytes,
) -> dict[str, Any]:
    """`splits` holds positions in the store. Intervals resample the test split's groups."""
    clips, objective = FeatureCache(store, torch.device("cpu")), registration.objective
    bench = Evaluator(clips, registration, splits["train"], splits["test"])
    translator = load_translator(config, clips, bench.examples.width, weights)
    groups = store.videos["group"].to_numpy(str)[splits["test"]]
    (tallies, plain), references = bench.measure(translator), bench.references()
    shown = {objective, *registration.thresholds, *HEADLINE[registration.task]}

    def intervals(found: Mapping[str, Tally]) -> dict[str, Interval]:
        return {name: interval(tally.by(groups)) for name, tally in found.items()}

    def on_pools_of(size: int, videos: np.ndarray) -> float:
        task, rng = task_of(clips, registration), np.random.default_rng(0)
        draws = [np.sort(rng.permutation(videos)[:size]) for _ in range(SUBSAMPLES)] if size < len(videos) else [videos]
        pools = map(task.pool, draws)
        return float(np.mean([pool.tally(*translator.embed(pool.spans), objective).value for pool in pools]))

    sizes = len(splits["val"]), len(splits["test"])
    size = min(sizes) if depends_on_pool(objective) else max(sizes)
    own = tallies[objective].by(groups)
    return {
        "metrics": intervals(tallies),
        "diagnostics": plain,
        "references": {
            system: intervals({name: tally for name, tally in found.items() if name in shown})
            for system, found in references.items()
        },
        "against": {system: difference(own, found[objective].by(groups)) for system, found in references.items()},
        "drop": {
            "measure": objective,
            "pool": min(sizes),
            "validation": on_pools_of(size, splits["val"]),
            "test": on_pools_of(size, splits["test"]),
        },
    }
