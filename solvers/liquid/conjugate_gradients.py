"""Conjugate gradients with a diagonal preconditioner, in the form that sums once a step (Chronopoulos and Gear 1989).

It ends when the root mean square of the scaled residual is a small part of the largest entry of the right side.
"""

import math
from collections.abc import Callable
from functools import partial

from pliant._trace import Scalar, Table, Variable, when
from pliant._trace.maths import array, exp, log, maximum, sqrt, to_int, where, zeros
from pliant.solvers.liquid import rows
from pliant.solvers.liquid.cells import PRESSURE, each_cell, row_groups
from pliant.solvers.model.environment import Env
from pliant.solvers.model.layout import Tables
from pliant.solvers.model.phases import Loop, Phase, Stage
from pliant.solvers.model.records import Failure

TRIAL = rows.Vector(lambda cell: cell.trial)
_MOST_STEPS = 5000
_FLOOR = 1e-30  # of a squared residual
_RESOLUTION = 2.0**-38  # of sums in fixed point, to the last; the next may be 2**24 times as large
_LEVELS = 16  # to a factor of e, in a maximum that is kept as an integer

Side = Callable[[Tables], Table]


def start(y: rows.Vector, right_side: Side) -> Stage:
    """Finds the residual of `y`, whose changes and kicks must be in place."""
    return [each_cell(partial(_residual, y, right_side), differentiable=False)]


def iterate(y: rows.Vector, tolerance: float, respond: Stage) -> Stage:
    """`respond` finds the changes and kicks of `TRIAL`. `plan.solver_steps` is left at 0 if there was nothing to do."""
    step = [
        *respond,
        each_cell(_multiply),
        Phase(lambda env, item: env.cells.sums.fold(item), lambda env: env.cells.sums.to_fold),
        Phase(_choose_step),
        each_cell(partial(_advance, y), only_if="solver_goes_on"),
    ]
    return [Phase(partial(_begin, tolerance)), Loop(step, _MOST_STEPS + 1, flag="solver_goes_on")]


def forget_peaks(env: Env) -> None:
    env.plan.solver_peaks[()] = 0


def wrench_unit(env: Env) -> Scalar:
    """For the sums of `TRIAL`, which shrinks with the residual. Densities are about 1,000."""
    return sqrt(env.scratch.solver_size[()] * 1e3) * (_RESOLUTION / 16)


def _residual(y: rows.Vector, right_side: Side, env: Env, index: Scalar) -> None:
    cell, peaks = env.cells(index), Variable(zeros(2))
    for row, product in rows.products(env, cell, y):
        wanted = right_side(cell)[row]
        residual, inverse = wanted - product, cell.preconditioner[row]
        cell.residual[row], cell.trial[row] = residual, residual * inverse
        cell.direction[row] = cell.product[row] = 0.0
        peaks.set(maximum(peaks.get(), array([residual * residual, wanted * wanted]) * inverse))
    for k, peak in enumerate(peaks.get()):
        level = to_int((log(maximum(peak, _FLOOR)) - math.log(_FLOOR)) * _LEVELS)
        with when(env.finite([peak]) & (level > env.plan.solver_peaks[k])):
            env.plan.solver_peaks.update("max", k, level)


def _begin(tolerance: float, env: Env, _: Scalar) -> None:
    plan, scratch = env.plan, env.scratch
    residual, wanted = exp((plan.solver_peaks[()] + 1.0) * (1 / _LEVELS) + math.log(_FLOOR))
    count = env.cells.count() + 1
    scratch.solver_size[()] = residual * count
    scratch.solver_target[()] = maximum(maximum(wanted, 1e-6 * residual) * tolerance**2, 10 * _FLOOR) * count
    plan.solver_steps[()], plan.solver_goes_on[()] = 0, 1
    forget_peaks(env)


def _multiply(env: Env, index: Scalar) -> None:
    cell, sums = env.cells(index), Variable(zeros(2))
    is_viscous = env.plan.viscous[()] != 0
    with when(is_viscous | (cell.preconditioner[PRESSURE] > 0)):
        for row, product in rows.products(env, cell, TRIAL):
            cell.trial_product[row] = product
            sums.add(array([cell.residual[row], product]) * cell.trial[row])
        env.cells.sums.add_products(index, sums.get(), env.scratch.solver_size[()] * _RESOLUTION)


def _choose_step(env: Env, _: Scalar) -> None:
    plan, scratch, last = env.plan, env.scratch, env.scratch.solver_size[()]
    size, curvature = env.cells.sums.take_products(last * _RESOLUTION)
    steps = plan.solver_steps[()]
    carry = where(steps > 0, size / last, 0.0)
    curvature = curvature - where(steps > 0, carry * size / scratch.solver_step[0], 0.0)
    # A round that finds the residual nearly small enough leaves it, or rounding might keep the rounds going.
    is_far = size > scratch.solver_target[()] * where(steps > 0, 1.0, 4.0)
    is_far = is_far & (curvature > 0) & env.finite([size + curvature]) & (plan.solver_may_step[()] != 0)
    env.fail_if(is_far & (steps >= _MOST_STEPS), Failure.NOT_SOLVED)
    goes_on = is_far & (steps < _MOST_STEPS)
    plan.solver_goes_on[()] = where(goes_on, 1, 0)
    with when(goes_on):
        scratch.solver_step[()], scratch.solver_size[()] = array([size / curvature, carry]), size
        plan.solver_steps[()] = steps + 1


def _advance(y: rows.Vector, env: Env, index: Scalar) -> None:
    cell, (step, carry) = env.cells(index), env.scratch.solver_step[()]
    for group in row_groups(env):
        for row in group:
            with when(cell.preconditioner[row] > 0):
                direction = cell.trial[row] + carry * cell.direction[row]
                product = cell.trial_product[row] + carry * cell.product[row]
                residual, unknown = cell.residual[row] - step * product, y.table(cell)
                value, inverse = unknown[row], cell.preconditioner[row]
                cell.direction[row], cell.product[row], cell.residual[row] = direction, product, residual
                unknown[row], cell.trial[row] = value + step * direction, residual * inverse
