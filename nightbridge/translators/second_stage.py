"""A few gradient steps after a closed form, on the task itself: ranking the training videos for their captions."""

import torch
import torch.nn.functional as F
from torch import Tensor

from nightbridge.features.precision import Precision
from nightbridge.search_space.cost import REFINE_CAPTIONS, REFINE_VIDEOS
from nightbridge.translators.optimiser import Optimiser

_SHARPNESS = 25.0


def refined(outputs: Tensor, residual: Tensor) -> Tensor:
    return F.normalize(torch.addmm(outputs, outputs, residual), dim=1)


@torch.enable_grad()
def fit_residual(outputs: Tensor, queries: Tensor, owner: Tensor, steps: int, rate: float, seed: int) -> Tensor:
    """width x width, from unit `outputs` (videos x width), `queries` (captions x width) and each one's video."""
    generator, device = torch.Generator().manual_seed(seed), outputs.device
    residual = outputs.new_zeros(outputs.shape[1], outputs.shape[1], requires_grad=True)
    optimiser = Optimiser([residual], "adamw", weight_decay=0)
    optimiser.rate.fill_(rate)
    described, precision = owner.unique(), Precision.of(str(device))
    for _ in range(steps):
        videos = described[torch.randperm(len(described), generator=generator)[:REFINE_VIDEOS].to(device)]
        column = owner.new_full((len(outputs),), -1)
        column[videos] = torch.arange(len(videos), device=device)
        captions = (column[owner] >= 0).nonzero()[:, 0]
        captions = captions[torch.randperm(len(captions), generator=generator)[:REFINE_CAPTIONS].to(device)]
        with precision.autocast():
            scores = (queries[captions] @ (_SHARPNESS * refined(outputs[videos], residual)).T).float()
        loss = F.cross_entropy(scores.log_softmax(0), column[owner[captions]])  # the batch is its own query bank
        optimiser.step(loss)
    return residual.detach()
