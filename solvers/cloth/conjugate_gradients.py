"""Solves a round's linear system for the vertices' motion. The joints are eliminated: they give way within its matrix.

`size` is the residual's squared length, as the inverses of a sheet's blocks and of a cable's `band` measure it.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from pliant._trace import Array, Scalar, Table, when
from pliant._trace.maths import maximum, where
from pliant.solvers.cloth import band, contacts, elements, links, preconditioner, rigid_motion
from pliant.solvers.cloth.contacts import Contact
from pliant.solvers.cloth.memory import times, unpacked
from pliant.solvers.model.environment import Env
from pliant.solvers.model.features import Features
from pliant.solvers.model.phases import Loop, Phase, Reduction, Stage, only_if

MAX_STEPS = 400
_FEWEST_STEPS = 16  # of a round that does not reach the target, as a new round costs about half as many


@dataclass(frozen=True)
class Unknowns:
    """Where the vertices' and the joints' parts of the solution are kept."""

    vertices: Callable[[Env], Table]
    joints: Callable[[Env], Any]


def start(features: Features, residual: Callable[[Env, Scalar], Array]) -> Stage:
    """Leaves the `size` of the residual in `scratch.cloth_size`."""

    def store(env: Env, vertex: Scalar) -> Scalar:
        size = _keep_remainder(env, vertex, residual(env, vertex))
        env.cloth.work.direction[vertex] = 0.0
        return size

    return _sized(features, store)


def iterate(features: Features, y: Unknowns, negligible: float | None = None) -> Stage:
    """If `plan.cloth_goes_on`, steps until the `size` is under `scratch.cloth_target`, or at least `cloth_forced`.

    The latter counts only well above `cloth_noise`. If `plan.cloth_shifts`, a last step is `rigid_motion`.
    """

    def move_joint(env: Env, dof: Scalar) -> None:
        y.joints(env).add(dof, _step(env) * env.scratch.trial_change[dof])

    def move_vertex(env: Env, vertex: Scalar) -> Scalar:
        work, unknowns = env.cloth.work, y.vertices(env)
        moved = unknowns[vertex] + work.direction[vertex] * _step(env)
        size = _keep_remainder(env, vertex, work.remainder[vertex] - work.product[vertex] * _step(env))
        unknowns[vertex] = moved
        return size

    def descend(*beside: Phase) -> Stage:
        """Along the `direction`, whose product with the residual is `cloth_slope`."""
        return [
            Phase(_push_contact, lambda env: env.plan.cloth_coupled[()]),
            *beside,
            *only_if(features.movable, links.RESPOND, links.GIVE_WAY),
            Phase(_gather_contacts, lambda env: env.plan.cloth_coupled_vertices[()]),
            elements.in_batches(_push_element),
            Reduction(_multiply, "vertices", "cloth_curvature", wide=True),
            *_sized(features, move_vertex),
            *only_if(features.movable, Phase(move_joint, links.touched_dofs, waits=False)),
        ]

    step = [
        *only_if(features.sheets, Reduction(preconditioner.move_hat, "hats", "cloth_hat_size", wide=True)),
        Phase(_turn, "vertices"),
        *descend(Phase(_note_slope, waits=False)),
    ]
    steps = Loop(step, MAX_STEPS * (10 if features.double else 1), done=_is_done)
    shift = [*rigid_motion.phases(negligible), Reduction(_aim_shift, "vertices", "cloth_slope", wide=True), *descend()]
    return [
        Loop([*only_if(features.sheets, Phase(preconditioner.invert_hat, "hats")), steps], _goes_on),
        Loop(shift, lambda env: env.plan.cloth_shifts[()]),
    ]


def _goes_on(env: Env) -> Scalar:
    return env.plan.cloth_goes_on[()]


def _sized(features: Features, keep: Callable[[Env, Scalar], Scalar]) -> Stage:
    """Runs `keep`, which ends in `_keep_remainder`, and sums the `size`. A cable's answers come from its band."""

    def size(env: Env, vertex: Scalar) -> Scalar:
        return env.cloth.work.remainder[vertex] @ env.cloth.work.product[vertex]

    solving = only_if(features.cables, Phase(keep, "vertices"), Phase(band.solve, "pieces"))
    return [*solving, Reduction(size if features.cables else keep, "vertices", "cloth_size", wide=True)]


def _keep_remainder(env: Env, vertex: Scalar, residual: Array) -> Scalar:
    """Leaves the vertex's own answer to it in `product`, and returns its part of the `size`. See `_sized`."""
    work = env.cloth.work
    answer = times(work.preconditioner[vertex], residual)
    work.remainder[vertex], work.product[vertex] = residual, answer
    return residual @ answer


def _slope(env: Env) -> Scalar:
    return env.scratch.cloth_size[()] + (env.scratch.cloth_hat_size[()] if env.features.sheets else 0.0)


def _note_slope(env: Env, _: Scalar) -> None:
    env.scratch.cloth_slope[()] = _slope(env)


def _step(env: Env) -> Scalar:
    curvature = env.scratch.cloth_curvature[()]
    return where(curvature > 0, env.scratch.cloth_slope[()] / maximum(curvature, 1e-37), 0.0)


def _is_done(env: Env) -> Scalar:
    size = env.scratch.cloth_size[()]
    is_audible = size > 4 * env.scratch.cloth_noise[()]  # or a new round could not tell it from rounding
    has_shrunk = (size <= env.scratch.cloth_forced[()]) & is_audible & (env.round >= _FEWEST_STEPS)
    return (size <= env.scratch.cloth_target[()]) | has_shrunk | ~env.finite([size]) | (_step(env) == 0)


def _aim(env: Env, vertex: Scalar, direction: Array) -> None:
    """`product` then collects the impulses that this motion meets with, until `_multiply` turns its sign."""
    work = env.cloth.work
    work.direction[vertex], work.product[vertex] = direction, -times(work.grounding[vertex], direction)


def _turn(env: Env, vertex: Scalar) -> None:
    work, kept = env.cloth.work, where(env.round > 0, _slope(env) / maximum(env.scratch.cloth_slope[()], 1e-37), 0.0)
    smooth = preconditioner.of_hats(env, vertex) if env.features.sheets else 0.0
    _aim(env, vertex, work.product[vertex] + smooth + work.direction[vertex] * kept)


def _aim_shift(env: Env, vertex: Scalar) -> Scalar:
    direction, residual = rigid_motion.at(env, vertex), env.cloth.work.remainder[vertex]
    _aim(env, vertex, direction)
    return direction @ residual


def _push_element(env: Env, element: Scalar) -> None:
    elements.add_impulses(env, element, env.cloth.work.direction.__getitem__, loaded=False)


def _push_contact(env: Env, item: Scalar) -> None:
    contact = Contact(env, env.cloth.work.coupled[item])
    link = contact.moves if env.features.movable else 0
    contact.write(trial=(impulse := -(unpacked(contact.damper) @ contact.motion(env.cloth.work.direction.__getitem__))))
    if env.features.movable:
        with when(link != 0):
            links.tell(env, link, contact, impulse)


def _gather_contacts(env: Env, item: Scalar) -> None:
    vertex = env.cloth.work.coupled_vertex[item]
    env.cloth.work.product.add(vertex, contacts.gather_impulse(env, vertex, "trial", shortlisted=True))


def _multiply(env: Env, vertex: Scalar) -> Scalar:
    work = env.cloth.work
    work.product[vertex] = product = -elements.total_impulse(env, vertex, work.direction.__getitem__, loaded=False)
    return work.direction[vertex] @ product
