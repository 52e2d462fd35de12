"""Where each query's true candidates stand among all, computed in float32 and in bounded memory."""

import numpy as np
import torch
from torch import Tensor

from nightbridge.evaluation.rank_counts import RankCounts
from nightbridge.trials.feature_cache import blocks


def standing(
    queries: Tensor, candidates: Tensor, bias: Tensor, query_owner: Tensor, owner: Tensor | None = None
) -> RankCounts:
    """A candidate is true for the queries with its owner. Without `owner`, candidate i belongs to owner i."""
    parts = []
    for block in blocks(len(queries), len(candidates)):
        scores = torch.addmm(bias, queries[block], candidates.T)
        if not scores.sum().isfinite():
            raise FloatingPointError("some scores are not finite (NaN or infinity)")
        if owner is None:
            best = scores.gather(1, query_owner[block, None])
            true = torch.ones_like(best[:, 0])
        else:
            own = torch.where(query_owner[block, None] == owner, scores, -torch.inf)
            best = own.amax(1, keepdim=True)
            true = (own == best).sum(1).to(best.dtype)
        signs = scores.sub_(best).sign_()  # summing floats is several times faster than counting booleans
        net, untied = signs.sum(1), signs.abs_().sum(1)
        parts.append(torch.stack([(untied + net) / 2, len(candidates) - untied, true]))
    return RankCounts(*torch.cat(parts, 1).cpu().numpy().astype(np.int64))
