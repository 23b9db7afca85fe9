"""The tracer's kernels and adjoints, against torch."""

import pytest
import torch

from pliant._trace import Kernel, Variable, backward, derivative, loop, parallel, repeat, stop_if, when
from pliant._trace.maths import atan2, constant, cos, exp, log, maximum, minimum, sin, sqrt, tangent, to_long, where

N = 7


def traced(x, y, i):
    a = x[i]
    total = Variable(sin(a) * cos(a) + atan2(a, 1 + a * a))
    for k in loop(i + 1):
        b = x[k]
        with when(b > 0.3):
            total.add(sqrt(b) * a / exp(b))
    with when(a < 0.2):
        total.set(abs(a - 1) ** 3)
    t = total.get()
    y[i] = where(a > 0.5, log(a), t) * minimum(t, 0.9) + maximum(a, 0.4) * constant(a) + 2 * tangent(a)


def reference(x):
    inner = torch.where(x > 0.3, x.sqrt() / x.exp(), 0).cumsum(0)
    t = torch.where(x < 0.2, (x - 1).abs() ** 3, x.sin() * x.cos() + torch.atan2(x, 1 + x * x) + inner * x)
    return torch.where(x > 0.5, x.log(), t) * t.clamp(max=0.9) + x.clamp(min=0.4) * x.detach() + 2 * (x - x.detach())


def test_value_and_adjoint_match_torch_through_loops_and_branches(device):
    def body(x, y, x_bar, y_bar):
        x, y = x.but(adjoint=x_bar.but(atomic=True)), y.but(adjoint=y_bar)
        for i in parallel(N, 2):
            traced(x, y, i)
            backward(lambda i=i: traced(x, y, i))

    x = torch.tensor([0.1, 0.35, 0.45, 0.25, 0.8, 0.42, 0.6], dtype=torch.float64, device=device, requires_grad=True)
    weights = torch.arange(1.0, N + 1, dtype=torch.float64, device=device)
    y, x_bar, y_bar = torch.full_like(weights, torch.nan), torch.zeros_like(weights), weights.clone()
    Kernel("adjoint", body)(x=x.detach(), y=y, x_bar=x_bar, y_bar=y_bar)
    expected = reference(x)
    torch.testing.assert_close(y, expected.detach())
    torch.testing.assert_close(x_bar, torch.autograd.grad(expected, x, weights)[0])
    assert not y_bar.any()


def test_early_exit_wide_integers_and_derivative(device):
    def body(out, sums, scale):
        for i in parallel(3, 2):
            power = Variable(1)
            for _ in repeat(100):
                stop_if(power.get() > 10 * (i + 1))
                power.set(power.get() * 2)
            x = scale * power.get()
            out[i] = derivative(x * x * x, x)
            sums.but(atomic=True).add(0, (to_long(i) << 40) + 1)

    out, sums = torch.zeros(3, device=device), torch.zeros(1, dtype=torch.int64, device=device)
    Kernel("integers", body)(out=out, sums=sums, scale=0.5)
    assert out.tolist() == [3 * 8**2, 3 * 16**2, 3 * 16**2]
    assert sums.item() == (3 << 40) + 3


def test_a_value_carried_round_a_loop_is_refused_rather_than_differentiated_wrongly(device):
    def body(x):
        for _ in parallel(1, 1):
            carried = Variable(x[0])
            for _ in loop(3):
                carried.set(carried.get() * 2)

    with pytest.raises(RuntimeError, match="differentiable Variable"):
        Kernel("carried", body)(x=torch.ones(1, device=device))
