"""A box of nodes in a team's fast memory, through which a chunk's particles meet the grid."""

from collections.abc import Iterator
from typing import ClassVar

from pliant._trace import Array, Memory, Scalar, loop
from pliant._trace.maths import array, every, minimum, to_int, where
from pliant.solvers.grid.encoding import Encoding
from pliant.solvers.grid.stencil import Steps
from pliant.solvers.model.environment import Env
from pliant.solvers.particles.chunk import Chunk
from pliant.solvers.runtime.team import Team

_MOST_NODES = 12**3
_AT_ONCE = 512  # nodes that a GPU's team takes


class Window:
    """It has its chunk's proportions. Particles whose stencil does not fit go straight to the grid; nothing is clipped.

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
        self._strides: Array = None

    @staticmethod
    def size(encoding: Encoding, room: int) -> int:
        return _places(encoding, room) * _node_size(encoding) + 2  # and two counts for P2G

    def _lay(self, corner: Array, extent: Array) -> None:
        self._corner, self._extent = corner, extent
        self._strides = array([extent[1] * extent[2], extent[2], 1])
        if self._team.lanes > 1:
            row = _padded(extent[2], *self._PADDING[0])
            plane = _padded(extent[1] * row, *self._PADDING[1])
            self._strides = where(extent[0] * plane <= self._places, array([plane, row, 1]), self._strides)

    def holds(self, base: Array) -> Scalar:
        return every(x <= side for x, side in zip(base + 3 - self._corner, self._extent, strict=True))

    def place(self, cell: Array) -> Scalar:
        return self._offset(cell - self._corner)

    def _offset(self, steps: Steps | Array) -> Scalar:
        return array(steps) @ self._strides

    def _node(self, env: Env, chunk: Chunk, index: Scalar) -> tuple[Scalar, Scalar]:
        """Its place here, and its number in the grid."""
        _, wide, high = self._extent
        row = _small_quotient(index, high)
        plane = _small_quotient(row, wide)
        steps = array([plane, row - plane * wide, index - row * high])
        return self._offset(steps), env.grid.storage.node(chunk.body.field, self._corner + steps)

    def _nodes(self, env: Env, chunk: Chunk) -> Iterator[tuple[Scalar, Scalar]]:
        for index in self._team.each(self._extent.prod()):
            yield self._node(env, chunk, index)

    def _batches(self, env: Env, chunk: Chunk) -> Iterator[list[tuple[Scalar, Scalar, Scalar]]]:
        """As `_nodes`, but a GPU's lane takes several, to wait for memory once. Each begins with whether it exists."""
        team, count = self._team, self._extent.prod()
        offsets = range(0, _AT_ONCE if team.lanes > 1 else 1, team.lanes)
        for first in loop(0, count, len(offsets) * team.lanes):
            indices = [first + team.lane + offset for offset in offsets]
            yield [(index < count, *self._node(env, chunk, minimum(index, count - 1))) for index in indices]


def _places(encoding: Encoding, room: int) -> int:
    return min(room // (_node_size(encoding) * (8 if encoding.double else 4)) // 8 * 8, _MOST_NODES)


def _channels(encoding: Encoding) -> int:
    return max(-(-encoding.sums // 4) * 4, encoding.results)


def _node_size(encoding: Encoding) -> int:
    return max(_channels(encoding), 0 if encoding.fixed_point else 2 * encoding.meaningful)


def _padded(length: Scalar, remainder: int, modulus: int) -> Scalar:
    return (length + (modulus - 1 - remainder)) // modulus * modulus + remainder


def _small_quotient(a: Scalar, b: Scalar) -> Scalar:
    """a // b. A GPU has no integer division, and floats are exact for numbers this small."""
    return to_int((a + 0.5) * (1 / b))
