"""A solve as an autograd function. Its derivatives are solves with the same factors, so they exist to any order.

With X = T⁺ B and the residual R = B − T X (Golub and Pereyra 1973):
    dX = T⁺ (dB − dT X + T⁺ᵀ dTᵀ R)
and with X = T⁺ᵀ B, the solution of least norm, and Y = dT T⁺ X:
    dX = T⁺ᵀ (dB − dTᵀ X − Tᵀ Y) + Y
For a square T the terms in R and Y vanish. A failed system's derivatives are all zero.
"""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from pliant.solvers.linalg.large import with_exact_rcond
from pliant.solvers.runtime.autograd import differentiated, materialised


class Plan(NamedTuple):
    """Every solve is X = T⁺ B, or T⁺ᵀ B if `transposed`, for a T that is square or tall, and upper if triangular."""

    method: str
    transposed: bool
    rcond_mode: str
    min_rcond: float


def solve_systems(t: Tensor, b: Tensor, plan: Plan, kind: Any) -> tuple[Tensor, Tensor, Tensor]:
    """X, rcond and status, for T (1 or count, rows, n) and B (count, ·, k). `kind` is the class that factors T."""
    if differentiated(t, b):
        return _Solve.apply(t, b, plan, kind)  # type: ignore[no-untyped-call]
    return _judged(kind(t, plan.method), t, b, plan, keep=False)


def _judged(systems: Any, t: Tensor, b: Tensor, plan: Plan, keep: bool) -> tuple[Tensor, Tensor, Tensor]:
    exact = plan.rcond_mode == "exact"
    solved = systems.solve(b, plan.transposed, plan.rcond_mode == "estimate", 0.0 if exact else plan.min_rcond, keep)
    return with_exact_rcond(t, plan.method, plan.min_rcond, *solved) if exact else solved


class _Solve(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, t: Tensor, b: Tensor, plan: Plan, kind: Any) -> tuple[Tensor, Any, Any]:
        systems = kind(t.detach(), plan.method)
        x, rcond, status = _judged(systems, t.detach(), b.detach(), plan, keep=True)
        _keep(ctx, plan, systems, t, b, x, status)
        ctx.mark_non_differentiable(rcond, status)
        return x, rcond, status

    @staticmethod
    def backward(ctx: Any, upstream: Tensor, *_: Tensor) -> tuple[Tensor | None, ...]:
        solved, (method, transposed, *_) = _Solved(ctx), ctx.plan
        b_grad = solved.again(upstream, not transposed)
        if not ctx.needs_input_grad[0]:
            return None, b_grad, None, None
        x = solved.passed(solved.x)
        left, right = -b_grad, x  # the gradient to the matrix that X solves is left @ rightᵀ
        if solved.tall and transposed:
            spare = solved.passed(upstream) - solved.finite_t() @ b_grad
            left, right = torch.cat([left, solved.again(x, False)], 2), torch.cat([x, spare], 2)
        elif solved.tall:
            residual = solved.passed(solved.b) - solved.finite_t() @ x
            left, right = torch.cat([left, residual], 2), torch.cat([x, solved.again(b_grad, False)], 2)
        t_grad = torch.einsum("bik,bjk->ij", left, right)[None] if len(solved.t) < len(x) else left @ right.mT
        t_grad = t_grad.mT if transposed else t_grad
        if method == "cholesky":
            t_grad = t_grad.tril() + t_grad.mT.tril(-1)
        return t_grad.triu() if method == "triangular" else t_grad, b_grad, None, None

    @staticmethod
    def jvp(ctx: Any, dt: Tensor, db: Tensor, *_: None) -> tuple[Tensor, None, None]:
        solved, (method, transposed, *_) = _Solved(ctx), ctx.plan
        if method == "cholesky":
            dt = dt.tril() + dt.tril(-1).mT
        dt, x = dt.triu() if method == "triangular" else dt, solved.passed(solved.x)
        rhs = db - (dt.mT if transposed else dt) @ x
        if solved.tall and transposed:
            y = solved.passed(dt @ solved.again(x, False))
            return solved.again(rhs - solved.finite_t().mT @ y, True) + y, None, None
        if solved.tall:
            rhs = rhs + solved.again(dt.mT @ (solved.passed(solved.b) - solved.finite_t() @ x), True)
        return solved.again(rhs, transposed), None, None


class _SolveAgain(_Solve):
    """Another B for systems that are factored and judged already. It has the same derivatives."""

    @staticmethod
    def forward(ctx: Any, t: Tensor, b: Tensor, plan: Plan, solved: "_Solved") -> tuple[Tensor, Any, Any]:
        x = solved.passed(solved.systems.solve_again(materialised(b), plan.transposed))
        _keep(ctx, plan, solved.systems, t, b, x, solved.status)
        return x, None, None


def _keep(ctx: Any, plan: Plan, systems: Any, *tensors: Tensor) -> None:
    ctx.plan, ctx.systems = plan, systems
    ctx.save_for_backward(*tensors)
    ctx.save_for_forward(*tensors)


class _Solved:
    """What a solve kept. The NaN of a failed system must not reach an input that it shares with the others."""

    def __init__(self, ctx: Any) -> None:
        self.t, self.b, self.x, self.status = ctx.saved_tensors
        self.plan, self.systems, self.tall = ctx.plan, ctx.systems, self.t.shape[1] > self.t.shape[2]
        self._failed = self.status.ne(0)[:, None, None]

    def passed(self, columns: Tensor) -> Tensor:
        """`columns` (count, ·, k), with zeros for the systems that failed."""
        return columns.masked_fill(self._failed, 0)

    def finite_t(self) -> Tensor:
        return self.t.nan_to_num(0, 0, 0)

    def again(self, rhs: Tensor, transposed: bool) -> Tensor:
        """T⁺ rhs or T⁺ᵀ rhs."""
        if differentiated(self.t, rhs):
            plan = self.plan._replace(transposed=transposed)
            return _SolveAgain.apply(self.t, rhs, plan, self)[0]  # type: ignore[no-untyped-call]
        return self.passed(self.systems.solve_again(materialised(rhs), transposed))
