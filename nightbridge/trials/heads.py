"""A projection head: one family's code with its weights. This is all that runs in the sandbox, where one is needed."""

import random
from collections.abc import Mapping
from functools import cached_property
from typing import Any, Literal, NamedTuple, Protocol

import numpy as np
import torch
from torch import Tensor, nn

from nightbridge.search_space.cost import starts_from_ridge
from nightbridge.search_space.family import Family
from nightbridge.text import one_line
from nightbridge.translators.algebra import QuickLayers, product
from nightbridge.translators.families import ridge
from nightbridge.translators.interface import Batch
from nightbridge.translators.least_squares import affine
from nightbridge.translators.losses import OUTPUT_SIZE
from nightbridge.translators.optimiser import Optimiser
from nightbridge.trials.family_code import FamilyError, blamed_on, module_of, place_of
from nightbridge.trials.trainer import Trainer
from nightbridge.trials.training_data import TrainingData

Tensors = dict[str, Tensor]
Part = Literal["model", "trained", "optimiser"]  # `trained` is the part of the model that epochs change


class HeadPlan(NamedTuple):
    """What a head is built from."""

    config: dict[str, Any]
    steps: int
    inputs: int
    outputs: int
    seed: int
    device: str


class Head(Protocol):
    """What a translator asks of a family, whether it runs here or in the sandbox."""

    def fit(self, train: TrainingData) -> None:
        """Everything that takes no epochs."""

    def epoch(self, train: TrainingData, epoch: int) -> float:
        """For a network: run one epoch, counted from 0, and return its mean loss."""

    def translate(self, batch: Batch) -> Tensor:
        """rows x outputs, whitened but not normalised."""

    def tensors(self, part: Part) -> Tensors: ...

    def restore(self, tensors: Tensors, part: Part) -> None: ...

    def end_training(self) -> None:
        """Free what only epochs need."""


class FittedHead:
    """A family with `fit` and `translate`."""

    def __init__(self, family: Family, plan: HeadPlan) -> None:
        self._family, self.plan, self._module = family, plan, module_of(family)
        self._state: Tensors = {}
        self._whitening: Tensor | None = None

    def fit(self, train: TrainingData) -> None:
        reseed(self.plan, 0)
        self._whitening = train.whitening.clone() if self.plan.config["whiten"] else None
        if self._family.is_built_in:  # only of these is it known what a fit reads
            self._state = train.shared_fit(self.plan.seed, lambda: self._fitted(train))
        else:
            self._state = self._fitted(train)

    def _fitted(self, train: TrainingData) -> Tensors:
        with blamed_on(self._family), torch.enable_grad():
            state = self._module.fit(train, dict(self.plan.config))
        if not isinstance(state, Mapping):
            raise FamilyError(f"{place_of(self._family, 'fit')} must return a dict of tensors, not {_kind(state)}.")
        for name, value in state.items():
            if not isinstance(name, str) or not isinstance(value, Tensor):
                wrong = f"{one_line(name, 40)} is {_kind(value)}; wrap a number in torch.tensor()"
                raise FamilyError(
                    f"{place_of(self._family, 'fit')} must return a dict of tensors by name, but {wrong}."
                )
        return {name: _plain(value).to(self.plan.device) for name, value in state.items()}  # as after `restore`

    def epoch(self, train: TrainingData, epoch: int) -> float:
        raise TypeError("only a network has epochs")

    @torch.no_grad()
    def translate(self, batch: Batch) -> Tensor:
        with blamed_on(self._family):
            outputs = self._module.translate(dict(self._state), batch.tokens, dict(self.plan.config))
        outputs = _checked(outputs, (len(batch.tokens), self.plan.outputs), self._family, "translate").float()
        return outputs if self._whitening is None else product(outputs, self._whitening)

    def tensors(self, part: Part) -> Tensors:
        whitening = {} if self._whitening is None else {"whitening": self._whitening}
        return {f"state.{name}": value for name, value in self._state.items()} | whitening

    def restore(self, tensors: Tensors, part: Part) -> None:
        self._state, self._whitening = under("state.", tensors), tensors.get("whitening")

    def end_training(self) -> None:
        pass


class _Model(nn.Module):
    """A family's network, the projection of its hidden features, and the ridge solution that it is added to."""

    def __init__(self, family: Family, plan: HeadPlan) -> None:
        super().__init__()
        self.family = family
        self.network = module_of(family).Network(dict(plan.config), plan.steps, plan.inputs, plan.outputs)
        self.width = getattr(self.network, "hidden_features", plan.outputs)
        is_projected = hasattr(self.network, "hidden_features") or starts_from_ridge(family, plan.config)
        self.projection = nn.Linear(self.width, plan.outputs) if is_projected else nn.Identity()
        self.start: Tensors = {}

    def forward(self, batch: Batch, with_start: bool = True) -> Tensor:
        hidden = self.network(batch.tokens, span=batch.span) if batch.span else self.network(batch.tokens)
        outputs = self.projection(_checked(hidden, (len(batch.tokens), self.width), self.family, "Network"))
        return self.with_start(outputs, batch) if with_start else outputs

    def with_start(self, outputs: Tensor, batch: Batch) -> Tensor:
        return affine(self.start, batch.means) + outputs if self.start else outputs


class NetworkHead:
    """A family with `Network`. Randomness is seeded anew each epoch, so that a pause changes nothing."""

    def __init__(self, family: Family, plan: HeadPlan) -> None:
        self._family, self.plan = family, plan
        with torch.random.fork_rng([]), blamed_on(family):  # loading a model must not disturb the caller's numbers
            torch.default_generator.manual_seed(_seed(plan, 0))
            self.model = _Model(family, plan).to(plan.device)
        self._trainer: Trainer | None = None

    @cached_property
    def _optimiser(self) -> Optimiser:
        parameters: list[Tensor] = [each for each in self.model.parameters() if each.requires_grad]
        if not parameters:
            raise FamilyError(f"{place_of(self._family, 'Network')} has no parameters to train.")
        return Optimiser(parameters, self.plan.config["optimiser"], self.plan.config["weight_decay"])

    @torch.no_grad()
    def fit(self, train: TrainingData) -> None:
        if not starts_from_ridge(self._family, self.plan.config):
            return
        start = {name: product(value, train.whitening) for name, value in ridge.fit(train, self.plan.config).items()}
        size = affine(start, train.means).square().mean().sqrt().clamp_min(1e-12) / OUTPUT_SIZE
        self.model.start = {name: value / size for name, value in start.items()}
        for parameter in self.model.projection.parameters():
            parameter.zero_()

    def trainer(self, train: TrainingData) -> Trainer:
        if self._trainer is None:
            own_loss = getattr(module_of(self._family), "loss", None)
            # A graph would freeze a written family's counters and its random numbers from the CPU, without a word.
            may_replay = self._family.is_built_in
            self._trainer = Trainer(self.model, self._optimiser, train, self.plan.config, own_loss, may_replay)
        return self._trainer

    def epoch(self, train: TrainingData, epoch: int) -> float:
        trainer = self.trainer(train)
        reseed(self.plan, epoch + 1)
        with blamed_on(self._family), torch.enable_grad():
            self.model.train()
            return trainer.epoch(epoch)

    @torch.no_grad()
    def translate(self, batch: Batch) -> Tensor:
        with blamed_on(self._family), QuickLayers():
            return self.model.eval()(batch).float()

    def tensors(self, part: Part) -> Tensors:
        if part == "optimiser":
            return self._optimiser.tensors()
        return self.model.state_dict() | (self.model.start if part == "model" else {})

    def restore(self, tensors: Tensors, part: Part) -> None:
        for name, own in self.tensors("optimiser" if part == "optimiser" else "trained").items():
            own.copy_(tensors[name])
        if part == "model":
            self.model.start = {name: tensors[name] for name in ("weight", "offset") if name in tensors}

    def end_training(self) -> None:
        if self._trainer:
            self._trainer.close()
        self._trainer = None


def local_head(family: Family, plan: HeadPlan) -> Head:
    return NetworkHead(family, plan) if family.is_network else FittedHead(family, plan)


def under(prefix: str, tensors: Mapping[str, Tensor]) -> Tensors:
    return {name.removeprefix(prefix): value for name, value in tensors.items() if name.startswith(prefix)}


def _seed(plan: HeadPlan, epoch: int) -> int:
    return hash((plan.seed, epoch)) % 2**63


def reseed(plan: HeadPlan, epoch: int) -> None:
    seed = _seed(plan, epoch)
    random.seed(seed)
    np.random.seed(seed % 2**32)  # a written family may draw from any of them
    torch.default_generator.manual_seed(seed)
    if plan.device.startswith("cuda"):  # `torch.manual_seed` also visits every other kind of device, which is slow
        torch.cuda.manual_seed(seed)
    elif plan.device != "cpu":
        torch.manual_seed(seed)


def _plain(tensor: Tensor) -> Tensor:
    """As a checkpoint can hold it, and NumPy can read it from there."""
    tensor = tensor.detach().to_dense()
    return tensor.float() if tensor.dtype == torch.bfloat16 else tensor


def _checked(outputs: object, shape: tuple[int, int], family: Family, name: str) -> Tensor:
    if not isinstance(outputs, Tensor) or outputs.shape != shape:
        wanted = f"videos x outputs, here {shape[0]} x {shape[1]}"
        raise FamilyError(f"{place_of(family, name)} must return a tensor of {wanted}, not {_kind(outputs)}.")
    return outputs


def _kind(value: object) -> str:
    if isinstance(value, Tensor):
        return f"a tensor of shape {' x '.join(map(str, value.shape)) or '()'}"
    return f"a {type(value).__name__}"
