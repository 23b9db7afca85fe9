"""The lowest eigenpairs of a sparse Hessian, in memory linear in the nodes.

The method is LOBPCG (Knyazev 2001) in float64. A block method finds all of a repeated eigenvalue, which the rigid
modes always are. Its preconditioner is a Chebyshev polynomial in float32, which needs no factorisation.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from pliant._errors import InputError
from pliant._trace import Memory, Variable, loop
from pliant._trace.maths import array
from pliant.solvers.runtime.arrays import MAX_ELEMENTS, check_memory
from pliant.solvers.runtime.device import runtime
from pliant.solvers.runtime.launch import each, kernel

_WIDTH = 16  # vectors are multiplied in groups of this many, to fill the CPU's vector registers
_MAX_ROUNDS = 400
_MAX_DEGREE = 150
_DEPTH = 1.5  # the polynomial's degree, over the root of the range that it spans


class SparseHessian:
    """A symmetric, positive semidefinite SciPy matrix, held on the device as 3 × 3 blocks.

    Attributes:
        largest: An upper estimate of its largest eigenvalue.
    """

    def __init__(self, matrix: Any) -> None:
        blocks, self.size = matrix.tobsr((3, 3)), matrix.shape[0]
        if blocks.data.size > MAX_ELEMENTS:
            raise InputError(
                f"H has {blocks.data.size:,} entries, and the limit is {MAX_ELEMENTS:,}. Lower the cutoff."
            )
        trace = matrix.diagonal().reshape(-1, 3).sum(axis=1)
        scale = np.where(trace > 0, trace, max(trace.max(), 1e-300)) ** -0.5
        both = np.repeat(scale, np.diff(blocks.indptr)) * scale[blocks.indices]
        self._start, self._column = _on_device(blocks.indptr, np.int32), _on_device(blocks.indices, np.int32)
        self._blocks = _on_device(blocks.data, np.float64)
        self._scaled = _on_device(blocks.data * both[:, None, None], np.float32)  # each node's trace is 1
        self._scale = _on_device(np.repeat(scale, 3)[:, None], np.float64)
        self._random = np.random.default_rng(0)
        self.largest = self._largest(self.times)
        self._scaled_largest = 1.02 * self._largest(lambda x: self._scale * self.times(self._scale * x))

    def times(self, x: Tensor) -> Tensor:
        """H x, for float64 columns."""
        padded = _padded(x)
        return self._step(self._blocks, padded, torch.empty_like(padded))[:, : x.shape[1]]

    def lowest(self, count: int, tolerance: float, zero: float, start: Tensor | None = None) -> tuple[Tensor, Tensor]:
        """The `count` lowest eigenvalues and their vectors, to a residual of `tolerance` times the largest eigenvalue.

        Returns early, with rough vectors, once all the values are known to be at most `zero`.
        """
        width = -(-(count + max(4, count // 5)) // _WIDTH) * _WIDTH  # spare vectors speed up the last wanted ones
        what = f"Finding {count} modes of {self.size // 3:,} nodes"
        if 2 * self.size * width > MAX_ELEMENTS:
            raise InputError(f"{what} is past the limit of {MAX_ELEMENTS // 2:,} vector entries. Ask for fewer modes.")
        check_memory(130 * self.size * width, what, "Ask for fewer modes.")
        x = _on_device(self._random.standard_normal((self.size, width)), np.float64)
        if start is not None:
            x[:, : start.shape[1]] = start
        x = torch.linalg.qr(x).Q
        values, turn = torch.linalg.eigh(x.T @ self.times(x))
        x, momentum = x @ turn, x[:, :0]
        for _ in range(_MAX_ROUNDS):
            product = self.times(x)
            values = (x * product).sum(dim=0)
            residual = product - x * values
            errors = residual.norm(dim=0) / self.largest
            if not bool((errors[:count] > tolerance).any()) or bool(values[count - 1] <= zero):
                return values[:count], x[:, :count]
            active = errors > tolerance / 2
            steps = self.precondition(residual[:, active], float(values[-1]))
            search = _orthonormal(torch.cat([steps, momentum[:, active] if momentum.numel() else momentum], dim=1), x)
            basis = torch.cat([x, search], dim=1)
            turn = torch.linalg.eigh(basis.T @ torch.cat([product, self.times(search)], dim=1)).eigenvectors[:, :width]
            x, momentum = basis @ turn, search @ turn[width:]
        raise InputError(
            f"{what} did not converge in {_MAX_ROUNDS} rounds: the network is nearly floppy. Use a larger cutoff."
        )

    def solve_above(self, known: Tensor, shifts: Tensor, rhs: Tensor) -> Tensor:
        """Solves (H − shift) y = rhs for each column, normal to the eigenvectors `known`, by conjugate gradients.

        The matrix is positive definite there if `known` holds every eigenvector up to the largest shift.
        """

        def project(x: Tensor) -> Tensor:
            return x - known @ (known.T @ x)

        residual, y = project(rhs), torch.zeros_like(rhs)
        goal, floor = 1e-11 * rhs.norm(dim=0), float(shifts.max())
        direction, previous, fit = torch.zeros_like(rhs), residual, torch.ones_like(shifts)
        for _ in range(4 * _MAX_ROUNDS):
            active = residual.norm(dim=0) > goal
            if not bool(active.any()):
                return y
            smoothed = project(self.precondition(residual, floor))
            direction = torch.where(active, smoothed + direction * (smoothed * (residual - previous)).sum(0) / fit, 0)
            product, fit = project(self.times(direction) - direction * shifts), (smoothed * residual).sum(dim=0)
            length = torch.where(active, fit / (direction * product).sum(dim=0), 0)
            y, previous, residual = y + length * direction, residual, residual - length * product
        raise InputError("The gradient did not converge: n_modes cuts through a repeated eigenvalue. Change it by one.")

    def precondition(self, residual: Tensor, floor: float) -> Tensor:
        """Roughly H⁻¹ `residual`, for the eigenvalues above `floor`."""
        top = self._scaled_largest
        bottom = top * min(max(floor / self.largest, (_DEPTH / _MAX_DEGREE) ** 2), 0.1)
        centre, radius = (top + bottom) / 2, (top - bottom) / 2
        scaled = self._scale * residual
        size = scaled.norm(dim=0).clamp_min(1e-300)
        rhs = _padded((scaled / size).float())
        x, before, ratio = rhs / centre, torch.zeros_like(rhs), radius / centre
        for _ in range(math.ceil(_DEPTH * math.sqrt(top / bottom))):
            last, ratio = ratio, 1 / (2 * centre / radius - ratio)
            x, before = self._step(self._scaled, x, before, rhs=rhs, keep=last * ratio, gain=2 * ratio / radius), x
        return torch.mul(self._scale * size, x[:, : residual.shape[1]])

    def _step(self, blocks: Tensor, x: Tensor, out: Tensor, **chebyshev: Tensor | float) -> Tensor:
        group = 1 if runtime().on_gpu or x.shape[1] == 1 else _WIDTH * 4 // x.element_size()
        launch = kernel(_multiply, x.dtype, group)  # the type decides: only float32 takes Chebyshev steps
        matrix = {"start": self._start, "column": self._column, "blocks": blocks}
        launch(x=x, out=out, n=self.size // 3, groups=x.shape[1] // group, **matrix, **chebyshev)
        return out

    def _largest(self, multiply: Callable[[Tensor], Tensor]) -> float:
        """The largest Ritz value of a short Lanczos run, plus its residual."""
        basis = _on_device(self._random.standard_normal((self.size, 1)), np.float64)
        basis, products = basis / basis.norm(), []
        for _ in range(24):
            products.append(multiply(basis[:, -1:]))
            following = _orthonormal(products[-1], basis)
            if not following.numel():
                break
            basis = torch.cat([basis, following], dim=1)
        basis, product = basis[:, : len(products)], torch.cat(products, dim=1)
        values, vectors = torch.linalg.eigh(basis.T @ product)
        return max(float(values[-1] + ((product - values[-1] * basis) @ vectors[:, -1]).norm()), 1e-300)


def _multiply(dtype: torch.dtype, group: int, start: Memory, column: Memory, blocks: Memory, **given: Any) -> None:
    """out = H x; or with `rhs`, a Chebyshev step from `out` and x: out = x + keep (x − out) + gain (rhs − H x)."""
    groups = given["groups"]

    def places(node: Any, part: Any) -> Any:
        # Each run starts at a plain multiple of `group`, or the compiler would not see that it is contiguous.
        return array([[((3 * node + axis) * groups + part) * group + k for k in range(group)] for axis in range(3)])

    def read(memory: Memory, where: Any) -> Any:
        return array([[memory[place] for place in row] for row in where])

    for item in each(given["n"] * groups):
        node, part = item // groups, item % groups
        total = Variable(np.zeros((3, group)), differentiable=False)
        for entry in loop(start[node], start[node + 1]):
            block = array([blocks[9 * entry + k] for k in range(9)]).reshape(3, 3)
            x, running = read(given["x"], places(column[entry], part)), total.get()
            for axis in range(3):
                running = running + block[:, axis, None] * x[axis]
            total.set(running)
        own, result = places(node, part), total.get()
        if "rhs" in given:
            x, before, rhs = (read(given[name], own) for name in ("x", "out", "rhs"))
            result = x + (x - before) * given["keep"] + (rhs - result) * given["gain"]
        for place, value in zip(own.flat, result.flat, strict=True):
            given["out"][place] = value


def _orthonormal(x: Tensor, against: Tensor) -> Tensor:
    """An orthonormal basis of the part of `x` that is normal to `against`. Dependent columns are dropped."""
    x = x / x.norm(dim=0).clamp_min(1e-300)
    for _ in range(2):  # the second pass removes what rounding left in the first
        x = x - against @ (against.T @ x)
        values, vectors = torch.linalg.eigh(x.T @ x)
        kept = values > 1e-13
        x = x @ (vectors[:, kept] * values[kept].rsqrt())
    return x


def _padded(x: Tensor) -> Tensor:
    spare = 0 if x.shape[1] == 1 else -x.shape[1] % _WIDTH
    return (torch.nn.functional.pad(x, (0, spare)) if spare else x).contiguous()


def _on_device(values: Any, dtype: type) -> Tensor:
    return torch.from_numpy(np.ascontiguousarray(values, dtype=dtype)).to(runtime().device)
