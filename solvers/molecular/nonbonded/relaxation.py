"""Pushes overlapping atoms apart while holding the starting geometry."""

import numpy as np
import torch
from torch import Tensor

from pliant._errors import InputError
from pliant.solvers.molecular.nonbonded.chemistry import within_bonds
from pliant.solvers.molecular.nonbonded.restraints import Restraints
from pliant.solvers.runtime.arrays import as_integers, as_real
from pliant.solvers.runtime.autograd import outlasting_inference

_DISTANCE_SIGMAS = (0.02, 0.04, 0.15)  # [Å] across one, two and three bonds: lengths, angles and torsions
_ROUND = 25  # optimiser steps between checks of the pair list


@outlasting_inference
def relax(restraints: Restraints, *, steps: int = 300, sigma: float = 0.15, tether: float = 1.0) -> Restraints:
    """Minimises the repulsion with L-BFGS. Returns restraints rebuilt at the result, which is their `xyz`.

    Args:
        steps: The most optimiser steps to take.
        sigma: The repulsion's width [Å], and about the overlap that remains.
        tether: The width [Å] of the restraint that holds each atom where it started.
    """
    if steps < 1 or not tether > 0:
        raise InputError(f"steps is {steps} and tether is {tether}. Give both above 0.")
    start = as_real(restraints.xyz, "xyz")
    i, j, stiffness = _held_distances(restraints)
    lengths = (start[i] - start[j]).norm(dim=1)
    nudge = np.random.default_rng(0).normal(scale=1e-4, size=start.shape)  # coincident atoms feel no force
    xyz = (start + as_real(nudge, "nudge")).requires_grad_()

    def loss() -> Tensor:
        xyz.grad = None
        strain = (
            stiffness @ ((xyz[i] - xyz[j]).norm(dim=1) - lengths).square() + ((xyz - start) / tether).square().sum()
        )
        total: Tensor = restraints.contacts.repulsion(xyz, sigma=sigma) + strain / 2
        total.backward()
        return total.detach()

    optimiser = torch.optim.LBFGS([xyz], history_size=20, line_search_fn="strong_wolfe")
    for done in range(0, steps, _ROUND):
        optimiser.param_groups[0].update(max_iter=min(_ROUND, steps - done), max_eval=3 * _ROUND)
        optimiser.step(loss)
        if restraints.needs_rebuild(xyz):
            restraints = restraints.rebuilt(xyz)
    return restraints.rebuilt(xyz)


def _held_distances(restraints: Restraints) -> tuple[Tensor, Tensor, Tensor]:
    """Atoms up to three bonds apart, and 1 / sigma² for the shortest path between them."""
    shells = [within_bonds(restraints.bonds, len(restraints.xyz), steps) for steps in (1, 2, 3)]
    sigmas = np.repeat(_DISTANCE_SIGMAS, [len(shell) for shell in shells])
    pairs, first = np.unique(np.concatenate(shells), axis=0, return_index=True)
    real = restraints.atoms.coexist(*pairs.T)
    held = as_integers(pairs[real], "pairs")
    return held[:, 0], held[:, 1], as_real(sigmas[first[real]] ** -2, "stiffness")
