"""The kernels that visit each B-spline of each term: features for fits, and the adjoint of `atom_terms`.

A *task* is a run of atoms. A GPU gives each atom a task and adds atomically. On a CPU atomics are slow and do not
repeat exactly, so each task there has outputs of its own.
"""

import math
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from pliant._trace import Array, Memory, Scalar, Table, Variable, loop, when
from pliant._trace.maths import array, maximum, sqrt, where, zeros
from pliant.solvers.molecular.three_body.kernels.buckets import Buckets
from pliant.solvers.molecular.three_body.kernels.geometry import FIRST_COLUMN, Axis, Centre, cubic, each_centre
from pliant.solvers.molecular.three_body.kernels.tables import Tables
from pliant.solvers.molecular.three_body.splines import Integers
from pliant.solvers.runtime.device import runtime
from pliant.solvers.runtime.launch import kernel, rows

_PARTIAL_SUMS = 64  # of the gradient in the coefficients


def features(
    tables: Tables, size: int, buckets: Buckets, positions: Tensor, cells: Tensor, sizes: Integers
) -> tuple[Tensor, Tensor]:
    """The derivatives of the energies (F, size) and the forces (N, 3, size) in the coefficients."""
    n, on_gpu = len(positions), positions.is_cuda
    energy, force = positions.new_zeros((len(sizes), size)), positions.new_zeros((n, 3, size))
    tasks = torch.arange(n + 1, device=positions.device) if on_gpu else torch.from_numpy(np.r_[0, sizes.cumsum()])
    given = buckets.arguments(positions, cells) | vars(tables)
    given |= {"tasks": tasks.int(), "n_tasks": len(tasks) - 1}
    kernel(_features, positions.dtype)(energy=energy, force=force, size=size, **given)
    return energy, force


def adjoint(
    tables: Tables,
    coefficients: Tensor,
    buckets: Buckets,
    positions: Tensor,
    cells: Tensor,
    seeds: Tensor,
    with_bonds: bool,
) -> tuple[Tensor, Tensor]:
    """The gradient of `(seeds * atom_terms).sum()` in the coefficients and, if asked, each pair's vector (P, 3)."""
    n, on_gpu = len(positions), positions.is_cuda
    sums = positions.new_zeros((_PARTIAL_SUMS, len(coefficients)))
    bonds = positions.new_zeros((len(buckets.pairs) if with_bonds else 1, 3))
    if n:
        count = n if on_gpu else _PARTIAL_SUMS
        tasks = torch.arange(count + 1, device=positions.device) * n // count
        given = buckets.arguments(positions, cells) | vars(tables)
        given |= {"tasks": tasks.int(), "n_tasks": count}
        given |= {"coefficients": coefficients.contiguous(), "size": len(coefficients), "seeds": seeds.contiguous()}
        kernel(_adjoint, positions.dtype, bool(with_bonds))(sums=sums, bonds=bonds, **given)
    return sums.sum(dim=0), bonds[:-1]


class _Leg:
    """The vector `d` [Å] from atom `tail` to atom `head`, on axis k of a block.

    Attributes:
        first: The first B-spline that is not zero at its length, or -1.
        splines: The values, slopes and curvatures of four, (3, 4).
    """

    def __init__(self, tail: Scalar, head: Scalar, d: Array, block: Scalar, k: int, given: dict[str, Any]) -> None:
        self.tail, self.head, self.d, self.length = tail, head, d, sqrt(d @ d)
        self.direction, self.axis = d * (1 / self.length), Axis(block, k, given)
        self.first, u = self.axis.locate(self.length)
        c = rows(given["pieces"], 4, 4)[self.axis.first + maximum(self.first, 0)]
        self.splines = array([*cubic(c, u), 2 * c[2] + c[3] * (6 * u)])

    def spline(self, index: Scalar) -> Array:
        B = self.splines.T
        return where(index < 2, where(index == 0, B[0], B[1]), where(index == 2, B[2], B[3]))


def _centres(given: dict[str, Any]) -> Iterator[tuple[Scalar, Scalar, Centre]]:
    """A parallel loop that gives each atom with its task."""
    for task in each_centre(given["n_tasks"]):
        for i in loop(given["tasks"][task], given["tasks"][task + 1]):
            yield task, i, Centre(i, given)


def _pairs(i: Scalar, centre: Centre, given: dict[str, Any]) -> Iterator[tuple[Scalar, _Leg, Array]]:
    """A loop over the pairs in range: each with its row, and the columns of its four B-splines."""
    for pair in centre.each_pair():
        j, species, d = centre.bond(pair)
        leg = _Leg(i, j, d, block := centre.pair_block(species), 0, given)
        with when(leg.first >= 0):
            yield pair, leg, array([_columns(block, given)[leg.first + a] for a in range(4)])


def _triplets(i: Scalar, centre: Centre, given: dict[str, Any]) -> Iterator[tuple[Array, Scalar, list[_Leg]]]:
    """A loop over the triplets in range: each with the rows of its two pairs, its block, and the legs ij, ik and jk."""
    for q in centre.each_leg():
        j, a, ij = centre.bond(centre.legs[q, 0])
        for other in loop(q + 1, centre.end_leg):
            k, b, ik = centre.bond(centre.legs[other, 0])
            block, sides = centre.triplet_block(a, b), [(i, j, ij), (i, k, ik), (j, k, ik - ij)]
            legs = [_Leg(*side, block, axis, given) for axis, side in enumerate(sides)]
            with when((legs[0].first | legs[1].first | legs[2].first) >= 0):
                yield array([centre.legs[q, 0], centre.legs[other, 0]]), block, legs


def _products(block: Scalar, legs: list[_Leg], given: dict[str, Any]) -> Iterator[tuple[Scalar, Any]]:
    """A loop over a triplet's free B-splines: each with its column, and its derivative along any of the axes."""
    ij, ik, jk = legs
    for ab in loop(16):
        a, b = ab // 4, ab % 4
        line = ((ij.first + a) * (ik.axis.intervals + 3) + ik.first + b) * (jk.axis.intervals + 3) + jk.first
        U, V = ij.spline(a), ik.spline(b)
        for c in loop(4):
            with when((column := _columns(block, given)[line + c]) >= 0):
                yield column, partial(_derivative, (U, V, jk.spline(c)))


def _derivative(factors: tuple[Array, ...], *axes: int) -> Scalar:
    return math.prod(factor[axes.count(axis)] for axis, factor in enumerate(factors))


def _columns(block: Scalar, given: dict[str, Any]) -> Memory:
    return given["columns"].but(constant=True).at(rows(given["blocks"], 8)[block, FIRST_COLUMN])


def _features(_: torch.dtype, energy: Memory, force: Memory, size: Scalar, **given: Any) -> None:
    energies = Table(energy.but(atomic=runtime().on_gpu), (0, size))
    forces = Table(force.but(atomic=runtime().on_gpu), (0, 3, size))

    def push(atom: Scalar, column: Scalar, vector: Array) -> None:
        for axis in range(3):
            forces.add((atom, axis, column), vector[axis])

    for _task, i, centre in _centres(given):
        energies.add((centre.frame, centre.species), 1.0)
        for _pair, leg, columns in _pairs(i, centre, given):
            for column, (value, slope, _curvature) in zip(columns, leg.splines.T, strict=True):
                energies.add((centre.frame, column), value)
                push(i, column, leg.direction * (2 * slope))  # the neighbour's own term pulls as much again
        for _rows, block, legs in _triplets(i, centre, given):
            for column, spline in _products(block, legs, given):
                g_ij, g_ik, g_jk = (leg.direction * spline(axis) for axis, leg in enumerate(legs))
                energies.add((centre.frame, column), spline())
                push(i, column, g_ij + g_ik)
                push(legs[0].head, column, g_jk - g_ij)
                push(legs[1].head, column, -g_jk - g_ik)


class _Motion:
    """The seeds of force and virial, seen as a velocity of a leg, and the `rate` of its length."""

    def __init__(self, leg: _Leg, seeds: Table, strain: Array) -> None:
        self._leg, self._strain = leg, strain
        self._velocity = seeds[leg.tail][1:4] - seeds[leg.head][1:4] - strain @ leg.d
        self.rate = self._velocity @ leg.direction

    def gradient(self, slope: Scalar, stretch: Scalar) -> Array:
        """In the leg, of a seeded term that has this slope in its length, and the gradient `stretch` at fixed rates."""
        e = self._leg.direction
        return e * stretch + ((self._velocity - e * self.rate) / self._leg.length - self._strain @ e) * slope


def _adjoint(_: torch.dtype, with_bonds: bool, sums: Memory, bonds: Memory, size: Scalar, **given: Any) -> None:
    """A seeded term is weight * V + Σ rate * ∂V/∂r over its legs; this differentiates that."""
    seeds, coefficients, pushes = rows(given["seeds"], 10), rows(given["coefficients"]), Table(bonds, (0, 3))
    for task, i, centre in _centres(given):
        own = sums.but(atomic=runtime().on_gpu).at(task % _PARTIAL_SUMS * size)
        weight, (xx, yy, zz), (yz, xz, xy) = seeds[i, 0], seeds[i][4:7], seeds[i][7:] / 2
        strain = array([[xx, xy, xz], [xy, yy, yz], [xz, yz, zz]])
        own.add(centre.species, weight)
        for pair, leg, columns in _pairs(i, centre, given):
            motion = _Motion(leg, seeds, strain)
            for column, (value, slope, _curvature) in zip(columns, leg.splines.T, strict=True):
                own.add(column, weight * value + motion.rate * slope)
            if with_bonds:
                _value, slope, curvature = leg.splines @ array([coefficients[column] for column in columns])
                pushes.add(pair, motion.gradient(slope, weight * slope + motion.rate * curvature))
        for pairs, block, legs in _triplets(i, centre, given):
            motions = [_Motion(leg, seeds, strain) for leg in legs]
            rates, totals = array([motion.rate for motion in motions]), Variable(zeros(2, 3), differentiable=False)
            for column, spline in _products(block, legs, given):
                slopes = array([spline(axis) for axis in range(3)])
                hessian = array([[spline(a, b) for b in range(3)] for a in range(3)])
                own.add(column, weight * spline() + rates @ slopes)
                totals.add(array([slopes, hessian @ rates]) * coefficients[column])
            if with_bonds:
                g_ij, g_ik, g_jk = (
                    motion.gradient(slope, weight * slope + curvature)
                    for motion, (slope, curvature) in zip(motions, totals.get().T, strict=True)
                )
                pushes.add(pairs[0], g_ij - g_jk)
                pushes.add(pairs[1], g_ik + g_jk)
