"""What contacts do to the joints. With the cloth held, they are an impulse and an added inertia, as in `coupling`."""

from collections.abc import Callable
from typing import Any

from pliant._trace import Array, Scalar, Variable, loop, when
from pliant._trace.maths import to_long, to_real, where
from pliant.solvers.cloth.contacts import Contact
from pliant.solvers.cloth.memory import Piece, unpacked
from pliant.solvers.model.environment import Env
from pliant.solvers.model.phases import Phase, Stage, WarpPhase
from pliant.solvers.model.tables import LINK_SUMS
from pliant.solvers.rigid import islands, mobility, spatial
from pliant.solvers.rigid.dynamics import moved_links
from pliant.solvers.rigid.joint_forces import System
from pliant.solvers.runtime.warp import Warp

_IMPULSE_UNIT, _INERTIA_UNIT = 2.0**-28, 2.0**-22  # of fixed-point sums, in a vertex's mass


def moving_count(env: Env) -> Scalar:
    return env.plan.cloth_moving[()]


def each_moving(run: Callable[[Env, Contact], None]) -> Phase:
    """On the contacts with links that forces move."""
    return Phase(lambda env, item: run(env, Contact(env, env.cloth.work.moving[item])), moving_count)


def tell(env: Env, link: Scalar, contact: Contact, impulse: Array) -> None:
    """The link takes the opposite of the cloth's impulse."""
    _add(env, link, 0, spatial.wrench(-impulse, contact.arm), _IMPULSE_UNIT)


def wrench(env: Env, link: Scalar) -> Array:
    return _decoded(env, env.cloth.sums[link][:6], _IMPULSE_UNIT)


def clear(numbers: int = LINK_SUMS, **options: Any) -> Phase:
    """The first few of each link's sums."""

    def run(env: Env, item: Scalar) -> None:
        env.cloth.sums[item // numbers, item % numbers] = 0

    return Phase(run, lambda env: env.count("links") * numbers, **options)


def on_joint(env: Env, dof: Scalar, wrench_of: Callable[[Env, Scalar], Array] = wrench) -> Scalar:
    """Jᵀ wrench."""
    total = Variable(0.0)
    for link in moved_links(env, dof):
        total.add(env.scratch.jacobian[link, dof] @ wrench_of(env, link))
    return total.get()


def linearise(change: Callable[[Env], Any]) -> Stage:
    """From the contacts' `trial` and `damper`, which were found at the joints' `change`. It leaves the sums clear."""

    def tell_all(env: Env, contact: Contact) -> None:
        tell(env, contact.moves, contact, contact.trial)
        inertia = spatial.point_inertia(unpacked(contact.damper), contact.arm)
        _add(env, contact.moves, 6, spatial.pack(inertia), _INERTIA_UNIT)

    def store_pull(env: Env, dof: Scalar) -> None:
        env.scratch.cloth_pull[dof], env.scratch.cloth_origin[dof] = on_joint(env, dof), change(env)[dof]

    return [each_moving(tell_all), Phase(store_pull, "dofs"), Phase(_store_inertia, _entries, waits=False), clear()]


def linear_load(env: Env, system: System) -> None:
    """For the joints' solve: pull − inertia (Δ − origin)."""
    scratch = env.scratch
    with when(moving_count(env) > 0):
        for i in system.dofs():
            impulse = Variable(scratch.cloth_pull[i])
            for j in loop(*islands.group_span(env, i)):
                impulse.add(-scratch.cloth_inertia[i, j] * (system.change(j) - scratch.cloth_origin[j]))
                with when(j <= i):
                    system.stiffen(i, j, scratch.cloth_inertia[i, j] / env.substep())
            system.push(i, impulse.get() / env.substep())


def follow(change: Callable[[Env], Any]) -> Stage:
    """After the joints' solve: brings the contacts' `trial` up to date, and finds the joints' mobility."""

    def store_step(env: Env, dof: Scalar) -> None:
        env.scratch.trial_change[dof] = change(env)[dof] - env.scratch.cloth_origin[dof]

    factor = Phase(mobility.factor, _if_touched(lambda _: 1), waits=False)
    return [
        Phase(store_step, "dofs"),
        factor,
        GIVE_WAY,
        Phase(mobility.invert, touched_dofs, waits=False),
    ]


def _respond(env: Env, warp: Warp) -> None:
    """The joints give way to the wrenches in the sums, by H⁻¹ Jᵀ wrench. It leaves the sums clear."""
    scratch, sums = env.scratch, env.cloth.sums
    with when(moving_count(env) > 0):
        for link in warp.each(0, env.count("links")):
            scratch.cloth_trial_wrench[link] = wrench(env, link)
            for k in range(6):
                sums[link, k] = 0
        warp.sync()
        for dof in warp.each(0, env.count("dofs")):
            scratch.cloth_pull[dof] = on_joint(env, dof, lambda _, link: scratch.cloth_trial_wrench[link])
        warp.sync()
        for dof in warp.each(0, env.count("dofs")):
            mobility.move(env, dof, scratch.cloth_pull)


def _give_way(env: Env, contact: Contact) -> None:
    contact.write(trial=contact.trial + unpacked(contact.damper) @ contact.kick(env.scratch.trial_change))


RESPOND, GIVE_WAY = WarpPhase(_respond), each_moving(_give_way)


def _store_inertia(env: Env, entry: Scalar) -> None:
    i, j, total = entry // env.count("dofs"), entry % env.count("dofs"), Variable(0.0)
    for link in moved_links(env, i):
        inertia = spatial.unpack(_decoded(env, env.cloth.sums[link][6:], _INERTIA_UNIT))
        with when(inertia[0, 0] + inertia[1, 1] + inertia[2, 2] > 0):
            total.add(env.scratch.jacobian[link, i] @ inertia @ env.scratch.jacobian[link, j])
    env.scratch.cloth_inertia[i, j] = total.get()


def _if_touched(count: Callable[[Env], Scalar]) -> Callable[[Env], Scalar]:
    return lambda env: where(moving_count(env) > 0, count(env), 0)


touched_dofs = _if_touched(lambda env: env.count("dofs"))
_entries = _if_touched(lambda env: env.count("dofs") ** 2)


def _add(env: Env, link: Scalar, first: int, values: Array, unit: float) -> None:
    sums = env.cloth.sums
    terms = values if sums.memory.buffer.kind == "real" else to_long(values * (1 / (unit * Piece(env, 0).vertex_mass)))
    for k, term in enumerate(terms):
        sums.add((link, first + k), term)


def _decoded(env: Env, sums: Array, unit: float) -> Array:
    return sums if env.cloth.sums.memory.buffer.kind == "real" else to_real(sums) * (unit * Piece(env, 0).vertex_mass)
