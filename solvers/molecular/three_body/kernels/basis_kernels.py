# mypy: disable-error-code="no-untyped-def, untyped-decorator, no-untyped-call"
"""The kernels that visit each B-spline of each term: features for fits, and the adjoint of `atom_terms`.

A *task* is a run of atoms. A GPU gives each atom a task and adds atomically. On a CPU atomics are slow and do not
repeat exactly, so each task there has outputs of its own.
"""

import numpy as np
import taichi as ti
import torch
from torch import Tensor

from pliant.solvers.molecular.three_body.kernels.buckets import Buckets
from pliant.solvers.molecular.three_body.kernels.geometry import (
    END_PAIR,
    FIRST_COLUMN,
    FIRST_PAIR,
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
from pliant.solvers.molecular.three_body.kernels.tables import Tables
from pliant.solvers.molecular.three_body.splines import Integers
from pliant.solvers.runtime.arrays import TAICHI_TYPES
from pliant.solvers.runtime.launch import guarded

_PARTIAL_SUMS = 64  # of the gradient in the coefficients


def features(
    tables: Tables, size: int, buckets: Buckets, positions: Tensor, cells: Tensor, sizes: Integers
) -> tuple[Tensor, Tensor]:
    """The derivatives of the energies (F, size) and the forces (N, 3, size) in the coefficients."""
    n, on_gpu = len(positions), positions.is_cuda
    energy, force = positions.new_zeros((len(sizes), size)), positions.new_zeros((n, 3, size))
    tasks = torch.arange(n + 1, device=positions.device) if on_gpu else torch.from_numpy(np.r_[0, sizes.cumsum()])
    _features(
        positions.contiguous(), cells.contiguous(), buckets.atoms, buckets.pairs, buckets.legs,
        tables.blocks, tables.breaks, tables.pieces, tables.columns, tasks.int(), energy, force, on_gpu,
    )  # fmt: skip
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
        _adjoint(
            positions.contiguous(), cells.contiguous(), buckets.atoms, buckets.pairs, buckets.legs,
            tables.blocks, tables.breaks, tables.pieces, tables.columns, tasks.int(),
            coefficients.contiguous(), seeds.contiguous(), sums, bonds, with_bonds, on_gpu,
            TAICHI_TYPES[positions.dtype],
        )  # fmt: skip
    return sums.sum(dim=0), bonds[:-1]


@ti.func
def _add(array: Static, index, value, atomic: Static):
    if ti.static(atomic):
        array[index] += value
    else:
        array[index] = array[index] + value


@ti.func
def _splines(blocks: Static, breaks: Static, pieces: Static, block, k: Static, r):
    """The first B-spline of axis k that is not zero at r, or -1. Then values, slopes and curvatures of four, (3, 4)."""
    axis = load_axis(blocks, breaks, block, k)
    s, u = locate(breaks, axis, r)
    c = pieces[axis.first + ti.max(s, 0)]
    value, slope = cubic(c[0:4], c[4:8], c[8:12], c[12:16], u)
    return s, ti.Matrix.rows([value, slope, 2 * c[8:12] + 6 * u * c[12:16]])


@ti.func
def _column(blocks: Static, columns: Static, block, l, m, n):
    return columns[blocks[block][FIRST_COLUMN] + (l * (blocks[block][1] + 3) + m) * (blocks[block][2] + 3) + n]


@guarded
@ti.kernel
def _features(
    x: Rows, cells: Arr, atoms: Arr, pairs: Rows, legs: Arr,
    blocks: Rows, breaks: Arr, pieces: Rows, columns: Arr, tasks: Arr, energy: Arr, force: Arr, atomic: Static,
):  # fmt: skip
    ti.loop_config(block_dim=32 if atomic else 1)
    for task in range(tasks.shape[0] - 1):
        for i in range(tasks[task], tasks[task + 1]):
            n_species, centre, frame = atoms.shape[1] - LEGS - 1, atoms[i, SPECIES], atoms[i, FRAME]
            origin, cell = x[i], lattice(cells, frame)
            _add(energy, ti.Vector([frame, centre]), 1, atomic)
            for p in range(atoms[i, FIRST_PAIR], atoms[i, END_PAIR]):
                d = bond(x, origin, cell, pairs[p])
                block = pair_block(centre, atoms[pairs[p][0], SPECIES], n_species)
                s, B = _splines(blocks, breaks, pieces, block, 0, d.norm())
                if s >= 0:
                    both_ways = d * (2 / d.norm())  # the neighbour's own term pulls as much again
                    for a in range(4):
                        column = columns[blocks[block][FIRST_COLUMN] + s + a]
                        _add(energy, ti.Vector([frame, column]), B[0, a], atomic)
                        for w in ti.static(range(3)):
                            _add(force, ti.Vector([i, w, column]), B[1, a] * both_ways[w], atomic)
            for q in range(atoms[i, LEGS], atoms[i, LEGS + n_species]):
                j, ij = pairs[legs[q, 0]][0], bond(x, origin, cell, pairs[legs[q, 0]])
                for other in range(q + 1, atoms[i, LEGS + n_species]):
                    k, ik = pairs[legs[other, 0]][0], bond(x, origin, cell, pairs[legs[other, 0]])
                    block = triplet_block(centre, atoms[j, SPECIES], atoms[k, SPECIES], n_species)
                    l, U = _splines(blocks, breaks, pieces, block, 0, ij.norm())
                    m, V = _splines(blocks, breaks, pieces, block, 1, ik.norm())
                    n, W = _splines(blocks, breaks, pieces, block, 2, (ik - ij).norm())
                    if (l | m | n) >= 0:
                        e_ij, e_ik, e_jk = ij.normalized(), ik.normalized(), (ik - ij).normalized()
                        for ab in range(16):
                            a, b = ab >> 2, ab & 3
                            for c in range(4):
                                column = _column(blocks, columns, block, l + a, m + b, n + c)
                                if column >= 0:
                                    g_ij, g_ik = U[1, a] * V[0, b] * W[0, c] * e_ij, U[0, a] * V[1, b] * W[0, c] * e_ik
                                    g_jk = U[0, a] * V[0, b] * W[1, c] * e_jk
                                    _add(energy, ti.Vector([frame, column]), U[0, a] * V[0, b] * W[0, c], atomic)
                                    for w in ti.static(range(3)):
                                        _add(force, ti.Vector([i, w, column]), g_ij[w] + g_ik[w], atomic)
                                        _add(force, ti.Vector([j, w, column]), g_jk[w] - g_ij[w], atomic)
                                        _add(force, ti.Vector([k, w, column]), -g_jk[w] - g_ik[w], atomic)


@ti.func
def _motion(seeds: Static, p, q, strain, d):
    """The seeds of force and virial, seen as a velocity of the leg d from p to q. Also the rate of its length."""
    velocity = ti.Vector([seeds[p, 1 + w] - seeds[q, 1 + w] for w in range(3)]) - strain @ d
    return velocity, velocity.dot(d) / d.norm()


@ti.func
def _leg_gradient(d, velocity, strain, slope, stretch):
    """The gradient in d of a seeded term, which has this slope in |d|, and the gradient `stretch` at fixed rates."""
    e = d.normalized()
    return stretch * e + slope * ((velocity - velocity.dot(e) * e) / d.norm() - strain @ e)


@ti.func
def _push(bonds: Static, p, value):
    for w in ti.static(range(3)):
        bonds[p, w] = bonds[p, w] + value[w]


@guarded
@ti.kernel
def _adjoint(
    x: Rows, cells: Arr, atoms: Arr, pairs: Rows, legs: Arr,
    blocks: Rows, breaks: Arr, pieces: Rows, columns: Arr, tasks: Arr,
    coefficients: Arr, seeds: Arr, sums: Arr, bonds: Arr, with_bonds: int, atomic: Static, real: Static,
):  # fmt: skip
    """A seeded term is weight * V + Σ rate * ∂V/∂r over its legs; this differentiates that."""
    ti.loop_config(block_dim=32 if atomic else 1)
    for task in range(tasks.shape[0] - 1):
        for i in range(tasks[task], tasks[task + 1]):
            n_species, centre, row = atoms.shape[1] - LEGS - 1, atoms[i, SPECIES], task % _PARTIAL_SUMS
            origin, cell, weight = x[i], lattice(cells, atoms[i, FRAME]), seeds[i, 0]
            yz, xz, xy = seeds[i, 7] / 2, seeds[i, 8] / 2, seeds[i, 9] / 2
            strain = ti.Matrix([[seeds[i, 4], xy, xz], [xy, seeds[i, 5], yz], [xz, yz, seeds[i, 6]]])
            _add(sums, ti.Vector([row, centre]), weight, atomic)
            for p in range(atoms[i, FIRST_PAIR], atoms[i, END_PAIR]):
                j, d = pairs[p][0], bond(x, origin, cell, pairs[p])
                block = pair_block(centre, atoms[j, SPECIES], n_species)
                s, B = _splines(blocks, breaks, pieces, block, 0, d.norm())
                if s >= 0:
                    velocity, rate = _motion(seeds, i, j, strain, d)
                    term = ti.Vector.zero(real, 3)  # value, slope, curvature
                    for a in range(4):
                        column = columns[blocks[block][FIRST_COLUMN] + s + a]
                        _add(sums, ti.Vector([row, column]), weight * B[0, a] + rate * B[1, a], atomic)
                        term += coefficients[column] * ti.Vector([B[0, a], B[1, a], B[2, a]])
                    if with_bonds:
                        _push(bonds, p, _leg_gradient(d, velocity, strain, term[1], weight * term[1] + rate * term[2]))
            for q in range(atoms[i, LEGS], atoms[i, LEGS + n_species]):
                j, ij = pairs[legs[q, 0]][0], bond(x, origin, cell, pairs[legs[q, 0]])
                for other in range(q + 1, atoms[i, LEGS + n_species]):
                    k, ik = pairs[legs[other, 0]][0], bond(x, origin, cell, pairs[legs[other, 0]])
                    block = triplet_block(centre, atoms[j, SPECIES], atoms[k, SPECIES], n_species)
                    l, U = _splines(blocks, breaks, pieces, block, 0, ij.norm())
                    m, V = _splines(blocks, breaks, pieces, block, 1, ik.norm())
                    n, W = _splines(blocks, breaks, pieces, block, 2, (ik - ij).norm())
                    if (l | m | n) >= 0:
                        v_ij, rate_ij = _motion(seeds, i, j, strain, ij)
                        v_ik, rate_ik = _motion(seeds, i, k, strain, ik)
                        v_jk, rate_jk = _motion(seeds, j, k, strain, ik - ij)
                        rates = ti.Vector([rate_ij, rate_ik, rate_jk])
                        slopes, curvatures = ti.Vector.zero(real, 3), ti.Vector.zero(real, 3)
                        for ab in range(16):
                            a, b = ab >> 2, ab & 3
                            for c in range(4):
                                column = _column(blocks, columns, block, l + a, m + b, n + c)
                                if column >= 0:
                                    u, v, w = U[0, a], V[0, b], W[0, c]
                                    du, dv, dw = U[1, a], V[1, b], W[1, c]
                                    slope = ti.Vector([du * v * w, u * dv * w, u * v * dw])
                                    _add(sums, ti.Vector([row, column]), weight * u * v * w + rates.dot(slope), atomic)
                                    if with_bonds:
                                        hessian = ti.Matrix([
                                            [U[2, a] * v * w, du * dv * w, du * v * dw],
                                            [du * dv * w, u * V[2, b] * w, u * dv * dw],
                                            [du * v * dw, u * dv * dw, u * v * W[2, c]],
                                        ])  # fmt: skip
                                        slopes += coefficients[column] * slope
                                        curvatures += coefficients[column] * (hessian @ rates)
                        if with_bonds:
                            stretch = weight * slopes + curvatures
                            g_jk = _leg_gradient(ik - ij, v_jk, strain, slopes[2], stretch[2])
                            _push(bonds, legs[q, 0], _leg_gradient(ij, v_ij, strain, slopes[0], stretch[0]) - g_jk)
                            _push(bonds, legs[other, 0], _leg_gradient(ik, v_ik, strain, slopes[1], stretch[1]) + g_jk)
