"""Finds the vertices' motion v at the end of a substep, together with the joints' change of velocity Δ.

    m (v − v before) = h m g + elastic impulse(v) + contact impulse(v, Δ).

It is backward Euler, with the elements linearised about the start of the substep (Baraff and Witkin 1998). Only contact
is then not linear. A round takes each contact's law anew, solves the joints with the cloth held, and then the cloth
with the joints giving way. Rounds end when one finds nothing to do. The adjoint makes the same rounds on the transposed
system, in which they bring in the one part that is not symmetric: the load's effect on friction. Where friction
jams, that would make them grow, and the substep's adjoint goes without it.
"""

from collections.abc import Callable

from pliant._trace import Array, Scalar, Variable, loop, when
from pliant._trace.maths import array, clamp, constant, where
from pliant.solvers.cloth import band, contact_law, contacts, elements, links, preconditioner
from pliant.solvers.cloth import conjugate_gradients as solver
from pliant.solvers.cloth.contacts import Contact, Kind
from pliant.solvers.cloth.memory import Field, inertia, masses
from pliant.solvers.model.environment import Env
from pliant.solvers.model.features import Features
from pliant.solvers.model.phases import Loop, Phase, Solve, Stage, only_if
from pliant.solvers.rigid import substep as joints
from pliant.solvers.rigid.joint_forces import System

_SOLUTION = solver.Unknowns(lambda env: env.cloth.work.solution, lambda env: env.scratch.change)
_MULTIPLIERS = solver.Unknowns(lambda env: env.cloth.work.residual.adjoint, lambda env: env.scratch.residual.adjoint)
_JOINTS_SEARCH = joints.newton(links.linear_load).search
_TOLERANCE = 2e-4  # [m/s] of a substep's velocities, in float32
_FORCING = 1e-2  # by which a round shrinks the size of the residual, if that is not enough
_ROUNDS = 24


def phases(features: Features) -> Stage:
    """These leave the `solution`, each contact's `impulse`, and `scratch.cloth_wrench`."""
    movable = features.movable
    relation = [
        *_impulses(features, held=True),
        Phase(_clear_product, "vertices"),
        Phase(lambda env, item: elements.relate_impulses(env, item, _held(env)), "elements"),
        Phase(_store_residual, "vertices"),
        *only_if(movable, *joints.newton(_held_load).relation),
    ]
    return [
        Solve(search=_search(features), relation=relation, adjoint=_adjoint(features)),
        *only_if(movable, Phase(_keep_change, "dofs")),
        *_impulses(features, held=False),
    ]


def _search(features: Features) -> Stage:
    def guess(env: Env, vertex: Scalar) -> None:
        env.cloth.work.solution[vertex] = env.cloth.before.motion[vertex]

    def clear_sums(env: Env, vertex: Scalar) -> None:
        env.cloth.work.product[vertex] = env.cloth.work.elastic[vertex] = 0.0
        if features.cables:
            band.clear(env, vertex)

    def push_element(env: Env, element: Scalar) -> None:
        elements.brace(env, element)
        elements.add_impulses(env, element, env.cloth.work.solution.__getitem__, loaded=True)
        elements.add_blocks(env, element)
        if features.cables:
            band.add_segment(env, element)

    def target(env: Env) -> Scalar:
        """A small residual must still shrink, or a cloth would not start to slide."""
        scratch = env.scratch
        return clamp(scratch.cloth_first_size[()] * _FORCING, scratch.cloth_ample[()], scratch.cloth_enough[()])

    change, tolerance = _SOLUTION.joints, 1e-9 if features.double else _TOLERANCE
    opening = [
        Phase(contact_law.linearise, contacts.count),
        Phase(clear_sums, "vertices", waits=False),
        Phase(preconditioner.forget, waits=False),
        elements.in_batches(push_element),
        *only_if(features.movable, *links.linearise(change), *_JOINTS_SEARCH, *links.follow(change)),
        *preconditioner.phases(features, tolerance),
        *solver.start(
            features, lambda env, vertex: _residual(env, vertex, env.cloth.work.solution.__getitem__, "trial")
        ),
    ]
    return [
        Phase(guess, "vertices"),
        Phase(elements.loosen, "elements", waits=False),
        Phase(contact_law.begin, contacts.count, waits=False),
        links.clear(waits=False),
        *_rounds(features, opening, _SOLUTION, target),
    ]


def _adjoint(features: Features) -> Stage:
    y, movable = _MULTIPLIERS, features.movable

    def restore_change(env: Env, dof: Scalar) -> None:
        env.scratch.change[dof] = env.scratch.cloth_change[dof]

    def push_contact(env: Env, index: Scalar) -> None:
        contact = Contact(env, index)
        u = contact.motion(y.vertices(env).__getitem__) - contact.kick(y.joints(env) if movable else None)
        contact.write(trial=contact_law.transposed_impulse(contact, u, env.plan.cloth_jammed[()] == 0))

    def push_element(env: Env, element: Scalar) -> None:
        elements.add_impulses(env, element, y.vertices(env).__getitem__, loaded=False)

    def residual(env: Env, vertex: Scalar) -> Array:
        field = y.vertices(env).__getitem__
        pushes = elements.total_impulse(env, vertex, field, False) + contacts.gather_impulse(env, vertex, "trial")
        return env.cloth.work.solution.adjoint[vertex] + pushes - inertia(env, vertex) * field(vertex)

    def target(env: Env) -> Scalar:
        return env.scratch.cloth_first_size[()] * (1e-18 if features.double else 1e-8)

    def clear_vertex(env: Env, vertex: Scalar) -> None:
        env.cloth.work.solution.adjoint[vertex] = 0.0

    opening = [
        Phase(push_contact, contacts.count),
        Phase(_clear_product, "vertices", waits=False),
        elements.in_batches(push_element),
        *only_if(movable, *links.linearise(y.joints), Phase(_solve_joints_transposed), *links.follow(y.joints)),
        *solver.start(features, residual),
    ]
    return [
        *only_if(movable and features.liquids, Phase(restore_change, "dofs"), *_JOINTS_SEARCH),
        Phase(contact_law.linearise_exactly, contacts.count),
        links.clear(waits=False),
        Phase(preconditioner.forget, waits=False),
        *preconditioner.phases(features, 0.0),
        *_rounds(features, opening, y, target),
        Phase(clear_vertex, "vertices"),
        *only_if(movable, Phase(joints.clear_gradient, "dofs", waits=False)),
    ]


def _rounds(features: Features, opening: Stage, y: solver.Unknowns, target: Callable[[Env], Scalar]) -> Stage:
    limit, negligible = _ROUNDS * (4 if features.double else 1), _TOLERANCE if y is _SOLUTION else None

    def begin(env: Env, _: Scalar) -> None:
        env.plan.cloth_unsettled[()], env.plan.cloth_jammed[()] = 1, 0

    def decide(env: Env, _: Scalar) -> None:
        """The last round only shifts the pieces, or its small error would add up in their momentum. One that has not
        converged takes no step at all, so that the joints have met the final contacts.
        """
        scratch, size = env.scratch, env.scratch.cloth_size[()]
        with when(env.round == 0):
            scratch.cloth_first_size[()] = size
        noise = scratch.cloth_noise[()] if y is _SOLUTION else 0.0
        is_open = (size > 2 * (target(env) + noise)) | (env.plan.cloth_unsettled[()] != 0)
        if y is _MULTIPLIERS:
            with when((env.round >= 2) & (size > scratch.cloth_first_size[()])):
                env.plan.cloth_jammed[()] = 1
        may_step = (env.round < limit - 1) & env.finite([size])
        env.plan.cloth_goes_on[()], env.plan.cloth_shifts[()] = where(is_open & may_step, 1, 0), where(may_step, 1, 0)
        forced = size * _FORCING ** (1 + features.double)
        scratch.cloth_target[()], scratch.cloth_forced[()] = target(env), forced
        scratch.cloth_noise[()] = noise  # the adjoint has none
        env.plan.cloth_unsettled[()] = 0

    round_ = [*opening, Phase(decide), *solver.iterate(features, y, negligible)]
    return [Phase(begin, waits=False), Loop(round_, limit, flag="cloth_goes_on")]


def _clear_product(env: Env, vertex: Scalar) -> None:
    env.cloth.work.product[vertex] = 0.0


def _solve_joints_transposed(env: Env, _: Scalar) -> None:
    """Ends as the search does, with the Hessian stored."""
    scratch = env.scratch

    def gradient(i: Scalar) -> Scalar:
        total = Variable(scratch.change.adjoint[i] + scratch.cloth_pull[i])
        for j in loop(links.touched_dofs(env)):
            total.add(scratch.cloth_inertia[i, j] * scratch.cloth_origin[j])
        return total.get()

    joints.solve_transposed(env, gradient, links.linear_load)
    joints.store_hessian(env, links.linear_load)


def _impulses(features: Features, held: bool) -> Stage:
    """With `held`, no gradient passes to the solution."""

    def store(env: Env, index: Scalar) -> None:
        contact, change = Contact(env, index), env.scratch.cloth_change
        field = _held(env) if held else env.cloth.work.solution.__getitem__
        u = contact_law.velocity(contact, field, joints.Held(change) if held else change)
        contact.write(impulse=(impulse := contact_law.Law(env, contact, u).impulse()))
        if features.links:
            with when(contact.kind < Kind.POINT), when((link := env.shape(contact.other).link) != 0):
                links.tell(env, link, contact, impulse)

    def store_wrench(env: Env, link: Scalar) -> None:
        env.scratch.cloth_wrench[link] = links.wrench(env, link)

    def store_joint(env: Env, dof: Scalar) -> None:
        env.scratch.cloth_impulse[dof] = links.on_joint(env, dof, lambda env, link: env.scratch.cloth_wrench[link])

    return [
        *only_if(features.links, links.clear(6)),
        Phase(store, contacts.count),
        *only_if(features.links, Phase(store_wrench, "links")),
        *only_if(features.movable and (held or features.liquids), Phase(store_joint, "dofs")),
    ]


def _residual(env: Env, vertex: Scalar, field: Field, impulse: str) -> Array:
    gravity = array([*(env.world.gravity * env.substep()), 0.0][: env.cloth.width])
    pushes = elements.total_impulse(env, vertex, field, loaded=True) + contacts.gather_impulse(env, vertex, impulse)
    mass, motion = masses(env, vertex), field(vertex)
    dragged = (inertia(env, vertex) - mass) * motion
    return mass * (env.cloth.before.motion[vertex] - motion + gravity) - dragged + pushes


def _store_residual(env: Env, vertex: Scalar) -> None:
    env.cloth.work.residual[vertex] = _residual(env, vertex, _held(env), "impulse")


def _held(env: Env) -> Field:
    return lambda vertex: constant(env.cloth.work.solution[vertex])


def _held_load(env: Env, system: System) -> None:
    for dof in loop(env.count("dofs")):
        system.push(dof, env.scratch.cloth_impulse[dof] / env.substep())


def _keep_change(env: Env, dof: Scalar) -> None:
    """A liquid's solve would overwrite it."""
    env.scratch.cloth_change[dof] = env.scratch.change[dof]
