"""Advances the joints by one substep.

The change of velocity Δ solves  system·Δ = impulse + h·forces(qd + Δ).  `system` is the mass matrix plus damping
plus the inertia of the soft material that touches each link, which keeps light links stable. Newton's method finds
Δ outside the gradient, and the gradient is that of the solution, by the implicit function theorem.
"""

from collections.abc import Iterable
from typing import Any

from pliant._trace import Scalar, Variable, loop, repeat, stop_if, when
from pliant._trace.maths import TINY, array, constant, largest, maximum, minimum, tangent, where, zeros
from pliant.solvers.linalg import cholesky
from pliant.solvers.linalg.factorizations import LU
from pliant.solvers.model.environment import Env, Phase
from pliant.solvers.model.features import UNROLLED_DOFS, Features
from pliant.solvers.rigid import joint_forces, spatial
from pliant.solvers.rigid.contact import forces as contact
from pliant.solvers.rigid.dynamics import moved_links

_MAX_ROUNDS = 100


def phases(features: Features, differentiating: bool) -> list[Phase]:
    """These leave Δ in `scratch.change`."""
    if not features.movable:
        return [Phase(_advance_joint, features.dofs)]
    implicit = [Phase(_invert_column, features.dofs, differentiable=False), Phase(_store_residual)]
    return [
        Phase(_system_entry, features.dof_pairs),
        Phase(_impulse_entry, features.dofs, waits=False),
        Phase(joint_forces.prepare_joint, features.dofs, waits=False),
        Phase(joint_forces.prepare_coupling, features.couplings, waits=False),
        *contact.before_solve(features),
        Phase(_solve, differentiable=False),
        *(implicit if differentiating else []),
        Phase(_advance_joint, features.dofs),
        *contact.after_solve(features),
    ]


class _System:
    """Gathers the residual at Δ = `scratch.solution`, and on request its Hessian."""

    def __init__(self, env: Env, with_hessian: bool) -> None:
        self._env, self._with_hessian, self.h = env, with_hessian, env.substep()
        scratch = env.scratch
        for i in _dofs(env):
            row = Variable(scratch.impulse[i])
            for j in _dofs(env):
                low, high = minimum(i, j), maximum(i, j)
                row.add(-scratch.system[high, low] * self.change(j))
            force, damping = joint_forces.on_joint(env, i, self.change(i))
            scratch.residual[i] = row.get() + self.h * force
            if with_hessian:
                for j in _dofs(env, i):
                    scratch.hessian[i, j] = scratch.system[i, j]
                scratch.hessian[i, i] = scratch.system[i, i] + self.h * damping
        if env.features.couplings:
            joint_forces.apply_couplings(env, self)
        if env.features.contact.pairs:
            contact.apply(env, self, with_hessian)

    def change(self, dof: Scalar) -> Scalar:
        return constant(self._env.scratch.solution[dof])

    def push(self, dof: Scalar, force: Scalar) -> None:
        self._env.scratch.residual.add(dof, self.h * force)

    def stiffen(self, i: Scalar, j: Scalar, damping: Scalar) -> None:
        if self._with_hessian:
            self._env.scratch.hessian.add((i, j), self.h * damping)


def _dofs(env: Env, stop: Scalar = None) -> Iterable[Scalar]:
    stop = env.features.dofs if stop is None else stop
    return range(stop) if env.features.dofs <= UNROLLED_DOFS else loop(stop)


def _total(env: Env, term: Any, stop: Scalar = None) -> Scalar:
    result = Variable(0.0)
    for i in _dofs(env, stop):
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


def _solve(env: Env, _: Scalar) -> None:
    for i in _dofs(env):
        env.scratch.solution[i] = 0.0
    for _ in contact.grip_rounds(env):
        _minimise(env)
    if env.differentiating:
        _System(env, with_hessian=True)
        if env.features.contact.pairs:
            contact.complete_derivative(env, env.scratch.hessian)
            _pivoted(env).factor()
        else:
            cholesky.factor(env.scratch.hessian, env.features.dofs)


def _pivoted(env: Env) -> LU:
    """Sliding friction makes the residual's derivative unsymmetric. These are the factors of its transpose."""
    return LU(env.scratch.hessian, env.scratch.direction, env.features.dofs, env.features.dofs, TINY)


def _minimise(env: Env) -> None:
    """Newton's method with a line search. Usually round 0 takes the step, and round 1 finds nothing left to do."""
    scratch = env.scratch
    for i in _dofs(env):
        scratch.direction[i] = 0.0
    search = Variable(zeros(4))  # the cost's descent at the start of the line; the step so far; bounds on it
    for round_ in repeat(_MAX_ROUNDS):
        _System(env, with_hessian=True)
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
            scratch.solution.add(i, move.get() * scratch.direction[i])


def _converged(env: Env) -> Scalar:
    scratch = env.scratch
    error, speed = Variable(0.0), Variable(1e-2)
    for i in _dofs(env):
        error.set(maximum(error.get(), abs(scratch.residual[i]) / scratch.hessian[i, i]))
        speed.set(largest([speed.get(), abs(env.before.qd[i]), abs(scratch.solution[i])]))
    return (error.get() <= 30 * env.features.epsilon * speed.get()) | ~env.finite([error.get()])


def _curvature(env: Env) -> Scalar:
    scratch, total = env.scratch, Variable(0.0)
    for i in loop(env.features.dofs):
        for j in loop(i + 1):
            total.add(where(i == j, 1, 2) * scratch.hessian[i, j] * scratch.direction[i] * scratch.direction[j])
    return total.get()


def _newton_direction(env: Env) -> None:
    scratch, n = env.scratch, env.features.dofs
    if n <= UNROLLED_DOFS:
        hessian, direction = scratch.hessian[()], scratch.residual[()]
    else:
        hessian, direction = scratch.hessian, scratch.direction
        for i in loop(n):
            direction[i] = scratch.residual[i]
    cholesky.factor(hessian, n)
    cholesky.solve(hessian, direction, n)
    if n <= UNROLLED_DOFS:
        scratch.direction[()] = direction


def _invert_column(env: Env, dof: Scalar) -> None:
    column = env.scratch.inverse.row(dof)
    for i in loop(env.features.dofs):
        column[i] = where(i == dof, 1.0, 0.0)
    if env.features.contact.pairs:
        _pivoted(env).solve(column, transposed=False)
    else:
        cholesky.solve(env.scratch.hessian, column, env.features.dofs)


def _store_residual(env: Env, _: Scalar) -> None:
    _System(env, with_hessian=False)


def _advance_joint(env: Env, dof: Scalar) -> None:
    scratch, change = env.scratch, 0.0
    if env.features.movable:
        change = constant(scratch.solution[dof])
        if env.differentiating:
            change += _total(env, lambda j: constant(scratch.inverse[dof, j]) * tangent(scratch.residual[j]))
    scratch.change[dof] = change
    velocity = env.before.qd[dof] + change
    env.after.offset[dof] = env.before.offset[dof] + env.substep() * velocity
    env.after.qd[dof] = velocity
