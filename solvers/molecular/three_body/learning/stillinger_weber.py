"""Training data that needs no download: silicon, labelled by the potential of Stillinger and Weber (1985)."""

import functools

import numpy as np
import torch

from pliant.solvers.molecular.neighbors import find_neighbors
from pliant.solvers.molecular.three_body.crystals import crystal
from pliant.solvers.molecular.three_body.frames import Frames
from pliant.solvers.molecular.three_body.learning.fitting import fit
from pliant.solvers.molecular.three_body.learning.settings import make_basis
from pliant.solvers.molecular.three_body.potential import Potential
from pliant.solvers.molecular.three_body.splines import Floats
from pliant.solvers.runtime.autograd import outlasting_inference

_EPSILON, _SIGMA = 2.1683, 2.0951  # eV, Å
_A, _B, _RANGE, _LAMBDA, _GAMMA = 7.049556277, 0.6022245584, 1.8, 21.0, 1.2
_SPACING = 5.431  # Å


@outlasting_inference
def energy_and_forces(positions: Floats, cell: Floats) -> tuple[float, Floats]:
    """[eV] and [eV/Å] of a periodic cell."""
    found = find_neighbors(positions, _SIGMA * (_RANGE - 1e-6), cell=cell)
    i, j, d = found.i.cpu().long(), found.j.cpu().long(), found.vector.cpu().requires_grad_()
    with torch.enable_grad():
        r = d.norm(dim=1) / _SIGMA
        fade = 1 / (r - _RANGE)
        a, b = (i[:, None] == i).triu(1).nonzero(as_tuple=True)
        angles = _LAMBDA * (_GAMMA * (fade[a] + fade[b])).exp() * (torch.cosine_similarity(d[a], d[b]) + 1 / 3) ** 2
        energy = _EPSILON * ((_A * (_B / r**4 - 1) * fade.exp()).sum() / 2 + angles.sum())
    pull = torch.autograd.grad(energy, d)[0]
    return float(energy.detach()), pull.new_zeros(positions.shape).index_add(0, i, pull).index_add(0, j, -pull).numpy()


def silicon_frames(count: int, seed: int = 0) -> Frames:
    """Strained diamond cells of 8 atoms, shaken from gently to violently."""
    rng, (sites, cube) = np.random.default_rng(seed), crystal("diamond", _SPACING)
    structures: list[tuple[Floats, Floats, float, Floats]] = []
    while len(structures) < count:
        strain = rng.uniform(0.94, 1.06) * np.eye(3) + rng.normal(0, 0.03, (3, 3))
        positions, cell = sites @ strain + rng.normal(0, rng.uniform(0.02, 0.5), sites.shape), cube @ strain
        if not len(find_neighbors(positions, 1.8, cell=cell).j):  # closer atoms would swamp the loss
            structures.append((positions, cell, *energy_and_forces(positions, cell)))
    x, cells, energies, forces = map(np.array, zip(*structures, strict=True))
    return Frames(
        np.full(8 * count, 14), x.reshape(-1, 3), np.full(count, 8), cells, np.ones((count, 3), dtype=bool),
        energies, forces.reshape(-1, 3), np.ones(count), np.full(count, "generated"),
    )  # fmt: skip


@functools.lru_cache(maxsize=4)
def fitted_silicon(n_frames: int) -> Potential:
    pairs = {"r_min": 1.2, "r_max": 3.8, "intervals": 12}
    triplets = {"r_min": 1.2, "r_max": [3.8, 3.8, 7.6], "intervals": [5, 5, 8]}
    basis = make_basis(["Si"], pairs=pairs, triplets=triplets, leading_trim=0)
    smooth = {"ridge_3b": 1e-8, "curvature_2b": 1e-8, "curvature_3b": 1e-7}
    return fit(basis, silicon_frames(n_frames), regularisation=smooth)
