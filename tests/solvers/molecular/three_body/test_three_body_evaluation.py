import copy
import pickle

import numpy as np
import pytest
import taichi as ti
import torch
from numpy.testing import assert_allclose, assert_array_equal
from three_body_cases import bcc, evaluate, random_frames, random_potential

from pliant import InputError
from pliant.solvers.molecular import three_body


def test_public_names():
    assert three_body.__all__ == [
        "Basis", "Dynamics", "DynamicsState", "Evaluator", "Frames", "Potential", "Prediction", "Result",
        "configure_fit", "configure_training", "features", "fit", "make_basis", "predict", "read_xyz", "train",
        "write_xyz",
    ]  # fmt: skip


def test_a_dimer_counts_twice_and_a_trimer_once_for_each_centre():
    basis = three_body.make_basis(
        ["W"], pairs={"r_min": 1, "r_max": 4, "intervals": 3}, triplets={"r_min": 2, "r_max": 3, "intervals": 1},
        leading_trim=0, trailing_trim=0,
    )  # fmt: skip
    coefficients = np.full(basis.size, 100.0)  # B-splines sum to one, so each term equals its coefficient
    coefficients[0], coefficients[basis.pairs[0].span] = 1, 10
    potential, triangle = three_body.Potential(basis, coefficients), 1.8 * np.eye(3)
    assert potential.evaluate(triangle[:1], ["W"]).energy == 1
    assert potential.evaluate(triangle[:2], ["W"] * 2).energy == pytest.approx(2 + 2 * 10, abs=1e-11)
    assert_allclose(potential.evaluate(triangle, ["W"] * 3).atom_energies, 1 + 2 * 10 + 100, atol=1e-11)
    for r in (0, 0.5, 1, 4):  # ranges are open, and there is no wall below them
        result = potential.evaluate([[0, 0, 0], [r, 0, 0]], [74, 74])
        assert result.energy == 2 and not result.forces.any()


def test_forces_and_stress_equal_finite_differences():
    potential, frames, h = random_potential(), random_frames(seed=2)[2], 1e-5
    result, x, cell = evaluate(potential, frames), frames.positions, frames.cells[0]
    steps = h * np.eye(x.size).reshape(-1, *x.shape)
    up, down = (potential.evaluate(x + sign * steps, frames.numbers, cell).energy for sign in (1, -1))
    assert_allclose(result.forces.ravel(), (down - up) / (2 * h), atol=1e-7)
    strains = h * np.eye(9).reshape(9, 3, 3)[[0, 4, 8, 5, 2, 1]]
    up, down = (
        potential.evaluate(x @ f, frames.numbers, cell @ f).energy for f in (np.eye(3) + strains, np.eye(3) - strains)
    )
    assert_allclose(result.stress[0], (up - down) / (2 * h * np.linalg.det(cell)), atol=1e-8)


def test_wrapping_order_and_supercells_change_nothing():
    potential, frames, rng = random_potential(), random_frames(seed=4)[0], np.random.default_rng(0)
    x, z, cell = frames.positions, frames.numbers, frames.cells[0]
    result, order = potential.evaluate(x, z, cell), rng.permutation(len(x))
    moved = potential.evaluate((x + rng.integers(-9, 9, x.shape) @ cell)[order], z[order], cell)
    assert_allclose(moved.forces, result.forces[order], atol=1e-10)
    doubled = potential.evaluate(np.concatenate([x, x + cell[0]]), np.tile(z, 2), cell * [[2], [1], [1]])
    assert doubled.energy == pytest.approx(2 * result.energy, abs=1e-10)
    assert_allclose(doubled.stress, result.stress, atol=1e-12)


def test_returns_the_callers_kind_and_precision(device):
    potential, frames = random_potential(), random_frames(seed=5)[0]
    x, z, cell = frames.positions, frames.numbers, frames.cells[0]
    expected = potential.evaluate(x, z, cell).forces
    assert isinstance(expected, np.ndarray)
    single = potential.evaluate(torch.tensor(x, dtype=torch.float32, device=device), torch.tensor(z), cell).forces
    assert single.dtype == torch.float32 and single.device.type == device
    assert_allclose(single.cpu(), expected, atol=1e-5 * np.abs(expected).max())
    field = ti.Vector.field(3, ti.f64, len(x))
    field.from_numpy(x)
    forces = potential.evaluate(field, z, cell).forces
    assert isinstance(forces, ti.Field)
    assert_array_equal(forces.to_numpy(), expected)
    assert potential.evaluate(np.zeros((0, 3)), []).energy == 0


def test_a_kept_neighbour_list_gives_the_results_of_a_fresh_one():
    potential, (x, cell), rng = random_potential(["W"]), bcc(2, 3.1), np.random.default_rng(0)
    evaluator = three_body.Evaluator(potential, ["W"] * len(x))
    for step in range(30):
        x, cell = x + rng.normal(0, 0.03, x.shape), cell * (1.02 if step == 20 else 1)
        assert_allclose(evaluator(x, cell).forces, potential.evaluate(x, [74] * len(x), cell).forces, atol=1e-11)
    assert 2 < evaluator.searches < 10


def test_calculator_follows_the_atoms():
    ase = pytest.importorskip("ase")
    potential, frames = random_potential(), random_frames(seed=2)[2]
    atoms = ase.Atoms(frames.numbers, frames.positions, cell=frames.cells[0], pbc=True)
    atoms.calc = potential.calculator()
    for change in (lambda: None, lambda: atoms.rattle(0.01), lambda: atoms.set_atomic_numbers(50 - atoms.numbers)):
        change()
        expected = potential.evaluate(atoms.positions, atoms.numbers, atoms.cell[:])
        assert atoms.get_potential_energy() == pytest.approx(expected.energy, abs=1e-10)
        assert_allclose(atoms.get_potential_energies(), expected.atom_energies, atol=1e-10)
        assert_allclose(atoms.get_forces(), expected.forces, atol=1e-10)
        assert_allclose(atoms.get_stress(), expected.stress, atol=1e-10)
    atoms = copy.deepcopy(atoms)
    atoms.pbc = True, True, False
    assert atoms.get_potential_energy() != pytest.approx(expected.energy)
    with pytest.raises(NotImplementedError, match="stress"):
        atoms.get_stress()


def test_calculator_serves_filters_trajectories_and_pickle(tmp_path):
    build, filters, io = (pytest.importorskip(f"ase.{name}") for name in ("build", "filters", "io"))
    atoms = build.bulk("Ti", "bcc", 3.0, cubic=True)
    atoms.set_cell(atoms.cell[[1, 0, 2]] + [[0, 0, 0.2], [0, 0.1, 0], [0.3, 0, 0]])  # left-handed
    atoms.positions[1] += 5 * atoms.cell[0] + 0.1
    atoms.calc = random_potential().calculator()
    strained = filters.FrechetCellFilter(atoms)
    start, direction = strained.get_positions(), np.random.default_rng(0).normal(size=(5, 3))
    slope, energies = -(strained.get_forces() * direction).sum(), []
    for step in (1e-6, -1e-6):
        strained.set_positions(start + step * direction)
        energies.append(strained.get_potential_energy(force_consistent=True))
    assert (energies[0] - energies[1]) / 2e-6 == pytest.approx(slope, rel=1e-6)
    io.write(tmp_path / "a.traj", atoms)
    assert_allclose(io.read(tmp_path / "a.traj").get_stress(), atoms.get_stress(), rtol=0, atol=0)
    other = pickle.loads(pickle.dumps(atoms))
    del other[:]
    assert other.get_potential_energy() == 0 and other.get_forces().shape == (0, 3)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"species": ["Ti", "W"]}, "atom 2 is W, a species unknown to the potential, which has Ti, Ni"),
        ({"species": ["Ti", "Xx"]}, "Unknown species 'Xx'"),
        ({"species": ["Ti"]}, "species has shape"),
        ({"positions": [[0, 0], [1, 1]]}, "positions has shape"),
        ({"positions": [[0, 0, 0], [1, np.nan, 1]]}, "NaN or infinity in row 1"),
        ({"cell": np.zeros((3, 3))}, "no volume"),
        ({"cell": 0.3 * np.eye(3)}, "past the limit of 1,000"),
        ({"cell": 1e-10 * np.eye(3)}, "past the limit"),
        ({"cell": np.eye(3), "pbc": "TTF"}, "pbc is"),
        ({"frame_sizes": [1, 2]}, "Make them agree"),
        ({"coefficients": [1.0]}, "coefficients has shape"),
        ({"backend": "triton"}, "auto, taichi, reference"),
    ],
)
def test_bad_input_is_named(arguments, message):
    with pytest.raises(InputError, match=message):
        random_potential().evaluate(**{"positions": [[0, 0, 0], [1, 1, 1]], "species": ["Ti", "Ni"]} | arguments)
