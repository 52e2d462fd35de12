"""The evaluator: it holds the held-out videos and their captions, and scores what a translator makes of them."""

from collections.abc import Hashable, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F

from nightbridge.evaluation.intervals import Tally
from nightbridge.evaluation.metrics import FRAME_DIRECTIONS, depends_on_pool, direction_of
from nightbridge.evaluation.protocol import EvaluationProtocol
from nightbridge.evaluation.retention import Retention
from nightbridge.evaluation.tasks.moments import MomentTask
from nightbridge.evaluation.tasks.task import Embedded, Gallery, Task
from nightbridge.evaluation.tasks.videos import VideoTask
from nightbridge.features.chunking import Chunking
from nightbridge.features.store import FRAMES
from nightbridge.trials.extras import ExtraGroup, ExtraRows
from nightbridge.trials.feature_cache import FeatureCache, spread
from nightbridge.trials.translator import Translator, untrained_clip

CLIP_REFERENCES = {"untrained CLIP": None, "CLIP with a query bank": 50.0}  # and each one's beta
ROUGH_CAPTIONS = 4  # of each training example, in the query bank of `train_score`


def task_of(features: FeatureCache, protocol: EvaluationProtocol) -> Task:
    if protocol.task == "moments":
        return MomentTask(features, Chunking(**protocol.moments), any_window_hits=protocol.any_window_hits)
    return VideoTask(features, protocol)


class Evaluator:
    """One split of a store's videos: a training set to hand out, and a gallery that is kept from it."""

    def __init__(
        self,
        features: FeatureCache,
        protocol: EvaluationProtocol,
        train: np.ndarray,
        held: np.ndarray,
        key: Hashable = None,
        extras: Sequence[ExtraGroup] = (),
    ) -> None:
        """`train` and `held` are positions in the store. Each training set of one cache needs a key of its own."""
        self.features, self.objective = features, protocol.objective
        self._protocol, self._train, self._held = protocol, train, held
        self._task = task_of(features, protocol)
        self._last_measured: Embedded | None = None
        self.training_set = self._task.training_set(train, key)
        self.training_set.extras = [ExtraRows.beside(group, train, key) for group in extras]

    @cached_property
    def gallery(self) -> Gallery:
        return self._task.gallery(self._held)

    @cached_property
    def _training_gallery(self) -> Gallery:
        return self._task.gallery(self._train[spread(len(self._train), len(self._held)).numpy()], rough=True)

    @cached_property
    def _retention(self) -> Retention:
        return Retention(self.features, self._protocol.variants, self._protocol.labels, self._train, self._held)

    def tally(self, translator: Translator, largest_pool: int | None = None) -> Tally:
        """The objective, by video. A gallery with more videos than `largest_pool` is scored in pools of that size."""
        name = self.objective
        if (
            largest_pool
            and len(self._held) > largest_pool
            and self._protocol.task == "videos"
            and depends_on_pool(name)
        ):
            name += f"_pool{largest_pool}"
        return self.gallery.tally(*translator.embed(self.gallery.spans), name)

    def score(self, translator: Translator) -> float:
        return self.tally(translator).value

    def measure(self, translator: Translator) -> tuple[dict[str, Tally], dict[str, float]]:
        """Every metric: those that have an interval, and those that have none."""
        translator.require_independent_rows(self.gallery.spans)
        vectors, bias = self._last_measured = translator.embed(self.gallery.spans)
        tallies, plain = self.gallery.measure(vectors, bias)
        plain["collapse"] = F.normalize(vectors, dim=1).mean(0).square().sum().item()
        if translator.is_fused:
            tallies["clip_alone"] = self.tally(translator.clip_alone(self.training_set))
        if self._protocol.labels:
            tallies |= self._retention.tallies(translator)
        return tallies, plain

    def metrics(self, translator: Translator) -> tuple[dict[str, float], Tally]:
        """What a trial records: every metric's value, and the objective by video."""
        tallies, plain = self.measure(translator)
        if len(self._train) >= len(self._held):  # on a pool of another size it would not compare
            gallery = self._training_gallery
            embedded = translator.embed(gallery.spans, rough_bank=ROUGH_CAPTIONS * len(self.training_set))
            plain["train_score"] = gallery.tally(*embedded, self.objective).value
        return {name: tally.value for name, tally in tallies.items()} | plain, tallies[self.objective]

    def shown_queries(self) -> list[dict[str, Any]]:
        """For the report: some of the best and worst queries of the translator that was measured last, if any was."""
        return self.gallery.shown_queries(*self._last_measured) if self._last_measured else []

    def references(self) -> dict[str, dict[str, Tally]]:
        """The systems that a translator is to be read against."""
        gallery, training_set = self.gallery, self.training_set
        nothing = torch.zeros(len(gallery.spans), training_set.width, device=self.features.device)
        clip = {}
        if FRAMES in self.features.store.arrays:
            clip = {name: untrained_clip(training_set, b).embed(gallery.spans) for name, b in CLIP_REFERENCES.items()}
        systems = {"chance": (nothing, nothing[:, 0]), **self._task.references(training_set, gallery, clip), **clip}
        found = {name: gallery.measure(*embedded)[0] for name, embedded in systems.items()}
        for name in clip:  # there CLIP would retrieve its own frames
            found[name] = {m: tally for m, tally in found[name].items() if direction_of(m) not in FRAME_DIRECTIONS}
        return found
