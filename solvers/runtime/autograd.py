"""Keeps torch from taking a derivative that a kernel lacks for zero."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from functools import wraps
from itertools import compress
from typing import Any, NoReturn, TypeVar

import torch
from torch import Tensor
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
            if any(ctx.needs_input_grad):
                with torch.enable_grad():  # empty tensors that lead to the inputs, without keeping their memory
                    ctx.input_edges = [x.as_strided((0,), (1,)).clone() for x in compress(inputs, ctx.needs_input_grad)]
            return forward(ctx, *inputs)

        def guarded(ctx: Any, *upstream: Any) -> Any:
            if any(has_tangent(gradient) for gradient in upstream if gradient is not None):
                _refuse(what)
            given = [gradient if gradient is None else materialised(gradient) for gradient in upstream]
            if not torch.is_grad_enabled():
                return backward(ctx, *given)
            with torch.no_grad():
                gradients = backward(ctx, *given)
            return without_derivative(what, gradients, *ctx.input_edges, *upstream)

        for name, method in (("forward", noting_inputs), ("backward", guarded), ("jvp", lambda *_: _refuse(what))):
            setattr(function, name, staticmethod(method))
        return function

    return decorate


def without_derivative(what: str, gradients: Any, *sources: Tensor) -> Any:
    """`gradients`, a tensor or a tuple, joined to the `sources` that they depend on by a node that raises."""
    return _Refusal.apply(what, gradients, *sources)  # type: ignore[no-untyped-call]


def has_tangent(tensor: Tensor) -> bool:
    return forward_ad.unpack_dual(tensor).tangent is not None


def differentiated(*tensors: Tensor) -> bool:
    """Whether torch follows any of them, in either mode. A dual tensor does not say so by `requires_grad`."""
    recording = torch.is_grad_enabled()
    return any((recording and tensor.requires_grad) or has_tangent(tensor) for tensor in tensors)


def materialised(gradient: Tensor) -> Tensor:
    """Torch may give a zero gradient no memory, as in the derivative of `sgn`. A kernel would read address 0."""
    try:
        return gradient if gradient.data_ptr() else gradient.clone()
    except RuntimeError:  # sparse, or batched by vmap: torch's own operations take it, and a launch raises
        return gradient


def refuse_tangent(tensor: Tensor, name: str) -> None:
    """A kernel reads a dual tensor's values, and would drop its tangent. It cannot read those of torch.func at all."""
    try:
        tensor.data_ptr()
    except RuntimeError:
        raise InputError(f"{name} has no memory to read, as inside torch.func. Use torch.autograd.") from None
    if has_tangent(tensor):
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


class _Refusal(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, what: str, gradients: Any, *sources: Any) -> Any:
        ctx.what = what
        if isinstance(gradients, Tensor):
            return gradients.detach()
        return tuple(gradient if gradient is None else gradient.detach() for gradient in gradients)

    @staticmethod
    def backward(ctx: Any, *_: Any) -> NoReturn:
        _refuse(ctx.what)
