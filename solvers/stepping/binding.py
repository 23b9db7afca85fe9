"""Finds one environment's memory among a kernel's arguments, which `stepping.workspace` makes."""

from dataclasses import dataclass
from typing import Any

from pliant._trace import Memory, Scalar
from pliant.solvers.grid.grid import Grid
from pliant.solvers.model.environment import Env, State
from pliant.solvers.model.features import LINK_SUMS, Features
from pliant.solvers.model.layout import Constants, Table, padded
from pliant.solvers.stepping.schedule import Schedule


@dataclass(frozen=True)
class Program:
    """All that a kernel's code depends on."""

    features: Features
    constants: Constants
    schedule: Schedule


def bind(program: Program, arguments: dict[str, Any], index: Scalar, grid: Scalar, lane: Scalar = 0) -> Env:
    """Environment `index`, working on grid number `grid`."""
    features, schedule, concurrent = program.features, program.schedule, program.schedule.concurrent
    constants = program.constants.bind(arguments["integers"], arguments["reals"])
    world, storage = constants.record("world", 0), schedule.storage(features)

    def rows(name: str, row: Scalar, size: Scalar, adjoint_name: str = "") -> Memory:
        memory: Memory = arguments[name]
        if adjoint := arguments.get(adjoint_name or f"{name}_adjoint"):
            memory = memory.but(adjoint=adjoint.but(atomic=concurrent))
        return memory.at(row * size)

    def state(name: str) -> State:
        return State(features, rows(name if schedule.adjoint else "state", index, world.state_size, "state_adjoint"))

    settings = rows("settings", index, features.settings.size).but(constant=True)
    if settings.adjoint:  # all particles add to one parameter's gradient; with a copy a lane, they do not queue there
        copy = index * (schedule.settings_copies - 1) + lane % schedule.settings_copies
        settings = settings.but(adjoint=settings.adjoint.at(copy * features.settings.size))
    scratch = rows("scratch", index, padded(features.scratch.size))
    env = Env(
        features,
        constants,
        state("before"),
        state("after"),
        features.settings.bind(settings),
        features.scratch.bind(scratch),
        features.plan.bind(rows("plan", index, padded(features.plan.size)).but(atomic=concurrent)),
        rows("output", index, world.particle_slots * 9),
        differentiating=schedule.adjoint,
        order=rows("order", index, world.particle_slots) if schedule.sorted else None,
    )
    if features.bodies:
        names = ("grid_values", "grid_marks", "grid_lists")
        values, marks, lists = (
            rows(name, grid, size).but(atomic=concurrent)
            for name, size in zip(names, storage.lengths(world), strict=True)
        )
        if storage.fixed_point:
            sums = rows("link_sums", index, features.links * LINK_SUMS)
        else:
            sums = scratch.at(features.scratch.offsets["link_sums"])
        env.grid = Grid(env, storage, values, marks, lists, Table(sums.but(atomic=concurrent), (0, LINK_SUMS)))
    return env
