"""Where a node lives. Nothing else knows how nodes are numbered, so `pages` can take the dense grid's place."""

from collections.abc import Callable
from typing import Protocol

from pliant._trace import Array, Scalar
from pliant._trace.maths import array
from pliant.solvers.grid.stencil import Steps


class Storage(Protocol):
    """Gives a number to each cell of each layer. A cell is three indices, and a layer is one copy of the grid."""

    def capacity(self, layers: Scalar) -> Scalar:
        """All numbers are below this."""

    def node(self, layer: Scalar, cell: Array) -> Scalar:
        """Without a liquid, the layer is a velocity field's first."""

    def around(self, layer: Scalar, cell: Array) -> Callable[[Steps], Scalar]:
        """The nodes up to two steps on from a cell."""

    def shifted(self, node: Scalar, layers: Scalar) -> Scalar:
        """The node of the same cell, so many layers on. Without a liquid, that is on the same side of thin walls."""

    def side_stride(self, fields: Scalar) -> Scalar:
        """From a node to its copy beyond thin walls."""

    def layer(self, node: Scalar) -> Scalar: ...

    def cell(self, node: Scalar) -> Array: ...


class DenseStorage:
    """Every node of the domain, numbered through layers, then x, y and z. `extent` counts them along each."""

    def __init__(self, extent: Callable[[], Array]) -> None:
        self._extent = extent

    def capacity(self, layers: Scalar) -> Scalar:
        return self._extent().prod() * layers

    def node(self, layer: Scalar, cell: Array) -> Scalar:
        nodes = self._extent()
        return ((layer * nodes[0] + cell[0]) * nodes[1] + cell[1]) * nodes[2] + cell[2]

    def around(self, layer: Scalar, cell: Array) -> Callable[[Steps], Scalar]:
        first, nodes = self.node(layer, cell), self._extent()
        return lambda steps: first + steps[0] * (nodes[1] * nodes[2]) + steps[1] * nodes[2] + steps[2]

    def shifted(self, node: Scalar, layers: Scalar) -> Scalar:
        return node + layers * self.capacity(1)

    def side_stride(self, fields: Scalar) -> Scalar:
        return self.capacity(fields)

    def layer(self, node: Scalar) -> Scalar:
        return node // self.capacity(1)

    def cell(self, node: Scalar) -> Array:
        nodes = self._extent()
        row = node // nodes[2]
        return array([row // nodes[1] % nodes[0], row % nodes[1], node % nodes[2]])
