"""Threads that work in step: a GPU thread block or one warp of it, or one CPU thread."""

from collections.abc import Iterator

from pliant._trace import Scalar, Variable, barrier, independent, loop, of_lane, reconverge, when
from pliant.solvers.runtime.warp import WARP, Warp


class Team:
    def __init__(self, index: Scalar, lane: Scalar, lanes: int) -> None:
        self.index, self.lanes = index, lanes
        self._first_lane, self._lane = lane, Variable(lane)

    @property
    def lane(self) -> Scalar:
        return self._lane.get() if self.lanes > 1 else 0

    @property
    def warp_index(self) -> Scalar:
        """Every lane must come here."""
        return of_lane(self.lane // WARP, 0) if self.lanes > WARP else 0

    def warp(self, double: bool) -> Warp:
        """The one that this lane is in. `double` says how wide a real is."""
        return Warp(self.lane % WARP if self.lanes > WARP else self.lane, min(self.lanes, WARP), double)

    def each(self, count: Scalar, first_lane: int = 0) -> Iterator[Scalar]:
        """Shares `count` items out among the lanes, from `first_lane` on and round again. Every lane must come here."""
        if isinstance(count, int) and count <= self.lanes:
            if count:
                with when((place := self._place(first_lane)) < count):
                    yield place if count > 1 else 0
        else:
            yield from self.in_rounds(0, count, self.lanes, first_lane)

    def each_alike(self, count: Scalar, first_lane: int = 0) -> Iterator[Scalar]:
        """As `each`, for items that are `independent`, so that a CPU may take several at once."""
        return self.each(count, first_lane) if self.lanes > 1 else independent(count)

    def in_rounds(self, start: Scalar, stop: Scalar, step: Scalar, first_lane: int = 0) -> Iterator[Scalar]:
        """Each round gives the lanes neighbouring items, and begins `step` after the one before."""
        for first in loop(start, stop, step):
            if self.lanes == 1:
                yield first
                continue
            item = first + self._place(first_lane)
            with when(item < stop):
                yield item
            reconverge()

    def sync(self) -> None:
        if self.lanes == WARP:
            reconverge()
        elif self.lanes > 1:
            self._lane.set(self._first_lane + barrier())

    def _place(self, first_lane: int) -> Scalar:
        shift = -first_lane % self.lanes
        return (self.lane + shift) % self.lanes if shift else self.lane
