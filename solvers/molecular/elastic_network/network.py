"""The springs of a network and its Hessian, dense or sparse."""

import math
from typing import Any

import numpy as np
import torch
from scipy.sparse import csr_array
from torch import Tensor

from pliant._errors import InputError
from pliant._trace import Memory, Scalar, Variable, loop, when
from pliant._trace.maths import array, exp, log
from pliant.solvers.molecular.elastic_network.assembly import Assembled, Pattern, assemble
from pliant.solvers.molecular.neighbors import find_neighbors, squared_limit
from pliant.solvers.runtime.arrays import (
    MAX_ELEMENTS,
    Array,
    Output,
    as_points,
    as_real,
    check_finite,
    check_memory,
    kind_of,
    steady,
)
from pliant.solvers.runtime.autograd import differentiated, first_order
from pliant.solvers.runtime.device import runtime
from pliant.solvers.runtime.launch import each, kernel, non_finite

_SLAB = MAX_ELEMENTS  # the most entries that one launch addresses
_UPPER = np.triu_indices(3)


def springs(xyz: Array, cutoff: float = 12.0) -> Array:
    """The pairs i < j that are closer than `cutoff`, sorted, (S, 2). It is the order of per-spring constants."""
    return kind_of(xyz).wrap(_springs(as_points(xyz, "xyz"), cutoff))


def hessian(
    xyz: Array,
    cutoff: float = 12.0,
    spring_constant: Array = 1.0,
    exponent: float = 0.0,
    *,
    sparse: bool = False,
    out: Array = None,
) -> Array:
    """The Hessian (3n, 3n) of springs of stiffness `spring_constant` / length ^ `exponent`.

    Args:
        xyz: Node positions, (n, 3).
        cutoff: Nodes strictly closer than this are joined. It has the unit of `xyz`, and may be infinite.
        spring_constant: One for all, or one a spring (S,) in the order of `springs`.
        sparse: Return a sparse COO tensor to torch callers, and a SciPy CSR array to others.
        out: An array to write a dense Hessian to, where no gradient is wanted.

    Torch callers get gradients to `xyz` and `spring_constant`.
    """
    kind, points = kind_of(xyz, spring_constant), as_points(xyz, "xyz").contiguous()
    n = len(points)
    if not cutoff > 0:
        raise InputError(f"cutoff is {cutoff}. Give a distance above 0.")
    if not math.isfinite(exponent):
        raise InputError(f"exponent is {exponent}. Give a finite number.")
    uniform = isinstance(spring_constant, int | float)
    if uniform and not 0 < spring_constant < math.inf:
        raise InputError(f"spring_constant is {spring_constant}. Give a finite number above 0.")
    if sparse and out is not None:
        raise InputError("out takes a dense Hessian. Leave it out, or sparse.")
    spring_constant = steady(spring_constant, "spring_constant", xyz)
    constants = None if uniform else as_real(spring_constant, "spring_constant", points.dtype)
    inputs = [points] if constants is None else [points, constants]
    if not sparse:
        if out is None:
            check_memory(9 * n * n * points.element_size(), f"A dense Hessian of {n:,} nodes", "Pass sparse=True.")
        output = Output(kind, (3 * n, 3 * n), points.dtype, out, *inputs)
        if uniform and not differentiated(points):
            return output.finish(_dense(points, cutoff, float(spring_constant), float(exponent), output.memory()))

    constants = as_real(spring_constant, "spring_constant", points.dtype) if constants is None else constants
    pattern, blocks = _blocks(points, cutoff, constants, exponent)
    if not sparse and not differentiated(blocks):
        return output.finish(assemble(blocks, pattern, output.memory()))
    values = Assembled.apply(blocks, pattern, sparse)  # type: ignore[no-untyped-call]
    if not sparse:
        return kind.wrap(values)
    counts, columns = pattern.indices()
    if kind.container != "torch":
        starts = np.concatenate([[0], counts.cumsum(0).cpu().numpy()])
        return csr_array((values.cpu().numpy(), columns.cpu().numpy(), starts), shape=(3 * n, 3 * n))
    indices = torch.stack([torch.repeat_interleave(counts), columns])
    return kind.wrap(_Sparse.apply(values, indices, 3 * n))  # type: ignore[no-untyped-call]


@first_order("A sparse Hessian")
class _Sparse(torch.autograd.Function):
    """A COO tensor. The gradient of torch's own constructor is cut off from the graph, so `jvp` would give zeros."""

    @staticmethod
    def forward(ctx: Any, values: Tensor, indices: Tensor, size: int) -> Tensor:
        with torch.sparse.check_sparse_tensor_invariants(enable=False):
            matrix = torch.sparse_coo_tensor(indices, values, (size, size), device=values.device, is_coalesced=True)
        ctx.save_for_backward(matrix)
        return matrix

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor, None, None]:
        return upstream.sparse_mask(ctx.saved_tensors[0]).values(), None, None


def _springs(points: Tensor, cutoff: float) -> Tensor:
    found = find_neighbors(points, cutoff)
    i, j = found.i.long(), found.j.long()
    keys = (i * len(points) + j)[i < j].sort().values
    pairs = torch.column_stack([keys // max(len(points), 1), keys % max(len(points), 1)])
    together = (points[pairs[:, 0]] - points[pairs[:, 1]]).square().sum(dim=1) == 0
    if bool(together.any()):
        first, second = pairs[together][0].tolist()
        raise InputError(f"Nodes {first} and {second} are at the same point, {points[first].tolist()}. Remove one.")
    return pairs


def _blocks(points: Tensor, cutoff: float, constants: Tensor, exponent: float) -> tuple[Pattern, Tensor]:
    """Each spring's 3 × 3 block, in torch so that gradients follow."""
    i, j = _springs(points.detach(), cutoff).T
    if constants.shape not in ((), i.shape):
        raise InputError(
            f"spring_constant has shape {tuple(constants.shape)}, but the network has {len(i)} springs. "
            "Give one number, or one for each row of springs(xyz, cutoff)."
        )
    if not bool(((constants > 0) & constants.isfinite()).all()):
        raise InputError("spring_constant has a value that is 0, negative or not finite. Give numbers above 0.")
    check_memory(1200 * len(i), f"A Hessian of {len(i):,} springs", "Lower the cutoff.")
    d = points[i] - points[j]
    blocks = (constants * d.square().sum(dim=1) ** (-1 - exponent / 2))[:, None, None] * (d[:, :, None] * d[:, None, :])
    return Pattern(i, j, len(points)), blocks


def _dense(points: Tensor, cutoff: float, constant: float, exponent: float, matrix: Tensor) -> Tensor:
    n, lanes = len(points), 32 if runtime().on_gpu else 1
    matrix.zero_()  # nothing writes zeros faster than a fill
    if n == 0:
        return matrix
    sums, invalid = points.new_empty(n, lanes, 6), points.new_zeros(1)
    fill, step = kernel(_fill_rows, points.dtype, lanes, exponent != 0), max(1, _SLAB // (9 * n))
    limit = squared_limit(cutoff)
    if points.dtype == torch.float32:
        limit = min(limit, torch.finfo(points.dtype).max)
    for first in range(0, n, step):
        rows = matrix if step >= n else matrix[3 * first : 3 * (first + step)]
        spring = {"limit": limit, "constant": constant, "exponent": exponent}
        fill(xyz=points, rows=rows, sums=sums, invalid=invalid, n=n, first=first, count=len(rows) // 3, **spring)
    if invalid.item():
        check_finite(points, "xyz")
        _springs(points, min(cutoff, 1e-6 * (1 + float(points.abs().max()))))  # names the two nodes
        raise InputError("Two nodes are too close for this precision. Remove one.")
    return matrix


def _fill_rows(
    dtype: torch.dtype, lanes: int, decays: bool, xyz: Memory, rows: Memory, sums: Memory, invalid: Memory, **given: Any
) -> None:
    """Writes the rows of `count` nodes from `first` on. `lanes` threads share a node, and its diagonal block."""
    n, first, count = given["n"], given["first"], given["count"]

    def position(node: Scalar) -> Any:
        return array([xyz[3 * node + axis] for axis in range(3)])

    def store(row: Scalar, column: Scalar, upper: Any) -> None:
        block = rows.at(9 * n * row + 3 * column)
        for a, b, value in zip(*_UPPER, upper, strict=True):
            for r, c in {(int(a), int(b)), (int(b), int(a))}:
                block[3 * n * r + c] = value

    for item in each(count * lanes, gpu_teams=4096):
        row, total = item // lanes, Variable(np.zeros(6), differentiable=False)
        centre = position(first + row)
        for other in loop(item % lanes, n, lanes):
            d = centre - position(other)
            squared = d @ d
            with when((squared < given["limit"]) & (other != first + row)):
                stiffness = given["constant"] / squared
                if decays:
                    stiffness *= exp(-0.5 * given["exponent"] * log(squared))
                upper = d[_UPPER[0]] * d[_UPPER[1]] * stiffness
                store(row, other, -upper)
                total.add(upper)
                with when(squared == 0):
                    invalid[0] = 1.0
        for k, value in enumerate(total.get()):
            sums[6 * item + k] = value

    for row in each(count, gpu_teams=128):
        total = Variable(np.zeros(6), differentiable=False)
        for lane in loop(lanes):
            total.add([sums[6 * (row * lanes + lane) + k] for k in range(6)])
        store(row, first + row, total.get())
        for x in position(first + row):
            with when(non_finite(x, dtype)):
                invalid[0] = 1.0
