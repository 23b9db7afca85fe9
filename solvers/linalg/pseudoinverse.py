"""Pseudoinverses of small matrices, a thread each. Unlike `torch.linalg.pinv`, this does not wait for the device."""

import numpy as np
import torch

from pliant._trace import Memory, Scalar, Table, Variable, loop, repeat, stop_if, when
from pliant._trace.maths import maximum, sqrt, to_real, where
from pliant.solvers.runtime import launch

_MOST_SWEEPS = 16


def pseudoinverse(matrices: torch.Tensor, rtol: float) -> torch.Tensor:
    """Of shape (count, m, n), without a gradient. Singular values up to `rtol` times the largest count as 0.

    One-sided Jacobi rotations turn [A I] into [B G], where the rows of B are orthogonal. Then A⁺ = Σ bᵀ g / |b|².
    """
    count, m, n = matrices.shape
    work, inverses = matrices.new_empty(count, m, n + m), matrices.new_zeros(count, n, m)
    if m and n:
        invert = launch.kernel(_invert, matrices.dtype, m, n, rtol, ieee=True)
        invert(matrices=matrices.contiguous(), work=work, inverses=inverses, count=count)
    return inverses


def _invert(
    dtype: torch.dtype, m: int, n: int, rtol: float, matrices: Memory, work: Memory, inverses: Memory, count: Scalar
) -> None:
    for index in launch.each(count, gpu_teams=128):
        rows, largest = Table(work, (0, m, n + m)).row(index), Variable(0.0, differentiable=False)
        for i in loop(m):
            rows[i] = [*launch.rows(matrices, m, n)[index, i], *(to_real(i == k) for k in range(m))]
        _make_orthogonal(rows, m, n, torch.finfo(dtype).eps)
        for i in loop(m):
            b = rows[i][:n]
            largest.set(maximum(largest.get(), b @ b))
        for i in loop(m):
            b, g = np.split(rows[i], [n])
            with when(b @ b > rtol**2 * largest.get()):
                Table(inverses, (0, n, m)).add(index, np.outer(b / (b @ b), g))


def _make_orthogonal(rows: Table, m: int, n: int, eps: float) -> None:
    """Turns pairs of whole rows, until the first `n` entries of each are orthogonal to those of the others."""
    for _ in repeat(_MOST_SWEEPS):
        turns = Variable(0)
        for i in loop(m):
            for j in loop(i):
                x, y = rows[i], rows[j]
                xx, yy, xy = x[:n] @ x[:n], y[:n] @ y[:n], x[:n] @ y[:n]
                with when(abs(xy) > eps * (xx + yy)):
                    cotangent = (yy - xx) / (2 * xy)  # of twice the angle
                    tangent = where(cotangent < 0, -1.0, 1.0) / (abs(cotangent) + sqrt(1 + cotangent**2))
                    cosine = 1 / sqrt(1 + tangent**2)
                    rows[i], rows[j] = (x - y * tangent) * cosine, (y + x * tangent) * cosine
                    turns.add(1)
        stop_if(turns.get() == 0)
