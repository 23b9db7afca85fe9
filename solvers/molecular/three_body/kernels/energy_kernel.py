"""Energy, force and virial of each atom. One thread owns one atom and uses no atomics, so results repeat exactly."""

from typing import Any

import torch
from torch import Tensor

from pliant._trace import Array, Memory, Scalar, Table, Variable, loop, when
from pliant._trace.maths import array, maximum, side_by_side, sqrt, to_int, where, zeros
from pliant.solvers.molecular.three_body.kernels.buckets import Buckets
from pliant.solvers.molecular.three_body.kernels.geometry import (
    FIRST_POLYNOMIAL,
    Axis,
    Centre,
    cubic,
    each_centre,
)
from pliant.solvers.molecular.three_body.kernels.tables import Polynomials, Tables
from pliant.solvers.runtime.device import runtime
from pliant.solvers.runtime.launch import each, kernel, rows

# A leg's row of scratch starts with its vector. Whole numbers here are small enough for float32.
_LENGTH, _INTERVAL, _OFFSET = 3, 4, 5  # r_ik, and where it lies on its axis
_CELL, _OFFSET_JK, _INVERSE_JK = 6, 7, 8  # of the triplet in hand that has this leg as ik
_GRADIENT = 9  # of the energy: three entries for the vector, and one for the length
_ROW = _GRADIENT + 4


def atom_terms(tables: Tables, splines: Polynomials, buckets: Buckets, positions: Tensor, cells: Tensor) -> Tensor:
    """(N, 10): each atom's energy [eV], force [eV/Å] and virial [eV; xx, yy, zz, yz, xz, xy]."""
    out = positions.new_empty((len(positions), 10))
    if len(positions):
        given = buckets.arguments(positions, cells) | {"blocks": tables.blocks, "breaks": tables.breaks}
        kernel(_evaluate, positions.dtype)(
            out=out, scratch=positions.new_empty(len(buckets.legs), _ROW), **vars(splines), **given
        )
    return out


def _evaluate(_: torch.dtype, out: Memory, scratch: Memory, **given: Any) -> None:
    terms, legs, gradients = Table(out, (0, 10)), Table(scratch, (0, _ROW)), _gradients(scratch)
    for i in each_centre(given["n"]):
        centre = Centre(i, given)
        total = Variable(array([given["offsets"][centre.species], *zeros(9)]), differentiable=False)
        for pair in centre.each_pair():
            _add_pair(total, centre, pair, given)
        for q in centre.each_leg():
            d = centre.bond(centre.legs[q, 0])[2]
            Table(scratch, (0, 4), row=_ROW)[q], gradients[q] = array([*d, sqrt(d @ d)]), 0.0
        for a in loop(centre.n_species):
            with when(centre.first_leg(a) < centre.first_leg(a + 1)):
                for b in loop(a, centre.n_species):
                    total.add(array([_triplets(centre, a, b, scratch, given), *zeros(9)]))
        for q in centre.each_leg():
            d, length, gradient = legs[q][:3], legs[q, _LENGTH], gradients[q]
            pull = gradient[:3] + d * where(length > 0, gradient[3] / where(length > 0, length, 1.0), 0.0)
            Table(scratch.at(_GRADIENT), (0, 3), row=_ROW)[q] = pull
            total.add(array([0.0, *pull, *-_voigt(pull, d)]))
        terms[i] = total.get()

    for i in each(given["n"]):  # each atom gathers the reactions to the legs that end on it
        centre, reaction = Centre(i, given), Variable(zeros(3), differentiable=False)
        for q in centre.each_leg():
            with when(centre.legs[q, 1] < given["n_legs"]):
                reaction.add(gradients[centre.legs[q, 1]][:3])
        Table(out.at(1), (0, 3), row=10).add(i, -reaction.get())


def _gradients(scratch: Memory) -> Table:
    return Table(scratch.at(_GRADIENT), (0, 4), row=_ROW)


def _add_pair(total: Variable, centre: Centre, pair: Scalar, given: dict[str, Any]) -> None:
    _, species, d = centre.bond(pair)
    r, block = sqrt(d @ d), centre.pair_block(species)
    s, u = Axis(block, 0, given).locate(r)
    with when(s >= 0):
        value, slope = cubic(rows(given["cubics"], 4)[rows(given["blocks"], 8)[block, FIRST_POLYNOMIAL] + s], u)
        pull = d * (slope / r)
        total.add(array([value, *(2 * pull), *-_voigt(pull, d)]))  # the neighbour's own term pulls as much again


def _triplets(centre: Centre, a: Scalar, b: Scalar, scratch: Memory, given: dict[str, Any]) -> Scalar:
    """The energy of the triplets between the legs of two species. Adds its gradient to each leg's row of `scratch`."""
    legs, gradients, energy = Table(scratch, (0, _ROW)), _gradients(scratch), Variable(0.0, differentiable=False)
    block, first_other, end_other = centre.triplet_block(a, b), centre.first_leg(b), centre.first_leg(b + 1)
    axis_ij, axis_ik, axis_jk = (Axis(block, k, given) for k in range(3))
    start = rows(given["blocks"], 8)[block, FIRST_POLYNOMIAL]
    for other in loop(first_other, end_other):
        legs[other, _INTERVAL], legs[other, _OFFSET] = axis_ik.locate(legs[other, _LENGTH])
    for q in loop(centre.first_leg(a), centre.first_leg(a + 1)):
        ij, (l, u) = legs[q][:3], axis_ij.locate(legs[q, _LENGTH])
        with when(l >= 0):
            # Two short loops let the processor overlap the square roots and look-ups of several triplets.
            for other in loop(maximum(q + 1, first_other), end_other):
                jk, m = legs[other][:3] - ij, to_int(legs[other, _INTERVAL])
                n, w = axis_jk.locate(r_jk := sqrt(jk @ jk))
                cell = start + (l * axis_ik.intervals + m) * axis_jk.intervals + n
                legs[other, _CELL] = where((m | n) >= 0, cell, -1)
                legs[other, _OFFSET_JK], legs[other, _INVERSE_JK] = w, 1 / r_jk
            gradient = Variable(gradients[q], differentiable=False)
            for other in loop(maximum(q + 1, first_other), end_other):
                with when((cell := to_int(legs[other, _CELL])) >= 0):
                    ik, polynomial = legs[other], rows(given["tricubics"], 4, 4, 4)[cell]
                    value, g_ij, g_ik, g_jk = _tricubic(polynomial, u, ik[_OFFSET], ik[_OFFSET_JK])
                    pull = (ik[:3] - ij) * (g_jk * ik[_INVERSE_JK])
                    energy.add(value)
                    gradient.add(array([*-pull, g_ij]))
                    gradients.add(other, array([*pull, g_ik]))
            gradients[q] = gradient.get()
    return energy.get()


def _tricubic(c: Array, u: Scalar, v: Scalar, w: Scalar) -> tuple[Scalar, ...]:
    """The value and three slopes of a tricubic (4, 4, 4), by Horner's rule along one axis after another."""
    plane, plane_u = cubic(c, u)
    lines = *cubic(plane, v), cubic(plane_u, v)[0]
    line, line_v, line_u = lines if runtime().on_gpu else map(side_by_side, lines)
    value, slope_w = cubic(line, w)
    return value, cubic(line_u, w)[0], cubic(line_v, w)[0], slope_w


def _voigt(a: Array, b: Array) -> Array:
    return a[[0, 1, 2, 1, 0, 0]] * b[[0, 1, 2, 2, 2, 1]]
