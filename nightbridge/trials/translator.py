"""A whole model: its branches, fused late, and a query bank. A caption's score is caption . vector + bias."""

import copy
from collections.abc import Mapping
from typing import Any

import safetensors.torch
import torch
from torch import Tensor

from nightbridge.features.store import FRAMES
from nightbridge.search_space.cost import MAX_BALANCING_VIDEOS
from nightbridge.search_space.family import Family
from nightbridge.translators.query_bank import balanced_offsets, bias_of
from nightbridge.translators.span_prior import look_up
from nightbridge.trials.batch_loader import BatchLoader
from nightbridge.trials.branch import Branch, HeadMaker
from nightbridge.trials.clip_branch import ClipBranch
from nightbridge.trials.family_code import FamilyError, place_of
from nightbridge.trials.feature_cache import FeatureCache, Spans, spread
from nightbridge.trials.heads import HeadPlan, Tensors, local_head, under
from nightbridge.trials.training_set import TrainingSet

_BANK_VIDEOS = 512
_SAME_VECTOR = 2e-3  # the relative difference that rounding may explain


class Translator:
    """It is given training data and returns vectors. It never scores itself."""

    def __init__(
        self,
        family: Family | None,
        config: Mapping[str, Any],
        features: FeatureCache,
        outputs: int,
        *,
        seed: int = 0,
        make_head: HeadMaker = local_head,
    ) -> None:
        """Without a family it is CLIP's frames alone. `make_head` decides where the family's code runs."""
        self.family, self.config, self.features = family, config, features
        self.branches: list[Branch | ClipBranch] = []
        variants = [config["variant"], *([FRAMES] if config.get("appearance") == "trained" else [])] if family else []
        for variant in variants:
            assert family
            loader = BatchLoader(features, variant, family, config)
            steps = loader.stored_steps if family.takes_span else loader.steps
            plan = HeadPlan(dict(config), steps, loader.width, outputs, seed, str(features.device))
            self.branches.append(Branch(family, plan, loader, make_head))
        if family is None or config.get("appearance") == "untrained":
            self.branches.append(ClipBranch(config, features))
        self.weights = [config["fusion"], 1.0] if self.is_fused else [1.0]
        self.bank: Tensor | None = None  # training captions; or their mean alone, which centres the queries
        self.bank_offsets = torch.empty(0)  # each one's logarithmic weight
        self.span_prior: Tensor | None = None  # starts x lengths

    @property
    def is_fused(self) -> bool:
        return len(self.branches) > 1

    def calibrate(self, training_set: TrainingSet) -> None:
        """Fill the query bank, from training data alone. A balanced one must be filled again when weights change."""
        config = self.config
        if config.get("prior") and training_set.span_log_rates is not None:
            self.span_prior = config["prior"] * training_set.span_log_rates
        if config["bank"] != "none":
            self.bank, owner = training_set.bank
        elif config.get("centre"):
            self.bank = training_set.caption_mean.mean(0, keepdim=True).half().float()
        else:
            return
        self.bank_offsets = self.bank.new_zeros(len(self.bank))
        if config["bank"] == "balanced":
            videos = spread(len(training_set), MAX_BALANCING_VIDEOS).to(self.features.device)
            vectors = self.vectors(training_set.spans[videos])
            self.bank_offsets = balanced_offsets(self.bank, vectors, owner[:, None] == videos, config["beta"])

    def clip_alone(self, training_set: TrainingSet) -> Translator:
        """A fused model without its translator: the same appearance branch, bank and prior."""
        alone = copy.copy(self)
        alone.branches, alone.weights = self.branches[1:], self.weights[1:]
        if self.config["bank"] == "balanced":
            alone.calibrate(training_set)
        return alone

    def vectors(self, spans: Spans) -> Tensor:
        """spans x CLIP's width"""
        outputs = [weight * branch.vectors(spans) for weight, branch in zip(self.weights, self.branches, strict=True)]
        return sum(outputs[1:], outputs[0])

    def embed(self, spans: Spans, *, rough_bank: int | None = None) -> tuple[Tensor, Tensor]:
        """Vectors and biases. Each depends on its own span alone.

        For diagnostics, a `rough_bank` of that many of the bank's captions, evenly spaced, gives a quicker bias.
        """
        vectors = self.vectors(spans)
        bias = vectors.new_zeros(len(vectors))
        if self.bank is not None:
            kept = spread(len(self.bank), rough_bank) if rough_bank else slice(None)
            beta = self.config.get("beta", 1.0)
            bias = bias_of(vectors, self.bank[kept], self.bank_offsets[kept], beta, rough=bool(rough_bank))
        if self.span_prior is not None and spans.cells is not None:
            bias += look_up(self.span_prior, spans.cells)
        if not (vectors.isfinite().all() and bias.isfinite().all()):
            raise FloatingPointError("the translator's outputs are not finite (NaN or infinity)")
        return vectors, bias

    def require_independent_rows(self, spans: Spans) -> None:
        """Refuse a written family whose output for one video changes with the others that it is given."""
        if self.family is None or self.family.is_built_in:
            return
        branch, some = self.branches[0], spread(len(spans), 7).flip(0).to(spans.video.device)
        apart = torch.cat([branch.vectors(spans[some[:1]]), branch.vectors(spans[some[1:]])])
        together = branch.vectors(spans)[some]
        if not together.isfinite().all():
            return  # `embed` reports that
        if not ((apart - together).norm(dim=1) <= _SAME_VECTOR * together.norm(dim=1)).all():
            place = place_of(self.family, "Network" if self.family.is_network else "translate")
            raise FamilyError(
                f"{place} gives a video another output when it comes alone or with other videos. Each row must "
                "depend on its own video alone, and on nothing random: take any statistics from the training data."
            )

    def tensors(self) -> Tensors:
        found: Tensors = {}
        for index, branch in enumerate(self.branches):
            found |= prefixed(f"parts.{index}.", branch.tensors())
        if self.bank is not None:
            found |= {"bank": self.bank.half(), "bank_offsets": self.bank_offsets}
        return found if self.span_prior is None else found | {"span_prior": self.span_prior}

    def checkpoint(self, training_set: TrainingSet) -> bytes:
        """The finished weights. A query bank comes with some training videos' vectors, to fit its stand-ins on.

        Not for moments, where fitted stand-ins scored worse than those left as they were drawn.
        """
        tensors = self.tensors()
        if self.config["bank"] != "none" and training_set.spans.bounds is None:
            some = spread(len(training_set), _BANK_VIDEOS).to(self.features.device)
            tensors["bank_videos"] = self.vectors(training_set.spans[some]).half()
        return to_bytes(tensors)

    def restore(self, tensors: Mapping[str, Tensor]) -> None:
        tensors = {name: value.to(self.features.device) for name, value in tensors.items()}
        for index, branch in enumerate(self.branches):
            branch.restore(under(f"parts.{index}.", tensors))
        if "bank" in tensors:
            self.bank, self.bank_offsets = tensors["bank"].float(), tensors["bank_offsets"]
        self.span_prior = tensors.get("span_prior")

    def load(self, weights: bytes) -> Translator:
        self.restore(safetensors.torch.load(weights))
        return self


def untrained_clip(training_set: TrainingSet, beta: float | None = None) -> Translator:
    """The reference model, with a query bank if there is a `beta`. It is no point of the search space."""
    config = {"bank": "plain", "beta": beta} if beta else {"bank": "none"}
    translator = Translator(None, config, training_set.features, training_set.width)
    translator.calibrate(training_set)
    return translator


def to_bytes(tensors: Mapping[str, Tensor]) -> bytes:
    copies = {
        name: value.detach().to("cpu", memory_format=torch.contiguous_format, copy=True)
        for name, value in tensors.items()
    }
    return safetensors.torch.save(copies)  # it refuses tensors that share memory


def prefixed(prefix: str, tensors: Mapping[str, Tensor]) -> Tensors:
    return {prefix + name: value for name, value in tensors.items()}
