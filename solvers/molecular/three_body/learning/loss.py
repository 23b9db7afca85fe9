"""The loss that fits and training share: α |x c - E|² + β |X c - F|² + cᵀ R c."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from pliant._errors import InputError
from pliant.solvers.molecular.three_body.basis import Basis, Block
from pliant.solvers.molecular.three_body.frames import Frames
from pliant.solvers.molecular.three_body.learning.settings import Regularisation
from pliant.solvers.molecular.three_body.splines import Floats

Progress = Callable[[int], object]  # told how much more is done


@dataclass(frozen=True)
class Targets:
    """The energies and forces of a batch as they enter the loss, and the factor on the row of each."""

    energy_factor: Tensor  # (F,) the frame's weight over its atom count
    force_factor: Tensor  # (3 N,) the frame's weight; 0 where no force is known
    energies: Tensor  # (F,)
    forces: Tensor  # (3 N,)

    @classmethod
    def of(cls, frames: Frames, device: torch.device) -> "Targets":
        factor, forces = frames.weights / frames.sizes, frames.forces.ravel()
        weight = np.where(np.isnan(forces), 0, np.repeat(frames.weights, 3 * frames.sizes))
        arrays = factor, weight, factor * frames.energies, weight * np.nan_to_num(forces)
        return cls(*(torch.from_numpy(array).to(device) for array in arrays))

    def rows(self, x: Tensor, X: Tensor) -> list[tuple[Tensor, Tensor]]:
        """The energy rows and the force rows, each with its targets, from the features."""
        return [
            (x * self.energy_factor[:, None], self.energies),
            (X.flatten(0, 1) * self.force_factor[:, None], self.forces),
        ]


def shares(frames: Frames, kappa: float) -> tuple[float, float]:
    """α and β, which weigh each kind of row by its count and by the variance of its targets."""
    targets = Targets.of(frames, torch.device("cpu"))
    energies, forces = targets.energies.numpy(), targets.forces.numpy()[~np.isnan(frames.forces.ravel())]
    if not len(forces):
        return 1.0, 0.0
    if energies.std() <= 1e-14 * np.abs(energies).max():  # equal, but for the rounding of E / N
        return kappa, (1 - kappa) / len(forces)
    return float(kappa / (len(energies) * energies.var())), float((1 - kappa) / (len(forces) * (forces.var() or 1)))


def check_data(basis: Basis, frames: Frames) -> None:
    """Refuses unusable frames before any work is done."""
    frames.require_energies()
    frames.layout(basis)
    if not len(basis.free):
        raise InputError("The trims leave no coefficient to fit. Use more intervals.")
    if not frames.weights.any():
        raise InputError("Every frame has weight 0. Give some a weight above 0.")


def penalty(basis: Basis, weights: Regularisation) -> sparse.csr_matrix:
    """R, (size, size), frozen columns included."""
    parts = [weights.ridge_1b * sparse.identity(len(basis.elements))]
    for block in basis.blocks:
        ridge = weights.ridge_2b if block.is_pair else weights.ridge_3b
        curvature = weights.curvature_2b if block.is_pair else weights.curvature_3b
        if block.span.stop > block.span.start:
            differences = _second_differences(block)
            parts.append(ridge * sparse.identity(differences.shape[0]) + curvature * (differences.T @ differences))
    return sparse.block_diag(parts, format="csr")


def _second_differences(block: Block) -> sparse.csr_matrix:
    """For each kept entry, the sum of (neighbour - entry) over the full array, as a matrix on the block's vector."""
    n, shape = block.span.stop - block.span.start, np.array(block.columns.shape)[:, None]
    columns, first = np.unique(block.columns, return_index=True)  # the first image of an entry is the canonical one
    entry, own = np.array(np.unravel_index(first[columns >= 0], block.columns.shape)), np.arange(n)
    matrix = sparse.csr_matrix((n, n))
    for step in np.concatenate([np.eye(len(shape), dtype=int), -np.eye(len(shape), dtype=int)]):
        beside = entry + step[:, None]
        inside = ((beside >= 0) & (beside < shape)).all(axis=0)
        other = np.where(inside, block.columns[tuple(beside % shape)], -1)
        kept = other >= 0
        ones: Floats = np.ones(kept.sum())
        matrix += sparse.csr_matrix((ones, (own[kept], other[kept] - block.span.start)), (n, n))
        matrix -= sparse.diags(inside.astype(float))
    return matrix
