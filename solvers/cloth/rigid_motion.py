"""The part of a residual that moving each piece as a rigid body removes.

Conjugate gradients barely see it where a piece is stiff: a sheet of paper would not fall edge first. But elasticity
does not resist it, so a 6 × 6 system of the piece's inertia and its outside contacts finds it.
"""

import numpy as np

from pliant._trace import Array, Scalar, Variable, loop, when
from pliant._trace.maths import IDENTITY, array, cross_matrix, minimum, norm, unit, where, zeros
from pliant.solvers.cloth.memory import Piece, in_groups, unpacked
from pliant.solvers.linalg import cholesky
from pliant.solvers.model.cloth_tables import RIGID_SUMS
from pliant.solvers.model.environment import Env
from pliant.solvers.model.phases import Phase, Stage

_SHARES = 256  # in which a piece's vertices are summed, side by side
_CONDITION = 50  # times the rounding of the largest entry, which is added to the diagonal
_LOWER = np.tril_indices(6)


def phases(negligible: float | None) -> Stage:
    """From `work.remainder` and `work.resistance`. A speed over `negligible` [m/s] asks for another round."""

    def solve(env: Env, index: Scalar) -> None:
        piece, sums = env.record("pieces", index), env.cloth.work.rigid_sums
        matrix, twist = zeros(6, 6), sums[piece.first][:6]
        matrix[_LOWER] = sums[piece.first][6:]
        turning = np.trace(matrix[3:, 3:]) / np.trace(matrix[:3, :3])  # [m²]
        floor = np.trace(matrix[:3, :3]) * (_CONDITION * env.features.epsilon)
        matrix[np.diag_indices(6)] += array([1.0, 1.0, 1.0, turning, turning, turning]) * floor
        cholesky.factor(matrix, 6)
        cholesky.solve(matrix, twist, 6)
        sums[piece.first] = array([*twist, *zeros(RIGID_SUMS - 6)])
        if negligible is not None:
            with when(norm(twist[:3]) + norm(twist[3:]) * turning**0.5 > negligible):
                env.plan.cloth_unsettled[()] = env.plan.cloth_goes_on[()] = 1

    return [
        Phase(_sum_share, lambda env: env.count("pieces") * _SHARES),
        Phase(_sum_shares, lambda env: env.count("pieces") * RIGID_SUMS),
        Phase(solve, "pieces"),
    ]


def at(env: Env, vertex: Scalar) -> Array:
    """The motion that `phases` found."""
    piece = Piece(env, vertex).record
    return _basis(env, vertex) @ env.cloth.work.rigid_sums[piece.first][:6]


def _sum_share(env: Env, item: Scalar) -> None:
    piece, work, total = env.record("pieces", item // _SHARES), env.cloth.work, Variable(zeros(RIGID_SUMS))
    first = piece.first + item % _SHARES
    for vertex in loop(first, piece.last + 1, _SHARES):
        basis, entries, resistance = _basis(env, vertex), work.resistance[vertex], zeros(*2 * [env.cloth.width])
        resistance[:3, :3], resistance[3:, 3:] = unpacked(entries), entries[6:]
        total.add(array([*(work.remainder[vertex] @ basis), *(basis.T @ resistance @ basis)[_LOWER]]))
    with when(first <= piece.last):
        work.rigid_sums[first] = total.get()


def _sum_shares(env: Env, item: Scalar) -> None:
    piece, sums, total = env.record("pieces", item // RIGID_SUMS), env.cloth.work.rigid_sums, Variable(0.0)
    for share in in_groups(count := minimum(piece.last + 1 - piece.first, _SHARES)):
        total.add(sums[piece.first + minimum(share, count - 1), item % RIGID_SUMS] * where(share < count, 1.0, 0.0))
    sums[piece.first, item % RIGID_SUMS] = total.get()


def _basis(env: Env, vertex: Scalar) -> Array:
    """A vertex's motion for each part of a twist about its piece's middle vertex: shape (3 or 4, 6)."""
    piece, x = Piece(env, vertex).record, env.cloth.x
    basis = zeros(env.cloth.width, 6)
    basis[:3, :3], basis[:3, 3:] = IDENTITY, cross_matrix(x[(piece.first + piece.last) // 2] - x[vertex])
    if env.features.cables:
        basis[3, 3:] = unit(x[where(vertex < piece.last, vertex + 1, vertex)] - x[vertex]) * piece.radius
    return basis
