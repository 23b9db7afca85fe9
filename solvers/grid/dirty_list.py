"""The dirty list: the nodes that P2G touched in this substep. The grid update and the reset visit no others."""

from pliant._trace import Scalar
from pliant.solvers.model.layout import Tables


class DirtyList:
    def __init__(self, notes: Tables) -> None:
        self._notes = notes

    def reserve(self, count: Scalar) -> Scalar:
        """The first of `count` new places."""
        return self._notes.dirty_count.update("add", (), count)

    def put(self, place: Scalar, node: Scalar) -> None:
        self._notes.dirty[place] = node

    def append(self, node: Scalar) -> None:
        self.put(self.reserve(1), node)

    def forget(self) -> None:
        self._notes.dirty_count[()] = 0

    def count(self) -> Scalar:
        return self._notes.dirty_count[()]

    def node(self, place: Scalar) -> Scalar:
        return self._notes.dirty[place]
