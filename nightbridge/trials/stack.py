"""Networks of one shape, whose products in a training step are taken as one batch.

Only the forward and backward passes are shared. Each keeps its own weights, examples, dropout, loss and optimiser.
"""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from torch import Tensor, nn
from torch.func import functional_call, vmap

from nightbridge.translators.interface import Batch, Span
from nightbridge.translators.layers import Dropout
from nightbridge.trials.cuda_graph import StepGraph
from nightbridge.trials.heads import NetworkHead, Tensors, reseed, under
from nightbridge.trials.training_data import TrainingData
from nightbridge.trials.translator import prefixed

MAX_MASK_VALUES = 1 << 24  # in one network's dropout masks for an epoch


class CannotStack(Exception):
    """These networks must train one at a time."""


class Member:
    """A network in a stack. It is tried once on made-up weights and inputs, to learn what it computes."""

    def __init__(self, head: NetworkHead, train: TrainingData) -> None:
        self.model, self.plan, self.trainer = head.model, head.plan, head.trainer(train)
        if train.extras or dict(self.model.named_buffers()):
            raise CannotStack("it has extra examples or buffers")
        self.weights: Tensors = dict(self.model.named_parameters())
        self._dropouts: list[tuple[nn.Module, Tensor]] = []  # each call of a dropout layer, and ones like its input

        def note(layer: nn.Module, inputs: Any, output: Tensor) -> None:
            self._dropouts.append((layer, torch.ones_like(output)))

        generator = torch.Generator().manual_seed(0)
        weights, inputs = (
            {name: (torch.rand(like.shape, generator=generator) - 0.5).to(like) for name, like in tensors.items()}
            for tensors in (self.weights, _fields(self.trainer.batch(self.trainer.plan()[0])))
        )
        with torch.no_grad(), self.trainer.autocast(), _instead_of_dropout(self.model, note):
            self._sample_outputs = functional_call(self.model, weights, (_batch(inputs), False))
        if self.trainer.steps * sum(ones.numel() for _, ones in self._dropouts) > MAX_MASK_VALUES:
            raise CannotStack("it is not small")

    def computes_like(self, other: Member) -> bool:
        return self.trainer.steps == other.trainer.steps and torch.equal(self._sample_outputs, other._sample_outputs)

    def plan_epoch(self, epoch: int) -> list[Tensors]:
        """Each step's examples and dropout masks, drawn just as they would be if it trained alone."""
        reseed(self.plan, epoch + 1)
        self.model.train()
        return [
            planned | {f"mask.{call}": layer(ones) for call, (layer, ones) in enumerate(self._dropouts)}
            for planned in self.trainer.plan()
        ]


class Stack:
    """It runs the first member's code on the weights of all. If that raises, they are of no more use."""

    def __init__(self, members: Sequence[Member]) -> None:
        self._members, self._first = members, members[0]
        if not all(member.computes_like(self._first) for member in members):
            raise CannotStack("they compute different functions")
        self._graph = StepGraph() if self._first.trainer.may_replay else None

    def epoch(self, epoch: int) -> list[float]:
        """Run one epoch, counted from 0, and return each member's mean loss."""
        plans = [member.plan_epoch(epoch) for member in self._members]
        for step in range(self._first.trainer.steps):
            planned: Tensors = {}
            for index, member in enumerate(self._members):
                member.trainer.set_rate(epoch, step)
                planned |= prefixed(f"{index}.", plans[index][step])
            if self._graph:
                self._graph.run(self._step, planned)
            else:
                self._step(planned)
        return [member.trainer.mean_loss(epoch) for member in self._members]

    def close(self) -> None:
        if self._graph:
            self._graph.close()

    def _step(self, planned: Mapping[str, Tensor]) -> None:
        members = self._members
        plans = [under(f"{index}.", planned) for index in range(len(members))]
        batches = [member.trainer.batch(plan) for member, plan in zip(members, plans, strict=True)]
        dtype = self._first.trainer.dtype  # autocast does not reach the products that `vmap` makes
        weights = _stacked([member.weights for member in members], dtype)
        inputs = _stacked([_fields(batch) for batch in batches], dtype)
        masks = _stacked([under("mask.", plan) for plan in plans], dtype)
        learned = vmap(self._forward)(weights, inputs, masks).unbind()  # it refuses any other randomness
        losses = []
        for member, own, batch, plan in zip(members, learned, batches, plans, strict=True):
            with member.trainer.autocast():
                outputs = member.model.with_start(own, batch)
            losses.append(member.trainer.loss(outputs.float(), batch, plan))
        trained = [each for member in members for each in member.trainer.optimiser.parameters]
        gradients = iter(torch.autograd.grad(losses, trained, materialize_grads=True))
        for member in members:
            optimiser = member.trainer.optimiser
            optimiser.update([next(gradients) for _ in optimiser.parameters])

    def _forward(self, weights: Tensors, inputs: Tensors, masks: Tensors) -> Tensor:
        waiting, model = iter(masks.values()), self._first.model
        with _instead_of_dropout(model, lambda layer, given, output: output * next(waiting)):
            outputs: Tensor = functional_call(model, weights, (_batch(inputs), False))
        return outputs


@contextmanager
def _instead_of_dropout(model: nn.Module, hook: Any) -> Iterator[None]:
    """The model trains, but its dropout layers pass their input on to this forward hook."""
    model.train()
    with ExitStack() as hooks:
        for layer in model.modules():
            if isinstance(layer, Dropout | nn.Dropout):
                hooks.enter_context(layer.eval().register_forward_hook(hook))
        yield


def _stacked(each: list[Tensors], dtype: torch.dtype) -> Tensors:
    return {name: torch.stack([tensors[name].to(dtype) for tensors in each]) for name in each[0]}


def _fields(batch: Batch) -> Tensors:
    """`vmap` takes nothing but tensors."""
    fields = {"tokens": batch.tokens, "means": batch.means} | (batch.span._asdict() if batch.span else {})
    return {name: value for name, value in fields.items() if value is not None}


def _batch(fields: Tensors) -> Batch:
    span = Span(fields["video_mean"], fields["bounds"], fields.get("weights")) if "bounds" in fields else None
    return Batch(fields["tokens"], fields["means"], span)
