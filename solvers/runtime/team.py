"""Threads that work in step: a GPU thread block, or one CPU thread."""

from collections.abc import Iterator

from pliant._trace import Scalar, Variable, barrier, loop, reconverge, when


class Team:
    def __init__(self, index: Scalar, lane: Scalar, lanes: int) -> None:
        self.index, self.lanes = index, lanes
        self._first_lane, self._lane = lane, Variable(lane)

    @property
    def lane(self) -> Scalar:
        return self._lane.get() if self.lanes > 1 else 0

    def each(self, count: Scalar) -> Iterator[Scalar]:
        """Shares `count` items out among the lanes. Every lane must come here."""
        if isinstance(count, int) and count <= self.lanes:
            if count:
                with when(self.lane < count):
                    yield self.lane if count > 1 else 0
        else:
            yield from self.in_rounds(0, count, self.lanes)

    def in_rounds(self, start: Scalar, stop: Scalar, step: Scalar) -> Iterator[Scalar]:
        """Each round gives the lanes neighbouring items, and begins `step` after the one before."""
        for first in loop(start, stop, step):
            if self.lanes == 1:
                yield first
                continue
            item = first + self.lane
            with when(item < stop):
                yield item
            reconverge()

    def sync(self) -> None:
        if self.lanes > 1:
            self._lane.set(self._first_lane + barrier())
