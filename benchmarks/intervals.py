"""How often a model that is truly at its threshold passes: python benchmarks/intervals.py [DRAWS]

Each cell draws test sets of independent groups, and counts those whose interval lies wholly above the truth.
"""

import itertools
import sys
from collections.abc import Callable

import numpy as np
from numpy.random import Generator

from nightbridge.evaluation.intervals import Tally, difference, interval, retention_interval, unbounded_interval

GROUPS = (3, 5, 10, 20, 50, 200)
SIZES = {  # videos in each group
    "even": lambda rng, groups: np.ones(groups, int),
    "1 to 20": lambda rng, groups: rng.integers(1, 21, groups),
    "long tail": lambda rng, groups: np.ceil(rng.lognormal(1, 1.2, groups)).astype(int),
    "one giant": lambda rng, groups: np.r_[groups, np.ones(groups - 1, int)],
}
RECALLS = (0.01, 0.1, 0.3, 0.5, 0.7, 0.9, 0.99)
CORRELATIONS = (0.001, 0.3, 0.999)  # between two queries of one group
CAPTIONS = 5


def rates(rng: Generator, mean: float, correlation: float, groups: int) -> np.ndarray:
    """Each group's own chance of a hit."""
    spread = 1 / correlation - 1
    return rng.beta(mean * spread, (1 - mean) * spread, groups)


def recall(rng: Generator, sizes: np.ndarray, truth: float, correlation: float) -> bool:
    queries = CAPTIONS * sizes
    return interval(Tally(rng.binomial(queries, rates(rng, truth, correlation, len(sizes))), queries))["low"] > truth


def recall_with_lost_groups(rng: Generator, sizes: np.ndarray, truth: float, correlation: float) -> bool:
    """Most groups agree closely, and a few fail entirely."""
    lost, queries = min(0.1, 1 - truth), CAPTIONS * sizes
    chances = min(1, truth / (1 - lost)) * (rng.random(len(sizes)) > lost)
    return interval(Tally(rng.binomial(queries, chances), queries))["low"] > truth


def iou(rng: Generator, sizes: np.ndarray, truth: float, correlation: float) -> bool:
    return interval(Tally(sizes * rates(rng, truth, correlation, len(sizes)), sizes))["low"] > truth


def paired_difference(rng: Generator, sizes: np.ndarray, truth: float, correlation: float) -> bool:
    """Two models that are equally good."""
    queries = CAPTIONS * sizes
    pair = [Tally(rng.binomial(queries, rates(rng, truth, correlation, len(sizes))), queries) for _ in range(2)]
    return difference(*pair)["low"] > 0


def cosine(rng: Generator, sizes: np.ndarray, truth: float, correlation: float) -> bool:
    """Bell-shaped around the middle, with a tail of bad videos near 1."""
    truth = min(truth, 0.9)
    return unbounded_interval(Tally(sizes * rates(rng, truth, 0.05, len(sizes)), sizes))["low"] > truth


def retention(rng: Generator, sizes: np.ndarray, truth: float, correlation: float) -> bool:
    chance, before = 0.25, 0.9
    groups = np.repeat(np.arange(len(sizes)), sizes)
    accuracies = (chance + truth * (before - chance), before)
    after, known = (rng.random(len(groups)) < rates(rng, each, correlation, len(sizes))[groups] for each in accuracies)
    tally = Tally(after - chance, known - chance)
    return tally.counts.sum() > 0 and retention_interval(tally, groups)["low"] > truth


MEASURES = (recall, recall_with_lost_groups, iou, paired_difference, cosine, retention)


def false_passes(measure: Callable, groups: int, sizes: str, truth: float, correlation: float, draws: int) -> float:
    rng = np.random.default_rng([groups, round(100 * truth), round(1000 * correlation)])
    return np.mean([measure(rng, SIZES[sizes](rng, groups), truth, correlation) for _ in range(draws)])


def main(draws: int) -> None:
    print(f"False passes in per cent, of {draws:,} draws a cell: the mean and the worst cell")
    for measure in MEASURES:
        correlations = CORRELATIONS[:1] if measure in (recall_with_lost_groups, cosine) else CORRELATIONS
        cells = list(itertools.product(GROUPS, SIZES, RECALLS, correlations))
        found = {cell: false_passes(measure, *cell, draws) for cell in cells}
        # The worst of hundreds of cells is partly luck, so the ten worst are measured again with more draws.
        again = {cell: false_passes(measure, *cell, 10 * draws) for cell in sorted(found, key=found.get)[-10:]}
        worst = max(again, key=again.get)
        mean = 100 * np.mean(list(found.values()))
        print(f"{measure.__name__:24} {mean:4.1f} {100 * again[worst]:4.1f} {worst}", flush=True)


if __name__ == "__main__":
    main(int(sys.argv[1]) if len(sys.argv) > 1 else 1000)
