"""The training objectives."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

CONTRASTIVE = ("infonce", "sigmoid", "ranking")
OUTPUT_SIZE = 0.5  # of each number that a network puts out: about that of a new layer's
_NEVER = -1e4


@dataclass(frozen=True)
class Pairs:
    """A batch's outputs and targets, row for row."""

    raw: Tensor  # rows x width: the outputs before they are normalised
    outputs: Tensor  # unit vectors
    targets: Tensor  # unit vectors
    negative: Tensor  # targets x outputs: which pairs do not belong together
    hard_negatives: Tensor | None = None  # for each target, the output for another span of its video
    has_hard_negative: Tensor | None = None


def is_contrastive(config: Mapping[str, Any]) -> bool:
    return any(part in CONTRASTIVE for part in config["loss"].split("+"))


def loss_of(config: Mapping[str, Any], pairs: Pairs) -> Tensor:
    first, *second = (_part(name, config, pairs) for name in config["loss"].split("+"))
    return torch.lerp(first, second[0], config["second_loss"]) if second else first


def _part(name: str, config: Mapping[str, Any], pairs: Pairs) -> Tensor:
    if name == "mse":
        outputs = pairs.raw / (OUTPUT_SIZE * math.sqrt(pairs.raw.shape[1]))
        return F.mse_loss(outputs, pairs.targets, reduction="sum") / len(outputs)
    own = (pairs.outputs * pairs.targets).sum(1, keepdim=True)
    if name == "cosine":
        return 1 - own.mean()
    others = torch.where(pairs.negative, pairs.targets @ pairs.outputs.T, _NEVER)
    hard = torch.full_like(own, _NEVER)
    if pairs.hard_negatives is not None and pairs.has_hard_negative is not None:
        hard = torch.where(
            pairs.has_hard_negative[:, None], (pairs.hard_negatives * pairs.targets).sum(1, keepdim=True), _NEVER
        )
    if name == "ranking":
        reach = config["margin"] - own
        across = (F.relu(reach + others).sum() + F.relu(reach + others.T).sum()) / (
            2 * pairs.negative.sum().clamp_min(1)
        )
        return torch.lerp(across, F.relu(reach + hard).mean(), config.get("same_video", 0.0))
    own, others, hard = (similarity / config["temperature"] for similarity in (own, others, hard))
    if name == "sigmoid":  # the offset starts the odds of a match at one in the batch
        offset = torch.log1p(pairs.negative.sum() / len(own))
        wrong = F.softplus(others - offset).sum() + F.softplus(hard - offset).sum()
        return F.softplus(offset - own).mean() + wrong / len(own)
    to_videos, to_targets = torch.cat([own, hard, others], 1), torch.cat([own, others.T], 1)
    return -(to_videos.log_softmax(1)[:, 0] + to_targets.log_softmax(1)[:, 0]).mean() / 2
