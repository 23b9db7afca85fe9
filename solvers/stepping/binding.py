"""Finds one environment's memory among a kernel's arguments, which `stepping.workspace` makes."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

from pliant._trace import Memory, Scalar
from pliant.solvers.cloth.memory import Cloth
from pliant.solvers.grid.grid import Grid
from pliant.solvers.grid.link_sums import LinkSums
from pliant.solvers.grid.pages import PagedStorage
from pliant.solvers.grid.storage import DenseStorage
from pliant.solvers.liquid.cells import INTEGERS, REALS, Cells
from pliant.solvers.liquid.sums import Sums
from pliant.solvers.model.environment import Constants, Env, State
from pliant.solvers.model.features import Features
from pliant.solvers.model.layout import Layout, Tables, padded
from pliant.solvers.model.tables import LINK_SUMS, layouts
from pliant.solvers.stepping.schedule import Schedule

Fast = dict[str, Memory]  # arrays in a GPU's shared memory


@dataclass(frozen=True)
class Program:
    """All that a kernel's code depends on."""

    features: Features
    schedule: Schedule

    @property
    def fast_layout(self) -> Layout:
        """The part of scratch that a team keeps in a GPU's shared memory."""
        return layouts(self.features).scratch.only("fast", self.schedule.fast_groups)


class Binding:
    """Made inside one top-level loop of a kernel."""

    def __init__(self, program: Program, arguments: dict[str, Any]) -> None:
        self._program, self._arguments = program, arguments
        self.constants = Constants(program.features, arguments)

    def env(
        self, index: Scalar, grid: Scalar, lane: Scalar = 0, fast: Memory | None = None, fast_cloth: Fast | None = None
    ) -> Env:
        """Environment `index`, working on grid number `grid`. `fast` is the memory of `Program.fast_layout`."""
        features, schedule, sizes = self._program.features, self._program.schedule, self.constants
        laid_out = layouts(features)

        def state(name: str) -> State:
            memory = self._row(name if schedule.adjoint else "state", index, sizes["state_size"], "state_adjoint")
            return State(features, memory, sizes)

        settings = self._row("settings", index, sizes["settings.size"]).but(constant=True)
        if settings.adjoint:  # all particles add to one parameter's gradient; with a copy a lane, they do not queue
            copy = index * (schedule.settings_copies - 1) + lane % schedule.settings_copies
            settings = settings.but(adjoint=settings.adjoint.at(copy * sizes["settings.size"]))
        scratch = Tables(laid_out.scratch, self._row("scratch", index, padded(sizes["scratch.size"])), sizes)
        plan = self._row("plan", index, padded(sizes["plan.size"])).but(atomic=schedule.concurrent)
        env = Env(
            features,
            sizes,
            state("before"),
            state("after"),
            Tables(laid_out.settings, settings, sizes),
            scratch if fast is None else Tables(self._program.fast_layout, fast, sizes, otherwise=scratch),
            Tables(laid_out.plan, plan, sizes),
            self._row("output", index, sizes["particle_slots"] * 9),
        )
        if schedule.sorted:
            row = partial(self._row, row=index, size=sizes["particle_slots"])
            env.order, env.is_sorted = (row("number_of_slot"), row("slot_of_number")), self._arguments["is_sorted"] != 0
        if features.touch and schedule.concurrent and not schedule.adjoint:
            env.touch_sums = self._row("touch_sums", index, 3 * sizes["taxels"]).but(atomic=True)
        if features.soft:
            env.grid = self._grid(env, index, grid)
        if features.liquids:
            env.cells = self._cells(env, grid)
        if features.cloth:
            env.cloth = self._cloth(env, grid, fast_cloth or {})
        return env

    def fast_groups(self, index: Scalar, fast: Memory) -> Iterator[tuple[Memory, Memory, Scalar]]:
        """Each group of `Program.fast_layout`: where it is in `fast`, and in an environment's scratch; its length."""
        sizes = self.constants
        scratch = self._row("scratch", index, padded(sizes["scratch.size"]))
        for key, group in self._program.fast_layout.groups.items():
            length = math.prod(sizes[count] for count in group.counts) * group.width
            yield fast.at(sizes[f"fast.{key}"]), scratch.at(sizes[f"scratch.{key}"]), length

    def _cloth(self, env: Env, number: Scalar, fast: Fast) -> Cloth:
        atomic = self._program.schedule.concurrent
        return Cloth(
            env,
            self._row("cloth_values", number, env.count("cloth_values")),
            self._row("cloth_notes", number, env.count("cloth_notes")).but(atomic=atomic),
            self._row("cloth_sums", number, padded(env.count("links") * LINK_SUMS)).but(atomic=atomic),
            fast,
        )

    def _grid(self, env: Env, index: Scalar, number: Scalar) -> Grid:
        features, schedule, sizes = self._program.features, self._program.schedule, self.constants
        encoding, atomic = schedule.encoding(features), schedule.concurrent
        notes = self._row("grid_notes", number, sizes["notes.size"]).but(atomic=atomic)
        tables = Tables(layouts(features).notes, notes, sizes)
        storage = PagedStorage(env, tables) if features.sparse else DenseStorage(lambda: env.world.nodes)
        nodes = storage.capacity(sizes["fields"] * features.sides)
        values = self._row("grid_values", number, nodes * encoding.channels).but(atomic=atomic)
        values = values if encoding.channels % 4 else values.but(hint="aligned")
        marks = self._row("grid_marks", number, nodes * encoding.marks).but(atomic=atomic)
        integers = self._row("link_sums", index, sizes["links"] * LINK_SUMS) if encoding.fixed_point else None
        return Grid(env, storage, encoding, values, marks, tables, LinkSums(env, integers, atomic))

    def _cells(self, env: Env, number: Scalar) -> Cells:
        schedule, capacity, grid = self._program.schedule, self.constants["cell_capacity"], env.grid
        size = padded(Sums.size(env.count("links"), schedule.on_gpu, schedule.wide_loops))
        sums = self._row("cell_sums", number, size).but(atomic=schedule.concurrent)
        return Cells(
            env,
            self._row("cell_values", number, capacity * REALS.fixed_size),
            self._row("cell_notes", number, capacity * INTEGERS.fixed_size),
            self._row("cell_of_node", number, grid.storage.capacity(env.features.sides)),
            Sums(sums, grid.encoding.fixed_point, schedule.on_gpu, schedule.wide_loops),
        )

    def _row(self, name: str, row: Scalar, size: Scalar, adjoint_name: str = "") -> Memory:
        memory: Memory = self._arguments[name]
        if adjoint := self._arguments.get(adjoint_name or f"{name}_adjoint"):
            memory = memory.but(adjoint=adjoint.but(atomic=self._program.schedule.concurrent))
        return memory.at(row * size)
