"""The reference backend: the definition of the potential in plain, differentiable torch. Slow, and easy to check."""

import functools
import operator
from collections.abc import Iterator
from dataclasses import dataclass

import torch
from torch import Tensor

from pliant.solvers.molecular.three_body.basis import Basis, Block
from pliant.solvers.molecular.three_body.kernels.buckets import Buckets
from pliant.solvers.molecular.three_body.kernels.geometry import LEGS, SPECIES
from pliant.solvers.molecular.three_body.splines import Axis

_ENTRIES_AT_ONCE = 2**22


@dataclass(frozen=True)
class _Leg:
    """One side of T terms: the vector from atom `tail` to an image of atom `head`."""

    tail: Tensor
    head: Tensor
    vector: Tensor

    def __getitem__(self, rows: Tensor | slice) -> "_Leg":
        return _Leg(self.tail[rows], self.head[rows], self.vector[rows])

    @property
    def length(self) -> Tensor:
        length: Tensor = torch.linalg.vector_norm(self.vector, dim=1)
        return length


def atom_terms(basis: Basis, coefficients: Tensor, buckets: Buckets, positions: Tensor, cells: Tensor) -> Tensor:
    """(N, 10): each atom's energy [eV], force [eV/Å] and virial [eV; xx, yy, zz, yz, xz, xy]."""
    energy = coefficients[buckets.atoms[:, SPECIES].long()]
    force, virial = positions * 0, positions.new_zeros((len(positions), 6))
    for legs, columns, values, slopes in _terms(basis, buckets, positions, cells):
        centre = legs[0].tail
        energy = energy.index_add(0, centre, values @ coefficients[columns])
        for leg, slope in zip(legs, slopes, strict=True):
            pull = leg.vector * (slope @ coefficients[columns] / leg.length)[:, None]
            force = force.index_add(0, leg.tail, pull).index_add(0, leg.head, -pull)
            virial = virial.index_add(0, centre, -pull[:, [0, 1, 2, 1, 0, 0]] * leg.vector[:, [0, 1, 2, 2, 2, 1]])
    return torch.column_stack([energy, force, virial])


def features(basis: Basis, buckets: Buckets, positions: Tensor, cells: Tensor) -> tuple[Tensor, Tensor]:
    """The derivatives of the energies (F, size) and the forces (N, 3, size) in the coefficients."""
    n = len(positions)
    energy = torch.nn.functional.one_hot(buckets.atoms[:, SPECIES].long(), basis.size).to(positions.dtype)
    force = positions.new_zeros((n, 3, basis.size))
    for legs, columns, values, slopes in _terms(basis, buckets, positions, cells):
        energy.index_add_(1, columns, values.new_zeros((n, len(columns))).index_add_(0, legs[0].tail, values))
        entries = values.new_zeros((n, 3, len(columns)))
        for leg, slope in zip(legs, slopes, strict=True):
            pull = (leg.vector / leg.length[:, None])[:, :, None] * slope[:, None, :]
            entries.index_add_(0, leg.tail, pull).index_add_(0, leg.head, pull, alpha=-1)
        force.index_add_(2, columns, entries)
    return energy.new_zeros((len(cells), basis.size)).index_add_(0, buckets.frame, energy), force


def _terms(
    basis: Basis, buckets: Buckets, positions: Tensor, cells: Tensor
) -> Iterator[tuple[list[_Leg], Tensor, Tensor, list[Tensor]]]:
    """Runs of T terms of one block: their legs, the block's Q columns, and values and slopes by leg, each (T, Q)."""
    tail, head, shift = buckets.centre, buckets.pairs[:-1, 0].long(), buckets.pairs[:-1, 1:].to(positions.dtype)
    offset = (shift[:, :, None] * cells[buckets.frame[tail]]).sum(dim=1)
    bonds = _Leg(tail, head, positions[head] - positions[tail] + offset)
    for block in basis.blocks:
        legs = _pairs(block, buckets, bonds) if block.is_pair else _triplets(block, buckets, bonds)
        inside = [(a.r_min < leg.length) & (leg.length < a.r_max) for a, leg in zip(block.axes, legs, strict=True)]
        table = torch.from_numpy(block.columns).to(positions.device)
        entries = (table >= 0).nonzero(as_tuple=True)
        rows = functools.reduce(operator.and_, inside).nonzero()[:, 0]
        for part in torch.split(rows, _ENTRIES_AT_ONCE // (len(entries[0]) + 256)):
            run = [leg[part] for leg in legs]
            splines = [_splines(a, leg.length)[:, :, e] for a, leg, e in zip(block.axes, run, entries, strict=True)]
            # Product d takes the slope on axis d and the values on the others; there is no axis -1.
            products = [
                functools.reduce(operator.mul, (s[int(k == d)] for k, s in enumerate(splines)))
                for d in range(-1, len(run))
            ]
            yield run, table[entries], products[0], products[1:]


def _pairs(block: Block, buckets: Buckets, bonds: _Leg) -> list[_Leg]:
    a, b = buckets.atoms[bonds.tail, SPECIES], buckets.atoms[bonds.head, SPECIES]
    return [bonds[(a.minimum(b) == block.species[0]) & (a.maximum(b) == block.species[1])]]


def _triplets(block: Block, buckets: Buckets, bonds: _Leg) -> list[_Leg]:
    centre, a, b = block.species
    bounds = buckets.atoms[buckets.atoms[:, SPECIES] == centre, LEGS:].long()
    width = bounds[:, b + 1] - bounds[:, b]
    counts = (bounds[:, a + 1] - bounds[:, a]) * width
    owner = torch.repeat_interleave(counts)
    rank = torch.arange(len(owner), device=owner.device) - (counts.cumsum(0) - counts)[owner]
    first, second = bounds[owner, a] + rank // width[owner], bounds[owner, b] + rank % width[owner]
    once = first < second
    ij, ik = (bonds[buckets.legs[leg[once], 0].long()] for leg in (first, second))
    return [ij, ik, _Leg(ij.head, ik.head, ik.vector - ij.vector)]


def _splines(axis: Axis, r: Tensor) -> Tensor:
    """Values and slopes of all the axis's B-splines, (2, T, K), by the Cox-de Boor recursion."""
    t, r = r.new_tensor(axis.knots), r[:, None]
    values = ((t[:-1] <= r) & (r < t[1:])).to(r.dtype)
    for degree in (1, 2, 3):
        width = t[degree:] - t[:-degree]
        u = values * torch.where(width > 0, 1 / width, 0)
        values = (r - t[: -degree - 1]) * u[:, :-1] + (t[degree + 1 :] - r) * u[:, 1:]
    return torch.stack([values, 3 * (u[:, :-1] - u[:, 1:])])
