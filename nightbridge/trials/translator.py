"""A whole model: its branches, fused late, and a query bank. A caption's score is caption . vector + bias."""

from collections.abc import Mapping, Sequence
from typing import Any

import safetensors.torch
import torch
from torch import Tensor, nn

from nightbridge.features.samplers import NEEDS_CLIP
from nightbridge.features.store import FRAMES
from nightbridge.search_space.cost import MAX_RIVALS, reads_tokens
from nightbridge.search_space.shape import arrays_of
from nightbridge.trials.branch import Branch, ClipBranch
from nightbridge.trials.examples import Examples
from nightbridge.trials.feature_cache import FeatureCache, Spans, blocks, spread

_BALANCING_ROUNDS = 3


def untrained_clip(beta: float | None = None) -> dict[str, Any]:
    """The configuration of the reference model. It is no point of the search space."""
    return {"family": "clip", "variant": FRAMES, "bank": "plain" if beta else "none", "beta": beta or 1.0}


def clip_alone(config: Mapping[str, Any]) -> dict[str, Any]:
    """A fused configuration without its translator, and with the same query bank."""
    kept = ("bank", "beta", "centre", "clip_centre", "clip_whiten", "whiten_floor")
    return untrained_clip() | {name: config[name] for name in kept if name in config}


def arrays_read(config: Mapping[str, Any]) -> list[str]:
    needs_frames = "fusion" in config or config.get("sampler") in NEEDS_CLIP
    return list(dict.fromkeys([*arrays_of(config["variant"]), *([FRAMES] if needs_frames else [])]))


class Translator(nn.Module):
    bank: Tensor  # training captions; or their mean alone, which centres the queries
    bank_offsets: Tensor  # each one's logarithmic weight

    def __init__(self, config: Mapping[str, Any], clips: FeatureCache, outputs: int) -> None:
        super().__init__()
        self.config, self.clips = config, clips
        kinds = [(ClipBranch if config["family"] == "clip" else Branch, config["variant"])]
        self.weights = [1.0]
        if "fusion" in config:
            kinds.append((ClipBranch if config["appearance"] == "untrained" else Branch, FRAMES))
            self.weights = [config["fusion"], 1.0]
        self.branches = [kind(config, variant, *clips.size(variant), outputs) for kind, variant in kinds]
        self.parts = nn.ModuleList(self.branches)
        self.readers = [branch.reader(clips) for branch in self.branches]
        self.register_buffer("bank", torch.empty(0))
        self.register_buffer("bank_offsets", torch.empty(0))
        self.to(clips.device)

    def fit(self, examples: Examples) -> None:
        for branch, reader in zip(self.branches, self.readers, strict=True):
            branch.fit(reader, examples)

    @torch.no_grad()
    def calibrate(self, examples: Examples) -> None:
        """Fill the query bank, from training data alone. A balanced one must be filled again when weights change."""
        if self.config["bank"] != "none":
            self.bank, owner = examples.bank
        elif self.config.get("centre"):
            self.bank = examples.caption_mean.mean(0, keepdim=True).half().float()
        self.bank_offsets = self.bank.new_zeros(len(self.bank))
        if self.config["bank"] == "balanced":
            # Sinkhorn's scaling: a caption that suits many training videos says less about which ones are hubs.
            rivals = spread(len(examples), MAX_RIVALS).to(self.clips.device)
            logits = self.bank @ (self.config["beta"] * self.vectors(examples.spans[rivals])).T
            logits.masked_fill_(owner[:, None] == rivals, -torch.inf)
            peaks = logits.amax(1)
            odds, weights = logits.sub_(peaks[:, None]).clamp_(min=-60).exp_(), torch.ones_like(peaks)
            for _ in range(_BALANCING_ROUNDS):
                weights = 1 / (odds @ (1 / (weights @ odds).clamp_min(1e-20)))
            offsets = weights.log() - peaks
            self.bank_offsets = offsets - offsets.mean()

    @torch.no_grad()
    def vectors(self, spans: Spans) -> Tensor:
        self.eval()
        reader = self.readers[0]
        steps = reader.steps if spans.bounds is not None or reads_tokens(self.config) else 1
        parts = []
        for block in blocks(len(spans), steps * max(reader.width, 3 * self.config.get("width", 0))):
            each = zip(self.weights, self.branches, self.readers, strict=True)
            outputs = [
                weight * branch.towards_queries(branch(read.view(spans[block]))) for weight, branch, read in each
            ]
            parts.append(sum(outputs[1:], outputs[0]))
        return torch.cat(parts)

    @torch.no_grad()
    def embed(self, spans: Spans) -> tuple[Tensor, Tensor]:
        """Vectors and biases. Each depends on its own span alone."""
        vectors, beta = self.vectors(spans), self.config.get("beta", 1.0)
        bias = vectors.new_zeros(len(vectors))
        for block in blocks(len(vectors), len(self.bank)) if len(self.bank) else ():
            logits = torch.addmm(self.bank_offsets, vectors[block], self.bank.T, alpha=beta)
            bias[block] = -logits.logsumexp(1) / beta
        if not (vectors.isfinite().all() and bias.isfinite().all()):
            raise FloatingPointError("the translator's outputs are not finite (NaN or infinity)")
        return vectors, bias

    def tensors(self) -> dict[str, Tensor]:
        state = {name: value for name, value in self.state_dict().items() if value.numel()}
        return {name: value.half() if name == "bank" else value for name, value in state.items()}

    def restore(self, tensors: Mapping[str, Tensor]) -> None:
        for name, _ in list(self.named_buffers(remove_duplicate=False)):
            if name in tensors:
                path, _, leaf = name.rpartition(".")
                setattr(self.get_submodule(path), leaf, tensors[name].to(self.clips.device).float())
        with torch.no_grad():
            for name, parameter in self.named_parameters():
                parameter.copy_(tensors[name])


def to_bytes(tensors: Mapping[str, Tensor], notes: dict[str, str] | None = None) -> bytes:
    return safetensors.torch.save({name: value.detach().cpu().contiguous() for name, value in tensors.items()}, notes)


def load_translator(config: Mapping[str, Any], clips: FeatureCache, outputs: int, weights: bytes) -> Translator:
    translator = Translator(config, clips, outputs)
    translator.restore(safetensors.torch.load(weights))
    return translator


def named(prefix: str, tensors: Sequence[Tensor]) -> dict[str, Tensor]:
    return {f"{prefix}.{index}": tensor for index, tensor in enumerate(tensors)}
