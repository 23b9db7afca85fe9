"""Takes a function's derivatives in each way that torch offers, and compares them with finite differences."""

import pytest
import torch
from torch.autograd import forward_ad, functional, grad

from pliant import InputError

FIRST_ORDER = {"vjp", "jacobian", "create_graph", "two losses"}
FORWARD = {"jvp", "dual", "dual under no_grad"}
SECOND_ORDER = {"hvp", "vhp", "hessian", "hessian of a linear loss", "hessian of an L1 loss", "penalty on the gradient"}
MIXED = {"forward over reverse", "reverse over forward", "dual upstream"}
EVERY_ORDER = FIRST_ORDER | FORWARD | SECOND_ORDER | MIXED
# Kernels cannot read the tensors of these transforms, but a route that is all torch may take some.
TRANSFORMS = {"vectorized", "vectorized forward", "vectorized hessian", "func.grad", "func.jvp", "vmap", "jacrev"}


def check_derivatives(function, inputs, right, tolerance=1e-6):
    """The ways in `right` must be right. The others must raise, but `TRANSFORMS` may also be right.

    The `inputs`, in float64, move along two random directions, so that a whole Hessian is cheap.
    """
    random = torch.Generator().manual_seed(0)

    def normal(*shape):
        return torch.randn(shape, generator=random, dtype=torch.float64).to(inputs[0].device)

    directions = [0.1 * normal(*x.shape, 2) for x in inputs]

    def f(p):
        return function(*(x + d @ p for x, d in zip(inputs, directions, strict=True))).flatten()

    p, v = 0.1 * normal(2), normal(2)
    w = normal(len(f(p)))
    for name, (way, expected) in _ways(f, p, v, w).items():
        if name not in right | TRANSFORMS:
            with pytest.raises((InputError, NotImplementedError), match="first derivatives|forward.(mode|AD)"):
                way()
                pytest.fail(f"{name} did not raise")
            continue
        try:
            actual = way()
        except (RuntimeError, ValueError):
            if name in right:
                raise
            continue
        assert (actual - expected).abs().max() <= tolerance * expected.abs().max() > 0, name
    grad(w @ f(leaf := p.clone().requires_grad_()), leaf)  # no refusal has broken later calls


def _ways(f, p, v, w):
    def leaf():
        return p.clone().requires_grad_()

    def linear(q):
        return w @ f(q)

    def squared(q):
        return w @ f(q).square()

    def absolute(q):
        return f(q).abs().sum()

    def gradient(loss, q, **options):
        q = q if q.requires_grad else q.clone().requires_grad_()
        return grad(loss(q), q, **options)[0]

    def differences(g):
        return torch.stack([(g(p + step) - g(p - step)) / 2e-5 for step in 1e-5 * torch.eye(2).to(p)], dim=-1)

    def tangent(g, primal, direction):
        with forward_ad.dual_level():
            found = forward_ad.unpack_dual(g(forward_ad.make_dual(primal, direction))).tangent
            assert found is not None, "the tangent was dropped"
            return found

    def two_losses():
        y = f(q := leaf())
        (w @ y).backward(retain_graph=True)
        y.sum().backward()
        return q.grad

    def penalty():
        gradient(linear, q := leaf(), create_graph=True).square().sum().backward()
        return q.grad

    def dual_upstream():
        y = f(q := leaf())
        return tangent(lambda weights: grad(weights @ y, q)[0], torch.ones_like(w), w)

    J, rows = differences(f), torch.stack([w, w.square()])
    H, H_linear, H_absolute = (differences(lambda q, g=g: gradient(g, q)) for g in (squared, linear, absolute))
    return {
        "vjp": (lambda: functional.vjp(f, p, w)[1], w @ J),
        "jacobian": (lambda: functional.jacobian(lambda q: rows @ f(q), p), rows @ J),
        "create_graph": (lambda: gradient(linear, p, create_graph=True), w @ J),
        "two losses": (two_losses, (w + 1) @ J),
        "jvp": (lambda: functional.jvp(f, p, v)[1], J @ v),
        "dual": (lambda: tangent(f, p, v), J @ v),
        "dual under no_grad": (torch.no_grad()(lambda: tangent(f, p, v)), J @ v),
        "hvp": (lambda: functional.hvp(squared, p, v)[1], H @ v),
        "vhp": (lambda: functional.vhp(squared, p, v)[1], v @ H),
        "hessian": (lambda: functional.hessian(squared, p), H),
        "hessian of a linear loss": (lambda: functional.hessian(linear, p), H_linear),
        "hessian of an L1 loss": (lambda: functional.hessian(absolute, p), H_absolute),
        "penalty on the gradient": (penalty, 2 * w @ J @ H_linear),
        "forward over reverse": (lambda: tangent(lambda q: gradient(squared, q), leaf(), v), H @ v),
        "reverse over forward": (lambda: gradient(lambda q: tangent(squared, q, v), p), H @ v),
        "dual upstream": (dual_upstream, w @ J),
        "vectorized": (lambda: functional.jacobian(f, p, vectorize=True), J),
        "vectorized forward": (lambda: functional.jacobian(f, p, vectorize=True, strategy="forward-mode"), J),
        "vectorized hessian": (lambda: functional.hessian(squared, p, vectorize=True), H),
        "func.grad": (lambda: torch.func.grad(linear)(p), w @ J),
        "func.jvp": (lambda: torch.func.jvp(f, (p,), (v,))[1], J @ v),
        "vmap": (lambda: torch.func.vmap(f)(torch.stack([p, 2 * p])), torch.stack([f(p), f(2 * p)])),
        "jacrev": (lambda: torch.func.jacrev(f)(p), J),
    }


def check_first_call_leaves_no_trace(make, x):
    """`make()` gives a function with empty caches. However it is first called, later gradients are the same."""

    def gradient(function):
        return grad(function(leaf := x.clone().requires_grad_()).square().sum(), leaf)[0]

    def transformed(function):
        with pytest.raises((RuntimeError, ValueError)):
            torch.func.grad(lambda y: function(y).sum())(x)

    def check(function):
        assert (gradient(function) - expected).abs().max() < 1e-5 * expected.abs().max()

    expected = gradient(make())
    with torch.inference_mode():
        made_in_inference = make()
        made_in_inference(x.clone())
    check(made_in_inference)
    for mode in torch.inference_mode(), torch.no_grad():
        function = make()
        mode(function)(x)
        check(function)
    transformed(function := make())
    check(function)
