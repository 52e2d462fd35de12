"""Gradient steps. Batches have one size and are planned an epoch ahead, so a step never waits for the device."""

import math
from collections.abc import Callable, Mapping
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from nightbridge.features.precision import Precision
from nightbridge.search_space.cost import steps_per_epoch
from nightbridge.search_space.declaration import OWN_LOSS
from nightbridge.translators.algebra import product
from nightbridge.translators.interface import Batch, Extra, Span
from nightbridge.translators.losses import Pairs, is_contrastive, loss_of
from nightbridge.translators.optimiser import Optimiser
from nightbridge.trials.batch_loader import whole_bounds
from nightbridge.trials.cuda_graph import StepGraph
from nightbridge.trials.training_data import TrainingData

_WARMUP_SHARE = 0.1
OwnLoss = Callable[[Tensor, Tensor, Mapping[str, Any]], Tensor]


class Trainer:
    """Trains a network on the captioned examples. Each step also takes a batch of each kind of extra example."""

    def __init__(
        self,
        network: Callable[[Batch], Tensor],
        optimiser: Optimiser,
        train: TrainingData,
        config: Mapping[str, Any],
        own_loss: OwnLoss | None,
        may_replay: bool,
    ) -> None:
        """`may_replay` promises that a step is the same kernels each time, whatever happens in Python."""
        self._network, self.optimiser, self._train, self._config = network, optimiser, train, config
        self._own_loss = own_loss if config["loss"] == OWN_LOSS else None
        self._device, self._examples = train.targets.device, len(train.targets)
        self._rows = self._examples + train.unlabelled  # in an epoch
        self.steps = steps_per_epoch(config, self._rows)
        self._total = torch.zeros((), device=self._device)
        self._targets = None if config["target"] == "single" else self._whitened(train.targets)
        self._extras = [extra._replace(targets=self._whitened(extra.targets)) for extra in train.extras]
        # Of products. Weights, losses and scores stay float32.
        self.dtype = torch.bfloat16 if Precision.of(str(self._device)).reduced else torch.float32
        self.may_replay = may_replay and self._device.type == "cuda" and train.is_resident
        self._graph = StepGraph() if self.may_replay else None

    def epoch(self, epoch: int) -> float:
        """Run one epoch, counted from 0, and return its mean loss."""
        for step, planned in enumerate(self.plan()):
            self.set_rate(epoch, step)
            if self._graph:
                self._graph.run(self._step, planned)
            else:
                self._step(planned)
        return self.mean_loss(epoch)

    def set_rate(self, epoch: int, step: int) -> None:
        self.optimiser.rate.fill_(self._config["lr"] * self._schedule(epoch * self.steps + step))

    def mean_loss(self, epoch: int) -> float:
        """Of the epoch that has just ended."""
        loss = self._total.item() / self.steps
        self._total.zero_()
        if not math.isfinite(loss):
            raise FloatingPointError(f"the loss is not finite (NaN or infinity) in epoch {epoch + 1}")
        return loss

    def close(self) -> None:
        if self._graph:
            self._graph.close()

    def _whitened(self, targets: Tensor) -> Tensor:
        return F.normalize(product(targets, self._train.query_whitening), dim=1)

    def plan(self) -> list[dict[str, Tensor]]:
        """For each step of an epoch: examples, a caption of each, hard negatives, and extra examples."""
        size = math.ceil(self._rows / self.steps)
        rows = self._shuffled(self._examples, min(size, self._examples))
        counts = self._train.caption_counts.cpu()
        first_caption = counts.cumsum(0) - counts
        plan = {"rows": rows, "captions": first_caption[rows] + torch.randint(1 << 40, rows.shape) % counts[rows]}
        if is_contrastive(self._config) and self._train.other_spans:
            bounds, own, first, count = (part.cpu() for part in self._train.other_spans)
            own, first, count = own[rows], first[rows], count[rows]
            shift = 1 + torch.randint(1 << 40, rows.shape) % (count - 1).clamp_min(1)
            plan |= {"own spans": bounds[own], "other spans": bounds[first + (own - first + shift) % count]}
        for index, extra in enumerate(self._extras):
            plan[f"extra {index}"] = self._shuffled(len(extra.tokens), min(size, len(extra.tokens)))
        plan = {name: part.to(self._device) for name, part in plan.items()}  # each is steps x batch
        return [{name: part[step] for name, part in plan.items()} for step in range(self.steps)]

    def _shuffled(self, count: int, size: int) -> Tensor:
        needed = self.steps * size
        return torch.randperm(count).repeat(math.ceil(needed / count))[:needed].view(self.steps, size)

    def _schedule(self, step: int) -> float:
        total, kind = self._config["epochs"] * self.steps, self._config["schedule"]
        if kind == "constant":
            return 1.0
        warmup = min(1.0, (step + 1) / (_WARMUP_SHARE * total)) if kind == "warmup_cosine" else 1.0
        return warmup * (1 + math.cos(math.pi * step / total)) / 2

    def _step(self, planned: Mapping[str, Tensor]) -> None:
        batch = self.batch(planned)
        self.optimiser.step(self.loss(self._outputs(batch), batch, planned))

    def batch(self, planned: Mapping[str, Tensor]) -> Batch:
        if "other spans" in planned:
            bounds = torch.cat([planned["own spans"], planned["other spans"]])
            return self._train.batch(planned["rows"].repeat(2), bounds)
        return self._train.batch(planned["rows"])

    def loss(self, outputs: Tensor, batch: Batch, planned: Mapping[str, Tensor]) -> Tensor:
        """Of a step, given the network's outputs for its batch. It is added to the epoch's."""
        loss, total_weight = self._loss(self._pairs(outputs, planned)), 1.0
        for index, extra in enumerate(self._extras):
            weight = extra.weight * len(extra.tokens) / self._examples
            loss = loss + weight * self._loss(self._extra_pairs(extra, planned[f"extra {index}"], batch))
            total_weight += weight
        loss = loss / total_weight
        self._total += loss.detach()
        return loss

    def autocast(self) -> torch.autocast:
        is_reduced = self.dtype == torch.bfloat16
        return torch.autocast(self._device.type, torch.bfloat16, enabled=is_reduced, cache_enabled=False)

    def _outputs(self, batch: Batch) -> Tensor:
        with self.autocast():
            return self._network(batch).float()

    def _pairs(self, raw: Tensor, planned: Mapping[str, Tensor]) -> Pairs:
        rows, captions = planned["rows"], planned["captions"]
        if self._targets is None:
            targets = self._whitened(self._train.caption_rows(captions) - self._train.target_centre)
        else:
            targets = self._targets[rows]
        negative = negatives(self._train, self._config, rows, captions) if is_contrastive(self._config) else rows
        outputs = F.normalize(raw, dim=1)
        if "other spans" not in planned:
            return Pairs(raw, outputs, targets, negative)
        own, others = outputs.chunk(2)
        differs = (planned["other spans"] != planned["own spans"]).any(1)
        return Pairs(raw[: len(rows)], own, targets, negative, others, differs)

    def _extra_pairs(self, extra: Extra, rows: Tensor, like: Batch) -> Pairs:
        """A still is shown as a video in which nothing moves."""
        tokens = extra.tokens[rows]
        means = tokens.mean(1)
        span = Span(means, whole_bounds(means), None) if like.span else None
        raw = self._outputs(Batch(tokens.expand(-1, like.tokens.shape[1], -1).contiguous(), means, span))
        return Pairs(raw, F.normalize(raw, dim=1), extra.targets[rows], rows[:, None] != rows)

    def _loss(self, pairs: Pairs) -> Tensor:
        if self._own_loss:
            return self._own_loss(pairs.outputs, pairs.targets, self._config).mean()
        return loss_of(self._config, pairs)


def negatives(train: TrainingData, config: Mapping[str, Any], rows: Tensor, captions: Tensor) -> Tensor:
    """targets x outputs. An example's other captions, and identical captions of other examples, are never negatives."""
    is_other = rows[:, None] != rows
    if config["target"] == "single":
        return is_other & (train.wordings[captions][:, None, None] != train.shared_wordings[rows]).all(-1)
    if config["target"] == "frame_mean":
        return is_other
    return train.caption_sets[rows][:, None] != train.caption_sets[rows]
