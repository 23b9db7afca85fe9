"""Normal modes of a Hessian, the covariance that they give, and its gradient."""

import operator
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np
import torch
from scipy import sparse
from scipy.sparse.csgraph import connected_components
from torch import Tensor

from pliant._errors import InputError
from pliant.solvers.molecular.elastic_network.eigensolver import SparseHessian
from pliant.solvers.runtime.arrays import Array, Kind, as_real, check_finite, check_memory, kind_of
from pliant.solvers.runtime.autograd import first_order

Rigid = int | Literal["auto"]

_ZERO_TOLERANCE = {torch.float64: 1e-10, torch.float32: 1e-5}
_RESIDUAL = {torch.float64: 1e-13, torch.float32: 1e-8}
_SMALLEST_ITERATIVE = 900  # rows; below this, a full decomposition is as quick
_MOST_ZEROS_COUNTED = 100


@dataclass(frozen=True, eq=False)
class Modes:
    """The K lowest non-rigid modes. They stand in for their covariance, at 3n × K numbers in place of 3n × 3n.

    Attributes:
        n_rigid: How many zero modes were dropped.
    """

    n_rigid: int
    _values: Tensor = field(repr=False)
    _factor: Tensor = field(repr=False)  # V, where C = V Vᵀ; its gradient holds for functions of C only
    _kind: Kind = field(repr=False)

    @property
    def eigenvalues(self) -> Array:
        """Ascending, (K,)."""
        return self._kind.wrap(self._values)

    @property
    def vectors(self) -> Array:
        """Unit eigenvectors as columns, (3n, K). Their signs are arbitrary, so they carry no gradient."""
        return self._kind.wrap((self._factor * self._values.sqrt()).detach())


def modes(H: Array, n_modes: int | None = None, n_rigid: Rigid = 6, zero_tol: float | None = None) -> Modes:
    """The lowest modes of a dense or sparse Hessian (3n, 3n). A few modes of a large one are found by iteration.

    Args:
        n_modes: How many non-rigid modes to keep; default: all.
        n_rigid: How many zero modes H must have, or "auto" to drop as many as it has.
        zero_tol: An eigenvalue up to this times the largest is zero. Default: 1e-10, or 1e-5 in float32.
    """
    if n_modes is not None:
        n_modes = _count(n_modes, "n_modes", 1, "None for all")
    if n_rigid != "auto":
        n_rigid = _count(n_rigid, "n_rigid", 0, '"auto"')
    if zero_tol is not None and not 0 <= zero_tol < 1:
        raise InputError(f"zero_tol is {zero_tol}. Give a fraction of the largest eigenvalue, from 0 to below 1.")
    matrix = _Matrix(H)
    zero_tol = _ZERO_TOLERANCE[matrix.entries.dtype] if zero_tol is None else zero_tol
    spectrum = None
    if n_modes is not None and matrix.size >= _SMALLEST_ITERATIVE and matrix.is_mostly_zero():
        spectrum = _iterate(matrix, n_modes, n_rigid, zero_tol)
    spectrum = spectrum or _decompose(matrix, zero_tol)
    if n_rigid not in ("auto", spectrum.zeros):
        raise _wrong_zeros(matrix, str(spectrum.zeros), n_rigid)
    kept = slice(spectrum.zeros, len(spectrum.values) if n_modes is None else spectrum.zeros + n_modes)
    values, factor = _Factor.apply(matrix.entries, matrix.indices, spectrum, kept)  # type: ignore[no-untyped-call]
    return Modes(spectrum.zeros, values, factor, kind_of(H))


def covariance(H: Array, n_modes: int | None = None, n_rigid: Rigid = 6, zero_tol: float | None = None) -> Array:
    """The sum of u uᵀ / λ over the modes, (3n, 3n): with all of them, the pseudo-inverse of H.

    `H` is a Hessian, with the options of `modes`; or the `Modes` themselves.
    """
    if isinstance(H, Modes) and (n_modes, n_rigid, zero_tol) != (None, 6, None):
        raise InputError("These modes are already chosen. Give n_modes, n_rigid and zero_tol to modes().")
    found = H if isinstance(H, Modes) else modes(H, n_modes, n_rigid, zero_tol)
    size = len(found._factor)
    what, fix = f"The covariance of {size // 3:,} nodes", "Pass the result of modes() to dfi, dci or msf instead."
    check_memory(size * size * found._factor.element_size(), what, fix)
    return found._kind.wrap(found._factor @ found._factor.T)


def msf(C: Array) -> Array:
    """Each node's mean square fluctuation, (n,), from a covariance (3n, 3n) or from `Modes`."""
    if isinstance(C, Modes):
        return C._kind.wrap(C._factor.square().sum(dim=1).reshape(-1, 3).sum(dim=1))
    matrix = as_real(C, "C")
    _check_square(tuple(matrix.shape), "C")
    return kind_of(C).wrap(matrix.diagonal().reshape(-1, 3).sum(dim=1))


class _Matrix:
    """A checked Hessian. `entries` is what gradients go to: the dense matrix, or the values at `indices`."""

    def __init__(self, H: Array) -> None:
        self.indices: Tensor | None = None
        self._host: Any = None
        if sparse.issparse(H):
            _check_square(H.shape, "H")
            self._host = sparse.csr_array(H)
            self.entries = as_real(self._host.data, "H")
        elif isinstance(H, Tensor) and H.layout != torch.strided:
            _check_square(tuple(H.shape), "H")
            H = as_real(H.to_sparse(layout=torch.sparse_coo), "H").coalesce()
            self.indices, self.entries = H.indices(), H.values()
            self._host = _to_scipy(self.indices, self.entries, len(H))
        else:
            self.entries = as_real(H, "H")
            _check_square(tuple(self.entries.shape), "H")
        whole = self.entries.detach() if self._host is None else self._host
        self.size: int = whole.shape[0]
        check_finite(self.entries, "H" if self._host is None else "The list of H's entries")
        if self.size and float((whole - whole.T).max()) > 1e-4 * float(whole.max()) >= 0:
            raise InputError("H is not symmetric. Give a Hessian, as hessian() makes it.")

    def is_mostly_zero(self) -> bool:
        return self._host is not None or int(self.entries.count_nonzero()) < self.size**2 // 4

    def on_host(self) -> Any:
        if self._host is None:
            where = self.entries.nonzero().T
            self._host = _to_scipy(where, self.entries[where[0], where[1]], self.size)
        return self._host

    def dense(self) -> Tensor:
        whole = self.entries.detach() if self.entries.ndim == 2 else as_real(self._host.toarray(), "H")
        return (whole + whole.T).div_(2)


@dataclass(frozen=True)
class _Spectrum:
    """The lowest eigenpairs, zero modes first. Where they are not all, `solve_above` stands for the rest."""

    values: Tensor
    vectors: Tensor
    zeros: int
    solve_above: Callable[[Tensor, Tensor, Tensor], Tensor] | None = None


def _decompose(matrix: _Matrix, zero_tol: float) -> _Spectrum:
    what, fix = f"Finding all modes of {matrix.size // 3:,} nodes", "Ask for a few: n_modes=20, or --modes 20."
    check_memory(5 * matrix.size**2 * matrix.entries.element_size(), what, fix)
    values, vectors = torch.linalg.eigh(matrix.dense())
    return _Spectrum(values, vectors, _count_zeros(values, float(values[-1]) if matrix.size else 0.0, zero_tol))


def _iterate(matrix: _Matrix, n_modes: int, n_rigid: Rigid, zero_tol: float) -> _Spectrum | None:
    """Widens the search until it holds all zero modes and `n_modes` more. None where that is too many to pay."""
    count, solver, vectors = n_modes + (6 if n_rigid == "auto" else n_rigid), None, None
    while 10 * count < matrix.size:
        solver = solver or SparseHessian(matrix.on_host())
        values, vectors = solver.lowest(count, _RESIDUAL[matrix.entries.dtype], zero_tol * solver.largest, vectors)
        zeros = _count_zeros(values, solver.largest, zero_tol)
        if zeros + n_modes <= count or (n_rigid != "auto" and zeros < count):
            return _Spectrum(values, vectors, zeros, solver.solve_above)
        if n_rigid != "auto" and zeros >= _MOST_ZEROS_COUNTED:
            raise _wrong_zeros(matrix, f"at least {zeros}", n_rigid)
        count = zeros + n_modes if zeros < count else 2 * count
    return None


@first_order("modes()")
class _Factor(torch.autograd.Function):
    """Eigenvalues λ, and V = U / √λ. The gradient is that of C = V Vᵀ, so equal kept eigenvalues do no harm."""

    @staticmethod
    def forward(ctx: Any, entries: Tensor, indices: Tensor | None, spectrum: _Spectrum, kept: slice) -> Any:
        ctx.indices, ctx.spectrum, ctx.kept = indices, spectrum, kept
        values = spectrum.values[kept]
        return values.to(entries.dtype, copy=True), (spectrum.vectors[:, kept] * values.rsqrt()).to(entries.dtype)

    @staticmethod
    def backward(ctx: Any, values_grad: Tensor, factor_grad: Tensor) -> tuple[Tensor | None, ...]:
        spectrum, kept = ctx.spectrum, ctx.kept
        values, vectors = spectrum.values[kept], spectrum.vectors[:, kept]
        pulled = factor_grad * values.sqrt() / 2  # the gradient to C, times U
        # A mode turns towards another by their coupling over their gap. Between kept modes the gap cancels.
        weights = 1 / (values * (values - spectrum.values[:, None]))
        weights[kept] = -0.5 / (values * values[:, None])
        left = spectrum.vectors @ (weights * (spectrum.vectors.T @ pulled)) + vectors * values_grad / 2
        if spectrum.solve_above is not None:
            left -= spectrum.solve_above(spectrum.vectors, values, pulled) / values
        if ctx.indices is None:
            half = left @ vectors.T
            return (half + half.T).to(factor_grad.dtype), None, None, None
        left, right = torch.cat([left, vectors], dim=1), torch.cat([vectors, left], dim=1)
        gradient = factor_grad.new_empty(ctx.indices.shape[1])
        step = max(1, 2**20 // max(1, left.shape[1]))
        for (i, j), part in zip(ctx.indices.split(step, dim=1), torch.split(gradient, step), strict=True):
            part.copy_((left[i] * right[j]).sum(dim=1))
        return gradient, None, None, None


def _count_zeros(values: Tensor, largest: float, zero_tol: float) -> int:
    if len(values) and float(values[0]) < -max(zero_tol, 1e-4) * largest:
        raise InputError(f"H has the negative eigenvalue {float(values[0]):.3g}. Give a Hessian at an energy minimum.")
    return int((values <= zero_tol * largest).sum())


def _wrong_zeros(matrix: _Matrix, zeros: str, n_rigid: Rigid) -> InputError:
    rows, columns = matrix.on_host().nonzero()
    joined = sparse.coo_array((np.ones(len(rows), dtype=bool), (rows // 3, columns // 3)), (matrix.size // 3,) * 2)
    pieces = connected_components(joined, directed=False, return_labels=False)
    cause = f"it is disconnected, in {pieces} pieces" if pieces > 1 else f"it is {pieces} connected piece"
    return InputError(
        f"The network has {zeros} zero modes, not {n_rigid}; {cause}. "
        'Use a larger cutoff, or drop every zero mode with n_rigid="auto" (--rigid auto).'
    )


def _to_scipy(indices: Tensor, values: Tensor, size: int) -> Any:
    return sparse.csr_array((values.detach().cpu().numpy(), tuple(indices.int().cpu().numpy())), shape=(size, size))


def _check_square(shape: tuple[int, ...], name: str) -> None:
    if len(shape) != 2 or shape[0] != shape[1] or shape[0] % 3:
        raise InputError(f"{name} has shape {shape}. Give a square matrix whose side is a multiple of 3.")


def _count(value: Any, name: str, lowest: int, otherwise: str) -> int:
    if not hasattr(value, "__index__") or value < lowest:
        raise InputError(f"{name} is {value!r}. Give a whole number of at least {lowest}, or {otherwise}.")
    return operator.index(value)
