"""Where each query's true candidates stand among all, computed in float32 and in bounded memory."""

from collections.abc import Iterator

import numpy as np
import torch
from scipy.sparse import csr_array
from torch import Tensor

from nightbridge.blocks import blocks
from nightbridge.evaluation.rank_counts import RankCounts
from nightbridge.translators.algebra import product


def score_blocks(
    queries: Tensor, candidates: Tensor, bias: Tensor, products: Tensor | None = None
) -> Iterator[tuple[slice, Tensor]]:
    """Runs of queries, each with its scores. `products` is queries @ candidates.T, where that is already known."""
    for block in blocks(len(queries), len(candidates)):
        yield block, product(queries[block], candidates.T).add_(bias) if products is None else products[block] + bias


def rank_counts(
    queries: Tensor, candidates: Tensor, bias: Tensor, truth: csr_array, products: Tensor | None = None
) -> RankCounts:
    """`truth` is queries x candidates, with an entry for each right answer and at least one in each row."""
    parts, entries = [], np.stack([np.repeat(np.arange(len(queries)), np.diff(truth.indptr)), truth.indices])
    rows, columns = torch.from_numpy(entries).to(queries.device)
    for block, scores in score_blocks(queries, candidates, bias, products):
        pairs = slice(truth.indptr[block.start], truth.indptr[block.stop])
        query = rows[pairs] - block.start
        right = scores[query, columns[pairs]]
        best = scores.new_full((len(scores),), -torch.inf).scatter_reduce_(0, query, right, "amax")
        true = torch.zeros_like(best).index_add_(0, query, (right == best[query]).float())
        # Summing floats is several times faster than counting booleans.
        tied = torch.eq(scores, best[:, None], out=torch.empty_like(scores)).sum(1)
        parts.append(torch.stack([scores.gt_(best[:, None]).sum(1), tied, true, best]))
    found = torch.cat(parts, 1).cpu()  # all at once, since each look at a result waits for the device
    require_finite(found[-1])
    return RankCounts(*found[:-1].numpy().astype(np.int64))


def require_finite(scores: Tensor) -> None:
    if not scores.sum().isfinite():
        raise FloatingPointError("some scores are not finite (NaN or infinity)")


def one_hot(columns: np.ndarray, width: int | None = None) -> csr_array:
    """A row for each of `columns`, with an entry in that column."""
    shape = len(columns), columns.max() + 1 if width is None else width
    return csr_array((np.ones(len(columns), bool), columns, np.arange(len(columns) + 1)), shape)
