"""The order of a liquid's work in a substep.

The liquid and the joints are solved together, in rounds. A round lets go of the walls where the pressure is negative,
solves the joints for the liquid's impulse, and then solves the liquid with the joints' response J H⁻¹ Jᵀ in its matrix.
Rounds end when one finds nothing to do. The system is symmetric, so the adjoint makes the same rounds.
"""

from dataclasses import replace
from functools import partial

from pliant._trace import Scalar, when
from pliant._trace.maths import where
from pliant.solvers.liquid import conjugate_gradients as solver
from pliant.solvers.liquid import contents, faces, links, rows, surface, topology, transfer, walls
from pliant.solvers.liquid.cells import PRESSURE, each_cell, row_groups
from pliant.solvers.model.environment import Env
from pliant.solvers.model.features import Features
from pliant.solvers.model.phases import Loop, Phase, Solve, Stage, dirty_count, only_if
from pliant.solvers.rigid import mobility
from pliant.solvers.rigid import substep as joints

_SOLUTION = replace(transfer.SOLUTION, change="trial_change", kick="trial_kick")
_HELD = replace(transfer.SOLUTION, change="held_change", kick="held_kick", held=True)
_MULTIPLIERS = rows.Vector(lambda cell: cell.residual.adjoint)

FORGET = each_cell(topology.forget, differentiable=False, waits=False)


def assemble() -> Stage:
    """Follows P2G."""
    return [
        Phase(topology.list_cell, dirty_count, many=True, differentiable=False),
        each_cell(topology.survey, differentiable=False),
        each_cell(contents.gather, waits=False),
        each_cell(topology.join, differentiable=False),
        each_cell(walls.sample_shapes, waits=False),
        each_cell(surface.measure_room),
        each_cell(surface.measure_level),
        each_cell(rows.note_walls, differentiable=False, waits=False),
        each_cell(surface.measure_normal, only_if="capillary", waits=False),
        each_cell(surface.measure_curvature, only_if="capillary"),
        each_cell(faces.build),
        each_cell(rows.build_pressure),
        each_cell(rows.build_viscous, only_if="viscous", waits=False),
    ]


def solve(features: Features) -> Solve:
    """In place of the joints' own. It leaves the cells' solution, and the joints' change of velocity."""
    tolerance, movable = 1e-11 if features.double else 2e-4, features.movable
    forward = [
        each_cell(_leave_walls, only_if="solver_may_step"),
        *only_if(movable, *links.impulse(_SOLUTION), *joints.newton().search, *links.kick("trial_kick", "change")),
        _changes(_SOLUTION),
        *only_if(movable, Phase(mobility.factor, waits=False)),
        each_cell(_return_to_walls, only_if="solver_may_step"),
        *solver.start(_SOLUTION, lambda cell: cell.right_side),
    ]
    backward = [
        *only_if(movable, *links.impulse(_MULTIPLIERS), *links.solve_transposed()),
        _changes(_MULTIPLIERS),
        *solver.start(_MULTIPLIERS, lambda cell: cell.solution.adjoint),
    ]
    held = [*only_if(movable, *links.kick("held_kick", "change", held=True)), _changes(_HELD)]
    relation = [
        *held,
        each_cell(_store_residual),
        *only_if(movable, *links.impulse(_HELD, "held_wrench"), *joints.newton().relation),
    ]
    spent = [each_cell(_clear_gradient), *only_if(movable, Phase(joints.clear_gradient, "dofs"))]
    # The relation is only reversed, so what it reads from its own phases must be stored for it.
    stored = [*held, *only_if(movable, *links.wrench(_HELD, "held_wrench"))]
    return Solve(
        search=_rounds(features, forward, _SOLUTION, tolerance),
        relation=relation,
        adjoint=[*_rounds(features, backward, _MULTIPLIERS, tolerance / 10), *spent, *stored],
    )


def finish(features: Features) -> Stage:
    """Comes before the grid update."""
    return [
        _changes(transfer.SOLUTION),
        each_cell(transfer.store_result),
        *only_if(features.links, *links.wrench(transfer.SOLUTION, "liquid_wrench")),
        *only_if(features.touch, each_cell(partial(rows.press_pads, transfer.SOLUTION), waits=False)),
    ]


def _rounds(features: Features, opening: Stage, y: rows.Vector, tolerance: float) -> Stage:
    limit = 20 if features.double else 6

    def begin(env: Env, _: Scalar) -> None:
        env.plan.liquid_rounds[()], env.plan.solver_may_step[()], env.plan.liquid_goes_on[()] = 0, 1, 1

    def end_round(env: Env, _: Scalar) -> None:
        """The last takes no step, so that the joints have always met the final pressure."""
        env.plan.liquid_rounds[()] = done = env.plan.liquid_rounds[()] + 1
        env.plan.solver_may_step[()] = where(done < limit - 1, 1, 0)
        env.plan.liquid_goes_on[()] = where(env.plan.solver_steps[()] > 0, 1, 0)

    respond = [_changes(solver.TRIAL), *only_if(features.movable, *links.respond(solver.TRIAL, solver.wrench_unit))]
    round_ = [*opening, *only_if(features.movable, Phase(mobility.invert, "dofs", waits=False))]
    round_ += [*solver.iterate(y, tolerance, respond), Phase(end_round)]
    return [Phase(begin), Loop(round_, limit, flag="liquid_goes_on")]


def _changes(y: rows.Vector) -> Phase:
    return each_cell(partial(rows.store_changes, y), only_if="viscous")


def _leave_walls(env: Env, index: Scalar) -> None:
    cell = env.cells(index)
    with when((cell.may_part[()] != 0) & (cell.solution[PRESSURE] < 0) & (env.plan.liquid_rounds[()] > 0)):
        cell.solution[PRESSURE] = cell.preconditioner[PRESSURE] = 0.0


def _return_to_walls(env: Env, index: Scalar) -> None:
    """Liquid that came away, but would now be pressed into the wall."""
    cell = env.cells(index)
    with when(cell.preconditioner[PRESSURE] != cell.free_preconditioner[()]):
        product = rows.pressure_product(env, cell, _SOLUTION)
        with when(cell.right_side[PRESSURE] > product):
            cell.preconditioner[PRESSURE] = cell.free_preconditioner[()]


def _store_residual(env: Env, index: Scalar) -> None:
    cell = env.cells(index)
    for row, product in rows.products(env, cell, _HELD):
        cell.residual[row] = cell.right_side[row] - product


def _clear_gradient(env: Env, index: Scalar) -> None:
    for group in row_groups(env):
        for row in group:
            env.cells(index).solution.adjoint[row] = 0.0
