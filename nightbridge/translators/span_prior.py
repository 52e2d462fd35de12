"""How often a span of a given place and length is the answer, in the training videos."""

import torch
from torch import Tensor

_SHRINKAGE = 20.0  # imagined candidates that pull a place's rate towards its length's


def fit_log_rates(cells: Tensor, answers: Tensor, asked: Tensor) -> Tensor:
    """starts x lengths, at most 0. Its last row and column stand for all beyond them.

    `cells` is candidates x (start, length) in chunks, `answers` counts the sentences that each one is the answer to,
    and `asked` those of its video.
    """
    size = (cells.amax(0) + 2).tolist()
    hits = answers.new_zeros(size).index_put_(tuple(cells.T), answers, accumulate=True)
    tries = answers.new_zeros(size).index_put_(tuple(cells.T), asked, accumulate=True)
    overall = hits.sum() / tries.sum()
    by_length = (hits.sum(0) + overall) / (tries.sum(0) + 1)
    rates = (hits + _SHRINKAGE * by_length) / (tries + _SHRINKAGE)
    return (rates / rates.max()).log()


def look_up(table: Tensor, cells: Tensor) -> Tensor:
    last = torch.tensor(table.shape, device=cells.device) - 1
    return table[tuple(cells.minimum(last).T)]
