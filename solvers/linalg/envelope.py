"""Cholesky's method for a matrix in memory, shared among the lanes of a warp, which skips the zeros that begin a row.

Row i is zero before the column `reach(i)`, and so is that row of the factor. What is stored there is never read.
"""

from collections.abc import Callable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any

from pliant._trace import Scalar, Table, Variable, loop, when
from pliant._trace.maths import maximum, minimum, sqrt, where
from pliant.solvers.linalg.cholesky import SMALLEST_PIVOT, total
from pliant.solvers.runtime.warp import ALONE, Warp

_AT_ONCE = 6  # columns that share a test of whether the matrix has them


@dataclass(frozen=True)
class Envelope:
    """The lower triangle of a symmetric positive definite matrix `a` (n, n). Each method ends with a `sync`."""

    a: Table
    n: Scalar
    reach: Callable[[Scalar], Scalar]
    warp: Warp = ALONE

    def solve(self, b: Any) -> None:
        """Overwrites `b` with a⁻¹ b, and spoils `a`."""
        fits = self.warp.lanes > 1 and self.n <= self.warp.lanes
        if self.warp.lanes > 1:
            with when(fits):
                self._solve_in_registers(b)
        with when(~fits if self.warp.lanes > 1 else True):
            self.factor(b)
            self.substitute_back(b)

    def factor(self, b: Any = None) -> None:
        """Overwrites `a` with L, where a = L Lᵀ; and in the same pass any `b` with L⁻¹ b.

        The diagonal and `b` are brought up to date after each column, so that lanes meet only once for it.
        """
        a, warp = self.a, self.warp
        for j in loop(self.n - 1):
            inverse, start = 1 / self._root(j), self.reach(j)
            known = None if b is None else b[j] * inverse
            for i in warp.each(j + 1, self.n):
                with when((own := self.reach(i)) <= j):
                    done = total(a, maximum(own, start), j, lambda k, i=i, j=j: a[i, k] * a[j, k])  # type: ignore[misc]
                    a[i, j] = entry = (a[i, j] - done) * inverse
                    a[i, i] -= entry * entry
                    if b is not None:
                        b[i] -= entry * known
            warp.sync()
        for i in warp.each(0, self.n):
            a[i, i] = root = self._root(i)
            if b is not None:
                b[i] *= 1 / root
        warp.sync()

    def substitute(self, b: Any) -> None:
        """Overwrites `b` with L⁻¹ b, after a `factor` without it."""
        a = self.a
        with self.warp.alone():
            for i in loop(self.n):
                done = total(a, self.reach(i), i, lambda k, i=i: a[i, k] * b[k])  # type: ignore[misc]
                b[i] = (b[i] - done) * (1 / a[i, i])
        self.warp.sync()

    def substitute_back(self, b: Any) -> None:
        """Overwrites `b` with L⁻ᵀ b."""
        a, warp = self.a, self.warp
        for back in loop(1, self.n):
            i = self.n - back
            known = b[i] * (1 / a[i, i])
            for k in warp.each(self.reach(i), i):
                b[k] -= a[i, k] * known
            warp.sync()
        for i in warp.each(0, self.n):
            b[i] *= 1 / a[i, i]
        warp.sync()

    def _solve_in_registers(self, b: Any) -> None:
        """As a = L D Lᵀ, with a row for each lane, so that no column waits for memory.

        A register cannot be chosen at run time, so the rows move one place to the left with each column.
        """
        a, n, warp, lane = self.a, self.n, self.warp, self.warp.lane
        own, row = minimum(lane, n - 1), [Variable(0.0) for _ in range(warp.lanes)]
        reach, x, own_inverse = self.reach(own), Variable(b[own]), Variable(0.0)
        for k in _unrolled(0, n, warp.lanes):
            row[k].set(where(k >= reach, a[own, minimum(k, own)], 0.0))
        warp.sync()
        for j in loop(n):
            entry = row[0].get()
            inverse = 1 / maximum(warp.real_of(entry, j), SMALLEST_PIVOT)
            ratio = where(lane > j, entry * inverse, 0.0)
            own_inverse.set(where(lane == j, inverse, own_inverse.get()))
            x.add(-ratio * warp.real_of(x.get(), j))
            with when((lane > j) & (lane < n)):
                a[lane, j] = ratio
            for k in _unrolled(1, n - j, warp.lanes):
                row[k - 1].set(row[k].get() - ratio * warp.real_of(entry, j + k))
        warp.sync()
        x.set(x.get() * own_inverse.get())
        for back in loop(1, n):
            i = n - back
            x.add(-where(lane < i, a[i, own], 0.0) * warp.real_of(x.get(), i))
        with when(lane < n):
            b[lane] = x.get()
        warp.sync()

    def _root(self, j: Scalar) -> Scalar:
        return sqrt(maximum(self.a[j, j], SMALLEST_PIVOT))


def _unrolled(start: int, stop: Scalar, most: int) -> Iterator[int]:
    """Columns from `start` up to `stop`, or a few beyond. The tests nest, so that the first to fail is the last."""
    with ExitStack() as tests:
        for first in range(start, most, _AT_ONCE):
            if first > start:
                tests.enter_context(when(first < stop))
            yield from range(first, min(first + _AT_ONCE, most))
