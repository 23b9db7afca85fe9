"""Cholesky factorisation and solves of one small system by one thread, for traced kernels.

A matrix is anything indexed as `a[i, j]`, and a vector as `b[i]`. NumPy object arrays keep a system in registers
and unroll the loops. Views of memory get run-time loops, and then `n` may be a run-time value too.
"""

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from pliant._trace import Scalar, Variable, loop
from pliant._trace.maths import maximum, minimum, sqrt

SMALLEST_PIVOT = 1e-30


def indices(matrix: Any, start: Scalar, stop: Scalar) -> Iterable[Scalar]:
    """A loop that suits where `matrix` lives."""
    return range(start, stop) if isinstance(matrix, np.ndarray) else loop(start, stop)


def total(matrix: Any, start: Scalar, stop: Scalar, term: Callable[[Scalar], Scalar]) -> Scalar:
    """The sum of `term(k)` for k from `start` to `stop`."""
    if isinstance(matrix, np.ndarray):
        return sum(term(k) for k in range(start, stop))
    result = Variable(0.0, differentiable=False)
    for k in loop(start, stop):
        result.add(term(k))
    return result.get()


def factor(a: Any, n: Scalar, floor: float = SMALLEST_PIVOT) -> Scalar:
    """Overwrites the lower triangle of `a` with L, where a = L Lᵀ. Only that triangle is read.

    Returns the smallest pivot, which is positive only if `a` is positive definite. Pivots are raised to `floor`.
    """
    smallest = Variable(1.0, differentiable=False)
    for j in indices(a, 0, n):
        pivot = a[j, j] - total(a, 0, j, lambda k, j=j: a[j, k] * a[j, k])  # type: ignore[misc]
        smallest.set(minimum(smallest.get(), pivot))
        a[j, j] = root = sqrt(maximum(pivot, floor))
        inverse = 1 / root
        for i in indices(a, j + 1, n):
            a[i, j] = (a[i, j] - total(a, 0, j, lambda k, i=i, j=j: a[i, k] * a[j, k])) * inverse  # type: ignore[misc]
    return smallest.get()


def solve(lower: Any, b: Any, n: Scalar) -> None:
    """Overwrites `b` with x, where L Lᵀ x = b."""
    for i in indices(lower, 0, n):
        b[i] = (b[i] - total(lower, 0, i, lambda k, i=i: lower[i, k] * b[k])) * (1 / lower[i, i])  # type: ignore[misc]
    for back in indices(lower, 0, n):
        i = n - 1 - back
        known = total(lower, i + 1, n, lambda k, i=i: lower[k, i] * b[k])  # type: ignore[misc]
        b[i] = (b[i] - known) * (1 / lower[i, i])
