"""Neighbours grouped by centre and species, so that triplets come in runs that share one block."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor

from pliant._errors import InputError
from pliant._trace import Memory, Scalar, Table, Variable, loop, when
from pliant._trace.maths import every, where
from pliant.solvers.molecular.neighbors import Search
from pliant.solvers.molecular.three_body.basis import Basis
from pliant.solvers.molecular.three_body.frames import Layout
from pliant.solvers.molecular.three_body.kernels.geometry import END_PAIR, FIRST_PAIR, FRAME, LEGS, SPECIES
from pliant.solvers.runtime.arrays import MAX_ELEMENTS, check_memory
from pliant.solvers.runtime.autograd import outlasting_inference
from pliant.solvers.runtime.device import runtime
from pliant.solvers.runtime.launch import each, kernel, rows

MAX_LEGS_AN_ATOM = 1000  # dense matter has under 100; the work grows with the square
_MAX_PAIRS = MAX_ELEMENTS // 4
_MAX_LEGS = MAX_ELEMENTS // 13
_MARGIN = 1e-3  # Å; wider than the rounding of a float32 distance, so that the kernels alone decide what is in range


@dataclass(frozen=True)
class Buckets:
    """A neighbour list as int32 tables. A *leg* is a neighbour close enough to be part of a triplet.

    A bucket holds the legs of one centre and one species. Triplets are never stored: each is two legs of one centre.
    Both tables end in one spare row.
    """

    atoms: Tensor  # (N, 5 + S): see the column names in geometry.py
    pairs: Tensor  # (P + 1, 4): the neighbour, and its shift in whole cells; ordered pairs, grouped by centre
    legs: Tensor  # (Q + 1, 2): the row in `pairs`; the leg that points the other way, or the spare row

    def to(self, device: torch.device) -> "Buckets":
        if self.atoms.device == device:
            return self
        return Buckets(self.atoms.to(device), self.pairs.to(device), self.legs.to(device))

    def arguments(self, positions: Tensor, cells: Tensor) -> dict[str, Any]:
        """What a kernel needs for `geometry.Centre`, with the counts `n` of atoms and `n_legs`."""
        (n, columns), n_legs = self.atoms.shape, self.legs.shape[0] - 1
        tables = {"atoms": self.atoms, "pairs": self.pairs, "legs": self.legs, "n_species": columns - LEGS - 1}
        return {"x": positions.contiguous(), "cells": cells.contiguous(), "n": n, "n_legs": n_legs, **tables}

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
    found = Search(positions.to(device), basis.cutoff + reach, cells.cpu(), layout.pbc, layout.sizes.tolist())
    n = found.n_pairs
    _check_size(n, _MAX_PAIRS, 24, "pairs")
    pairs, is_leg = found.packed(basis.leg_cutoff + reach if basis.triplets else 0.0)
    if skin and n:
        order = _lexical_order(torch.repeat_interleave(found.start.diff(), output_size=n), *pairs[:n].T)
        pairs[:n], is_leg = pairs[order], is_leg[order]
    atoms = torch.zeros((len(layout.species), LEGS + len(basis.elements) + 1), dtype=torch.int32, device=device)
    atoms[:, SPECIES] = torch.from_numpy(layout.species)
    atoms[:, FRAME] = torch.from_numpy(np.repeat(np.arange(len(layout.sizes)), layout.sizes))
    atoms[:, FIRST_PAIR], atoms[:, END_PAIR] = found.start[:-1], found.start[1:]
    if not basis.triplets or not n:
        return Buckets(atoms, pairs, atoms.new_zeros((1, 2))).to(positions.device)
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
    counts = atoms.new_zeros(len(atoms), atoms.shape[1] - LEGS - 1)
    given = {"atoms": atoms, "pairs": pairs, "is_leg": is_leg, "counts": counts}
    sizes = {"n": len(atoms), "n_species": counts.shape[1]}
    kernel(_count, torch.float32)(**given, **sizes)
    legs = _allocate(atoms, counts, layout)
    kernel(_fill, torch.float32)(legs=legs, none=len(legs) - 1, **given, **sizes)
    return legs


def _group_by_sorting(atoms: Tensor, pairs: Tensor, is_leg: Tensor, layout: Layout) -> Tensor:
    n_species, chosen = atoms.shape[1] - LEGS - 1, is_leg.nonzero()[:, 0]
    centre = torch.searchsorted(atoms[:, END_PAIR].contiguous(), chosen, right=True)
    bucket = centre * n_species + atoms[pairs[chosen, 0], SPECIES]
    legs = _allocate(atoms, torch.bincount(bucket, minlength=len(atoms) * n_species).view(-1, n_species), layout)
    if len(chosen):
        legs[:-1, 0] = chosen = chosen[bucket.argsort(stable=True)]
        # Sorted together with their reverses, each leg lands just before the reverse of its opposite.
        ends = torch.column_stack([centre, pairs[chosen]])
        both = torch.cat([ends, torch.column_stack([ends[:, 1], ends[:, 0], -ends[:, 2:]])])
        order = _lexical_order(*both.T)
        matched = (both[order[:-1]] == both[order[1:]]).all(dim=1)
        legs[order[:-1][matched], 1] = (order[1:][matched] - len(chosen)).int()
    return legs


def _tables(atoms: Memory, pairs: Memory, counts: Memory, n_species: Scalar, **_: Any) -> tuple[Table, Table, Table]:
    return rows(atoms, LEGS + 1 + n_species), rows(pairs, 4), Table(counts, (0, n_species))


def _count(_: torch.dtype, n: Scalar, is_leg: Memory, **given: Any) -> None:
    for i in each(n):
        atoms, pairs, counts = _tables(**given)
        for p in loop(atoms[i, FIRST_PAIR], atoms[i, END_PAIR]):
            counts[i, atoms[pairs[p, 0], SPECIES]] += is_leg[p]


def _fill(_: torch.dtype, n: Scalar, is_leg: Memory, legs: Memory, none: Scalar, **given: Any) -> None:
    """Deals each leg to its bucket, counting `counts` down to zero, and then finds the opposite of each."""
    table = Table(legs, (0, 2))
    for i in each(n):
        atoms, pairs, counts = _tables(**given)
        for p in loop(atoms[i, FIRST_PAIR], atoms[i, END_PAIR]):
            with when(is_leg[p] != 0):
                species = atoms[pairs[p, 0], SPECIES]
                table[atoms[i, LEGS + species + 1] - counts[i, species], 0] = p
                counts[i, species] -= 1
    for i in each(n):
        atoms, pairs, _counts = _tables(**given)
        column = LEGS + atoms[i, SPECIES]
        for q in loop(atoms[i, LEGS], atoms[i, LEGS + given["n_species"]]):
            j, *shift = pairs[table[q, 0]]
            with when(j >= i):  # one of the two tells both
                opposite = Variable(none)
                for other in loop(atoms[j, column], atoms[j, column + 1]):
                    end, *back = pairs[table[other, 0]]
                    matches = every([end == i, *(a + b == 0 for a, b in zip(shift, back, strict=True))])
                    opposite.set(where(matches, other, opposite.get()))
                with when(opposite.get() != none):
                    table[q, 1], table[opposite.get(), 1] = opposite.get(), q
