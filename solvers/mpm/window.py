"""A box of nodes in a team's fast memory, through which a span's particles meet the grid."""

from collections.abc import Iterator
from typing import ClassVar

from pliant._trace import Array, Memory, Scalar, loop
from pliant._trace.maths import array, every, minimum, to_int, where
from pliant.solvers.grid.encoding import Encoding
from pliant.solvers.grid.stencil import Steps, stencil_index
from pliant.solvers.model.environment import Env
from pliant.solvers.particles.chunk import Chunk
from pliant.solvers.runtime.team import Team

_MOST_NODES = 12**3  # on each side
_AT_ONCE = 512  # nodes that a GPU's team takes


class Window:
    """It has its span's proportions. Particles whose stencil does not fit go straight to the grid; nothing is clipped.

    Near a thin wall it has two sides. The second holds the nodes' copies beyond the wall, as if further along x.

    Args:
        room: The most bytes that it may take.
    """

    # On a GPU, a row's length and a plane's are padded to a remainder and its modulus. These were found by counting how
    # many of a warp's particles meet in a bank of shared memory, in the benchmarks' scenes.
    _PADDING: ClassVar[tuple[tuple[int, int], tuple[int, int]]]

    def __init__(self, encoding: Encoding, room: int, team: Team, values: Memory) -> None:
        self._team, self._values, self._encoding = team, values, encoding
        self._places, self._channels = _places(encoding, room), _channels(encoding)
        self._corner: Array = None
        self._extent: Array = None
        self._sides: Scalar = None
        self._strides: Array = None

    @staticmethod
    def size(encoding: Encoding, room: int) -> int:
        return _places(encoding, room) * _node_size(encoding) + 2  # and two counts for P2G

    def _lay(self, corner: Array, extent: Array, sides: Scalar) -> None:
        self._corner, self._extent, self._sides = corner, extent, sides
        self._strides = array([extent[1] * extent[2], extent[2], 1])
        if self._team.lanes > 1:
            row = _padded(extent[2], *self._PADDING[0])
            plane = _padded(extent[1] * row, *self._PADDING[1])
            self._strides = where(sides * extent[0] * plane <= self._places, array([plane, row, 1]), self._strides)

    @property
    def _count(self) -> Scalar:
        return self._extent.prod() * self._sides

    def encloses(self, base: Array) -> Scalar:
        """Whether the stencil that begins at `base` lies in its box."""
        return every((x >= 0) & (x <= side - 3) for x, side in zip(base - self._corner, self._extent, strict=True))

    def holds(self, base: Array, across: Scalar) -> Scalar:
        """Whether it has all of a stencil. `across` has a bit for each node that lies beyond a thin wall."""
        return self.encloses(base) & ((across == 0) | (self._sides > 1))

    def place(self, cell: Array) -> Scalar:
        return (cell - self._corner) @ self._strides

    def _offset(self, steps: Steps, across: Scalar) -> Scalar:
        """From a stencil's first place to that of one of its nodes."""
        second_side = where(across >> stencil_index(steps) & 1, self._extent[0] * self._strides[0], 0)
        return self._masked(array([*steps[:2], 0]) @ self._strides + second_side) + steps[2]

    def _masked(self, place: Scalar) -> Scalar:
        """The same number, in a form that shows a GPU's compiler that sums of a few cannot overflow."""
        return place & 0xFFFF if self._team.lanes > 1 else place

    def _node(self, env: Env, chunk: Chunk, index: Scalar) -> tuple[Scalar, Scalar]:
        """Its place here, and its number in the grid."""
        (long, wide, high), storage = self._extent, env.grid.storage
        row = _small_quotient(index, high)
        plane = _small_quotient(row, wide)
        steps = array([plane, row - plane * wide, index - row * high])
        side = where(plane >= long, 1, 0) if env.features.thin_walls else 0
        node = storage.node(chunk.body.field, self._corner + steps - array([side * long, 0, 0]))
        return steps @ self._strides, node + side * storage.side_stride(env.count("fields"))

    def _nodes(self, env: Env, chunk: Chunk) -> Iterator[tuple[Scalar, Scalar]]:
        for index in self._team.each(self._count):
            yield self._node(env, chunk, index)

    def _batches(self, env: Env, chunk: Chunk) -> Iterator[list[tuple[Scalar, Scalar, Scalar]]]:
        """As `_nodes`, but a GPU's lane takes several, to wait for memory once. Each begins with whether it exists."""
        team, count = self._team, self._count
        offsets = range(0, _AT_ONCE if team.lanes > 1 else 1, team.lanes)
        for first in loop(0, count, len(offsets) * team.lanes):
            indices = [first + team.lane + offset for offset in offsets]
            yield [(index < count, *self._node(env, chunk, minimum(index, count - 1))) for index in indices]


def _places(encoding: Encoding, room: int) -> int:
    return min(room // (_node_size(encoding) * (8 if encoding.double else 4)) // 8 * 8, _MOST_NODES * encoding.sides)


def _channels(encoding: Encoding) -> int:
    return max(-(-encoding.sums // 4) * 4, encoding.results)


def _node_size(encoding: Encoding) -> int:
    return max(_channels(encoding), 0 if encoding.fixed_point else 2 * encoding.meaningful)


def _padded(length: Scalar, remainder: int, modulus: int) -> Scalar:
    return (length + (modulus - 1 - remainder)) // modulus * modulus + remainder


def _small_quotient(a: Scalar, b: Scalar) -> Scalar:
    """a // b. A GPU has no integer division, and floats are exact for numbers this small."""
    return to_int((a + 0.5) * (1 / b))
