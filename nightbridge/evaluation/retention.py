"""Retention as a measure of a trial: how much of a store's label columns its outputs still hold."""

from collections.abc import Iterator, Sequence

import numpy as np
import torch
from torch import Tensor

from nightbridge.evaluation.intervals import Tally
from nightbridge.evaluation.metrics import RETENTION
from nightbridge.evaluation.probes import MAX_TRAINING, Probe, chance_of, retention
from nightbridge.features.store import LABEL
from nightbridge.trials.feature_cache import FeatureCache, spread
from nightbridge.trials.translator import Translator


class Retention:
    """What the encoder held is read from all of the study's arrays, so no configuration can lower its own bar."""

    def __init__(
        self, features: FeatureCache, arrays: Sequence[str], labels: Sequence[str], train: np.ndarray, held: np.ndarray
    ) -> None:
        train = train[spread(len(train), MAX_TRAINING).numpy()]
        self._spans, self._training = features.whole(np.concatenate([train, held])), len(train)
        videos = features.store.videos.iloc[self._spans.video.cpu().numpy()]
        self._labels = {name: videos[LABEL + name].to_numpy(str) for name in labels}

        def ordered() -> Iterator[np.ndarray]:
            for name in arrays:
                array = features.store.arrays[name]
                yield from (array[videos["row"].to_numpy(), step] for step in range(array.shape[1]))

        pooled = (_array(features.pooled(name)[self._spans.video]) for name in arrays)
        probes = [Probe(ordered(), len(train)), Probe(pooled, len(train))]
        self._before = {
            name: max((probe.read(values) for probe in probes), key=lambda reading: reading.expected).correct
            for name, values in self._labels.items()
        }

    def tallies(self, translator: Translator) -> dict[str, Tally]:
        """Labels that the encoder's own tokens do not hold are left out."""
        probe, found = Probe([_array(translator.vectors(self._spans))], self._training), {}
        for name, values in self._labels.items():
            chance = chance_of(values[self._training :])
            if tally := retention(probe.read(values).correct, self._before[name], chance):
                found[RETENTION + name] = tally
        return found


def _array(tensor: Tensor) -> np.ndarray:
    return tensor.to("cpu", torch.float32).numpy()
