"""Advances the joints by one substep.

The change of velocity Δ solves  system·Δ = impulse + h·forces(qd + Δ).  `system` is the mass matrix plus damping
plus the inertia of the soft material that touches each link, which keeps light links stable. Newton's method finds
Δ outside the gradient, and the gradient is that of the solution, by the implicit function theorem.
"""

from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

from pliant._trace import Scalar, Table, Variable, loop, repeat, stop_if, when
from pliant._trace.maths import TINY, array, constant, largest, maximum, where, zeros
from pliant.solvers.linalg import cholesky
from pliant.solvers.linalg.factorizations import LU
from pliant.solvers.model.environment import Env
from pliant.solvers.model.features import Features
from pliant.solvers.model.phases import Phase, Solve, Stage, only_if
from pliant.solvers.rigid import joint_forces, spatial
from pliant.solvers.rigid.contact import forces as contact
from pliant.solvers.rigid.dynamics import moved_links
from pliant.solvers.rigid.rows import actuators, loops, restraints

_MAX_ROUNDS = 100
Load = Callable[[Env, joint_forces.System], None]  # adds what is solved together with the joints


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
        *(solves or [newton(features)]),
        *advance,
        *actuators.after_solve(features),
        *loops.after_solve(features),
        *contact.after_solve(features),
    ]


def newton(features: Features, load: Load | None = None) -> Solve:
    """Without a `load`, the joints take the impulses that any liquid and cloth have left in scratch."""
    return Solve(
        search=contact.until_grips_settle(features, Phase(partial(_minimise, load))),
        relation=[Phase(partial(_store_residual, load))],
        adjoint=[Phase(_move_gradient)],
    )


class Held:
    """A vector over dofs, without its gradient."""

    def __init__(self, table: Table) -> None:
        self._table = table

    def __getitem__(self, index: Scalar) -> Scalar:
        return constant(self._table[index])


class _System:
    """Gathers the residual at Δ = `scratch.change`, and on request its Hessian."""

    def __init__(self, env: Env, with_hessian: bool, load: Load | None) -> None:
        self._with_hessian, self.h = with_hessian, env.substep()
        scratch = env.scratch
        system, self._hessian, self._residual = scratch.system, scratch.hessian, scratch.residual
        self._change = scratch.change
        left = [] if load else ["liquid_impulse"] * env.features.liquids + ["cloth_impulse"] * env.features.cloth
        for i in _dofs(env):
            row = Variable(scratch.impulse[i] + sum(getattr(scratch, name)[i] for name in left))
            for j in _dofs(env, stop=i):  # only the lower triangle is stored
                entry = system[i, j]
                row.add(-entry * self.change(j))
                if with_hessian:
                    self._hessian[i, j] = entry
            for j in _dofs(env, start=i):
                row.add(-system[j, i] * self.change(j))
            force, damping = joint_forces.on_joint(env, i, self.change(i))
            self._residual[i] = row.get() + self.h * force
            if with_hessian:
                self._hessian[i, i] = system[i, i] + self.h * damping
        if env.features.couplings:
            joint_forces.apply_couplings(env, self)
        if env.features.restraints:
            restraints.apply(env, self, with_hessian)
        if env.features.actuated:
            actuators.apply(env, self, with_hessian)
        if env.features.rigid_contact:
            contact.apply(env, self, with_hessian)
        if load:
            load(env, self)

    def change(self, dof: Scalar) -> Scalar:
        return constant(self._change[dof])

    def push(self, dof: Scalar, force: Scalar) -> None:
        self._residual.add(dof, self.h * force)

    def stiffen(self, i: Scalar, j: Scalar, damping: Scalar) -> None:
        if self._with_hessian:
            self._hessian.add((i, j), self.h * damping)


def _dofs(env: Env, start: Scalar = 0, stop: Scalar = None) -> Iterable[Scalar]:
    stop = env.count("dofs") if stop is None else stop
    return range(start, stop) if env.features.unrolled_dofs else loop(start, stop)


def _total(env: Env, term: Any) -> Scalar:
    result = Variable(0.0)
    for i in _dofs(env):
        result.add(term(i))
    return result.get()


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


def _minimise(load: Load | None, env: Env, _: Scalar) -> None:
    """Newton's method with a line search. Usually round 0 takes the step, and round 1 finds nothing left to do."""
    scratch = env.scratch
    for i in _dofs(env):
        scratch.direction[i] = 0.0
    search = Variable(zeros(4))  # the cost's descent at the start of the line; the step so far; bounds on it
    for round_ in repeat(_MAX_ROUNDS):
        _System(env, with_hessian=True, load=load)
        stop_if((round_ > 0) & _converged(env))
        first_descent, step, low, high = search.get()
        descent = _total(env, lambda i: scratch.direction[i] * scratch.residual[i])
        off_minimum = (abs(descent) > 0.01 * first_descent) & ((descent < 0) | (step < 1)) & (high - low > 1e-6)
        move = Variable(1.0)
        with when(off_minimum):
            low, high = where(descent > 0, step, low), where(descent > 0, high, step)
            newton = step + descent / _curvature(env)
            better = where((newton > low) & (newton < high), newton, (low + high) / 2)
            move.set(better - step)
            search.set(array([first_descent, better, low, high]))
        with when(~off_minimum):
            _newton_direction(env)
            search.set(array([_total(env, lambda i: scratch.direction[i] * scratch.residual[i]), 1.0, 0.0, 1.0]))
        for i in _dofs(env):
            scratch.change.add(i, move.get() * scratch.direction[i])


def _converged(env: Env) -> Scalar:
    scratch = env.scratch
    error, speed = Variable(0.0), Variable(1e-2)
    for i in _dofs(env):
        error.set(maximum(error.get(), abs(scratch.residual[i]) / scratch.hessian[i, i]))
        speed.set(largest([speed.get(), abs(env.before.qd[i]), abs(scratch.change[i])]))
    return (error.get() <= 30 * env.features.epsilon * speed.get()) | ~env.finite([error.get()])


def _curvature(env: Env) -> Scalar:
    """dᵀ H d, for the direction d."""
    hessian, direction, total = env.scratch.hessian, env.scratch.direction, Variable(0.0)
    for i in loop(env.count("dofs")):
        below = Variable(0.0)
        for j in loop(i):
            below.add(hessian[i, j] * direction[j])
        total.add((2 * below.get() + hessian[i, i] * direction[i]) * direction[i])
    return total.get()


def _newton_direction(env: Env) -> None:
    scratch, n = env.scratch, env.count("dofs")
    if env.features.unrolled_dofs:
        hessian, direction = scratch.hessian[()], scratch.residual[()]
    else:
        hessian, direction = scratch.hessian, scratch.direction
        for i in loop(n):
            direction[i] = scratch.residual[i]
    cholesky.factor(hessian, n)
    cholesky.solve(hessian, direction, n)
    if env.features.unrolled_dofs:
        scratch.direction[()] = direction


def _store_residual(load: Load | None, env: Env, _: Scalar) -> None:
    _System(env, with_hessian=False, load=load)


def store_hessian(env: Env, load: Load | None = None) -> None:
    _System(env, with_hessian=True, load=load)


def _move_gradient(env: Env, _: Scalar) -> None:
    solve_transposed(env, env.scratch.change.adjoint.__getitem__)
    for i in loop(env.count("dofs")):
        clear_gradient(env, i)


def clear_gradient(env: Env, dof: Scalar) -> None:
    env.scratch.change.adjoint[dof] = 0.0


def solve_transposed(env: Env, of_change: Callable[[Scalar], Scalar], load: Load | None = None) -> None:
    """The residual's gradient from Δ's. Sliding friction makes the matrix unsymmetric, so contact needs LU."""
    scratch, n = env.scratch, env.count("dofs")
    store_hessian(env, load)
    gradient = scratch.residual.adjoint
    for i in loop(n):
        gradient[i] = of_change(i)
    if env.features.rigid_contact:
        contact.complete_derivative(env, scratch.hessian)
        factors = LU(scratch.hessian, scratch.direction, n, n, TINY)
        factors.factor()
        factors.solve(gradient, transposed=False)
    else:
        cholesky.factor(scratch.hessian, n)
        cholesky.solve(scratch.hessian, gradient, n)


def _advance_joint(env: Env, dof: Scalar) -> None:
    velocity = env.before.qd[dof] + (env.scratch.change[dof] if env.features.movable else 0.0)
    env.after.offset[dof] = env.before.offset[dof] + env.substep() * velocity
    env.after.qd[dof] = velocity
