"""Lanes that share one small problem, and may wait for each other at any point: a GPU's warp, or a thread alone."""

import operator
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from pliant._trace import Array, Scalar, loop, of_lane, reconverge, when
from pliant._trace.maths import bits, maximum, to_int, to_long, where

WARP = 32  # lanes


@dataclass(frozen=True)
class Warp:
    """Every lane must come to `sync`, `total`, `greatest`, `agreed` and `real_of`. `double` says how wide a real is."""

    lane: Scalar = 0
    lanes: int = 1
    double: bool = False

    def each(self, start: Scalar, stop: Scalar) -> Iterator[Scalar]:
        """Shares items out. The same bounds give a lane the same items."""
        return loop(start + self.lane, stop, self.lanes)

    def alone(self) -> AbstractContextManager[None]:
        """A block that one lane runs."""
        return when(self.lane == 0)

    def sync(self) -> None:
        """Lets each lane read what the others have written."""
        if self.lanes > 1:
            reconverge()

    def total(self, x: Scalar | Array) -> Any:
        """The sum of a real over the lanes, in a fixed order. Several at once wait for each other less."""
        return self._combined(operator.add, x)

    def greatest(self, x: Scalar | Array) -> Any:
        return self._combined(maximum, x)

    def agreed(self, condition: Scalar) -> Scalar:
        """The first lane's. Fast math may round differently in different lanes, and they must not part for good."""
        return of_lane(where(condition, 1, 0), 0) != 0 if self.lanes > 1 else condition

    def _combined(self, combine: Callable[[Scalar, Scalar], Scalar], x: Scalar | Array) -> Any:
        """A butterfly, which leaves the same bits in every lane."""
        for level in range(self.lanes.bit_length() - 1):
            bit = 1 << level
            theirs = np.frompyfunc(partial(self.real_of, lane=self.lane ^ bit), 1, 1)
            x = combine(x, theirs(np.asarray(x, dtype=object)))
        return x

    def real_of(self, x: Scalar, lane: Scalar) -> Scalar:
        """What another lane has. Lanes are counted round and round."""
        if not self.double:
            return bits(of_lane(bits(x, "int"), lane), "real")
        whole = bits(x, "long")
        high, low = (to_long(of_lane(to_int(half), lane)) for half in (whole >> 32, whole))
        return bits((high << 32) | (low & 0xFFFFFFFF), "real")


ALONE = Warp()
