"""The same held-out linear probe on the tokens, on the translator's output and on the controls."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from nightbridge.evaluation.intervals import Interval, Tally, interval, retention_interval
from nightbridge.evaluation.probes import Probe, chance_of, retention
from nightbridge.features.store import FRAMES, Store
from nightbridge.study.splits import make_folds

ORDERED, POOLED, OUTPUT = "ordered tokens", "pooled tokens", "translator"
PROJECTION, CLIP_MEAN, CLIP_ORDERED = "random projection", "mean CLIP frame", "ordered CLIP frames"
SHUFFLED = "shuffled labels"
FOLDS, SHUFFLES = 6, 10

View = Callable[[np.ndarray], Iterable[np.ndarray]]  # some clips' features, in blocks of columns
Split = tuple[np.ndarray, np.ndarray]  # the clips that are fitted, and those held out


def unit(vectors: np.ndarray) -> np.ndarray:
    vectors = vectors.astype(np.float64)
    return vectors / np.maximum(np.linalg.norm(vectors, axis=-1, keepdims=True), 1e-12)


def _mean_over_time(store: Store, name: str, each: Callable[[np.ndarray], np.ndarray] = np.asarray) -> np.ndarray:
    return np.stack([each(store.arrays[name][row]).mean(0, np.float64) for row in store.rows(name)]).astype(np.float32)


def pooled_tokens(store: Store, layers: Sequence[str]) -> np.ndarray:
    return np.concatenate([_mean_over_time(store, name) for name in layers], 1)


def mean_frames(store: Store) -> np.ndarray:
    return _mean_over_time(store, FRAMES, unit)


def views_of(store: Store, layers: Sequence[str], outputs: np.ndarray) -> dict[str, View]:
    def whole(features: np.ndarray) -> View:
        return lambda clips: [features[clips]]

    def ordered(names: Sequence[str]) -> View:
        def blocks(clips: np.ndarray) -> Iterator[np.ndarray]:
            for name in names:
                array, rows = store.arrays[name], store.rows(name)[clips]
                yield from (array[rows, step] for step in range(array.shape[1]))

        return blocks

    pooled = pooled_tokens(store, layers)
    projection = np.random.default_rng(0).standard_normal((pooled.shape[1], outputs.shape[1]), np.float32)
    views = {
        ORDERED: ordered(layers),
        POOLED: whole(pooled),
        OUTPUT: whole(outputs),
        PROJECTION: whole((pooled - pooled.mean(0)) / np.maximum(pooled.std(0), 1e-6) @ projection),
    }
    return views | (
        {CLIP_MEAN: whole(mean_frames(store)), CLIP_ORDERED: ordered([FRAMES])} if FRAMES in store.arrays else {}
    )


def cross_validation(groups: np.ndarray) -> list[Split]:
    fold = make_folds(groups, FOLDS, 0)
    return [(np.flatnonzero(fold != held), np.flatnonzero(fold == held)) for held in np.unique(fold)]


def read_labels(
    views: Mapping[str, View], labels: Mapping[str, np.ndarray], groups: np.ndarray, splits: Sequence[Split]
) -> dict[str, dict[str, Any]]:
    """For each label: `chance`, each view's `accuracy`, the view that counts as `before`, and `retention` or None."""
    correct: dict[str, dict[str, list[np.ndarray]]] = {name: defaultdict(list) for name in labels}
    expected: dict[str, dict[str, float]] = {name: defaultdict(float) for name in labels}
    rng = np.random.default_rng(0)
    for fitted, held in splits:
        clips = np.concatenate([fitted, held])
        for view, blocks in views.items():
            probe = Probe(blocks(clips), len(fitted))
            for name, values in labels.items():
                reading = probe.read(values[clips])
                correct[name][view].append(reading.correct)
                expected[name][view] += reading.expected
                if view == OUTPUT:
                    wrong = (
                        np.r_[rng.permutation(values[fitted]), rng.permutation(values[held])] for _ in range(SHUFFLES)
                    )
                    correct[name][SHUFFLED].append(np.mean([probe.read(each).correct for each in wrong], 0))

    held, found = np.concatenate([held for _, held in splits]), {}
    for name, values in labels.items():
        hits = {view: np.concatenate(parts) for view, parts in correct[name].items()}
        accuracy = {view: share(each, groups[held]) for view, each in hits.items()}
        before = max((ORDERED, POOLED), key=expected[name].__getitem__)  # chosen without the held-out clips
        chance = chance_of(values[held])
        kept = retention(hits[OUTPUT], hits[before], chance) if accuracy[before]["low"] > chance else None
        found[name] = {
            "chance": chance,
            "accuracy": accuracy,
            "before": before,
            "retention": retention_interval(kept, groups[held]) if kept else None,
            "held_out": len(held),
        }
    return found


def share(credit: np.ndarray, groups: np.ndarray) -> Interval:
    return interval(Tally(credit, np.ones(len(credit))).by(groups))
