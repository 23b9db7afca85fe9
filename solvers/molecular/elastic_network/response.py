"""The perturbation matrix: how far each node moves when another is pushed."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from pliant._errors import InputError, suggest
from pliant._trace import Memory, Scalar
from pliant._trace.maths import array, sqrt, where, zeros
from pliant.solvers.molecular.elastic_network.normal_modes import Modes
from pliant.solvers.runtime.arrays import (
    MAX_ELEMENTS,
    Array,
    Output,
    as_real,
    check_finite,
    check_memory,
    kind_of,
    steady,
)
from pliant.solvers.runtime.autograd import differentiated, first_order
from pliant.solvers.runtime.device import runtime
from pliant.solvers.runtime.launch import each, kernel

_KINDS = ("directional", "block_norm", "force")
_NORMALIZATIONS = ("none", "sum", "mean")
_DIRECTIONS = ((0,), (1,), (2,), (0, 1), (0, 2), (1, 2), (0, 1, 2))  # the axes that each push runs along
_SLAB = MAX_ELEMENTS  # the most entries that one launch addresses


def perturbation(
    C: Array, kind: str = "directional", force: Array | None = None, normalize: str = "none", *, out: Array = None
) -> Array:
    """P (m, n), the response of node i to a push on node j, from the 3 × 3 blocks of any matrix C (3m, 3n).

    Args:
        C: A covariance; a stack of them (lags, 3m, 3n), which gives a stack; or `Modes`.
        kind: "directional" sums |C_ij f| over seven unit pushes f; "block_norm" is the Frobenius norm of C_ij;
            "force" is that norm after weighting the block's columns by `force` (3,).
        normalize: "none"; "sum" to make the entries add to 1; "mean" to make them average 1. A stack is
            scaled by its first lag.
        out: An array to write P to, where no gradient is wanted.
    """
    if normalize not in _NORMALIZATIONS:
        raise InputError(f"Unknown normalize {normalize!r}. {suggest(normalize, _NORMALIZATIONS)}")
    if isinstance(C, Modes):
        n = len(C._factor) // 3
        check_memory(n * n * C._factor.element_size(), f"P for {n:,} nodes", "Pass the modes straight to dfi or dci.")
        result = weighted_responses(C, kind, force, None)
        output = Output(C._kind, (n, n), result.dtype, out, result)
    else:
        matrix = as_real(steady(C, "C", force), "C")
        if matrix.ndim not in (2, 3) or matrix.shape[-1] % 3 or matrix.shape[-2] % 3:
            raise InputError(f"C has shape {tuple(matrix.shape)}. Give a matrix whose sides are multiples of 3.")
        (push, weights), matrix = _push(kind, force, matrix), matrix.contiguous()
        output = Output(kind_of(C, force), _response_shape(matrix), matrix.dtype, out, matrix, weights)
        if differentiated(matrix, weights):
            result = _Response.apply(matrix, weights, push)  # type: ignore[no-untyped-call]
        else:
            result = push.forward(matrix, weights, output.memory())
    if normalize != "none" and result.numel():
        first = result[0] if result.ndim == 3 else result
        total = first.sum() if normalize == "sum" else first.mean()
        result = result / torch.where(total == 0, 1, total)
    return output.finish(result)


def weighted_responses(modes: Modes, kind: str, force: Array | None, columns: Tensor | None) -> Tensor:
    """P @ `columns` (n, g), or P itself. The covariance exists only a few rows at a time."""
    push, weights = _push(kind, force, modes._factor)
    result: Tensor = _FromModes.apply(modes._factor, weights, push, columns)  # type: ignore[no-untyped-call]
    return result


@dataclass(frozen=True)
class _Push:
    """Launches the kernels of one kind. `weights` is the force, and is read for that kind alone."""

    kind: str

    def forward(self, matrix: Tensor, weights: Tensor, result: Tensor | None = None) -> Tensor:
        result = matrix.new_empty(_response_shape(matrix)) if result is None else result
        self._launch(_forward, weights, matrix=matrix, response=result)
        return result

    def backward(self, matrix: Tensor, weights: Tensor, upstream: Tensor, to_weights: bool) -> tuple[Tensor, Tensor]:
        gradient = torch.empty_like(matrix)
        self._launch(_backward, weights, matrix=matrix, response=upstream.contiguous(), gradient=gradient)
        if not to_weights:
            return gradient, torch.zeros_like(weights)
        # P depends on the products C_ab f_b alone, and its slope is 0 at f_b = 0.
        return gradient, (gradient * matrix).reshape(-1, 3).sum(dim=0) / torch.where(weights == 0, 1, weights)

    def _launch(self, body: Any, weights: Tensor, **arrays: Tensor) -> None:
        count, n = arrays["response"].numel(), arrays["response"].shape[-1]
        step = max(1, _SLAB // (9 * max(n, 1))) * max(n, 1)
        for first in range(0, count, step):
            slab = arrays
            if step < count:
                sizes = {name: array.numel() // count for name, array in arrays.items()}
                slab = {
                    name: arrays[name].view(-1)[first * size : (first + step) * size] for name, size in sizes.items()
                }
            kernel(body, weights.dtype, self.kind)(weights=weights, n=n, count=min(step, count - first), **slab)


@first_order("perturbation()")
class _Response(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, matrix: Tensor, weights: Tensor, push: _Push) -> Tensor:
        ctx.save_for_backward(matrix, weights)
        ctx.push = push
        return push.forward(matrix, weights)

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor | None, ...]:
        return *ctx.push.backward(*ctx.saved_tensors, upstream, ctx.needs_input_grad[1]), None


@first_order("The response of modes")
class _FromModes(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, factor: Tensor, weights: Tensor, push: _Push, columns: Tensor | None) -> Tensor:
        ctx.save_for_backward(factor, weights)
        ctx.push, ctx.columns = push, columns
        result = factor.new_empty(len(factor) // 3, len(factor) // 3 if columns is None else columns.shape[1])
        for nodes, _, slab in _covariance_slabs(factor):
            responses = push.forward(slab, weights)
            result[nodes] = responses if columns is None else responses @ columns
        return result

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor | None, ...]:
        factor, weights = ctx.saved_tensors
        factor_grad, weights_grad = torch.zeros_like(factor), torch.zeros_like(weights)
        for nodes, rows, slab in _covariance_slabs(factor):
            pulled = upstream[nodes] if ctx.columns is None else upstream[nodes] @ ctx.columns.T
            slab_grad, part = ctx.push.backward(slab, weights, pulled, ctx.needs_input_grad[1])
            factor_grad[rows] += slab_grad @ factor
            factor_grad.addmm_(slab_grad.T, factor[rows])
            weights_grad += part
        return factor_grad, weights_grad, None, None


def _response_shape(matrix: Tensor) -> tuple[int, ...]:
    return *matrix.shape[:-2], matrix.shape[-2] // 3, matrix.shape[-1] // 3


def _covariance_slabs(factor: Tensor) -> Iterator[tuple[slice, slice, Tensor]]:
    """Some nodes, their rows, and those rows of the covariance, in a buffer that the next slab overwrites."""
    n = len(factor) // 3
    step = max(16, (2**25 if runtime().on_gpu else 2**21) // (9 * max(n, 1)))
    buffer = factor.new_empty(3 * min(step, n), 3 * n)
    for first in range(0, n, step):
        rows = slice(3 * first, 3 * (first + step))
        yield slice(first, first + step), rows, torch.mm(factor[rows], factor.T, out=buffer[: 3 * (n - first)])


def _push(kind: str, force: Array | None, like: Tensor) -> tuple[_Push, Tensor]:
    if kind not in _KINDS:
        raise InputError(f"Unknown kind {kind!r}. {suggest(kind, _KINDS)}")
    if (kind == "force") != (force is not None):
        raise InputError('kind="force" and force=(fx, fy, fz) go together. Give both, or neither.')
    if force is None:
        return _Push(kind), like.new_empty(3)
    weights = as_real(steady(force, "force"), "force", like.dtype)
    if weights.shape != (3,):
        raise InputError(f"force has shape {tuple(weights.shape)}. Give one 3-vector.")
    check_finite(weights, "force")
    return _Push(kind), weights.contiguous()


def _blocks(matrix: Memory, n: Scalar, count: Scalar) -> Iterator[tuple[Scalar, Any, Any]]:
    """A parallel loop over the blocks: each one's index in P, the places of its entries, and their values."""
    for item in each(count, gpu_teams=8192):
        corner = 6 * n * (item // n) + 3 * item
        places = array([[corner + 3 * n * a + b for b in range(3)] for a in range(3)])
        yield item, places, array([[matrix[place] for place in row] for row in places])


def _forward(dtype: torch.dtype, kind: str, response: Memory, weights: Memory, **given: Any) -> None:
    for item, _, block in _blocks(**given):
        if kind == "directional":
            moves = [(block[:, list(axes)].sum(axis=1), len(axes) ** -0.5) for axes in _DIRECTIONS]
            response[item] = sum(sqrt(move @ move) * scale for move, scale in moves)
        else:
            weighted = (block * _column_weights(kind, weights)).ravel()
            response[item] = sqrt(weighted @ weighted)


def _backward(dtype: torch.dtype, kind: str, response: Memory, weights: Memory, gradient: Memory, **given: Any) -> None:
    """`response` holds the gradient to P. A length of zero gets the subgradient zero."""

    def unit(v: Any) -> Any:
        squared = v.ravel() @ v.ravel()
        return v * (1 / sqrt(where(squared > 0, squared, 1.0)))

    for item, places, block in _blocks(**given):
        if kind == "directional":
            slope = zeros(3, 3)
            for axes in map(list, _DIRECTIONS):
                slope[:, axes] += unit(block[:, axes].sum(axis=1))[:, None] * len(axes) ** -0.5
        else:
            scale = _column_weights(kind, weights)
            slope = unit(block * scale) * scale
        for place, value in zip(places.flat, np.ravel(slope * response[item]), strict=True):
            gradient[place] = value


def _column_weights(kind: str, weights: Memory) -> Any:
    return array([weights[axis] if kind == "force" else 1.0 for axis in range(3)])
