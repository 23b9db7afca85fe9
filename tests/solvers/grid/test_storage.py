"""A sparse grid gives the same run as a dense one, in memory that follows the material."""

import pytest
import torch
from scenery import box, rigid, scene, series, soft

import pliant
from pliant.solvers.model import packing
from pliant.solvers.stepping import workspace


@pytest.fixture
def too_few_pages(monkeypatch):
    monkeypatch.setattr(packing, "_likely_pages", lambda model: 4)


def beside_a_plate(**upper):
    return scene(
        {
            "plate": rigid(box(0.04, 0.04, 0.002), [-0.02, 0, 0.03], fixed=True),
            "above": soft(box(0.03), [0.001, 0.01, 0.047], velocity=[0.1, 0, -0.4]) | upper,
            "below": soft(box(0.028), [0.003, 0.021, 0.0145], velocity=[0, 0, 0.3]),
        }
    )


@pytest.mark.parametrize(
    ("name", "upper"),
    [
        ("chunked", {}),
        pytest.param("per_environment", {}, marks=pytest.mark.slow),
        pytest.param("per_environment", {"material": "water"}, marks=pytest.mark.slow),
    ],
)
def test_a_sparse_grid_changes_no_result(name, upper, too_few_pages):
    def run(grid):
        sim = beside_a_plate(**upper).build(2, schedule=name, grid=grid)
        sim["above"].set_velocities([0.3, -0.2, -0.5], envs=[1])
        assert series(sim, 10, sim["plate"].contact_force).any() and sim.info()["thin_walls"]
        assert sim.info()["sparse_grid"] == (grid == "sparse")
        return torch.cat([sim["above"].positions, sim["below"].positions], 1)

    torch.testing.assert_close(run("sparse"), run("dense"), rtol=0, atol=1e-7)


@pytest.mark.slow
def test_a_sparse_grid_changes_no_gradient(too_few_pages):
    def gradient(grid):
        sim = beside_a_plate().build(2, requires_grad=True, grid=grid)
        push = torch.tensor([0.1, 0, -0.4], device=sim.device, requires_grad=True)
        sim["above"].set_velocities(push)
        sim.step(10)
        return torch.autograd.grad(sim["below"].velocities.square().sum(), push)[0]

    dense = gradient("dense")
    torch.testing.assert_close(gradient("sparse"), dense, rtol=1e-3, atol=0)
    assert dense.abs().min() > 0


def in_a_hall(width):
    domain = {"lower": [-width / 2, -width / 2, 0], "upper": [width / 2, width / 2, 0.2], "cell_size": 0.01}
    return pliant.Scene.from_dict({"domain": domain, "entities": {"cube": soft(box(0.08), [0, 0, 0.1])}})


def test_memory_follows_the_material():
    small, large = (in_a_hall(width).build().info() for width in (0.14, 1.4))
    assert large["sparse_grid"] and not small["sparse_grid"]
    assert large["memory_bytes"] < 1.5 * small["memory_bytes"]


@pytest.mark.slow
def test_a_pool_that_cannot_grow_is_refused_and_loses_nothing(monkeypatch):
    sim = in_a_hall(10).build()
    cube, start = sim["cube"], sim["cube"].positions
    scattered = start * start.new_tensor([100, 100, 1])
    cube.set_positions(scattered)
    with monkeypatch.context() as patch:
        patch.setattr(workspace, "free_bytes", lambda: 0)
        with pytest.raises(pliant.InputError, match="GiB is free"):
            sim.step()
    assert torch.equal(cube.positions, scattered) and sim.time == 0
    sim.step()
    torch.testing.assert_close(cube.velocities[..., 2], torch.full_like(start[..., 2], -9.81 * sim.scene.dt))
