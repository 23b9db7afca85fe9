"""Preconditions a cable by solving its own part of a round's matrix, by Cholesky's method.

Alone, conjugate gradients need thousands of steps on a long, stiff cable, as its bending is of fourth order. But a
vertex meets only two on either side, so the matrix is a band. A vertex's `row` has shape (4, 12): its blocks with the
two vertices before it, and with itself. Of a contact, the band takes only each vertex's own block.
"""

from collections.abc import Iterator

import numpy as np

from pliant._trace import Scalar, Variable, loop, when
from pliant._trace.maths import IDENTITY, array, maximum, sqrt, where, zeros
from pliant.solvers.cloth import contacts
from pliant.solvers.cloth.memory import Piece, inertia, unpacked
from pliant.solvers.cloth.rods import Segment
from pliant.solvers.model.environment import Env
from pliant.solvers.model.phases import Phase, Stage

CONDITION = 16  # times the rounding of each diagonal entry, which is added to it
_ORDER = [2, 0, 1]  # of a segment's vertices, along the cable


def clear(env: Env, vertex: Scalar) -> None:
    env.cloth.work.elastic_row[vertex] = 0.0


def add_segment(env: Env, element: Scalar) -> None:
    """To `work.elastic_row`: how its impulses fall with the motions [kg]. Run it `in_batches`."""
    with when(Piece(env, element, of_element=True).is_cable):
        segment, units = Segment(env, element), np.eye(12).astype(object).reshape(12, 3, 4)
        columns = [segment.forces(unit[np.argsort(_ORDER)], loaded=False)[_ORDER].ravel() for unit in units]
        matrix = array(columns).T * -env.substep()
        for k, vertex in enumerate(segment.vertices[_ORDER]):
            row = np.hstack([zeros(4, 8 - 4 * k), matrix[4 * k : 4 * k + 4, : 4 * k + 4]])
            env.cloth.work.elastic_row.add(vertex, row)


def factoring() -> Stage:
    """Follows `add_segment`, and needs the contacts' `damper`."""
    return [Phase(_load, "vertices"), Phase(_factor, "pieces")]


def solve(env: Env, piece: Scalar) -> None:
    """Leaves its answer to the `remainder` in `product`."""
    work, found, owed = env.cloth.work, Variable(zeros(8)), Variable(zeros(8))
    for vertex in _along(env, piece):
        row, y = work.factor_row[vertex], array([*found.get(), *work.remainder[vertex]])
        for i in range(4):
            y[8 + i] = (y[8 + i] - row[i, : 8 + i] @ y[: 8 + i]) * row[i, 8 + i]
        work.product[vertex] = y[8:]
        found.set(y[4:])
    for vertex in _along(env, piece, backwards=True):
        row, x = work.factor_row[vertex], array([*zeros(4), *owed.get()])
        x[8:] += work.product[vertex]
        for i in reversed(range(4)):
            x[8 + i] *= row[i, 8 + i]
            x[: 8 + i] -= row[i, : 8 + i] * x[8 + i]
        work.product[vertex] = x[8:]
        owed.set(x[:8])


def _load(env: Env, vertex: Scalar) -> None:
    with when(Piece(env, vertex).is_cable):
        own = Variable(np.diag(inertia(env, vertex)) + zeros(4, 4))
        for touches in contacts.touches(env, vertex):
            for touch in touches:
                jacobian = np.column_stack([IDENTITY * touch.weight, touch.lever])
                damper = unpacked(touch.contact.damper * where(touch.contact.pressed >= 0, 1.0, 0.0))
                own.add(jacobian.T @ damper @ jacobian)
        row = env.cloth.work.elastic_row[vertex]
        row[:, 8:] += own.get()
        env.cloth.work.factor_row[vertex] = row


def _factor(env: Env, piece: Scalar) -> None:
    """In place, with the reciprocal of each pivot. `earlier` is the part of L among the two vertices before."""
    rows, earlier = env.cloth.work.factor_row, Variable(zeros(8, 8))
    for vertex in _along(env, piece):
        lower = np.vstack([np.hstack([earlier.get(), zeros(8, 4)]), rows[vertex]])
        for i in range(8, 12):
            for j in range(i):
                lower[i, j] = (lower[i, j] - sum(lower[i, :j] * lower[j, :j])) * lower[j, j]
            least = lower[i, i] * (CONDITION * env.features.epsilon)
            lower[i, i] = 1 / sqrt(least + maximum(lower[i, i] - lower[i, :i] @ lower[i, :i], 0.0))
        rows[vertex] = lower[8:]
        earlier.set(lower[4:, 4:])


def _along(env: Env, piece: Scalar, backwards: bool = False) -> Iterator[Scalar]:
    """A run-time loop over a cable's vertices. A sheet has none."""
    record = env.record("pieces", piece)
    for k in loop(where(record.radius > 0, record.last + 1 - record.first, 0)):
        yield record.last - k if backwards else record.first + k
