"""Torch code on a simulation's state that any number of `backward`s may pass through, as they may through its steps."""

from collections.abc import Callable
from typing import Any

import torch


def recomputed(function: Callable[..., torch.Tensor], *inputs: torch.Tensor) -> torch.Tensor:
    """`function(*inputs)`. It runs again for each `backward`, so it must use no other tensor that has a gradient.

    It then sees 0 in place of NaN, so that a failed environment which the loss leaves out gets a gradient of 0.
    """
    if not (torch.is_grad_enabled() and any(x.requires_grad for x in inputs)):
        return function(*inputs)
    return _Recomputed.apply(function, *(x.clone() for x in inputs))  # type: ignore[no-untyped-call]


class _Recomputed(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, function: Callable[..., torch.Tensor], *inputs: torch.Tensor) -> torch.Tensor:
        ctx.function, ctx.inputs = function, inputs
        result = function(*inputs)
        return result.clone() if result._base is not None else result

    @staticmethod
    def backward(ctx: Any, gradient: torch.Tensor) -> tuple[Any, ...]:
        is_differentiated = torch.is_grad_enabled()
        with torch.enable_grad():
            inputs = [x.nan_to_num(0, 0, 0) for x in ctx.inputs]
            result = ctx.function(*inputs)
        wanted = [x for x in inputs if x.requires_grad]
        found = iter(torch.autograd.grad(result, wanted, gradient, create_graph=is_differentiated, allow_unused=True))
        return None, *(next(found) if x.requires_grad else None for x in inputs)
