"""Float32 linear algebra, by the quickest library at hand. The results are torch's own, up to rounding.

On a CPU torch calls MKL, which leaves half of an AMD processor's width unused. oneDNN, which torch also holds, and
SciPy's LAPACK use all of it.
"""

from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.overrides import TorchFunctionMode

from nightbridge.blocks import blocks

_HAS_ONEDNN = torch.backends.cpu.get_cpu_capability() == "AVX512" and hasattr(torch.ops.mkldnn, "_linear_pointwise")
_FEW_MULTIPLICATIONS = 1 << 21  # below this, preparing a kernel takes longer than it saves
_MANY = 1 << 28  # multiplications, from which it pays to round first
_SCATTER_BAND = 256  # columns


def product(left: Tensor, right: Tensor, offset: Tensor | None = None) -> Tensor:
    """left @ right for two matrices, with `offset` added to each row."""
    is_large = left.ndim == right.ndim == 2 and len(left) * right.numel() >= _FEW_MULTIPLICATIONS
    if not (_HAS_ONEDNN and is_large and _are_plain(left, right) and (offset is None or _are_plain(offset))):
        return left @ right if offset is None else torch.addmm(offset, left, right)
    weight = right.T if right.T.is_contiguous() else right.contiguous().T
    offset = None if offset is None else offset.expand(len(weight)).contiguous()
    return torch.ops.mkldnn._linear_pointwise(left, weight, offset, "none", [], "")


def rough_product(left: Tensor, right: Tensor, offset: Tensor | None = None) -> Tensor:
    """`product` to about three digits, where the processor has bfloat16. That halves the time."""
    if not (left.is_cpu and torch.cpu._is_avx512_bf16_supported() and len(left) * right.numel() >= _MANY):
        return product(left, right, offset)
    found = (left.bfloat16() @ right.bfloat16()).float()
    return found if offset is None else found.add_(offset)


class QuickLayers(TorchFunctionMode):
    """Within it, a network's linear layers go through `product`."""

    def __torch_function__(self, function: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if function is F.linear and len(args) == 3 and args[1].shape[1:] == args[0].shape[-1:]:
            inputs, weight, bias = args
            return product(inputs.reshape(-1, weight.shape[1]), weight.T, bias).view(*inputs.shape[:-1], len(weight))
        return function(*args, **(kwargs or {}))


def scatter_of(rows: Tensor) -> Tensor:
    """rows.T @ rows. It is symmetric, so little more than half is computed."""
    if not _are_plain(rows):
        return rows.T @ rows
    scatter = rows.new_zeros(rows.shape[1], rows.shape[1])
    bands = [slice(start, start + _SCATTER_BAND) for start in range(0, len(scatter), _SCATTER_BAND)]
    for block in blocks(*rows.shape):
        columns = rows[block].T.contiguous()
        for band in bands:
            scatter[band.start :, band] += product(columns[band.start :], columns[band].T)
    for band in bands:
        scatter[band, band.stop :] = scatter[band.stop :, band].T
    return scatter


def add_by_owner(totals: Tensor, owner: Tensor, rows: Tensor) -> Tensor:
    """Add each row to its owner's total, in place, and always in the same order, so that results repeat exactly."""
    if totals.is_cuda:  # there `index_add_` adds in whatever order its threads arrive
        return totals.index_put_((owner,), rows, accumulate=True)
    return totals.index_add_(0, owner, rows)


def cholesky(scatter: Tensor) -> Tensor:
    """The lower triangular L with L @ L.T = scatter."""
    if not _are_plain(scatter):
        return torch.linalg.cholesky(scatter)
    from scipy.linalg import lapack  # only fitting needs it, and it is slow to import

    upper, failed_at = lapack.spotrf(scatter.numpy().T)  # LAPACK reads by columns
    if failed_at:
        raise torch.linalg.LinAlgError("the scatter matrix is not positive definite")
    return torch.from_numpy(upper.T)


def divided(rows: Tensor, triangle: Tensor, *, upper: bool) -> Tensor:
    """rows @ the inverse of a triangular matrix."""
    if not _are_plain(rows, triangle):
        return torch.linalg.solve_triangular(triangle, rows, upper=upper, left=False)
    from scipy.linalg import solve_triangular

    return torch.from_numpy(solve_triangular(triangle.numpy().T, rows.numpy().T, lower=upper, check_finite=False).T)


def solved(scatter: Tensor, cross: Tensor) -> Tensor:
    """The inverse of a positive definite matrix @ cross."""
    root = cholesky(scatter)
    return divided(divided(cross.T, root.T, upper=True), root, upper=False).T.contiguous()


def _are_plain(*tensors: Tensor) -> bool:
    """Whether they are float32 on the CPU, and torch need neither follow gradients nor reduce the precision."""
    if torch.is_autocast_enabled("cpu") or (torch.is_grad_enabled() and any(each.requires_grad for each in tensors)):
        return False
    return all(each.is_cpu and each.dtype == torch.float32 for each in tensors)
