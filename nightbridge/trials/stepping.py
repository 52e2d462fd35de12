"""Gradient steps. Batches have one size and are planned an epoch ahead, so a step never waits for the device."""

import math
from collections.abc import Callable, Mapping

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.optim.adamw import adamw  # the classes would import torch's compiler, which takes longer than most trials

from nightbridge.features.precision import Precision
from nightbridge.search_space.cost import steps_per_epoch
from nightbridge.trials.examples import Examples
from nightbridge.trials.feature_cache import Spans
from nightbridge.trials.losses import Pairs, is_contrastive, loss_of
from nightbridge.trials.translator import Translator, named

_SGD_FACTOR, _MOMENTUM = 100, 0.9
_WARMUP_SHARE = 0.1
_STEPS_BEFORE_CAPTURE = 3


class Stepper:
    def __init__(self, translator: Translator, examples: Examples) -> None:
        self.translator, self.examples, self.config = translator, examples, translator.config
        self.device = examples.clips.device
        self.steps = steps_per_epoch(self.config, len(examples))
        self._parameters: list[Tensor] = list(translator.parameters())
        self._means, self._squares = ([torch.zeros_like(p) for p in self._parameters] for _ in range(2))
        self._counts = [torch.zeros((), device=self.device) for _ in self._parameters]
        self._rate, self._total = torch.zeros((), device=self.device), torch.zeros((), device=self.device)
        self._trained = [pair for pair in zip(translator.branches, translator.readers, strict=True) if pair[0].network]
        targets = examples.targets(self.config)
        self._centre = targets.mean(0) * self.config["centre"]
        self._single = self.config["target"] == "single"
        self._targets = None if self._single else self._prepared(targets)
        self._bf16 = Precision.of(str(self.device)).reduced  # for products; weights, losses and scores stay float32
        self._graph: _Graph | None = _Graph(self._step) if self.device.type == "cuda" else None

    def _prepared(self, targets: Tensor) -> Tensor:
        return F.normalize(self._trained[0][0].towards_queries(targets - self._centre), dim=1)

    def tensors(self) -> dict[str, Tensor]:
        return named("means", self._means) | named("squares", self._squares) | named("counts", self._counts)

    def restore(self, tensors: Mapping[str, Tensor]) -> None:
        for name, tensor in self.tensors().items():
            tensor.copy_(tensors[name])

    def epoch(self, epoch: int) -> float:
        """Run one epoch, counted from 0, and return its mean loss."""
        size = math.ceil(len(self.examples) / self.steps)
        order = torch.randperm(len(self.examples)).repeat(2)[: self.steps * size].view(self.steps, size)
        plan = [order, self.examples.draw_captions(order)]
        if is_contrastive(self.config) and (rivals := self.examples.draw_rivals(order)) is not None:
            plan.append(rivals)
        self.translator.train()
        self._total.zero_()
        for step, batch in enumerate(zip(*(part.to(self.device) for part in plan), strict=True)):
            self._rate.fill_(self.config["lr"] * self._schedule(epoch * self.steps + step))
            (self._graph if self._graph and self.examples.clips.all_resident else self._step)(*batch)
        loss = self._total.item() / self.steps
        if not math.isfinite(loss):
            raise FloatingPointError(f"the loss is not finite (NaN or infinity) in epoch {epoch + 1}")
        return loss

    def _schedule(self, step: int) -> float:
        total, kind = self.config["epochs"] * self.steps, self.config["schedule"]
        warmup = min(1.0, (step + 1) / (_WARMUP_SHARE * total)) if kind == "warmup_cosine" else 1.0
        return 1.0 if kind == "constant" else warmup * (1 + math.cos(math.pi * step / total)) / 2

    def _negatives(self, rows: Tensor, captions: Tensor) -> Tensor:
        """An example's other captions, and identical captions of other examples, are never negatives."""
        examples = self.examples
        negative = rows[:, None] != rows
        if self._single:
            return negative & (examples.wordings[captions][:, None, None] != examples.shared_wordings[rows]).all(-1)
        if self.config["target"] == "frame_mean":
            return negative
        return examples.kinds[rows][:, None] != examples.kinds[rows]

    def _step(self, rows: Tensor, captions: Tensor, rival_bounds: Tensor | None = None) -> None:
        spans = self.examples.spans[rows]
        targets = self._prepared(self.examples.text(captions)) if self._targets is None else self._targets[rows]
        negative = self._negatives(rows, captions) if is_contrastive(self.config) else rows
        has_rival = None
        if rival_bounds is not None and spans.bounds is not None:
            has_rival = (rival_bounds != spans.bounds).any(1)
            spans = Spans(spans.video.repeat(2), torch.cat([spans.bounds, rival_bounds]))
        losses = []
        for branch, reader in self._trained:  # branches share no weights, so each learns as if it were alone
            view = reader.view(spans)
            with torch.autocast(self.device.type, torch.bfloat16, enabled=self._bf16, cache_enabled=False):
                outputs = branch(view)
            own, rivals = (outputs, None) if has_rival is None else outputs.chunk(2)
            losses.append(loss_of(self.config, Pairs(own, targets, negative, rivals, has_rival)))
        loss = sum(losses[1:], losses[0])
        gradients = [gradient.contiguous() for gradient in torch.autograd.grad(loss, self._parameters)]
        with torch.no_grad():
            self._total += loss
            self._update(gradients)

    def _update(self, gradients: list[Tensor]) -> None:
        decay = self.config["weight_decay"]
        if self.config["optimiser"] == "sgd":
            for parameter, velocity, gradient in zip(self._parameters, self._means, gradients, strict=True):
                velocity.mul_(_MOMENTUM).add_(gradient)
                parameter.mul_(1 - self._rate * decay).addcmul_(velocity, self._rate, value=-_SGD_FACTOR)
            return
        on_gpu = self.device.type == "cuda"
        adamw(
            *(self._parameters, gradients, self._means, self._squares, [], self._counts),
            fused=True,
            capturable=on_gpu,
            lr=self._rate if on_gpu else self._rate.item(),
            weight_decay=decay,
            **{"amsgrad": False, "beta1": 0.9, "beta2": 0.999, "eps": 1e-8, "maximize": False},  # type: ignore[arg-type]
        )


class _Graph:
    """A step as a CUDA graph: small networks are otherwise bound by the time it takes to launch their kernels."""

    def __init__(self, step: Callable[..., None]) -> None:
        self._step, self._calls, self._stream = step, 0, torch.cuda.Stream()
        self._graph = torch.cuda.CUDAGraph()
        self._inputs: list[Tensor] = []

    def __call__(self, *batch: Tensor) -> None:
        self._calls += 1
        if self._calls <= _STEPS_BEFORE_CAPTURE:  # real steps, which also fill every lazy table that a step reads
            self._stream.wait_stream(torch.cuda.current_stream())
            with torch.cuda.stream(self._stream):
                self._step(*batch)
            torch.cuda.current_stream().wait_stream(self._stream)
            return
        if not self._inputs:
            self._inputs = [part.clone() for part in batch]
            with torch.cuda.graph(self._graph, stream=self._stream):
                self._step(*self._inputs)
        for fixed, part in zip(self._inputs, batch, strict=True):
            fixed.copy_(part)
        self._graph.replay()
