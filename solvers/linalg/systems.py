"""`solve` and `right_divide`: their options and shapes, and the choice of method."""

import math
import time
from typing import Any

import numpy as np
import torch
from torch import Tensor

from pliant._errors import InputError, suggest
from pliant.solvers.linalg import small
from pliant.solvers.linalg.derivatives import Plan, solve_systems
from pliant.solvers.linalg.large import LargeSystems
from pliant.solvers.linalg.report import Result, Status, failure
from pliant.solvers.runtime.arrays import MAX_ELEMENTS, Array, as_real, check_memory, kind_of, steady, type_name
from pliant.solvers.runtime.device import synchronize

_RCOND_MODES = ("estimate", "exact", "diagonal")
_SLAB = MAX_ELEMENTS  # the most numbers that one launch addresses


def solve(
    A: Array,
    B: Array,
    *,
    lower: bool = False,
    upper: bool = False,
    transposed: bool = False,
    posdef: bool = False,
    symmetric: bool = False,
    rectangular: bool = False,
    min_rcond: float | None = None,
    rcond_mode: str = "estimate",
    check: bool = True,
    timed: bool = False,
) -> Result:
    """Solves A X = B: by least squares if A is tall, and for the least norm if it is wide.

    Hints are trusted, never verified. Torch callers get derivatives of any order; a failed system's are zero.

    Args:
        A: (…, m, n). One axis is a column, and a number is 1 × 1.
        B: (…, m, k), or one vector (m,). Batch axes broadcast. X is (…, n, k), or (…, n).
        lower, upper: A, as stored, is triangular. The other triangle is not read.
        transposed: Solve Aᵀ X = B.
        posdef: A is symmetric positive definite. Only its lower triangle is read.
        symmetric: A is symmetric. The method stays the same.
        rectangular: Use QR even if A is square.
        min_rcond: Refuse a system whose rcond is below this. Default: the type's epsilon.
        rcond_mode: "estimate" is within a factor of 10; "exact" takes singular values; "diagonal" is nearly free,
            but can be far too high.
        check: Raise `SolveError` on a failure. False only records it, and never waits for the device.
        timed: Wait for the device before and after, and report the duration.
    """
    started = _now() if timed else 0.0
    kind, (a, b) = kind_of(A, B), _operands(A, B)
    given, vector = (tuple(a.shape), tuple(b.shape)), b.ndim == 1
    a, b = _as_matrix(a), _as_matrix(b)
    m, n = (a.shape[-1], a.shape[-2]) if transposed else a.shape[-2:]
    method = _method(m, n, lower=lower, upper=upper, posdef=posdef, rectangular=rectangular, symmetric=symmetric)
    min_rcond = torch.finfo(a.dtype).eps if min_rcond is None else float(min_rcond)
    if not min_rcond >= 0:
        raise InputError(f"min_rcond is {min_rcond}. Give a number of at least 0; 0 turns the test off.")
    if rcond_mode not in _RCOND_MODES:
        raise InputError(f"Unknown rcond_mode {rcond_mode!r}. {suggest(rcond_mode, _RCOND_MODES)}")
    if b.shape[-2] != m:
        side = "columns, as it is transposed" if transposed else "rows"
        raise InputError(f"A has shape {given[0]} and B has {given[1]}. B must have as many rows as A has {side}.")
    batch, k = _batch_shape(a, b), b.shape[-1]

    if 0 in (m, n, k, *batch):
        x = a.new_zeros(*batch, n, k) + a[..., :0].sum() + b[..., :0].sum()  # the empty sums give zero gradients
        rcond, status = a.new_full(batch, math.nan), a.new_zeros(batch, dtype=torch.int32)
    else:
        flip = {"triangular": lower, "cholesky": False, "qr_wide": not transposed}.get(method, transposed)
        plan = Plan(method.partition("_")[0], method != "cholesky" and flip != transposed, rcond_mode, min_rcond)
        x, rcond, status = _solve_batch(a.mT if flip else a, b, batch, plan)
        if check and bool(status.any()):
            index = tuple(status.ne(0).nonzero()[0].tolist())
            raise failure(Status(int(status[index])), method, index, float(rcond[index]), min_rcond)
    duration = _now() - started if timed else None
    return Result(kind.wrap(x[..., 0] if vector else x), method, kind.wrap(rcond), kind.wrap(status), duration)


def right_divide(B: Array, A: Array, *, transposed: bool = False, **options: Any) -> Result:
    """Solves X A = B, for A (…, m, n) and B (…, k, n) or one row (n,). X is (…, k, m) or (…, m).

    The options are those of `solve`, and describe A as stored. `method` names the solve of Aᵀ Xᵀ = Bᵀ.
    """
    kind, (a, b) = kind_of(A, B), _operands(A, B)
    if (b.shape[-1] if b.ndim else 1) != _as_matrix(a).shape[-2 if transposed else -1]:
        side = "rows, as it is transposed" if transposed else "columns"
        shapes = f"B has shape {tuple(b.shape)} and A has {tuple(a.shape)}"
        raise InputError(f"{shapes}. B must have as many columns as A has {side}.")
    result = solve(a, b if b.ndim < 2 else b.mT, transposed=not transposed, **options)
    x = result.x if b.ndim == 1 else result.x.mT
    return Result(kind.wrap(x), result.method, kind.wrap(result.rcond), kind.wrap(result.status), result.duration)


def _operands(A: Array, B: Array) -> tuple[Tensor, Tensor]:
    if isinstance(A, Tensor) and isinstance(B, Tensor) and A.device != B.device:
        raise InputError(f"A is on {A.device} and B on {B.device}. Put both on one device.")
    a, b = as_real(steady(A, "A", B), "A"), as_real(steady(B, "B", A), "B")
    if a.dtype == b.dtype:
        return a, b
    if type(A) in (int, float, list, tuple):  # plain numbers have no precision of their own
        return a.to(b.dtype), b
    if type(B) in (int, float, list, tuple):
        return a, b.to(a.dtype)
    raise InputError(f"A is {type_name(a)} and B is {type_name(b)}. Convert one, so that both have the same type.")


def _as_matrix(x: Tensor) -> Tensor:
    return x if x.ndim >= 2 else x.reshape(x.numel(), 1)


def _method(m: int, n: int, **hints: bool) -> str:
    given = [name for name, value in hints.items() if value]
    if len(given) > 1 and given != ["posdef", "symmetric"]:
        raise InputError(f"The hints {' and '.join(given)} do not go together. Give the one that describes A.")
    if m != n and given not in ([], ["rectangular"]):
        raise InputError(f"{given[0]} needs a square A, but the system is {m} × {n}. Leave the hint out.")
    if hints["lower"] or hints["upper"]:
        return "triangular"
    if hints["posdef"]:
        return "cholesky"
    if m == n and not hints["rectangular"]:
        return "lu"
    return "qr_tall" if m >= n else "qr_wide"


def _batch_shape(a: Tensor, b: Tensor) -> tuple[int, ...]:
    first, second = a.shape[:-2], b.shape[:-2]
    try:
        return tuple(first) if first == second else np.broadcast_shapes(first, second)
    except ValueError:
        raise InputError(
            f"The batch axes of A, {tuple(first)}, and of B, {tuple(second)}, do not broadcast. "
            "Write a batch of vectors as (…, m, 1)."
        ) from None


def _solve_batch(t: Tensor, b: Tensor, batch: tuple[int, ...], plan: Plan) -> tuple[Tensor, Tensor, Tensor]:
    """Flattens the batch axes, solves, and restores them."""
    count, (rows, n), k = math.prod(batch), t.shape[-2:], b.shape[-1]
    ours = rows <= small.MAX_SIDE and k <= small.MAX_RIGHT_SIDES
    shared = t.numel() == rows * n
    numbers = (1 if shared and not ours else count) * small.storage(rows, n) + count * (rows + n) * k
    check_memory(numbers * t.element_size(), f"Solving {count:,} systems of {rows} × {n}", "Split the batch.")
    t, b = _flattened(t, (1,) if shared else batch), _flattened(b, batch)
    step = _SLAB // max(small.storage(rows, n), rows * k) if ours else count
    systems = small.SmallSystems if ours else LargeSystems
    if step >= count:
        x, rcond, status = solve_systems(t, b, plan, systems)
    else:
        slabs = [slice(first, first + step) for first in range(0, count, step)]
        parts = [solve_systems(t if shared else t[slab], b[slab], plan, systems) for slab in slabs]
        x, rcond, status = (torch.cat(part) for part in zip(*parts, strict=True))
    if len(batch) == 1:
        return x, rcond, status
    return x.reshape(*batch, -1, k), rcond.reshape(batch), status.reshape(batch)


def _flattened(x: Tensor, batch: tuple[int, ...]) -> Tensor:
    if len(batch) == 1 and x.shape[:-2] == batch:
        return x
    matrix = x.shape[-2:]
    return (x if x.numel() == math.prod((*batch, *matrix)) else x.expand(*batch, *matrix)).reshape(-1, *matrix)


def _now() -> float:
    synchronize()
    return time.perf_counter()
