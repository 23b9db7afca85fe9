"""Finds the change of velocity Δ at which the residual of `system` is zero, island by island. No gradient passes here.

The residual is the descent of a convex cost, so Newton's method with a search along each line cannot fail to near it.
"""

from pliant._trace import Scalar, Variable, repeat, stop_if, when
from pliant._trace.maths import array, largest, maximum, where
from pliant.solvers.linalg import cholesky
from pliant.solvers.model.environment import Env
from pliant.solvers.rigid import islands
from pliant.solvers.rigid.contact import solving as contact
from pliant.solvers.rigid.islands import Island
from pliant.solvers.rigid.system import Line, Load, Whole
from pliant.solvers.runtime.warp import Warp

_MAX_ROUNDS = 50
_MAX_TRIALS = 30  # along one line


def search(load: Load | None, env: Env, warp: Warp) -> None:
    """Begins at `scratch.change`, and leaves the Hessians there. It repeats until the grips agree with the loads."""
    for island in islands.each(env):
        if not env.features.rigid_contact:
            _minimise(env, island, warp, load)
            continue
        for round_ in repeat(contact.MAX_GRIP_ROUNDS * (5 if env.features.double else 1)):
            _minimise(env, island, warp, load)
            stop_if(contact.adjust_grips(env, island, warp, round_))


def _minimise(env: Env, island: Island, warp: Warp, load: Load | None) -> None:
    """Usually round 0 takes the step, and round 1 finds nothing left to do."""
    scratch = env.scratch
    for round_ in repeat(_MAX_ROUNDS + 1):
        Whole(env, island, warp, with_hessian=True, load=load)
        is_close = _converged(env, island, warp)
        warp.sync()
        stop_if(((round_ > 0) & is_close) | (round_ == _MAX_ROUNDS))
        _find_direction(env, island, warp)
        step = Variable(1.0)
        with when(~is_close):  # or the search would follow mere rounding
            _search_line(Line(env, island, warp, load), warp, step)
        warp.sync()
        for place in warp.each(0, island.size):
            dof = island.dof(place)
            scratch.change.add(dof, step.get() * scratch.direction[dof])
        warp.sync()


def _converged(env: Env, island: Island, warp: Warp) -> Scalar:
    scratch, own = env.scratch, Variable([0.0, 1e-2])
    for place in warp.each(0, island.size):
        dof, (error, speed) = island.dof(place), own.get()
        error = maximum(error, abs(scratch.residual[dof]) / island.hessian[place, place])
        own.set([error, largest([speed, abs(env.before.qd[dof]), abs(scratch.change[dof])])])
    error, speed = warp.greatest(own.get())
    return warp.agreed((error <= 30 * env.features.epsilon * speed) | ~env.finite([error]))


def _find_direction(env: Env, island: Island, warp: Warp) -> None:
    """H⁻¹ r, into `scratch.direction`."""
    scratch = env.scratch
    if env.features.unrolled_dofs:
        with warp.alone():
            hessian, direction = scratch.hessian[()], scratch.residual[()]
            cholesky.factor(hessian, island.size)
            cholesky.solve(hessian, direction, island.size)
            scratch.direction[()] = direction
    else:
        for place in warp.each(0, island.size):
            island.work[place] = scratch.residual[island.dof(place)]
        warp.sync()
        island.envelope(warp).solve(island.work)
        for place in warp.each(0, island.size):
            scratch.direction[island.dof(place)] = island.work[place]
    warp.sync()


def _search_line(line: Line, warp: Warp, step: Variable) -> None:
    """Shortens a `step` of 1 that passes the least cost, by Newton's method within bounds that close in."""
    bounds = Variable([0.0, 1.0])
    for _ in repeat(_MAX_TRIALS):
        tried, (low, high) = step.get(), bounds.get()
        descent, curvature = line.at(tried)
        is_off = (abs(descent) > 0.01 * line.first_descent) & ((descent < 0) | (tried < 1)) & (high - low > 1e-6)
        stop_if(warp.agreed(~is_off))
        low, high = where(descent > 0, tried, low), where(descent > 0, high, tried)
        newton = tried + descent / curvature
        step.set(where((newton > low) & (newton < high), newton, (low + high) / 2))
        bounds.set(array([low, high]))
