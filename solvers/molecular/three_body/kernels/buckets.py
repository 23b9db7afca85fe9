# mypy: disable-error-code="no-untyped-def, untyped-decorator, no-untyped-call"
"""Neighbours grouped by centre and species, so that triplets come in runs that share one block."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import taichi as ti
import torch
from torch import Tensor

from pliant._errors import InputError
from pliant.solvers.molecular.neighbors import find_neighbors
from pliant.solvers.molecular.three_body.basis import Basis
from pliant.solvers.molecular.three_body.frames import Layout
from pliant.solvers.molecular.three_body.kernels.geometry import END_PAIR, FIRST_PAIR, FRAME, LEGS, SPECIES, Arr, Rows
from pliant.solvers.runtime.arrays import MAX_ELEMENTS, check_memory
from pliant.solvers.runtime.autograd import outlasting_inference
from pliant.solvers.runtime.device import runtime
from pliant.solvers.runtime.launch import guarded

MAX_LEGS_AN_ATOM = 1000  # dense matter has under 100; the work grows with the square
_MAX_PAIRS = MAX_ELEMENTS // 4
_MAX_LEGS = MAX_ELEMENTS // 13
_MARGIN = 1e-3  # Å; wider than the rounding of a float32 distance, so that the kernels alone decide what is in range


@dataclass(frozen=True)
class Buckets:
    """A neighbour list as int32 tables. A *leg* is a neighbour close enough to be part of a triplet.

    A bucket holds the legs of one centre and one species. Triplets are never stored: each is two legs of one centre.
    Both tables end in one spare row, because Taichi takes no empty array.
    """

    atoms: Tensor  # (N, 5 + S): see the column names in geometry.py
    pairs: Tensor  # (P + 1, 4): the neighbour, and its shift in whole cells; ordered pairs, grouped by centre
    legs: Tensor  # (Q + 1, 2): the row in `pairs`; the leg that points the other way, or the spare row

    def to(self, device: torch.device) -> "Buckets":
        if self.atoms.device == device:
            return self
        return Buckets(self.atoms.to(device), self.pairs.to(device), self.legs.to(device))

    @cached_property
    @outlasting_inference
    def frame(self) -> Tensor:
        """Each atom's frame, (N,) int64."""
        return self.atoms[:, FRAME].long()

    @property
    def centre(self) -> Tensor:
        """The atom that each pair starts from, (P,) int64."""
        return torch.repeat_interleave((self.atoms[:, END_PAIR] - self.atoms[:, FIRST_PAIR]).long())


def build_buckets(
    basis: Basis, layout: Layout, positions: Tensor, cells: Tensor, backend: str, skin: float = 0.0
) -> Buckets:
    """Searches and groups the neighbours. With a `skin` [Å] they hold until an atom has moved half of it.

    A list with a skin is sorted, so that sums do not depend on when it was built.
    """
    reach, device = _MARGIN + skin, runtime().device  # the search runs where Taichi does
    found = find_neighbors(
        positions.to(device), basis.cutoff + reach, cell=cells.cpu(), pbc=layout.pbc, frame_sizes=layout.sizes.tolist()
    )
    n = len(found.j)
    _check_size(n, _MAX_PAIRS, 24, "pairs")
    pairs = torch.zeros((n + 1, 4), dtype=torch.int32, device=device)
    pairs[:n, 0], pairs[:n, 1:] = found.j, found.shift
    vectors = found.vector
    if skin and n:
        order = _lexical_order(found.i, *pairs[:n].T)
        pairs[:n], vectors = pairs[order], vectors[order]
    atoms = torch.zeros((len(layout.species), LEGS + len(basis.elements) + 1), dtype=torch.int32, device=device)
    atoms[:, SPECIES] = torch.from_numpy(layout.species)
    atoms[:, FRAME] = torch.from_numpy(np.repeat(np.arange(len(layout.sizes)), layout.sizes))
    atoms[:, FIRST_PAIR], atoms[:, END_PAIR] = found.start[:-1], found.start[1:]
    if not basis.triplets or not n:
        return Buckets(atoms, pairs, atoms.new_zeros((1, 2))).to(positions.device)
    is_leg = torch.linalg.vector_norm(vectors, dim=1) < basis.leg_cutoff + reach
    group = _group_by_sorting if backend == "reference" else _group_by_kernel
    return Buckets(atoms, pairs, group(atoms, pairs, is_leg, layout)).to(positions.device)


def _check_size(count: int, limit: int, bytes_each: int, what: str) -> None:
    fix = "Evaluate fewer atoms at a time."
    if count >= limit:
        raise InputError(f"These atoms have {count:,} {what}, past the limit of {limit:,}. {fix}")
    check_memory(count * bytes_each, f"A list of {count:,} {what}", fix)


def _lexical_order(*columns: Tensor) -> Tensor:
    """The order that sorts rows by the first column, then by the second, and so on."""
    order = torch.arange(len(columns[0]), device=columns[0].device)
    key, span = torch.zeros_like(order), 1
    for column in reversed(columns):  # as many columns as fit share one sort
        low, high = map(int, column.aminmax())
        if span * (high - low + 1) >= 2**62:
            order, key, span = order[key[order].argsort(stable=True)], torch.zeros_like(key), 1
        key, span = key + span * (column.long() - low), span * (high - low + 1)
    return order[key[order].argsort(stable=True)]


def _allocate(atoms: Tensor, counts: Tensor, layout: Layout) -> Tensor:
    """Writes the bounds of each bucket into `atoms`, from the counts (N, S), and returns room for the legs."""
    each = counts.sum(dim=1)
    if int(each.max()) > MAX_LEGS_AN_ATOM:
        raise InputError(
            f"{layout.place(int(each.argmax()))} has {int(each.max()):,} neighbours within the triplet range, past "
            f"the limit of {MAX_LEGS_AN_ATOM:,}. Check that positions and cells are in Å."
        )
    total = int(each.sum())
    _check_size(total, _MAX_LEGS, 112, "triplet legs")
    atoms[:, LEGS + 1 :] = counts.flatten().cumsum(0).view_as(counts)
    atoms[:, LEGS] = atoms[:, -1] - each
    return atoms.new_full((total + 1, 2), total)


def _group_by_kernel(atoms: Tensor, pairs: Tensor, is_leg: Tensor, layout: Layout) -> Tensor:
    flags, counts = is_leg.view(torch.uint8), torch.zeros_like(atoms[:, LEGS + 1 :]).contiguous()
    _count(atoms, pairs, flags, counts)
    legs = _allocate(atoms, counts, layout)
    _fill(atoms, pairs, flags, counts, legs)
    return legs


def _group_by_sorting(atoms: Tensor, pairs: Tensor, is_leg: Tensor, layout: Layout) -> Tensor:
    n_species, rows = atoms.shape[1] - LEGS - 1, is_leg.nonzero()[:, 0]
    centre = torch.searchsorted(atoms[:, END_PAIR].contiguous(), rows, right=True)
    bucket = centre * n_species + atoms[pairs[rows, 0], SPECIES]
    legs = _allocate(atoms, torch.bincount(bucket, minlength=len(atoms) * n_species).view(-1, n_species), layout)
    if len(rows):
        legs[:-1, 0] = rows = rows[bucket.argsort(stable=True)]
        # Sorted together with their reverses, each leg lands just before the reverse of its opposite.
        ends = torch.column_stack([centre, pairs[rows]])
        both = torch.cat([ends, torch.column_stack([ends[:, 1], ends[:, 0], -ends[:, 2:]])])
        order = _lexical_order(*both.T)
        matched = (both[order[:-1]] == both[order[1:]]).all(dim=1)
        legs[order[:-1][matched], 1] = (order[1:][matched] - len(rows)).int()
    return legs


@guarded
@ti.kernel
def _count(atoms: Arr, pairs: Rows, is_leg: Arr, counts: Arr):
    ti.loop_config(block_dim=128)
    for i in range(atoms.shape[0]):
        for p in range(atoms[i, FIRST_PAIR], atoms[i, END_PAIR]):
            s = atoms[pairs[p][0], SPECIES]
            counts[i, s] = counts[i, s] + is_leg[p]


@guarded
@ti.kernel
def _fill(atoms: Arr, pairs: Rows, is_leg: Arr, counts: Arr, legs: Arr):
    """Deals each leg to its bucket, counting `counts` down to zero, and then finds the opposite of each."""
    ti.loop_config(block_dim=128)
    for i in range(atoms.shape[0]):
        for p in range(atoms[i, FIRST_PAIR], atoms[i, END_PAIR]):
            if is_leg[p]:
                s = atoms[pairs[p][0], SPECIES]
                legs[atoms[i, LEGS + s + 1] - counts[i, s], 0] = p
                counts[i, s] = counts[i, s] - 1
    ti.loop_config(block_dim=128)
    for i in range(atoms.shape[0]):
        column = LEGS + atoms[i, SPECIES]
        for q in range(atoms[i, LEGS], atoms[i, atoms.shape[1] - 1]):
            pair = pairs[legs[q, 0]]
            opposite = ti.Vector([i, -pair[1], -pair[2], -pair[3]])
            for other in range(atoms[pair[0], column], atoms[pair[0], column + 1]):
                if (pairs[legs[other, 0]] == opposite).all():
                    legs[q, 1] = other
                    break
