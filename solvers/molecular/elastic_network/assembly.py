"""Puts the springs' 3 × 3 blocks B into a Hessian, dense or sparse: H_ij = H_ji = −B and H_ii = Σ B."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from pliant._errors import InputError
from pliant._trace import Memory, Table, Variable, loop, when
from pliant.solvers.runtime.arrays import MAX_ELEMENTS
from pliant.solvers.runtime.autograd import materialised
from pliant.solvers.runtime.launch import each, kernel

_SLAB = MAX_ELEMENTS  # the most entries that one launch addresses


class Pattern:
    """The blocks that are not zero, in row-major order, for the springs between nodes `i` < `j`, each of shape (S,).

    Attributes:
        rows, columns: The nodes of each block.
        springs: Its spring, or S on the diagonal.
        starts: Each node's first block, and then their count.
    """

    def __init__(self, i: Tensor, j: Tensor, n: int) -> None:
        if 9 * (2 * len(i) + n) > MAX_ELEMENTS:
            raise InputError(f"A Hessian of {len(i):,} springs has over {MAX_ELEMENTS:,} entries. Lower the cutoff.")
        nodes, own = torch.arange(n + 1, device=i.device), torch.arange(len(i), device=i.device)
        self.n, self.n_springs = n, len(i)
        # The springs are sorted, so each row's columns stay in order.
        self.rows, order = torch.cat([j, nodes[:n], i]).sort(stable=True)
        self.columns = torch.cat([i, nodes[:n], j])[order]
        self.springs = torch.cat([own, own.new_full((n,), len(i)), own])[order]
        self.starts = torch.searchsorted(self.rows, nodes)

    def indices(self) -> tuple[Tensor, Tensor]:
        """Of the sparse matrix: the length of each of its 3n rows, and the column of each value."""
        thirds = torch.arange(3, device=self.rows.device)
        columns = self.columns.new_empty(3 * len(self.columns))
        columns[self.triples()] = 3 * self.columns[:, None]
        return (3 * self.starts.diff()).repeat_interleave(3), (columns[:, None] + thirds).flatten()

    def triples(self) -> Tensor:
        """Where each block's three rows lie among the sparse values, taken three at a time: shape (blocks, 3)."""
        blocks, thirds = (torch.arange(count, device=self.rows.device) for count in (len(self.rows), 3))
        return (blocks + 2 * self.starts[self.rows])[:, None] + self.starts.diff()[self.rows, None] * thirds


def assemble(blocks: Tensor, pattern: Pattern, result: Tensor) -> Tensor:
    """Writes `result`: the matrix (3n, 3n), or else the sparse one's values."""
    n, sparse = pattern.n, result.ndim == 1
    if not sparse:
        result.zero_()
    lists = {name: getattr(pattern, name).int() for name in ("starts", "columns", "springs")}
    fill, given = kernel(_fill_listed_rows, blocks.dtype, sparse), materialised(blocks.contiguous())
    step = max(1, n if sparse else _SLAB // max(9 * n, 1))
    for first in range(0, n, step):
        out = result if sparse else result[3 * first : 3 * (first + step)]
        fill(blocks=given, out=out, n=n, first=first, count=min(step, n - first), **lists)
    return result


class Assembled(torch.autograd.Function):
    """From blocks (S, 3, 3): the matrix (3n, 3n), or its `sparse` values. It is linear, so it has every derivative."""

    @staticmethod
    def forward(ctx: Any, blocks: Tensor, pattern: Pattern, sparse: bool) -> Tensor:
        ctx.pattern, ctx.sparse = pattern, sparse
        return assemble(blocks, pattern, blocks.new_empty((9 * len(pattern.rows),) if sparse else (3 * pattern.n,) * 2))

    @staticmethod
    def jvp(ctx: Any, tangent: Tensor, *_: None) -> Any:
        return Assembled.apply(tangent, ctx.pattern, ctx.sparse)  # type: ignore[no-untyped-call]

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor, None, None]:
        pattern, n = ctx.pattern, ctx.pattern.n
        if ctx.sparse:
            given = upstream.reshape(-1, 3)[pattern.triples()]
        else:
            given = upstream.unflatten(1, (n, 3)).unflatten(0, (n, 3))[pattern.rows, :, pattern.columns]
        shares = given[pattern.springs == pattern.n_springs][pattern.rows] - given
        return given.new_zeros(pattern.n_springs + 1, 3, 3).index_add(0, pattern.springs, shares)[:-1], None, None


def _fill_listed_rows(_: torch.dtype, sparse: bool, blocks: Memory, out: Memory, **given: Any) -> None:
    """Writes the rows of `count` nodes from `first` on. One thread sums a diagonal block, so it is symmetric."""
    for row in each(given["count"]):
        node = given["first"] + row
        start, stop = given["starts"][node], given["starts"][node + 1]
        width = stop - start if sparse else given["n"]
        rows = Table(out.at(9 * (start if sparse else row * width)), (3, width, 3))
        total, diagonal = Variable(np.zeros((3, 3)), differentiable=False), Variable(0)
        for entry in loop(start, stop):
            other = given["columns"][entry]
            place = entry - start if sparse else other
            with when(other == node):
                diagonal.set(place)
            with when(other != node):
                block = Table(blocks, (0, 3, 3))[given["springs"][entry]]
                total.add(block)
                for axis in range(3):
                    rows[axis, place] = -block[axis]
        for axis, sums in enumerate(total.get()):
            rows[axis, diagonal.get()] = sums
