import pytest
import torch

from pliant.engine.autodiff.finite import contain


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_only_broken_environments_are_zeroed_and_only_those_in_the_loss_are_blamed(device, dtype):
    state, settings, grid, scratch = (
        torch.ones(shape, dtype=dtype, device=device) for shape in ((5, 7), (5, 90), (70_001,), (3,))
    )
    gradient = state.new_tensor([1, 1, 0, torch.nan, 1])[:, None].expand(5, 7)
    rows, buffers = {"state": state, "settings": settings}, {"grid": grid, "scratch": scratch}
    assert not contain(gradient, rows, buffers).any()
    assert all(x.all() for x in (state, settings, grid, scratch))

    state[1, 6], settings[2, 89], settings[3, 0] = torch.inf, torch.nan, -torch.inf
    assert contain(gradient, rows, buffers).tolist() == [0, 1, 0, 1, 0]
    for x in state, settings:
        assert torch.equal(x, x.new_tensor([1, 0, 0, 0, 1])[:, None].expand_as(x))
    assert not grid.any() and not scratch.any()
