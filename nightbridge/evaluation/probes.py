"""Linear probes: how much of a label can be read from some features, and how much of that a translator keeps."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from nightbridge.evaluation.intervals import Tally

MAX_TRAINING = 2000  # clips that a probe is fitted on
MAX_CLASSES = 100
_PENALTIES = np.logspace(-4, 2, 13)


@dataclass(frozen=True)
class Reading:
    """What a probe made of one label."""

    correct: np.ndarray  # for each held-out clip
    expected: float  # accuracy on the training clips, each left out in turn


class Probe:
    """Ridge classification in dual form. Its penalty is chosen by leaving out one training clip at a time."""

    def __init__(self, blocks: Iterable[np.ndarray], training: int) -> None:
        """`blocks` are clips x some features each; the first `training` clips are fitted, the rest held out."""
        gram = np.zeros(())
        for block in blocks:
            x = np.asarray(block, np.float32).reshape(len(block), -1)
            deviation = x[:training].std(0)
            x = (x - x[:training].mean(0)) / np.where(deviation > 1e-6, deviation, np.inf)
            gram = gram + x @ x[:training].T
        gram = gram / max(np.trace(gram[:training]) / training, 1e-12) + 1  # the constant is the intercept
        self._values, self._vectors = np.linalg.eigh(gram[:training])
        self._held = gram[training:] @ self._vectors

    def read(self, labels: np.ndarray) -> Reading:
        """`labels` has one for every clip, training and held out."""
        classes, codes = np.unique(labels, return_inverse=True)
        known, held = codes[: len(self._values)], codes[len(self._values) :]
        targets = np.eye(len(classes))[known]
        inverses = 1 / (np.maximum(self._values, 0) + _PENALTIES[:, None])
        projected, diagonals = self._vectors.T @ targets, inverses @ (self._vectors**2).T
        errors = [
            self._vectors @ (i[:, None] * projected) / d[:, None] for i, d in zip(inverses, diagonals, strict=True)
        ]
        best = int(np.argmin([np.square(error).sum() for error in errors]))
        correct = (self._held @ (inverses[best][:, None] * projected)).argmax(1) == held
        return Reading(correct.astype(np.float64), float(((targets - errors[best]).argmax(1) == known).mean()))


def chance_of(labels: np.ndarray) -> float:
    """The accuracy of always giving the commonest label."""
    return float(np.unique(labels, return_counts=True)[1].max() / len(labels))


def retention(after: np.ndarray, before: np.ndarray, chance: float) -> Tally | None:
    """(after - chance) / (before - chance), or None unless `before` beats chance by two standard errors."""
    if before.mean() - chance <= 2 * np.sqrt(chance * (1 - chance) / len(before)):
        return None
    return Tally(after - chance, before - chance)
