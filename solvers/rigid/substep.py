"""Advances the joints by one substep.

The change of velocity Δ solves  system·Δ = impulse + h·forces(qd + Δ).  `system` is the mass matrix plus damping
plus the inertia of the soft material that touches each link, which keeps light links stable. Newton's method finds
Δ outside the gradient, and the gradient is that of the solution, by the implicit function theorem.
"""

from collections.abc import Callable
from functools import partial

from pliant._trace import Scalar, Table, Variable, loop, when
from pliant._trace.maths import TINY, constant, where
from pliant.solvers.linalg.factorizations import LU
from pliant.solvers.model.environment import Env
from pliant.solvers.model.features import Features
from pliant.solvers.model.phases import Phase, Solve, Stage, WarpPhase, only_if
from pliant.solvers.rigid import islands, joint_forces, spatial
from pliant.solvers.rigid.contact import forces as contact
from pliant.solvers.rigid.contact import solving
from pliant.solvers.rigid.dynamics import moved_links
from pliant.solvers.rigid.newton import search
from pliant.solvers.rigid.rows import actuators, loops, restraints
from pliant.solvers.rigid.system import Load, Whole
from pliant.solvers.runtime.warp import ALONE


def phases(features: Features, solves: Stage = ()) -> Stage:
    """These leave Δ in `scratch.change`. `solves` that include `newton` may take its place."""
    advance = [Phase(_advance_joint, "dofs")] if features.dofs else []
    if not features.movable:
        return [*solves, *advance]
    return [
        Phase(_impulse_entry, "dofs"),
        Phase(joint_forces.prepare_joint, "dofs", waits=False),
        *([Phase(joint_forces.prepare_coupling, "couplings", waits=False)] if features.couplings else []),
        *only_if(features.restraints, Phase(restraints.prepare, "restraints", waits=False)),
        *contact.before_solve(features),
        Phase(_guess_no_change, "dofs", differentiable=False, waits=False),
        Phase(_system_entry, "dof_pairs", waits=False),
        *actuators.before_solve(features),
        *(solves or [newton()]),
        *advance,
        *actuators.after_solve(features),
        *loops.after_solve(features),
        *contact.after_solve(features),
    ]


def newton(load: Load | None = None) -> Solve:
    """Without a `load`, the joints take the impulses that any liquid and cloth have left in scratch."""
    return Solve(
        search=[WarpPhase(partial(search, load))],
        relation=[Phase(partial(_store_residual, load))],
        adjoint=[Phase(_move_gradient)],
    )


class Held:
    """A vector over dofs, without its gradient."""

    def __init__(self, table: Table) -> None:
        self._table = table

    def __getitem__(self, index: Scalar) -> Scalar:
        return constant(self._table[index])


def _system_entry(env: Env, pair: Scalar) -> None:
    i, j = env.constants.array("dof_pairs", 2)[pair]
    scratch = env.scratch
    entry = Variable(scratch.mass_matrix[i, j] + where(i == j, env.substep() * env.dof(i).damping, 0.0))
    if env.grid:
        for link in moved_links(env, i):
            touching = spatial.unpack(scratch.link_sums[link][6:])
            with when(touching[0, 0] + touching[1, 1] + touching[2, 2] > 0):
                entry.add(scratch.jacobian[link, i] @ touching @ scratch.jacobian[link, j])
    scratch.system[i, j] = entry.get()


def _impulse_entry(env: Env, index: Scalar) -> None:
    dof = env.dof(index)
    spring = dof.stiffness * (joint_forces.position(env, index) - dof.rest)
    entry = Variable(-env.substep() * (env.scratch.bias[index] + dof.damping * env.before.qd[index] + spring))
    if env.grid:
        for link in moved_links(env, index):
            entry.add(env.scratch.jacobian[link, index] @ env.scratch.link_sums[link][:6])
    env.scratch.impulse[index] = entry.get()


def _guess_no_change(env: Env, dof: Scalar) -> None:
    env.scratch.change[dof] = 0.0


def _store_residual(load: Load | None, env: Env, _: Scalar) -> None:
    Whole(env, islands.Island(env), ALONE, with_hessian=False, load=load)


def store_hessian(env: Env, load: Load | None = None) -> None:
    for island in islands.each(env):
        Whole(env, island, ALONE, with_hessian=True, load=load)


def _move_gradient(env: Env, _: Scalar) -> None:
    solve_transposed(env, env.scratch.change.adjoint.__getitem__)
    for i in loop(env.count("dofs")):
        clear_gradient(env, i)


def clear_gradient(env: Env, dof: Scalar) -> None:
    env.scratch.change.adjoint[dof] = 0.0


def solve_transposed(env: Env, of_change: Callable[[Scalar], Scalar], load: Load | None = None) -> None:
    """The residual's gradient from Δ's. Sliding friction makes the matrix unsymmetric, so contact needs LU."""
    scratch = env.scratch
    for island in islands.each(env):
        Whole(env, island, ALONE, with_hessian=True, load=load)
        for place in loop(island.size):
            island.work[place] = of_change(island.dof(place))
        if env.features.rigid_contact:
            solving.complete_derivative(env, island)
            factors = LU(island.hessian, scratch.direction, island.size, island.size, TINY)
            factors.factor()
            factors.solve(island.work, transposed=False)
        else:
            island.envelope().solve(island.work)
        for place in loop(island.size):
            scratch.residual.adjoint[island.dof(place)] = island.work[place]


def _advance_joint(env: Env, dof: Scalar) -> None:
    velocity = env.before.qd[dof] + (env.scratch.change[dof] if env.features.movable else 0.0)
    env.after.offset[dof] = env.before.offset[dof] + env.substep() * velocity
    env.after.qd[dof] = velocity
