"""One path from an array into CLIP's space: standardise, translate, normalise, refine, whiten."""

from collections.abc import Callable, Mapping

import torch
import torch.nn.functional as F
from torch import Tensor

from nightbridge.blocks import blocks
from nightbridge.search_space.family import Family
from nightbridge.translators.algebra import product
from nightbridge.translators.second_stage import fit_residual, refined
from nightbridge.trials.batch_loader import BatchLoader
from nightbridge.trials.feature_cache import Spans
from nightbridge.trials.heads import Head, HeadPlan, Tensors
from nightbridge.trials.training_data import TrainingData
from nightbridge.trials.training_set import TrainingSet

HeadMaker = Callable[[Family, HeadPlan], Head]
_FIRST_FORMAT_STATE = ("weight", "offset", "landmarks", "sharpness")


class Branch:
    """A family's head, and what the product fits around it. A tensor that the configuration has no use for is None."""

    def __init__(self, family: Family, plan: HeadPlan, loader: BatchLoader, make_head: HeadMaker) -> None:
        self._family, self._plan, self._config, self.loader = family, plan, plan.config, loader
        self.head = make_head(family, plan)
        self._residual: Tensor | None = None  # the second stage
        self._query_side: Tensor | None = None  # the whitening of queries, folded into the video's vector

    def training_data(self, training_set: TrainingSet) -> TrainingData:
        return TrainingData(training_set, self.loader, self._config)

    def fit(self, training_set: TrainingSet) -> TrainingData:
        """Everything that takes no epochs."""
        config, loader = self._config, self.loader
        if config["standardise"]:
            loader.standardise_like(training_set.spans, training_set.key)
        train = self.training_data(training_set)
        if config["whiten"] + config["whiten_query"]:
            self._query_side = train.query_whitening.clone()
        self.head.fit(train)
        if not self._family.is_network and config.get("refine"):
            captions, owner = training_set.bank
            outputs, queries = self._outputs(training_set.spans), times(captions, self._query_side)
            steps, rate = config["refine"], config["refine_lr"]
            self._residual = fit_residual(outputs, queries, owner, steps, rate, self._plan.seed)
        return train

    def vectors(self, spans: Spans) -> Tensor:
        """spans x CLIP's width"""
        outputs = self._outputs(spans)
        return times(outputs if self._residual is None else refined(outputs, self._residual), self._query_side)

    def _outputs(self, spans: Spans) -> Tensor:
        """Unit vectors, in the whitened space."""
        loader, hidden = self.loader, self._config.get("width", 0) if self._family.is_built_in else 0
        steps = loader.steps if spans.bounds is None else loader.stored_steps
        runs = blocks(len(spans), steps * max(loader.width, 3 * hidden))
        return F.normalize(torch.cat([self.head.translate(loader.batch(spans[run])) for run in runs]), dim=1)

    def tensors(self) -> Tensors:
        own = {"mean": self.loader.mean, "scale": self.loader.scale, "query_side": self._query_side}
        return self.head.tensors("model") | present(own | {"residual": self._residual})

    def restore(self, tensors: Tensors) -> None:
        self.loader.mean, self.loader.scale = tensors.get("mean"), tensors.get("scale")
        self._query_side, self._residual = tensors.get("query_side"), tensors.get("residual")
        if not self._family.is_network:  # model format 1 held a closed form's state, already whitened, unprefixed
            tensors = tensors | {f"state.{name}": tensors[name] for name in _FIRST_FORMAT_STATE if name in tensors}
        self.head.restore(tensors, "model")


def times(rows: Tensor, matrix: Tensor | None) -> Tensor:
    return rows if matrix is None else product(rows, matrix)


def present(tensors: Mapping[str, Tensor | None]) -> Tensors:
    return {name: value for name, value in tensors.items() if value is not None}
