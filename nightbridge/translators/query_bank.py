"""Query-bank normalisation: a video that suits many training captions is a hub, and its scores are lowered."""

import torch
from torch import Tensor

from nightbridge.blocks import blocks
from nightbridge.translators.algebra import product, rough_product

_BALANCING_ROUNDS = 3


def bias_of(vectors: Tensor, bank: Tensor, offsets: Tensor, beta: float, rough: bool = False) -> Tensor:
    """videos x width -> videos. `bank` is captions x width, and `offsets` holds each one's logarithmic weight."""
    multiply = rough_product if rough else product
    bias = vectors.new_zeros(len(vectors))
    for block in blocks(len(vectors), len(bank)):
        bias[block] = -multiply(beta * vectors[block], bank.T, offsets).logsumexp(1) / beta
    return bias


def balanced_offsets(bank: Tensor, vectors: Tensor, is_own: Tensor, beta: float) -> Tensor:
    """Sinkhorn's scaling: a caption that suits many training videos says less about which ones are hubs.

    `is_own` is captions x videos, and leaves out each caption's own video.
    """
    logits = rough_product(bank, (beta * vectors).T).masked_fill_(is_own, -torch.inf)
    peaks = logits.amax(1)
    odds = logits.sub_(peaks[:, None]).clamp_(min=-60).exp_()
    weights = torch.ones_like(peaks)
    for _ in range(_BALANCING_ROUNDS):
        weights = 1 / (odds @ (1 / (weights @ odds).clamp_min(1e-20)))
    offsets = weights.log() - peaks
    return offsets - offsets.mean()
