import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose
from three_body_cases import evaluate, random_frames, random_potential

from pliant.solvers.molecular import three_body
from pliant.solvers.molecular.three_body.kernels.buckets import build_buckets

QUANTITIES = ("energy", "atom_energies", "forces", "virial", "stress")


@pytest.mark.parametrize("backend", ["taichi", "reference"])
@pytest.mark.parametrize("name", ["w", "tini", "si"])
def test_matches_uf3(data, name, backend):
    folder = data / "three-body"
    expected, potential = np.load(folder / "expected.npz"), three_body.Potential.load(folder / f"{name}_model.json")
    if name == "w":
        frames = three_body.read_xyz(folder / "w_test.xyz.gz")[expected["w_index"]]
    else:
        frames = three_body.read_xyz(folder / f"{name}_cases.xyz")
    assert_allclose(potential.coefficients, expected[f"{name}_c"], rtol=0, atol=1e-12)
    result = three_body.predict(potential, frames, backend=backend)
    assert_allclose(result.energies, expected[f"{name}_energy"], rtol=0, atol=1e-9)
    assert_allclose(result.forces, expected[f"{name}_forces"], rtol=0, atol=1e-9)
    assert_allclose(result.stresses, expected[f"{name}_stress"], rtol=0, atol=1e-8)


@pytest.mark.parametrize(
    ("elements", "settings"),
    [
        ((74,), {"triplets": None}),
        ((14,), {"triplets": {"r_min": 0.5, "r_max": 4.4, "intervals": 4}, "knot_strategy": "geometric"}),
        ((22, 28), {"knot_strategy": "inverse", "trailing_trim": 0}),
        ((1, 8, 26), {"knot_strategy": "lammps", "leading_trim": 1}),
    ],
)
def test_kernels_match_the_reference_backend(elements, settings):
    potential, frames = random_potential(list(map(str, elements)), **settings), random_frames(elements, seed=1)
    kernel = evaluate(potential, frames, backend="taichi")
    plain = evaluate(potential, frames, backend="reference", bucketing="reference")
    for name in QUANTITIES:
        assert_allclose(getattr(kernel, name), getattr(plain, name), rtol=1e-11, atol=1e-11)


@pytest.mark.parametrize("name", QUANTITIES)
def test_gradients_match_autograd_and_finite_differences(name):
    potential, frames, rng = random_potential(), random_frames(seed=3, count=4), np.random.default_rng(0)
    inputs = [torch.tensor(a, requires_grad=True) for a in (frames.positions, frames.cells, potential.coefficients)]
    seed = torch.from_numpy(rng.normal(size=getattr(evaluate(potential, frames), name).shape))

    def loss(x, cells, c, backend="taichi"):
        return (getattr(evaluate(potential, frames, x, cells, coefficients=c, backend=backend), name) * seed).nansum()

    kernel, plain = (torch.autograd.grad(loss(*inputs, backend), inputs) for backend in ("taichi", "reference"))
    for actual, expected in zip(kernel, plain, strict=True):
        assert actual.isfinite().all()
        assert_allclose(actual, expected, rtol=1e-10, atol=1e-10)
    alone = torch.autograd.grad(loss(inputs[0], frames.cells, None), inputs[0])[0]
    assert_allclose(alone, plain[0], rtol=1e-10, atol=1e-10)
    h, directions = 1e-6, [torch.from_numpy(rng.normal(size=a.shape)) for a in inputs]
    up, down = (loss(*(a.detach() + s * d for a, d in zip(inputs, directions, strict=True))) for s in (h, -h))
    slope = sum((g * d).sum() for g, d in zip(kernel, directions, strict=True))
    assert float(slope) == pytest.approx(float(up - down) / (2 * h), rel=1e-6)


@pytest.mark.parametrize("skin", [0, 0.5])
def test_both_bucketings_give_the_same_tables(device, skin):
    basis, frames = random_potential(["H", "O", "Fe"]).basis, random_frames((1, 8, 26), seed=6, count=12)
    x, cells = (torch.tensor(a, device=device) for a in (frames.positions, frames.cells))
    kernel, plain = (
        build_buckets(basis, frames.layout(basis), x, cells, name, skin) for name in ("taichi", "reference")
    )
    assert torch.equal(kernel.atoms, plain.atoms) and torch.equal(kernel.legs, plain.legs)
    assert len(kernel.legs[:-1, 0].unique()) == len(kernel.legs) - 1 > 100
