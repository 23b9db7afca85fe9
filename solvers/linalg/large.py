"""Large systems: `torch.linalg` factors them, and our kernels judge them by the same rule as small ones."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from pliant._trace import Memory, Scalar, Variable, loop, when
from pliant._trace.maths import where
from pliant.solvers.linalg.factorizations import ESTIMATE_ROUNDS, start_vector
from pliant.solvers.linalg.report import Span, Status, verdict
from pliant.solvers.runtime.arrays import MAX_ELEMENTS
from pliant.solvers.runtime.launch import each_by_warp, kernel, non_finite, warp_count, warps
from pliant.solvers.runtime.warp import Warp

_ADDRESSABLE = MAX_ELEMENTS  # torch looks through arrays that are too large for a kernel
_SCANNING_TEAMS = 1024
_PART_READ = {"triangular": "upper", "cholesky": "lower"}


class LargeSystems:
    """Solves with `matrix` (1 or count, rows, n), rows ≥ n. A triangular one is upper."""

    def __init__(self, matrix: Tensor, method: str) -> None:
        self._matrix, self._method = matrix, method
        self._factors = self._extra = matrix
        if method == "cholesky":
            self._factors, self._extra = torch.linalg.cholesky_ex(matrix)
        elif method == "lu":
            self._factors, self._extra, _ = torch.linalg.lu_factor_ex(matrix)
        elif method == "qr":
            self._factors, self._extra = torch.geqrf(matrix)

    def solve(
        self, rhs: Tensor, transposed: bool, estimate: bool, min_rcond: float, keep: bool
    ) -> tuple[Tensor, Tensor, Tensor]:
        """X, rcond and status."""
        x, count, distinct = self.solve_again(rhs, transposed).contiguous(), rhs.shape[0], self._matrix.shape[0]
        matrix, matrix_part = _scannable(self._matrix, _PART_READ.get(self._method, "all"))
        rhs, diagonal = _scannable(rhs, "all")[0], self._factors.diagonal(dim1=1, dim2=2)
        if self._factors.numel() > _ADDRESSABLE:
            diagonal = diagonal.contiguous()
        rcond, status = x.new_empty(count), x.new_empty(count, dtype=torch.int32)
        kernel(_judge, x.dtype, matrix_part, self._method == "cholesky", estimate, ieee=True)(
            matrix=matrix,
            rows=matrix.shape[1],
            columns=matrix.shape[2],
            rhs=rhs,
            rhs_rows=rhs.shape[1],
            rhs_columns=rhs.shape[2],
            diagonal=diagonal,  # a view, which the kernel walks by its strides
            n=diagonal.shape[1],
            matrix_step=diagonal.stride(0),
            diagonal_step=diagonal.stride(1),
            failed_pivot=self._extra if self._method == "cholesky" else status,
            estimates=self._estimate_rcond() if estimate else rcond,
            matrix_flags=status.new_empty(distinct * matrix.shape[1]),
            rhs_flags=status.new_empty(count * rhs.shape[1]),
            rcond=rcond,
            status=status,
            x=x,
            x_size=x.numel() // count if x.numel() <= _ADDRESSABLE else 0,
            count=count,
            distinct=distinct,
            min_rcond=min_rcond,
        )
        if x.numel() > _ADDRESSABLE:
            x.masked_fill_(status.ne(0)[:, None, None], np.nan)
        return x, rcond, status

    def solve_again(self, rhs: Tensor, transposed: bool) -> Tensor:
        """A⁺ rhs or A⁺ᵀ rhs."""
        (count, _, k), (distinct, rows, n) = rhs.shape, self._matrix.shape
        if distinct < count:  # broadcasting would copy the factors for each system
            side_by_side = self.solve_again(rhs.transpose(0, 1).reshape(1, -1, count * k), transposed)
            return side_by_side.reshape(-1, count, k).transpose(0, 1)
        factors, substitute = self._factors, torch.linalg.solve_triangular
        x: Tensor
        if self._method == "lu":
            x = torch.linalg.lu_solve(factors, self._extra, rhs, adjoint=transposed)
        elif self._method == "cholesky":
            x = substitute(factors.mT, substitute(factors, rhs, upper=False), upper=True)
        elif self._method == "triangular":
            x = substitute(factors.mT if transposed else factors, rhs, upper=not transposed)
        elif transposed:
            padded = torch.nn.functional.pad(substitute(factors[:, :n].mT, rhs, upper=False), (0, 0, 0, rows - n))
            x = torch.ormqr(factors, self._extra, padded)
        else:
            x = substitute(factors[:, :n], torch.ormqr(factors, self._extra, rhs, transpose=True)[:, :n], upper=True)
        return x

    def _estimate_rcond(self) -> Tensor:
        """Power iteration for the largest singular value, and inverse iteration for the smallest."""
        distinct, _, n = self._matrix.shape
        if self._method == "qr":  # R has the singular values of A, and costs less to apply
            return LargeSystems(self._factors[:, :n].contiguous(), "triangular")._estimate_rcond()
        matrix = _as_read(self._matrix, self._method)
        start = start_vector(torch.arange(n, dtype=torch.float64, device=matrix.device), torch.sin).to(matrix.dtype)
        v = w = start[:, None].expand(distinct, n, 1)
        for side in range(2 * ESTIMATE_ROUNDS):
            v = (matrix.mT if side % 2 else matrix) @ (v / _length(v))
        size = _length(v).clamp(max=1)  # keeps the inverse of a tiny matrix from overflowing
        for side in range(2 * ESTIMATE_ROUNDS):
            w = self.solve_again(w / _length(w) * size, transposed=side % 2 == 0)
        return (size / _length(v) / _length(w)).flatten()


def with_exact_rcond(
    matrix: Tensor, method: str, min_rcond: float, x: Tensor, rcond: Tensor, status: Tensor
) -> tuple[Tensor, Tensor, Tensor]:
    """Judges the systems that have passed so far again, by their singular values. It serves small systems too."""
    read = _as_read(matrix, method).nan_to_num(0, 0, 0)
    peak = read.abs().amax(dim=(1, 2), keepdim=True).clamp(min=torch.finfo(read.dtype).tiny)
    values = torch.linalg.svdvals((read / peak).double())
    passed = status == int(Status.OK)
    rcond = torch.where(passed, (values[:, -1] / values[:, 0]).to(rcond.dtype), rcond)
    refused = passed & (rcond < min_rcond)
    return x.masked_fill(refused[:, None, None], np.nan), rcond, status.masked_fill(refused, Status.ILL_CONDITIONED)


def _as_read(matrix: Tensor, method: str) -> Tensor:
    """The matrix that a method takes `matrix` for."""
    if method == "cholesky":
        return matrix.tril().add_(matrix.tril(-1).mT)
    return matrix.triu() if method == "triangular" else matrix


def _length(v: Tensor) -> Tensor:
    """A Euclidean length that neither overflows nor underflows, (count, 1, 1)."""
    peak = v.abs().amax(dim=1, keepdim=True)
    length: Tensor = peak * (v / peak).norm(dim=1, keepdim=True)
    return length


def _scannable(matrices: Tensor, part: str) -> tuple[Tensor, str]:
    """Contiguous matrices, and the part of each that is finite exactly if that `part` of `matrices` is."""
    if matrices.numel() > _ADDRESSABLE:
        read = matrices if part == "all" else matrices.tril() if part == "lower" else matrices.triu()
        return torch.linalg.vector_norm(read, torch.inf, dim=(1, 2), keepdim=True), "all"
    if not matrices.is_contiguous() and (flipped := matrices.mT).is_contiguous():
        return flipped, {"lower": "upper", "upper": "lower", "all": "all"}[part]
    return matrices.contiguous(), part


def _judge(dtype: torch.dtype, part: str, cholesky: bool, estimate: bool, **given: Any) -> None:
    """Writes each system's status and rcond, and NaN over the X of those that fail. One launch, for its overhead."""
    count, distinct, rows, rhs_rows = (given[name] for name in ("count", "distinct", "rows", "rhs_rows"))
    for number, warp in warps(dtype, _SCANNING_TEAMS):
        for line in loop(number, distinct * rows, warp_count(_SCANNING_TEAMS)):
            start = line % rows if part == "upper" else 0
            stop = line % rows + 1 if part == "lower" else given["columns"]
            row = given["matrix"].at(line * given["columns"])
            _flag_non_finite(dtype, warp, row, start, stop, given["matrix_flags"].at(line))
        for line in loop(number, count * rhs_rows, warp_count(_SCANNING_TEAMS)):
            row = given["rhs"].at(line * given["rhs_columns"])
            _flag_non_finite(dtype, warp, row, 0, given["rhs_columns"], given["rhs_flags"].at(line))

    for system, warp in each_by_warp(count, dtype, gpu_teams=128):
        matrix, flagged, span = system % distinct, Variable(0), Span(dtype)
        for line in warp.each(0, rows):
            flagged.set(flagged.get() | given["matrix_flags"][matrix * rows + line])
        for line in warp.each(0, rhs_rows):
            flagged.set(flagged.get() | given["rhs_flags"][system * rhs_rows + line])
        for i in warp.each(0, given["n"]):
            span.include(given["diagonal"][matrix * given["matrix_step"] + i * given["diagonal_step"]])
        span.low.set(-warp.greatest(-span.low.get()))
        span.high.set(warp.greatest(span.high.get()))
        status, rcond = verdict(
            dtype,
            _in_any_lane(warp, flagged.get() != 0),
            given["failed_pivot"][matrix] != 0 if cholesky else False,
            span,
            given["estimates"][matrix] if estimate else span.ratio(squared=cholesky),
            given["min_rcond"],
        )
        with warp.alone():
            given["status"][system], given["rcond"][system] = status, rcond
        with when(status != 0):
            for place in warp.each(0, given["x_size"]):
                given["x"][system * given["x_size"] + place] = np.nan


def _flag_non_finite(dtype: torch.dtype, warp: Warp, row: Memory, start: Scalar, stop: Scalar, flag: Memory) -> None:
    found = Variable(False)
    for column in warp.each(start, stop):
        found.set(found.get() | non_finite(row[column], dtype))
    in_row = _in_any_lane(warp, found.get())
    with warp.alone():
        flag[0] = in_row


def _in_any_lane(warp: Warp, condition: Scalar) -> Scalar:
    return warp.greatest(where(condition, 1.0, 0.0)) > 0
