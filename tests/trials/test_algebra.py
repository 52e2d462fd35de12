import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from nightbridge.translators.algebra import cholesky, divided, product, scatter_of, solved

SIZES = st.sampled_from([1, 7, 130, 300])


def laid_out(rows, columns, layout):
    """By rows, by columns, or as a part of a larger matrix."""
    if layout == "part":
        return torch.randn(rows + 2, columns + 3)[1:-1, 2:-1]
    return torch.randn(rows, columns) if layout == "rows" else torch.randn(columns, rows).T


@settings(max_examples=40)
@given(SIZES, SIZES, SIZES, st.lists(st.sampled_from(["rows", "columns", "part"]), min_size=2, max_size=2))
def test_the_results_are_torchs_own(rows, inner, columns, layouts):
    left, right, offset = laid_out(rows, inner, layouts[0]), laid_out(inner, columns, layouts[1]), torch.randn(columns)
    assert torch.allclose(product(left, right, offset), left @ right + offset, atol=1e-3)
    assert torch.allclose(scatter_of(left), left.T @ left, atol=1e-3)
    scatter = left.T @ left + rows * torch.eye(inner)
    assert torch.allclose(solved(scatter, right), torch.linalg.solve(scatter, right), atol=1e-3)
    root = cholesky(scatter)
    assert torch.allclose(divided(left, root, upper=False) @ root, left, atol=1e-3)


def test_equal_candidates_tie_exactly():
    scores = product(torch.randn(333, 512), torch.randn(1, 512).repeat(203, 1).T)
    assert (scores == scores[:, :1]).all()


def test_gradients_pass_and_a_singular_matrix_is_refused():
    left = torch.randn(200, 200, requires_grad=True)
    product(left, torch.ones(200, 200)).sum().backward()
    assert (left.grad == 200).all()
    with pytest.raises(torch.linalg.LinAlgError):
        cholesky(torch.zeros(3, 3))
