"""Keeps torch from taking a derivative that a kernel lacks for zero."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from functools import wraps
from typing import Any, NoReturn, TypeVar

import torch
from torch.autograd import forward_ad

from pliant._errors import InputError

_Function = TypeVar("_Function", bound=type[torch.autograd.Function])
_Result = TypeVar("_Result", bound=Callable[..., Any])


def first_order(what: str) -> Callable[[_Function], _Function]:
    """Decorates an autograd function whose `backward` has no derivative itself. `what` starts its error.

    Torch's `once_differentiable` cuts the gradient off from the inputs, so `jvp`, `hvp` and `hessian` give zeros.
    Here it stays joined to them, through a node that raises if it is ever reached.
    """

    def decorate(function: _Function) -> _Function:
        forward, backward = function.forward, function.backward

        def noting_inputs(ctx: Any, *inputs: Any) -> Any:
            with torch.enable_grad():
                ctx.inputs_edge = _Edge.apply(*filter(torch.is_tensor, inputs))  # type: ignore[no-untyped-call]
            return forward(ctx, *inputs)

        def guarded(ctx: Any, *upstream: Any) -> Any:
            if not torch.is_grad_enabled():
                return backward(ctx, *upstream)
            with torch.no_grad():
                gradients = backward(ctx, *upstream)
            return _Refusal.apply(what, gradients, ctx.inputs_edge, *upstream)  # type: ignore[no-untyped-call]

        for name, method in (("forward", noting_inputs), ("backward", guarded), ("jvp", lambda *_: _refuse(what))):
            setattr(function, name, staticmethod(method))
        return function

    return decorate


def refuse_tangent(tensor: torch.Tensor, name: str) -> None:
    """A kernel reads a dual tensor's values, and would drop its tangent."""
    if forward_ad.unpack_dual(tensor).tangent is not None:
        raise InputError(f"{name} carries a forward-mode tangent, which pliant cannot follow. Use backward().")


def outlasting_inference(make: _Result) -> _Result:
    """Decorates what makes tensors to keep. Under `torch.inference_mode` they would break later gradients."""

    @wraps(make)
    def call(*arguments: Any, **options: Any) -> Any:
        if not torch.is_inference_mode_enabled():
            return make(*arguments, **options)
        with torch.inference_mode(False), torch.no_grad():
            return make(*arguments, **options)

    return call  # type: ignore[return-value]


@contextmanager
def recording() -> Iterator[None]:
    """Records a graph even under `no_grad` or `inference_mode`, for a write that must keep what it does not replace."""
    with torch.inference_mode(False) if torch.is_inference_mode_enabled() else nullcontext(), torch.enable_grad():
        yield


def _refuse(what: str) -> NoReturn:
    raise InputError(
        f"{what} has first derivatives in reverse mode only, so jvp, hvp and hessian cannot pass through it. "
        "Use backward() or jacobian(), and take finite differences of those."
    )


class _Edge(torch.autograd.Function):
    """An empty tensor that leads to the inputs in the graph, without keeping their memory."""

    @staticmethod
    def forward(ctx: Any, *inputs: torch.Tensor) -> torch.Tensor:
        return torch.empty(0, device="cpu")

    @staticmethod
    def jvp(ctx: Any, *tangents: Any) -> None:
        return None


class _Refusal(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, what: str, gradients: Any, *sources: Any) -> Any:
        ctx.what = what
        if isinstance(gradients, torch.Tensor):
            return gradients.detach()
        return tuple(gradient if gradient is None else gradient.detach() for gradient in gradients)

    @staticmethod
    def backward(ctx: Any, *_: Any) -> NoReturn:
        _refuse(ctx.what)
