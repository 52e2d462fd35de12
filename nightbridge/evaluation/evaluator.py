"""One split into training and held-out videos, on which translators are fitted and measured."""

from collections.abc import Hashable, Mapping
from functools import cached_property
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F

from nightbridge.evaluation.intervals import Tally
from nightbridge.evaluation.protocol import EvaluationProtocol
from nightbridge.evaluation.retention import Retention
from nightbridge.evaluation.tasks.moments import MomentTask
from nightbridge.evaluation.tasks.task import Pool, Task
from nightbridge.evaluation.tasks.videos import VideoTask
from nightbridge.features.chunking import Chunking
from nightbridge.features.store import FRAMES
from nightbridge.trials.feature_cache import FeatureCache, spread
from nightbridge.trials.training import Limits, Training
from nightbridge.trials.translator import Translator, clip_alone, untrained_clip

REFERENCE_BETA = 50.0


def task_of(clips: FeatureCache, registration: EvaluationProtocol) -> Task:
    if registration.task == "moments":
        return MomentTask(clips, Chunking(**registration.moments))
    return VideoTask(clips, registration.directions)


class Evaluator:
    """`train` and `held` are positions in the clips' store. Benches on the same clips need different keys."""

    def __init__(
        self,
        clips: FeatureCache,
        registration: EvaluationProtocol,
        train: np.ndarray,
        held: np.ndarray,
        key: Hashable = None,
    ) -> None:
        self.clips, self.objective, self._registration, self._train = (
            clips,
            registration.objective,
            registration,
            train,
        )
        self._task = task_of(clips, registration)
        self.examples, self.pool = self._task.examples(train, key), self._task.pool(held)

    @cached_property
    def _training_pool(self) -> Pool:
        return self._task.pool(self._train[spread(len(self._train), len(self.pool.videos)).numpy()])

    @cached_property
    def _retention(self) -> Retention:
        arrays, labels = self._registration.variants, self._registration.labels
        return Retention(self.clips, arrays, labels, self._train, self.pool.videos)

    def fit(self, config: Mapping[str, Any], seed: int, epochs: int = 0) -> Translator:
        """Train for a known number of epochs, without looking at the held-out videos."""
        training = Training(config, seed, self.examples)
        training.run(Limits(epochs=epochs), self.score)
        return training.translator

    def tally(self, translator: Translator) -> Tally:
        return self.pool.tally(*translator.embed(self.pool.spans), self.objective)

    def score(self, translator: Translator) -> float:
        return self.tally(translator).value

    def measure(self, translator: Translator) -> tuple[dict[str, Tally], dict[str, float]]:
        """Every measure: those that have an interval, and those that have none."""
        vectors, bias = translator.embed(self.pool.spans)
        tallies, plain = self.pool.measure(vectors, bias)
        plain["collapse"] = F.normalize(vectors, dim=1).mean(0).square().sum().item()
        if "fusion" in translator.config:
            tallies["clip_alone"] = self.tally(self.fit(clip_alone(translator.config), 0))
        if self._registration.labels:
            tallies |= self._retention.tallies(translator)
        return tallies, plain

    def metrics(self, translator: Translator) -> dict[str, float]:
        tallies, plain = self.measure(translator)
        pool = self._training_pool
        if len(pool.videos) == len(self.pool.videos):  # on a pool of another size it would not compare
            plain["train_score"] = pool.tally(*translator.embed(pool.spans), self.objective).value
        return {name: tally.value for name, tally in tallies.items()} | plain

    def references(self) -> dict[str, dict[str, Tally]]:
        """The systems that a translator is to be read against."""
        nothing = torch.zeros(len(self.pool.spans), self.examples.width, device=self.clips.device)
        found = {name: (nothing, bias) for name, bias in self._task.priors(self.examples, self.pool).items()}
        if FRAMES in self.clips.store.arrays:
            for name, beta in (("untrained CLIP", None), ("CLIP with a query bank", REFERENCE_BETA)):
                found[name] = self.fit(untrained_clip(beta), 0).embed(self.pool.spans)
        return {name: self.pool.measure(*outputs)[0] for name, outputs in found.items()}
