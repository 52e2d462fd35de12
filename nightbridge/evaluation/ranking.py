"""Where each query's true candidates stand among all, computed in float32 and in bounded memory."""

import numpy as np
import torch
from scipy.sparse import csr_array
from torch import Tensor

from nightbridge.blocks import blocks
from nightbridge.evaluation.rank_counts import RankCounts


def rank_counts(queries: Tensor, candidates: Tensor, bias: Tensor, truth: csr_array) -> RankCounts:
    """`truth` is queries x candidates, with an entry for each right answer and at least one in each row."""
    parts, device = [], queries.device
    rows = torch.tensor(np.repeat(np.arange(len(queries)), np.diff(truth.indptr)), device=device)
    columns = torch.tensor(truth.indices, dtype=torch.long, device=device)
    for block in blocks(len(queries), len(candidates)):
        scores = torch.addmm(bias, queries[block], candidates.T)
        require_finite(scores)
        pairs = slice(truth.indptr[block.start], truth.indptr[block.stop])
        query = rows[pairs] - block.start
        right = scores[query, columns[pairs]]
        best = scores.new_full((len(scores),), -torch.inf).scatter_reduce_(0, query, right, "amax")
        true = torch.zeros_like(best).index_add_(0, query, (right == best[query]).float())
        signs = scores.sub_(best[:, None]).sign_()  # summing floats is several times faster than counting booleans
        net, untied = signs.sum(1), signs.abs_().sum(1)
        parts.append(torch.stack([(untied + net) / 2, len(candidates) - untied, true]))
    return RankCounts(*torch.cat(parts, 1).cpu().numpy().astype(np.int64))


def require_finite(scores: Tensor) -> None:
    if not scores.sum().isfinite():
        raise FloatingPointError("some scores are not finite (NaN or infinity)")


def one_hot(columns: np.ndarray, width: int | None = None) -> csr_array:
    """A row for each of `columns`, with an entry in that column."""
    shape = len(columns), columns.max() + 1 if width is None else width
    return csr_array((np.ones(len(columns), bool), columns, np.arange(len(columns) + 1)), shape)
