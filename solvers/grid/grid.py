"""The background grid of one environment, and the list of the nodes that particles have touched."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

from pliant._trace import Array, Memory, Scalar, Variable, frozen, loop, when
from pliant._trace.maths import array, bits, clamp, floor, some, to_int, to_long, to_real, where
from pliant.solvers.model.environment import Env
from pliant.solvers.model.features import GRID_MARGIN, Features, World
from pliant.solvers.model.layout import Table

MASS = 3  # a channel; see Features.node_sums
CHUNK_BOX = 6
_LISTED, _STENCIL_LISTED = 1, 2

Steps = tuple[Scalar, Scalar, Scalar]  # nodes along each axis, from the first of a stencil or a window


@dataclass(frozen=True)
class Storage:
    """How a grid is kept.

    Attributes:
        fixed_point: Sums are integers, which do not depend on the order of their terms.
        in_place: A node's results overwrite its sums.
        in_vectors: A CPU handles a node's first four numbers at once.
    """

    features: Features
    fixed_point: bool
    in_place: bool
    in_vectors: bool

    @property
    def channels(self) -> int:
        return self.features.node_sums + (0 if self.in_place else self.results)

    @property
    def results(self) -> int:
        """A velocity; and one number that means nothing, to fill a vector."""
        return 4 if self.in_vectors else 3

    @property
    def marks(self) -> int:
        """A node has a contact for each axis; and, where sums are floats, bits that say whether it is listed."""
        return 3 if self.fixed_point else 4

    @property
    def kind(self) -> str:
        return "real" if not self.fixed_point else "long" if self.features.double else "int"

    @property
    def fraction_bits(self) -> int:
        """A particle's mass is at most 2 to this power, in fixed point. Sums may be 2**9 times as large."""
        return 50 if self.features.double else 22

    def lengths(self, world: World) -> tuple[Scalar, Scalar, Scalar]:
        """Of the values, marks and lists of one grid."""
        nodes = world.nodes[0] * world.nodes[1] * world.nodes[2] * self.features.layers
        lists = 1 + world.dirty_capacity + 2 * world.particle_slots + CHUNK_BOX * world.chunks
        return nodes * self.channels, nodes * self.marks, lists


class Stencil:
    """The 3 × 3 × 3 nodes around a position, and their quadratic B-spline weights."""

    def __init__(self, env: Env, position: Array) -> None:
        self._world = world = env.world
        cells = (position - world.origin) * (1 / world.cell_size) + GRID_MARGIN
        self.base = clamp(to_int(floor(cells - 0.5)), 0, world.nodes - 3)  # so that NaN cannot index astray
        self.fraction = f = cells - to_real(self.base)
        self._weights = array([0.5 * (1.5 - f) ** 2, 0.75 - (f - 1) ** 2, 0.5 * (f - 0.5) ** 2])

    def steps(self, unrolled: bool) -> Iterator[Scalar]:
        """0, 1, 2. A run-time loop is slower, but is less code. Its end is hidden, or LLVM would unroll it anyway."""
        return iter(range(3)) if unrolled else loop(self._world.stencil_width)

    def weight(self, axis: int, step: Scalar) -> Scalar:
        low, middle, high = self._weights[:, axis]
        return where(step == 0, low, where(step == 1, middle, high))

    def arm(self, axis: int, step: Scalar) -> Scalar:
        """From the position to a node, in cells."""
        return step - self.fraction[axis]


class Grid:
    """Nodes are numbered through layers, then x, y and z."""

    def __init__(self, env: Env, storage: Storage, values: Memory, marks: Memory, lists: Memory, sums: Table) -> None:
        self._env, self.storage, self._link_sums = env, storage, sums
        self.values, self.marks = Table(values, (0, storage.channels)), Table(marks, (0, storage.marks))
        self._values, self._dirty_count, self._dirty = values, lists, lists.at(1)
        world = env.world
        self.nearest = self._dirty.at(world.dirty_capacity)  # by particle: a shape that it may run into, or -1
        self.across = self.nearest.at(world.particle_slots)  # by particle: a bit for each node beyond a thin wall
        self.chunk_box = Table(self.across.at(world.particle_slots), (0, 2, 3))
        self._first_result = 0 if storage.in_place else env.features.node_sums

    @property
    def layer_size(self) -> Scalar:
        return self._env.world.nodes.prod()

    def node(self, field: Scalar, cell: Array) -> Scalar:
        nodes = self._env.world.nodes
        return ((field * nodes[0] + cell[0]) * nodes[1] + cell[1]) * nodes[2] + cell[2]

    def stencil_node(self, base: Scalar, steps: Steps, across: Scalar) -> Scalar:
        """A node of the stencil whose first node is `base`. One beyond a thin wall is a copy of its own."""
        (i, j, k), nodes = steps, self._env.world.nodes
        node = base + i * (nodes[1] * nodes[2]) + j * nodes[2] + k
        if self._env.features.thin_walls:
            node += ((across >> (9 * i + 3 * j + k)) & 1) * (self._env.features.fields * self.layer_size)
        return node

    def position(self, node: Scalar) -> Array:
        world = self._env.world
        row = node // world.nodes[2]
        cell = array([row // world.nodes[1] % world.nodes[0], row % world.nodes[1], node % world.nodes[2]])
        return world.origin + to_real(cell - GRID_MARGIN) * world.cell_size

    def field(self, node: Scalar) -> Scalar:
        return node // self.layer_size % self._env.features.fields

    def mass_unit(self, field: Scalar) -> Scalar:
        return self._env.scratch.mass_unit[field] if self.storage.fixed_point else 1.0

    def negligible_weight(self, mass: Scalar, field: Scalar) -> Scalar:
        """A particle's share of a node that may round to no mass, so that the node is neither listed nor cleared."""
        return self.mass_unit(field) / mass if self.storage.fixed_point else 0.0

    def encode(self, x: Scalar) -> Scalar:
        """A term of a sum, as it is stored."""
        if self.storage.kind == "int":  # rounds |x| < 2**22 with one addition
            return bits(x + 1.5 * 2**23, "int") - 0x4B400000
        return to_long(x) if self.storage.fixed_point else x

    def encode_fairly(self, vector: Array, seed: Scalar) -> Array:
        """Rounds up or down by a hash of `seed`, so that on average even a fraction of a unit counts."""
        if self.storage.kind != "int":
            return to_long(vector)
        noise = bits(seed, "int") * -0x61C88647
        return to_int(floor(vector + array([((noise >> shift & 255) + 0.5) / 256 for shift in (24, 16, 8)])))

    def read(self, node: Scalar) -> tuple[Scalar, Array, Array]:
        """A node's mass [kg], velocity [m/s] and the centre of its mass [cells from the node]. It must have mass."""
        sums = to_real(self.values[node])
        inverse = 1 / sums[MASS]
        speed_unit = self._env.world.cell_size / self._env.substep()
        mass = sums[MASS] * self.mass_unit(self.field(node))
        return mass, sums[:MASS] * (inverse * speed_unit), sums[MASS + 1 :][:3] * inverse

    def has_mass(self, node: Scalar) -> Scalar:
        return self.values[node, MASS] > (0 if self.storage.fixed_point else 1e-18)

    def stored_results(self, node: Scalar) -> Array:
        return self.values[node][self._first_result :][: self.storage.results]

    def decode(self, stored: Array) -> Array:
        return array([bits(x, "real") for x in stored]) if self.storage.fixed_point else stored

    def set_results(self, node: Scalar, results: Array) -> None:
        for channel, x in enumerate(results):
            self.values[node, self._first_result + channel] = (
                bits(x, self.storage.kind) if self.storage.fixed_point else x
            )

    def add(self, node: Scalar, sums: Sequence[Scalar]) -> None:
        for channel, value in enumerate(sums):
            self.values.add((node, channel), value)

    def add_integers(self, node: Scalar, sums: Sequence[Scalar]) -> Scalar:
        """Adds fixed-point sums to a node. Returns whether they are its first mass: then the caller must list it."""
        first = Variable(False)
        with when(sums[MASS] != 0):
            for channel, value in enumerate(sums):
                if channel != MASS:
                    self.values.add((node, channel), value)
            first.set(self.values.update("add", (node, MASS), sums[MASS]) == 0)
        return first.get()

    def reserve(self, count: Scalar) -> Scalar:
        """The first of `count` new places in the list of touched nodes."""
        return self._dirty_count.update("add", 0, count) if self._env.features.optimisations.dirty_list else 0

    def list_node(self, node: Scalar, place: Scalar) -> None:
        if self._env.features.optimisations.dirty_list:
            self._dirty[place] = node

    def touch_stencil(self, base: Scalar, across: Scalar) -> None:
        """Lists the nodes of a stencil, each once, where sums are floats."""

        def touch_all() -> None:
            for index in loop(27):
                node = self.stencil_node(base, (index // 9, index // 3 % 3, index % 3), across)
                with self._first_to_mark(node, _LISTED):
                    self.list_node(node, self.reserve(1))

        with frozen():
            with when(across == 0), self._first_to_mark(base, _STENCIL_LISTED):
                touch_all()
            with when(across != 0):
                touch_all()

    @contextmanager
    def _first_to_mark(self, node: Scalar, bit: int) -> Iterator[None]:
        with when(self.marks[node, 3] & bit == 0), when(self.marks.update("or", (node, 3), bit) & bit == 0):
            yield

    def forget_touched(self) -> None:
        self._dirty_count[0] = 0

    def touched_count(self) -> Scalar:
        if self._env.features.optimisations.dirty_list:
            return self._dirty_count[0]
        return self.layer_size * self._env.features.layers

    def touched(self, index: Scalar) -> Scalar:
        return self._dirty[index] if self._env.features.optimisations.dirty_list else index

    def clear(self, node: Scalar) -> None:
        self.values[node] = 0
        with when(some(mark != 0 for mark in self.marks[node])):
            self.marks[node] = 0
        if self._values.adjoint is not None:
            Table(self._values.adjoint, (0, self.storage.channels))[node] = 0

    def decode_link_sum(self, link: Scalar, entry: Scalar) -> None:
        """Fixed-point sums must be copied to `scratch.link_sums`. Others are made there."""
        unit = self.mass_unit(self._env.features.fields)
        self._env.scratch.link_sums[link, entry] = to_real(self._link_sums[link, entry]) * unit

    def add_to_link(self, link: Scalar, first: int, values: Array) -> None:
        scaled = values * (1 / self.mass_unit(self._env.features.fields))
        for k, value in enumerate(to_long(scaled) if self.storage.fixed_point else scaled):
            self._link_sums.add((link, first + k), value)

    def clear_link_sum(self, link: Scalar, entry: Scalar) -> None:
        self._link_sums[link, entry] = 0
