"""Solves a round's linear system for the vertices' motion. The joints are eliminated: they give way within its matrix.

The preconditioner is the inverse of each vertex's own block. `size` is the residual's squared length in that measure.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from pliant._trace import Array, Scalar, Table, Variable, when
from pliant._trace.maths import IDENTITY, array, maximum, sqrt, where
from pliant.solvers.cloth import contact_law, contacts, elements, links, rigid_motion
from pliant.solvers.cloth.contacts import Contact
from pliant.solvers.cloth.memory import Piece, masses, packed, unpacked
from pliant.solvers.model.environment import Env
from pliant.solvers.model.features import Features
from pliant.solvers.model.phases import Items, Loop, Phase, Reduction, Stage, count_of, only_if

MAX_STEPS = 400
_CONDITION = 50  # times the rounding of a block's largest entry, which is added to its diagonal


@dataclass(frozen=True)
class Unknowns:
    """Where the vertices' and the joints' parts of the solution are kept."""

    vertices: Callable[[Env], Table]
    joints: Callable[[Env], Any]


def inertia(env: Env, vertex: Scalar) -> Array:
    """The masses, with the air's drag in a substep."""
    return masses(env, vertex) * (1 + env.substep() * Piece(env, vertex).fabric.drag)


def precondition(y: Unknowns, tolerance: float) -> Stage:
    """Also finds two sizes, neither below what rounding allows. `cloth_enough` is that of a typical error of
    `tolerance` [m/s]. A smooth error along stiff threads hides in that, but not in `cloth_ample`.
    """

    def invert(env: Env, vertex: Scalar) -> Scalar:
        mass = inertia(env, vertex)
        inert = array([*(packed(IDENTITY) * mass[0]), *mass[3:]])
        own = inert + elements.gather_block(env, vertex)
        total, resistance = Variable(own), Variable(inert)
        for contact, weight, lever in contacts.touches(env, vertex):
            total.add(contact_law.block(env, contact, weight, lever))
            with when(rigid_motion.is_outside(env, contact)):
                resistance.add(contact_law.block(env, contact, sqrt(abs(weight)), lever))
        entries, env.cloth.work.resistance[vertex] = total.get(), resistance.get()
        trace, motion, epsilon = np.trace(unpacked(entries)), y.vertices(env)[vertex], env.features.epsilon
        inverse = _inverse(unpacked(entries) * (1 / trace) + IDENTITY * (_CONDITION * epsilon)) * (1 / trace)
        env.cloth.work.preconditioner[vertex] = array([*packed(inverse), *(1 / entries[6:])])
        limpness, rounding = 3 * mass[0] / np.trace(unpacked(own)), trace * (motion @ motion) * epsilon**2
        env.cloth.work.product[vertex, 0] = mass[0] * limpness * tolerance**2 + rounding
        return mass[0] * sqrt(limpness) * tolerance**2 + rounding

    return [
        Phase(elements.store_blocks, "elements"),
        Reduction(invert, "vertices", "cloth_enough", wide=True),
        Reduction(lambda env, vertex: env.cloth.work.product[vertex, 0], "vertices", "cloth_ample", wide=True),
    ]


def start(residual: Callable[[Env, Scalar], Array]) -> Stage:
    """Leaves the `size` of the residual in `scratch.cloth_size`."""

    def store(env: Env, vertex: Scalar) -> Scalar:
        work, r = env.cloth.work, residual(env, vertex)
        work.remainder[vertex], work.direction[vertex] = r, (z := _preconditioned(env, vertex, r))
        return r @ z

    return [Reduction(store, "vertices", "cloth_size", wide=True)]


def iterate(features: Features, y: Unknowns, negligible: float | None = None) -> Stage:
    """While `plan.cloth_goes_on`, until the `size` is under `scratch.cloth_target`. A last step is `rigid_motion`."""

    def step(env: Env) -> Scalar:
        curvature = env.scratch.cloth_curvature[()]
        return where(curvature > 0, env.scratch.cloth_last_size[()] / maximum(curvature, 1e-37), 0.0)

    def move_joint(env: Env, dof: Scalar) -> None:
        y.joints(env).add(dof, step(env) * env.scratch.trial_change[dof])

    def move_vertex(env: Env, vertex: Scalar) -> Scalar:
        work = env.cloth.work
        y.vertices(env).but(atomic=False).add(vertex, work.direction[vertex] * step(env))
        work.remainder[vertex] = r = work.remainder[vertex] - work.product[vertex] * step(env)
        work.product[vertex] = z = _preconditioned(env, vertex, r)
        return r @ z

    def is_done(env: Env) -> Scalar:
        size = env.scratch.cloth_size[()]
        return (size <= env.scratch.cloth_target[()]) | ~env.finite([size]) | (step(env) == 0)

    def aim(env: Env, vertex: Scalar) -> Scalar:
        env.cloth.work.direction[vertex] = direction = rigid_motion.at(env, vertex)
        return direction @ env.cloth.work.remainder[vertex]

    descend = [
        Phase(_note_size),
        Phase(_push_elements, _going_on("elements"), waits=False),
        Phase(_push_contact, _going_on(contacts.count), waits=False),
        *only_if(features.movable, *links.respond()),
        Reduction(_multiply, _going_on("vertices"), "cloth_curvature", wide=True),
        *only_if(features.movable, Phase(move_joint, _going_on(links.touched_dofs))),
        Reduction(move_vertex, _going_on("vertices"), "cloth_size", wide=True),
    ]
    return [
        Loop([*descend, Phase(_turn, _going_on("vertices"))], MAX_STEPS * (10 if features.double else 1), done=is_done),
        *rigid_motion.phases(negligible),
        Reduction(aim, _going_on("vertices"), "cloth_size", wide=True),
        *descend,
    ]


def _going_on(items: Items) -> Items:
    return lambda env: count_of(items, env) * env.plan.cloth_goes_on[()]


def _note_size(env: Env, _: Scalar) -> None:
    env.scratch.cloth_last_size[()] = env.scratch.cloth_size[()]


def _push_elements(env: Env, element: Scalar) -> None:
    elements.store_impulses(env, element, env.cloth.work.direction.__getitem__, loaded=False)


def _push_contact(env: Env, index: Scalar) -> None:
    contact = Contact(env, index)
    with when(contact.pressed >= 0):
        impulse = -(unpacked(contact.damper) @ contact.motion(env.cloth.work.direction.__getitem__))
        contact.write(trial=impulse)
        if env.features.movable:
            with when((link := contact.moves) != 0):
                links.tell(env, link, contact, impulse)


def _multiply(env: Env, vertex: Scalar) -> Scalar:
    work = env.cloth.work
    direction, elastic = work.direction[vertex], elements.gather_impulse(env, vertex, work.direction.__getitem__, False)
    product = inertia(env, vertex) * direction - elastic - contacts.gather_impulse(env, vertex, "trial")
    work.product[vertex] = product
    return direction @ product


def _turn(env: Env, vertex: Scalar) -> None:
    work, kept = env.cloth.work, env.scratch.cloth_size[()] / maximum(env.scratch.cloth_last_size[()], 1e-37)
    work.direction[vertex] = work.product[vertex] + work.direction[vertex] * kept


def _preconditioned(env: Env, vertex: Scalar, residual: Array) -> Array:
    inverse = env.cloth.work.preconditioner[vertex]
    return array([*(unpacked(inverse) @ residual[:3]), *(inverse[6:] * residual[3:])])


def _inverse(m: Array) -> Array:
    """Of a positive definite matrix, through L D Lᵀ: a determinant would lose two small eigenvalues to rounding."""
    first = m[0] * (1 / m[0, 0])
    rest = m - np.outer(first, m[0])
    slope = rest[1, 2] / rest[1, 1]
    rows = [1.0, 0.0, 0.0], [-first[1], 1.0, 0.0], [first[1] * slope - first[2], -slope, 1.0]
    pivots = m[0, 0], rest[1, 1], rest[2, 2] - slope * rest[1, 2]
    return sum(np.outer(array(row), array(row)) * (1 / pivot) for row, pivot in zip(rows, pivots, strict=True))
