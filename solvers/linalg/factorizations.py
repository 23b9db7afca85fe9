"""Factorisations of one small system by one thread, for traced kernels.

As in `cholesky`, NumPy object arrays stay in registers with unrolled loops, and a `View` of memory gets run-time
loops. Each class works in place on `a` (rows, n), rows ≥ n, and on `extra` (n,). Its `solve` overwrites `b` (rows,)
with A⁺ b, or with A⁺ᵀ b if `transposed`.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from pliant._trace import Memory, Scalar, Variable, loop
from pliant._trace.maths import maximum, minimum, sign, sin, sqrt, to_int, to_real, where
from pliant.solvers.linalg import cholesky
from pliant.solvers.linalg.cholesky import indices, total

ESTIMATE_ROUNDS = 4


@dataclass(frozen=True)
class View:
    """A strided vector or matrix in memory."""

    memory: Memory
    strides: tuple[Scalar, ...]

    @property
    def T(self) -> "View":
        return replace(self, strides=self.strides[::-1])

    def __getitem__(self, index: Any) -> Scalar:
        return self.memory[self._place(index)]

    def __setitem__(self, index: Any, value: Scalar) -> None:
        self.memory[self._place(index)] = value

    def _place(self, index: Any) -> Scalar:
        return sum(
            i * step for i, step in zip(index if isinstance(index, tuple) else [index], self.strides, strict=True)
        )


@dataclass(frozen=True)
class Triangle:
    """One triangle of a square matrix, as an operator that overwrites vectors."""

    a: Any
    n: Scalar
    lower: bool
    unit: bool = False  # the diagonal is 1, whatever is stored there

    @property
    def T(self) -> "Triangle":
        return replace(self, a=self.a.T, lower=not self.lower)

    def solve(self, b: Any) -> None:
        for step in indices(self.a, 0, self.n):
            i = step if self.lower else self.n - 1 - step
            rest = b[i] - self._off_diagonal(i, b)
            b[i] = rest if self.unit else rest / self.a[i, i]

    def multiply(self, b: Any) -> None:
        for step in indices(self.a, 0, self.n):
            i = self.n - 1 - step if self.lower else step
            b[i] = (b[i] if self.unit else b[i] * self.a[i, i]) + self._off_diagonal(i, b)

    def _off_diagonal(self, i: Scalar, b: Any) -> Scalar:
        start, stop = (0, i) if self.lower else (i + 1, self.n)
        return total(self.a, start, stop, lambda k: self.a[i, k] * b[k])


@dataclass(frozen=True)
class Triangular:
    """An upper triangular matrix is its own factor. The other factorisations build on it."""

    a: Any
    extra: Any
    rows: Scalar
    n: Scalar
    tiny: float  # the smallest normal number

    def factor(self) -> Scalar:
        """Returns whether a matrix that must be positive definite is not."""
        return False

    def triangles(self) -> list[Triangle]:
        """Their product has the singular values of A."""
        return [Triangle(self.a, self.n, lower=False)]

    def solve(self, b: Any, transposed: bool) -> None:
        for triangle in [t.T for t in reversed(self.triangles())] if transposed else self.triangles():
            triangle.solve(b)

    def estimate_rcond(self, v: Any) -> Scalar:
        """Power iteration for the largest singular value, and inverse iteration for the smallest, in `v` (n,)."""
        triangles = self.triangles()
        mirrored = [triangle.T for triangle in reversed(triangles)]
        largest = self._growth(v, 1.0, [[t.multiply for t in reversed(side)] for side in (triangles, mirrored)])
        size = minimum(largest, 1.0)  # keeps the inverse of a tiny matrix from overflowing
        return (size / largest) / self._growth(v, size, [[t.solve for t in side] for side in (mirrored, triangles)])

    def _growth(self, v: Any, size: Scalar, sides: list[list[Callable[[Any], None]]]) -> Scalar:
        """The length that a vector of length `size` reaches under the operator whose two `sides` take turns."""
        for i in indices(self.a, 0, self.n):
            v[i] = start_vector(i, sin)
        length = Variable(self._length(0, self.n, v.__getitem__), differentiable=False)
        for _ in _repeated(v, ESTIMATE_ROUNDS):
            for side in sides:
                shrink = 1 / maximum(length.get(), self.tiny)
                for i in indices(self.a, 0, self.n):
                    v[i] = v[i] * shrink * size
                for operator in side:
                    operator(v)
                length.set(self._length(0, self.n, v.__getitem__))
        return length.get()

    def _length(self, start: Scalar, stop: Scalar, entry: Callable[[Scalar], Scalar]) -> Scalar:
        """A Euclidean length that neither overflows nor underflows."""
        peak = Variable(self.tiny, differentiable=False)
        for i in indices(self.a, start, stop):
            peak.set(maximum(peak.get(), abs(entry(i))))
        shrink = 1 / peak.get()
        return peak.get() * sqrt(total(self.a, start, stop, lambda i: (entry(i) * shrink) ** 2))


class Cholesky(Triangular):
    """A = L Lᵀ, from and into the lower triangle."""

    def factor(self) -> Scalar:
        return cholesky.factor(self.a, self.n, self.tiny) <= 0

    def triangles(self) -> list[Triangle]:
        lower = Triangle(self.a, self.n, lower=True)
        return [lower, lower.T]

    def solve(self, b: Any, transposed: bool) -> None:
        cholesky.solve(self.a, b, self.n)


class LU(Triangular):
    """P A = L U with partial pivoting. Step j swapped row j with row `extra[j]`."""

    def factor(self) -> Scalar:
        a, n = self.a, self.n
        for j in indices(a, 0, n):
            best = Variable([abs(a[j, j]), j], differentiable=False)
            for i in indices(a, j + 1, n):
                size, row = best.get()
                best.set([maximum(size, abs(a[i, j])), where(abs(a[i, j]) > size, i, row)])
            row = best.get()[1]
            self.extra[j] = to_real(row)
            for column in indices(a, 0, n):
                _swap(a, j, row, n, column)
            pivot = where(a[j, j] == 0, 1.0, a[j, j])
            for i in indices(a, j + 1, n):
                a[i, j] = ratio = a[i, j] / pivot
                for column in indices(a, j + 1, n):
                    a[i, column] -= ratio * a[j, column]
        return False

    def triangles(self) -> list[Triangle]:
        return [Triangle(self.a, self.n, lower=True, unit=True), *super().triangles()]

    def solve(self, b: Any, transposed: bool) -> None:
        if transposed:
            super().solve(b, transposed)
        for step in indices(self.a, 0, self.n):
            j = self.n - 1 - step if transposed else step
            _swap(b, j, to_int(self.extra[j]), self.n)
        if not transposed:
            super().solve(b, transposed)


class QR(Triangular):
    """A = Q R by Householder reflections I − τ v vᵀ. Column j keeps v below the diagonal, and `extra[j]` is τ."""

    def factor(self) -> Scalar:
        a = self.a
        for j in indices(a, 0, self.n):
            head, length = a[j, j], self._length(j, self.rows, partial(_entry, a, j))
            diagonal = -sign(head) * length
            shrink = 1 / where(length == 0, 1.0, head - diagonal)
            for i in indices(a, j + 1, self.rows):
                a[i, j] *= shrink
            a[j, j], self.extra[j] = diagonal, where(length == 0, 0.0, 1 - head / diagonal)
            for column in indices(a, j + 1, self.n):
                self._reflect(j, _column(a, column))
        return False

    def solve(self, b: Any, transposed: bool) -> None:
        if transposed:
            super().solve(b, transposed)
            for i in indices(self.a, self.n, self.rows):
                b[i] = 0.0
        for step in indices(self.a, 0, self.n):
            self._reflect(self.n - 1 - step if transposed else step, b)
        if not transposed:
            super().solve(b, transposed)

    def _reflect(self, j: Scalar, b: Any) -> None:
        along = self.extra[j] * (b[j] + total(self.a, j + 1, self.rows, lambda i: self.a[i, j] * b[i]))
        b[j] -= along
        for i in indices(self.a, j + 1, self.rows):
            b[i] -= along * self.a[i, j]


def start_vector(i: Any, sine: Callable[[Any], Any]) -> Any:
    """Entry i of a fixed vector without a pattern, so that no ordinary singular vector is normal to it."""
    return sine((1.7 * i + 0.9) * i + 0.5)


def _entry(a: Any, column: Scalar, row: Scalar) -> Scalar:
    return a[row, column]


def _column(a: Any, j: Scalar) -> Any:
    return a[:, j] if isinstance(a, np.ndarray) else View(a.memory.at(j * a.strides[1]), a.strides[:1])


def _swap(a: Any, j: Scalar, other: Scalar, n: Scalar, *column: Scalar) -> None:
    """Swaps entries j and `other` ≥ j. Registers have no run-time index, so there every candidate is tried."""
    here = (j, *column)
    if isinstance(a, np.ndarray):
        for i in range(j + 1, n):
            there = (i, *column)
            a[here], a[there] = where(other == i, a[there], a[here]), where(other == i, a[here], a[there])
    else:
        there = (other, *column)
        a[here], a[there] = a[there], a[here]


def _repeated(v: Any, times: int) -> Iterator[Scalar]:
    """A run-time loop whose body may overwrite `v`, wherever that lives."""
    if not isinstance(v, np.ndarray):
        yield from loop(times)
        return
    carried = Variable(v, differentiable=False)
    for index in loop(times):
        v[:] = carried.get()
        yield index
        carried.set(v)
    v[:] = carried.get()
