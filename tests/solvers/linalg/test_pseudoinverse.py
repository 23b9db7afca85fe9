import pytest
import torch

from pliant.solvers.linalg.pseudoinverse import pseudoinverse


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize(("m", "n"), [(6, 7), (3, 7), (6, 2), (3, 1), (6, 0)])
def test_it_agrees_with_torch_at_every_rank_and_on_both_sides_of_the_cut(device, dtype, m, n):
    generator, size = torch.Generator().manual_seed(0), min(m, n)
    left, _, right = torch.linalg.svd(torch.randn(500, m, n, generator=generator).double(), full_matrices=False)
    values = torch.tensor([0, 1e-6, 1e-3, 0.1, 1, 1])[torch.randint(6, (500, size), generator=generator)]
    values[:, :1] = torch.arange(500)[:, None] > 0
    values[0] = 0
    matrices = (left * values[:, None] @ right).to(dtype)
    expected = torch.linalg.pinv(matrices.double(), rtol=1e-4)
    found = pseudoinverse(matrices.to(device), rtol=1e-4).cpu()
    assert found.shape == expected.shape
    condition = expected.norm(dim=(1, 2))
    assert ((found - expected).norm(dim=(1, 2)) <= 100 * torch.finfo(dtype).eps * condition**2).all()


def test_a_matrix_that_is_not_finite_spoils_no_other(device):
    matrices = torch.eye(3, device=device).repeat(3, 1, 1) * 2
    matrices[0, 1, 1], matrices[2, 0, 1] = torch.nan, torch.inf
    assert torch.equal(pseudoinverse(matrices, rtol=1e-4)[1], matrices[1] / 4)
