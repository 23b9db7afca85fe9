"""Batches of small systems: one kernel checks, factors, judges and solves them, a thread for each."""

from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from pliant._trace import Memory, Scalar, Variable, loop
from pliant._trace.maths import where, zeros
from pliant.solvers.linalg.cholesky import indices
from pliant.solvers.linalg.factorizations import LU, QR, Cholesky, Triangular, View
from pliant.solvers.linalg.report import Span, verdict
from pliant.solvers.runtime.device import runtime
from pliant.solvers.runtime.launch import each, kernel, non_finite

MAX_SIDE = 32
MAX_RIGHT_SIDES = 64
# Keeping a system in registers is several times faster, but each shape then compiles a kernel of its own.
_UNROLL_FROM_SYSTEMS = 4096
_UNROLL_UP_TO_ENTRIES = 200
_METHODS = {"triangular": Triangular, "cholesky": Cholesky, "lu": LU, "qr": QR}


class _Variant(NamedTuple):
    method: str
    transposed: bool
    estimate: bool
    shape: tuple[int, int] | None  # set where the kernel is unrolled
    keep: bool  # the factors go to memory


def storage(rows: int, n: int) -> int:
    """The numbers kept for each system: its factors, one more for each column, and a work vector."""
    return (rows + 1) * n + rows


class SmallSystems:
    """Solves with `matrix` (1 or count, rows, n), rows ≥ n. A triangular one is upper."""

    def __init__(self, matrix: Tensor, method: str) -> None:
        self._matrix, self._method = matrix, method

    def solve(
        self, rhs: Tensor, transposed: bool, estimate: bool, min_rcond: float, keep: bool
    ) -> tuple[Tensor, Tensor, Tensor]:
        """X, rcond and status. `keep` allows `solve_again`."""
        matrix, count = self._matrix, rhs.shape[0]
        distinct, rows, n = matrix.shape
        strides = (n, 1)
        if not matrix.is_contiguous():
            flipped = matrix.mT
            matrix, strides = (flipped, (1, rows)) if flipped.is_contiguous() else (matrix.contiguous(), strides)
        unroll = count >= _UNROLL_FROM_SYSTEMS and rows * n <= _UNROLL_UP_TO_ENTRIES
        variant = _Variant(self._method, transposed, estimate, (rows, n) if unroll else None, keep or not unroll)
        rcond, status = rhs.new_empty(count), rhs.new_empty(count, dtype=torch.int32)
        self._factors = rhs.new_empty(count * storage(rows, n)) if variant.keep else rcond
        arguments = self._arguments(rhs, transposed)
        kernel(_factor_and_solve, rhs.dtype, variant, ieee=True)(
            matrix=matrix,
            matrix_step=rows * n if distinct > 1 else 0,
            row_step=strides[0],
            column_step=strides[1],
            rcond=rcond,
            status=status,
            min_rcond=min_rcond,
            **arguments,
        )
        return arguments["x"], rcond, status

    def solve_again(self, rhs: Tensor, transposed: bool) -> Tensor:
        """A⁺ rhs or A⁺ᵀ rhs from the kept factors."""
        arguments = self._arguments(rhs, transposed)
        kernel(_solve_again, rhs.dtype, self._method, transposed, ieee=True)(**arguments)
        x: Tensor = arguments["x"]
        return x

    def _arguments(self, rhs: Tensor, transposed: bool) -> dict[str, Any]:
        (count, _, k), (_, rows, n) = rhs.shape, self._matrix.shape
        x = rhs.new_empty(count, rows if transposed else n, k)
        return {"factors": self._factors, "rhs": rhs.contiguous(), "x": x, "count": count, "rows": rows, "n": n, "k": k}


def _factor_and_solve(dtype: torch.dtype, variant: _Variant, matrix: Memory, rhs: Memory, **given: Any) -> None:
    rows, n = variant.shape or (given["rows"], given["n"])
    method, tiny = variant.method, torch.finfo(dtype).tiny
    for system in each(given["count"]):
        stored = _stored(given["factors"], system, given["count"], rows, n)
        a, extra, work = (zeros(rows, n), zeros(n), zeros(rows)) if variant.shape else stored
        source = View(matrix.at(system * given["matrix_step"]), (given["row_step"], given["column_step"]))
        invalid = Variable(False)
        for place in _entries(a, method, rows, n):
            a[place] = value = source[place]
            invalid.set(invalid.get() | non_finite(value, dtype))
        size = (n if variant.transposed else rows) * given["k"]
        for place in loop(size):
            invalid.set(invalid.get() | non_finite(rhs[system * size + place], dtype))

        factors = _METHODS[method](a, extra, rows, n, tiny)
        indefinite, diagonal = factors.factor(), Span(dtype)
        for i in indices(a, 0, n):
            diagonal.include(a[i, i])
        rcond = factors.estimate_rcond(work) if variant.estimate else diagonal.ratio(squared=method == "cholesky")
        status, rcond = verdict(dtype, invalid.get(), indefinite, diagonal, rcond, given["min_rcond"])
        given["status"][system], given["rcond"][system] = status, rcond

        _solve_columns(factors, work, variant.transposed, system, rhs, given["x"], given["k"], status)
        if variant.shape and variant.keep:
            for place in _entries(a, method, rows, n):
                stored[0][place] = a[place]
            for j in range(n):
                stored[1][j] = extra[j]


def _solve_again(dtype: torch.dtype, method: str, transposed: bool, rows: Scalar, n: Scalar, **given: Any) -> None:
    for system in each(given["count"]):
        a, extra, work = _stored(given["factors"], system, given["count"], rows, n)
        factors = _METHODS[method](a, extra, rows, n, torch.finfo(dtype).tiny)
        _solve_columns(factors, work, transposed, system, given["rhs"], given["x"], given["k"], 0)


def _solve_columns(
    factors: Triangular,
    work: Any,
    transposed: bool,
    system: Scalar,
    rhs: Memory,
    x: Memory,
    k: Scalar,
    status: Scalar,
) -> None:
    size_in, size_out = (factors.n, factors.rows) if transposed else (factors.rows, factors.n)
    for column in loop(k):
        for i in indices(work, 0, size_in):
            work[i] = rhs[(system * size_in + i) * k + column]
        factors.solve(work, transposed)
        for i in indices(work, 0, size_out):
            x[(system * size_out + i) * k + column] = where(status == 0, work[i], np.nan)


def _stored(factors: Memory, system: Scalar, count: Scalar, rows: Scalar, n: Scalar) -> tuple[Any, ...]:
    """A system's matrix, extra row and work vector. On a GPU, neighbouring threads get neighbouring addresses."""
    own, step = (factors.at(system), count) if runtime().on_gpu else (factors.at(system * storage(rows, n)), 1)
    return View(own, (n * step, step)), *(View(own.at(row * n * step), (step,)) for row in (rows, rows + 1))


def _entries(a: Any, method: str, rows: Scalar, n: Scalar) -> Iterable[tuple[Scalar, Scalar]]:
    """The places that a method reads."""
    for i in indices(a, 0, rows):
        for j in indices(a, i if method == "triangular" else 0, i + 1 if method == "cholesky" else n):
            yield i, j
