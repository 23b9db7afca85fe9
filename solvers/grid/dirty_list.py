"""The dirty list: the nodes that P2G touched in this substep. The grid update and the reset visit no others."""

from collections.abc import Sequence
from itertools import accumulate

from pliant._trace import Scalar, Table, when
from pliant._trace.maths import to_int, where
from pliant.solvers.model.layout import Tables


class DirtyList:
    def __init__(self, notes: Tables) -> None:
        self._notes = notes
        self._counter: Table | None = None

    @property
    def _count(self) -> Table:
        return self._counter or self._notes.dirty_count

    def count_in(self, counter: Table) -> None:
        """Keeps its length in an integer that is quicker to reach, and need last only for a substep."""
        self._counter = counter

    def reserve(self, count: Scalar) -> Scalar:
        """The first of `count` new places."""
        return to_int(self._count.update("add", (), count))

    def put(self, place: Scalar, node: Scalar) -> None:
        self._notes.dirty[place] = node

    def append(self, node: Scalar) -> None:
        self.put(self.reserve(1), node)

    def append_those(self, nodes: Sequence[tuple[Scalar, Scalar]]) -> None:
        """Each is a node, and whether to list it. They take their places at once."""
        counts = [where(wanted, 1, 0) for _, wanted in nodes]
        with when(sum(counts) > 0):
            first = self.reserve(sum(counts))
            for place, (node, wanted) in zip(accumulate(counts, initial=first), nodes, strict=False):
                with when(wanted):
                    self.put(place, node)

    def prefetch(self, place: Scalar) -> None:
        self._notes.dirty.prefetch(place)

    def forget(self) -> None:
        self._count[()] = 0

    def count(self) -> Scalar:
        return to_int(self._count[()])

    def node(self, place: Scalar) -> Scalar:
        return self._notes.dirty[place]
