# mypy: disable-error-code="no-untyped-def, untyped-decorator, no-untyped-call"
"""Energy, force and virial of each atom. One thread owns one atom and uses no atomics, so results repeat exactly."""

import taichi as ti
from torch import Tensor

from pliant.solvers.molecular.three_body.kernels.buckets import Buckets
from pliant.solvers.molecular.three_body.kernels.geometry import (
    END_PAIR,
    FIRST_PAIR,
    FIRST_POLYNOMIAL,
    FRAME,
    LEGS,
    SPECIES,
    Arr,
    Rows,
    Static,
    bond,
    cubic,
    lattice,
    load_axis,
    locate,
    pair_block,
    triplet_block,
)
from pliant.solvers.molecular.three_body.kernels.tables import Polynomials, Tables
from pliant.solvers.runtime.arrays import TAICHI_TYPES
from pliant.solvers.runtime.launch import guarded

# A leg's row of scratch starts with its vector. Whole numbers here are small enough for float32.
_LENGTH, _INTERVAL, _OFFSET = 3, 4, 5  # r_ik, and where it lies on its axis
_CELL, _OFFSET_JK, _INVERSE_JK = 6, 7, 8  # of the triplet in hand that has this leg as ik
_GRADIENT = 9  # of the energy: three entries for the vector, and one for the length


def atom_terms(tables: Tables, splines: Polynomials, buckets: Buckets, positions: Tensor, cells: Tensor) -> Tensor:
    """(N, 10): each atom's energy [eV], force [eV/Å] and virial [eV; xx, yy, zz, yz, xz, xy]."""
    out = positions.new_empty((len(positions), 10))
    if len(positions):
        scratch = positions.new_empty((len(buckets.legs), _GRADIENT + 4))
        _evaluate(
            positions.contiguous(), cells.contiguous(), buckets.atoms, buckets.pairs, buckets.legs,
            tables.blocks, tables.breaks, splines.offsets, splines.cubics, splines.tricubics,
            scratch, out, TAICHI_TYPES[positions.dtype],
        )  # fmt: skip
    return out


@ti.func
def _voigt(a, b):
    return ti.Vector([a[0] * b[0], a[1] * b[1], a[2] * b[2], a[1] * b[2], a[0] * b[2], a[0] * b[1]])


@ti.func
def _tricubic(c, u, v, w):
    """The value and three slopes of a tricubic, by Horner's rule along one axis after another."""
    plane, plane_u = cubic(c[0:16], c[16:32], c[32:48], c[48:64], u)
    line, line_v = cubic(plane[0:4], plane[4:8], plane[8:12], plane[12:16], v)
    line_u, _ = cubic(plane_u[0:4], plane_u[4:8], plane_u[8:12], plane_u[12:16], v)
    value, slope_w = cubic(line[0], line[1], line[2], line[3], w)
    slope_u, _ = cubic(line_u[0], line_u[1], line_u[2], line_u[3], w)
    slope_v, _ = cubic(line_v[0], line_v[1], line_v[2], line_v[3], w)
    return value, slope_u, slope_v, slope_w


@ti.func
def _run(block, first, end, first_other, end_other, blocks: Static, breaks: Static, tricubics: Static, scratch: Static):
    """The energy of the triplets between two buckets of legs. Adds its gradient to each leg's row of `scratch`."""
    energy = scratch[first][_LENGTH] * 0
    axis_ij, axis_ik = load_axis(blocks, breaks, block, 0), load_axis(blocks, breaks, block, 1)
    axis_jk, start = load_axis(blocks, breaks, block, 2), blocks[block][FIRST_POLYNOMIAL]
    for other in range(first_other, end_other):
        scratch[other][_INTERVAL], scratch[other][_OFFSET] = locate(breaks, axis_ik, scratch[other][_LENGTH])
    for q in range(first, end):
        ij = scratch[q]
        l, u = locate(breaks, axis_ij, ij[_LENGTH])
        if l >= 0:
            # Two short loops let the processor overlap the square roots and look-ups of several triplets.
            for other in range(ti.max(q + 1, first_other), end_other):
                r_jk, m = (scratch[other][:3] - ij[:3]).norm(), ti.cast(scratch[other][_INTERVAL], ti.i32)
                n, w = locate(breaks, axis_jk, r_jk)
                cell = start + (l * (axis_ik.last + 1) + m) * (axis_jk.last + 1) + n
                scratch[other][_CELL] = ti.select((m | n) >= 0, cell, -1)
                scratch[other][_OFFSET_JK], scratch[other][_INVERSE_JK] = w, 1 / r_jk
            gradient = ij[_GRADIENT:]
            for other in range(ti.max(q + 1, first_other), end_other):
                ik = scratch[other]
                if ik[_CELL] >= 0:
                    polynomial = tricubics[ti.cast(ik[_CELL], ti.i32)]
                    value, g_ij, g_ik, g_jk = _tricubic(polynomial, u, ik[_OFFSET], ik[_OFFSET_JK])
                    pull = (ik[:3] - ij[:3]) * (g_jk * ik[_INVERSE_JK])
                    energy += value
                    gradient += ti.Vector([-pull[0], -pull[1], -pull[2], g_ij])
                    _set_gradient(scratch, other, ik[_GRADIENT:] + ti.Vector([pull[0], pull[1], pull[2], g_ik]))
            _set_gradient(scratch, q, gradient)
    return energy


@ti.func
def _set_gradient(scratch: Static, q, gradient):
    for k in ti.static(range(4)):
        scratch[q][_GRADIENT + k] = gradient[k]


@guarded
@ti.kernel
def _evaluate(
    x: Rows, cells: Arr, atoms: Arr, pairs: Rows, legs: Arr,
    blocks: Rows, breaks: Arr, offsets: Arr, cubics: Rows, tricubics: Rows,
    scratch: Rows, out: Arr, real: Static,
):  # fmt: skip
    ti.loop_config(block_dim=32)
    for i in range(atoms.shape[0]):
        n_species, centre, origin, cell = offsets.shape[0], atoms[i, SPECIES], x[i], lattice(cells, atoms[i, FRAME])
        energy, force, virial = offsets[centre], ti.Vector.zero(real, 3), ti.Vector.zero(real, 6)
        for p in range(atoms[i, FIRST_PAIR], atoms[i, END_PAIR]):
            d = bond(x, origin, cell, pairs[p])
            r = d.norm()
            block = pair_block(centre, atoms[pairs[p][0], SPECIES], n_species)
            s, u = locate(breaks, load_axis(blocks, breaks, block, 0), r)
            if s >= 0:
                c = cubics[blocks[block][FIRST_POLYNOMIAL] + s]
                value, slope = cubic(c[0], c[1], c[2], c[3], u)
                pull = d * (slope / r)
                energy += value
                force += 2 * pull  # the neighbour's own term pulls as much again
                virial -= _voigt(pull, d)
        for q in range(atoms[i, LEGS], atoms[i, LEGS + n_species]):
            d = bond(x, origin, cell, pairs[legs[q, 0]])
            scratch[q] = ti.Vector([d[0], d[1], d[2], d.norm()] + [0] * _GRADIENT)
        for a in range(n_species):
            if atoms[i, LEGS + a] < atoms[i, LEGS + a + 1]:
                for b in range(a, n_species):
                    energy += _run(
                        triplet_block(centre, a, b, n_species),
                        atoms[i, LEGS + a], atoms[i, LEGS + a + 1], atoms[i, LEGS + b], atoms[i, LEGS + b + 1],
                        blocks, breaks, tricubics, scratch,
                    )  # fmt: skip
        for q in range(atoms[i, LEGS], atoms[i, LEGS + n_species]):
            leg = scratch[q]
            gradient = leg[_GRADIENT:]
            if leg[_LENGTH] > 0:
                gradient[:3] += leg[:3] * (gradient[3] / leg[_LENGTH])
            _set_gradient(scratch, q, gradient)
            virial -= _voigt(gradient, leg)
            force += gradient[:3]
        out[i, 0] = energy
        for k in ti.static(range(6)):
            out[i, 4 + k] = virial[k]
        for k in ti.static(range(3)):
            out[i, 1 + k] = force[k]
    ti.loop_config(block_dim=256)
    for i in range(atoms.shape[0]):  # each atom gathers the reactions to the legs that end on it
        reaction = ti.Vector.zero(real, 4)
        for q in range(atoms[i, LEGS], atoms[i, LEGS + offsets.shape[0]]):
            if legs[q, 1] < legs.shape[0] - 1:
                reaction += scratch[legs[q, 1]][_GRADIENT:]
        for k in ti.static(range(3)):
            out[i, 1 + k] = out[i, 1 + k] - reaction[k]
