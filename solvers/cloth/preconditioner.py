"""An approximate inverse of a round's matrix, in two levels that add up.

Each vertex has the inverse of its own block. That is blind to smooth motions within a sheet, so each hat has one too.
A hat is a smooth bump over about 40 vertices, and its block is a weighted sum of theirs. Hats halve the steps of CG.
A cable has its `band` in place of both.
"""

from collections.abc import Iterator
from enum import IntEnum

import numpy as np

from pliant._trace import Array, Scalar, Variable, when
from pliant._trace.maths import IDENTITY, array, maximum, sqrt, where, zeros
from pliant.solvers.cloth import band, contact_law, contacts, elements
from pliant.solvers.cloth.contacts import Contact, Kind
from pliant.solvers.cloth.memory import Piece, in_groups, inertia, packed, times, unpacked
from pliant.solvers.model.environment import Env
from pliant.solvers.model.features import Features
from pliant.solvers.model.phases import Phase, Reduction, Stage, only_if

_CONDITION = 50  # times the rounding of a block's largest entry, which is added to its diagonal


class Role(IntEnum):
    """Of a contact in a round's matrix. One that is GROUNDED holds one vertex to something that does not give way."""

    NONE = 0
    GROUNDED = 1
    OUTSIDE = 2  # joins its piece to something else
    INSIDE = 3


def phases(features: Features, tolerance: float) -> Stage:
    """Follows `elements.add_blocks`, and `forget`.

    Lists the contacts that are more than a part of one vertex's block. Also finds three sizes of a residual.
    `cloth_enough` is that of a typical error of `tolerance` [m/s]. A smooth error along stiff threads hides in that,
    but not in `cloth_ample`. `cloth_noise` is what rounding the solution leaves.
    """

    def invert(env: Env, vertex: Scalar) -> Scalar:
        work, mass = env.cloth.work, inertia(env, vertex)
        inert, elastic = array([*(packed(IDENTITY) * mass[0]), *mass[3:]]), elements.total_block(env, vertex)
        touching, grounding, resisting = _contact_blocks(env, vertex)
        total, motion = inert + elastic + touching, work.solution[vertex]
        work.grounding[vertex], work.resistance[vertex], work.block[vertex] = (
            inert + grounding,
            inert + resisting,
            total,
        )
        work.preconditioner[vertex] = _inverse(env, total)
        unsolved = 1.0 if features.sheets else band.CONDITION * features.epsilon  # the stiffness that hides an error
        limpness = 3 * mass[0] / np.trace(unpacked(inert + elastic * unsolved))
        if features.sheets:  # their errors would hide in a cable's allowance, so it has none
            limpness = where(Piece(env, vertex).is_cable, 0.0, limpness)
        rounding = np.trace(unpacked(total)) * (motion @ motion) * env.features.epsilon**2
        work.direction[vertex, 0], work.direction[vertex, 1] = mass[0] * limpness * tolerance**2, rounding
        return mass[0] * sqrt(limpness) * tolerance**2

    return [
        Phase(_assign_role, contacts.count),
        Reduction(invert, "vertices", "cloth_enough", wide=True),
        Reduction(lambda env, vertex: env.cloth.work.direction[vertex, 0], "vertices", "cloth_ample", wide=True),
        Reduction(lambda env, vertex: env.cloth.work.direction[vertex, 1], "vertices", "cloth_noise", wide=True),
        *only_if(features.cables, *band.factoring()),
    ]


def forget(env: Env, _: Scalar) -> None:
    env.plan.cloth_coupled[()] = env.plan.cloth_coupled_vertices[()] = 0


def _assign_role(env: Env, index: Scalar) -> None:
    contact = Contact(env, index)
    _, second, third, _ = contact.vertex
    is_alone = (second < 0) & (third < 0) & (contact.moves == 0 if env.features.movable else True)
    if env.features.cables:  # a block does not join the velocity to the spin
        is_alone &= contact.lever[0] @ contact.lever[0] == 0
    first_piece, _, other_piece, _ = (env.cloth.mesh.piece[maximum(vertex, 0)] for vertex in contact.vertex)
    is_inside = ((contact.kind == Kind.POINT) | (contact.kind == Kind.EDGES)) & (first_piece == other_piece)
    role = where(is_alone, int(Role.GROUNDED), where(is_inside, int(Role.INSIDE), int(Role.OUTSIDE)))
    contact.write(role=(role := where(contact.pressed >= 0, role, int(Role.NONE))))
    with when(role > Role.GROUNDED):
        env.cloth.work.coupled[env.plan.cloth_coupled.update("add", (), 1)] = index


def _contact_blocks(env: Env, vertex: Scalar) -> Array:
    """Of all, of the grounded ones, and of those that resist a motion of the whole piece. Makes the shortlist."""
    work, sums, listed = env.cloth.work, Variable(zeros(3, 3 + env.cloth.width)), Variable(0)
    for touches in contacts.touches(env, vertex):
        roles = [where(touch.is_real, touch.contact.role, int(Role.NONE)) for touch in touches]
        for touch, role in zip(touches, roles, strict=True):
            sliding, spinning = contact_law.blocks(env, touch.contact, touch.lever)
            own = sliding * touch.weight**2 + spinning
            parts = own, own, sliding * abs(touch.weight) + spinning
            counts = role != Role.NONE, role == Role.GROUNDED, (role == Role.GROUNDED) | (role == Role.OUTSIDE)
            sums.add(array([part * where(is_in, 1.0, 0.0) for part, is_in in zip(parts, counts, strict=True)]))
        for touch, role in zip(touches, roles, strict=True):  # after the loads, which a store would hold up
            with when(role > Role.GROUNDED):
                work.shortlist[work.first_touch[vertex] + listed.get()] = touch.number
                listed.add(1)
    work.shortlist_count[vertex] = listed.get()
    with when(listed.get() > 0):
        work.coupled_vertex[env.plan.cloth_coupled_vertices.update("add", (), 1)] = vertex
    return sums.get()


def invert_hat(env: Env, hat: Scalar) -> None:
    mesh, work, total = env.cloth.mesh, env.cloth.work, Variable(zeros(3 + env.cloth.width))
    for k, vertex in _under(env, hat):
        weight, slope = mesh.under_weight[hat, k], mesh.under_slope[hat, k]
        total.add(work.resistance[vertex] * weight + work.block[vertex] * slope)
    work.hat_inverse[hat] = _inverse(env, total.get()) * where(Piece(env, mesh.under[hat, 0]).is_cable, 0.0, 1.0)


def move_hat(env: Env, hat: Scalar) -> Scalar:
    """Finds its motion for the `remainder`, and returns the work of that."""
    work, total = env.cloth.work, Variable(zeros(env.cloth.width))
    for k, vertex in _under(env, hat):
        total.add(work.remainder[vertex] * env.cloth.mesh.under_weight[hat, k])
    work.hat_motion[hat] = motion = times(work.hat_inverse[hat], total.get())
    return total.get() @ motion


def of_hats(env: Env, vertex: Scalar) -> Array:
    """The motion that `move_hat` found."""
    mesh, motion = env.cloth.mesh, env.cloth.work.hat_motion
    return sum(motion[hat] * weight for hat, weight in zip(mesh.hat[vertex], mesh.hat_weight[vertex], strict=True))


def _under(env: Env, hat: Scalar) -> Iterator[tuple[Scalar, Scalar]]:
    for k in in_groups(env.cloth.mesh.under_count[hat]):
        yield k, env.cloth.mesh.under[hat, k]


def _inverse(env: Env, block: Array) -> Array:
    """Through L D Lᵀ: a determinant would lose two small eigenvalues to rounding."""
    trace = np.trace(unpacked(block))
    m = unpacked(block) * (1 / trace) + IDENTITY * (_CONDITION * env.features.epsilon)
    first = m[0] * (1 / m[0, 0])
    rest = m - np.outer(first, m[0])
    slope = rest[1, 2] / rest[1, 1]
    rows = [1.0, 0.0, 0.0], [-first[1], 1.0, 0.0], [first[1] * slope - first[2], -slope, 1.0]
    pivots = m[0, 0], rest[1, 1], rest[2, 2] - slope * rest[1, 2]
    inverse = sum(np.outer(array(row), array(row)) * (1 / pivot) for row, pivot in zip(rows, pivots, strict=True))
    return array([*(packed(inverse) * (1 / trace)), *(1 / block[6:])])
