"""Seeded potentials and structures that the three-body tests share."""

import functools
from dataclasses import replace
from pathlib import Path

import numpy as np

from pliant.solvers.molecular import three_body

FIXTURES = Path(__file__).parent / "fixtures"
TUNGSTEN = {
    "pairs": {"r_min": 0.001, "r_max": 5.5, "intervals": 15},
    "triplets": {"r_min": 1.5, "r_max": [3.5, 3.5, 7.0], "intervals": [6, 6, 12]},
}
SMALL = {
    "pairs": {"r_min": 1.0, "r_max": 4.0, "intervals": 4},
    "triplets": {"r_min": 1.0, "r_max": [3.2, 3.2, 6.4], "intervals": [2, 2, 3]},
    "leading_trim": 0,
}
MILD = dict.fromkeys(["ridge_1b", "ridge_2b", "ridge_3b", "curvature_2b", "curvature_3b"], 1e-5)


def random_potential(elements=("Ni", "Ti"), seed=0, **settings):
    basis = three_body.make_basis(elements, **SMALL | settings)
    coefficients = np.zeros(basis.size)
    coefficients[basis.free] = np.random.default_rng(seed).normal(size=len(basis.free))
    return three_body.Potential(basis, coefficients)


def random_frames(numbers=(22, 28), seed=0, count=6):
    """Triclinic cells of 1 to 7 atoms, mostly thinner than the cutoff, with every mix of periodic directions."""
    rng = np.random.default_rng(seed)
    sizes = rng.integers(1, 8, count)
    cells = 2.6 * np.cbrt(sizes)[:, None, None] * (np.eye(3) + rng.uniform(-0.15, 0.15, (count, 3, 3)))
    positions = np.concatenate([rng.uniform(0, 1, (n, 3)) @ cell for n, cell in zip(sizes, cells, strict=True)])
    pbc = (rng.uniform(size=(count, 3)) < 0.5) | (np.arange(count) % 2 == 0)[:, None]
    unknown = np.full(count, np.nan), positions * np.nan
    groups = np.where(pbc.all(axis=1), "bulk", "open")
    species = rng.choice(numbers, sizes.sum())
    return three_body.Frames(species, positions, sizes, cells, pbc, *unknown, np.ones(count), groups)


@functools.cache
def labelled_frames(seed=0, count=40, noise=0.05):
    """Random frames with the energies and forces of `random_potential()`, plus noise."""
    frames, rng = random_frames(seed=seed, count=count), np.random.default_rng(seed)
    exact = three_body.predict(random_potential(), frames)
    energies, forces = (a + noise * rng.normal(size=a.shape) for a in (exact.energies, exact.forces))
    return replace(frames, energies=energies, forces=forces)


def evaluate(potential, frames, positions=None, cells=None, **options):
    positions = frames.positions if positions is None else positions
    cells = frames.cells if cells is None else cells
    return potential.evaluate(positions, frames.numbers, cells, pbc=frames.pbc, frame_sizes=frames.sizes, **options)


def bcc(repeats, spacing):
    corners = np.indices((repeats,) * 3).reshape(3, -1).T
    return spacing * np.concatenate([corners, corners + 0.5]), spacing * repeats * np.eye(3)
