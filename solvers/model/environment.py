"""One environment's memory, as traced code sees it."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from pliant._trace import Memory, Scalar, Table, Variable, frozen, when
from pliant._trace.maths import clamp, every, is_finite, maximum, to_int, where
from pliant.materials.material import Law
from pliant.solvers.model.features import Features
from pliant.solvers.model.layout import Tables
from pliant.solvers.model.records import BY_SHAPE, SCALED, TILE, Failure
from pliant.solvers.model.tables import ARRAYS, layouts, particle_layout

HEADERS = "integer_header", "real_header"  # the constants that come before the records; kernels take them by value


class Constants:
    """What environments share. `constants[name]` is one of `tables.COUNTS`, or a size of a layout."""

    def __init__(self, features: Features, arguments: Mapping[str, Memory]) -> None:
        both, self._fixed, self.tables = layouts(features), features.fixed_counts, dict[str, Table]()
        self.memories = arguments["integers"].but(constant=True), arguments["reals"].but(constant=True)
        for layout, whole, header in zip((both.integers, both.reals), self.memories, HEADERS, strict=True):
            by_value = arguments[header].but(constant=True)
            for name, shape in layout.shapes.items():
                self.tables[name] = layout.table(name, whole if "records" in shape else by_value)

    def __getitem__(self, name: str) -> Scalar:
        return self._fixed[name] if name in self._fixed else self.tables[name][()]

    def array(self, name: str, *row_shape: int) -> Table:
        """One of `tables.ARRAYS`."""
        return Table(self.memories[ARRAYS[name]].at(self[f"start of {name}"]), (0, *row_shape))


class State(Tables):
    """The arrays that evolve, and the particles."""

    def __init__(self, features: Features, memory: Memory, constants: Constants) -> None:
        super().__init__(layouts(features).state, memory, constants)
        self._features, self._memory, self._constants = features, memory, constants

    @property
    def memory(self) -> Memory:
        return self._memory

    def tiles(self, body: Any) -> "Tiles":
        """The particles of a `Body` record."""
        sizes = {particle_layout(self._features, law).fixed_size for law in self._features.laws}
        if len(sizes) == 1:
            return Tiles(self._features, self._memory.at(self._constants["particles_start"]), TILE * sizes.pop())
        return Tiles(self._features, self._memory.at(body.tile_origin), body.tile_size)


@dataclass(frozen=True)
class Tiles:
    """A tile holds one field of `TILE` particles, then the next field, so that a warp reads whole cache lines."""

    features: Features
    origin: Memory
    size: Scalar

    def start(self, slot: Scalar) -> Memory:
        return self.origin.but(hint="streamed").at(slot // TILE * self.size + slot % TILE)

    def __call__(self, slot: Scalar, law: Law | None = None) -> Tables:
        """The fields that every particle has; and those of its `law`, if that is given."""
        return Tables(particle_layout(self.features, law), self.start(slot), stride=TILE)


class _Record:
    """Its numbers load as they are read, from the constants or from the environment's settings."""

    def __init__(self, env: "Env", kind: str, index: Any) -> None:
        self._env, self._kind, self._index = env, kind, index

    def __getattr__(self, column: str) -> Any:
        env, kind = self._env, self._kind
        if column == "scale" and kind in SCALED:
            link = self if kind == "links" else env.link(self.link)
            return link._stored("scale") if env.features.links else 1.0
        value = self._stored(column)
        if kind == "shapes" and column == "wall":
            is_thin = (self.scale > self.thin_scales[0]) & (self.scale < self.thin_scales[1])
            value = where(is_thin, value, 0.0) if env.features.thin_walls else 0.0
        if kind == "bodies" and column in ("volume", "radius") and env.features.variants:
            chosen = env.record("variants", self.first_variant + env.variant(self._index))
            return where(self.variants > 0, getattr(chosen, column), value)
        return value * self.scale if column in SCALED.get(kind, ()) else value

    def _stored(self, column: str) -> Any:
        name = f"{self._kind}.{column}"
        return (self._env.constants.tables.get(name) or getattr(self._env.settings, name))[self._index]


@dataclass
class Env:
    """What a phase may read and write.

    Attributes:
        before, after: The state as the stage began, and as it ends. Going forward they are the same memory, so read
            an entry of `before` only until it is written. Within a stage, write everything else once.
        order: If the schedule sorts particles: each slot's number, and each number's slot. They are the same unless
            `is_sorted`.
        grid: A `grid.Grid`, in scenes with soft material.
        cells: A `liquid.cells.Cells`, in scenes with liquid.
        cloth: A `cloth.memory.Cloth`, in scenes with cloth or cables.
        touch_sums: Integers that become `after.touch` as a step ends, where sums are in fixed point.
        round: Within a `Loop`, the rounds that came before.
    """

    features: Features
    constants: Constants
    before: State
    after: State
    settings: Tables
    scratch: Tables
    plan: Tables
    output: Memory
    order: tuple[Memory, Memory] | None = None
    is_sorted: Scalar = False
    grid: Any = None
    cells: Any = None
    cloth: Any = None
    touch_sums: Memory | None = None
    round: Scalar = None

    def count(self, name: str) -> Scalar:
        return self.constants[name]

    def record(self, kind: str, index: Scalar) -> Any:
        """`kind` is a key of `records.RECORDS`."""
        return _Record(self, kind, index)

    @property
    def world(self) -> Any:
        return _Record(self, "world", ())

    def link(self, index: Scalar) -> Any:
        return _Record(self, "links", index)

    def dof(self, index: Scalar) -> Any:
        return _Record(self, "dofs", index)

    def shape(self, index: Scalar) -> Any:
        return _Record(self, "shapes", index)

    def body(self, index: Scalar) -> Any:
        return _Record(self, "bodies", index)

    def variant(self, body: Scalar) -> Scalar:
        """Which of its shapes a body has in this environment."""
        if not self.features.variants:
            return 0
        record = self.body(body)
        return clamp(to_int(record.variant), 0, maximum(record.variants - 1, 0))

    def number_of(self, slot: Scalar) -> Scalar:
        """The slot that a particle has in the unsorted state. Whatever may change a result goes by that."""
        return self._looked_up(0, slot)

    def slot_of(self, number: Scalar) -> Scalar:
        return self._looked_up(1, number)

    def _looked_up(self, table: int, index: Scalar) -> Scalar:
        if self.order is None:
            return index
        found = Variable(index)
        with when(self.is_sorted):
            found.set(self.order[table][index])
        return found.get()

    def of_particle(self, array: str, body: Scalar, slot: Scalar) -> Scalar:
        """Its entry of "muscle_of" or "pin_of"."""
        return self.constants.array(array)[self.variant(body) * self.count("particle_slots") + self.number_of(slot)]

    def friction(self, shape: Any) -> Scalar:
        """Of the record of a shape or a hull."""
        shared = self.record("owners", shape.owner).friction
        return where(shared == BY_SHAPE, shape.friction, shared) if self.features.friction_by_shape else shared

    def substep(self) -> Scalar:
        """The substep's length [s]."""
        return self.world.dt / self.plan.substeps[()]

    def fail_if(self, condition: Scalar, cause: Failure) -> None:
        """Flags the environment, keeping an earlier cause. It freezes at the end of the step."""
        with frozen(), when(condition), when(self.after.failure[()] == 0):
            self.after.failure[()] = float(cause)

    def finite(self, values: Iterable[Scalar]) -> Scalar:
        return every(is_finite(x, self.features.double) for x in values)


def switch(selector: Scalar, cases: Mapping[Any, Callable[[], Any]], present: Iterable[Any], like: Any) -> Any:
    """The result of the case that `selector` picks. Only cases in `present` are compiled; others give `like`."""
    keys = sorted(present)
    if len(keys) == 1:
        return cases[keys[0]]() if keys[0] in cases else like
    result = Variable(like)
    for key in keys:
        if key in cases:
            with when(selector == int(key)):
                result.set(cases[key]())
    return result.get()
