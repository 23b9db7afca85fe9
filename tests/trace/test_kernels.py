"""The tracer's kernels and adjoints, against torch."""

import re

import llvmlite.binding as llvm
import pytest
import torch

from pliant._trace import Kernel, Variable, access, backward, derivative, loop, parallel, repeat, stop_if, teams, when
from pliant._trace.maths import atan2, constant, cos, exp, log, maximum, minimum, sin, sqrt, tangent, to_long, where
from pliant._trace.memory import MAX_ELEMENTS
from pliant._trace.printer import listing
from pliant._trace.trace import trace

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


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_tables_that_go_by_value_are_read_anew_at_each_launch(device, dtype):
    def body(counts, out, reals, shift):
        counts, reals = counts.but(constant=True), reals.but(constant=True)
        for i in parallel(lambda: counts[2], 2):
            out[i] = reals[1] * (i ^ counts[0]) + shift
        for i in parallel(lambda: counts[1], 2):
            out[i] = out[i] * reals[0]

    kernel = Kernel("tables", body, by_value=("counts", "reals"))
    for counts, reals, expected in ([1, 1, 3], [2, 0.5], [3, 1, 2.5]), ([3, 0, 2], [7, -1], [-2, -1, 0]):
        out = torch.zeros(3, dtype=dtype, device=device)
        kernel(counts=torch.tensor(counts).int(), out=out, reals=torch.tensor(reals, dtype=dtype), shift=1.0)
        assert out.tolist() == expected


@pytest.mark.parametrize("target", access.TARGETS)
def test_the_bitcode_is_that_of_the_text(target):
    stored = llvm.parse_bitcode(access.bitcode(target).read_bytes(), llvm.create_context())
    written = llvm.parse_assembly(access.text(target), llvm.create_context())
    assert (stored.data_layout, *map(str, stored.functions)) == (written.data_layout, *map(str, written.functions))
    assert len(list(stored.functions)) >= 18


def test_the_printer_shows_what_is_live_and_where_it_came_from():
    def body(x, y, count):
        for team, _ in teams(2):
            total = Variable(0.0)
            for k in loop(count):
                with when(x[k] > 0 + 0 * sin(x[team])):
                    total.add(2 * x[k])
            y[team] = total.get()

    text = listing(trace(body, {"x": torch.ones(3), "y": torch.ones(2), "count": 3}, notes_lines=True))
    assert [re.sub("  #.*", "", row) for row in text.split("\n")] == [
        "teams v0 in 0..2, 1 lanes:",
        "  v1: real = variable()",
        "  v1 = 0.0",
        "  loop v3 in 0..count:",
        f"    v4: int = min(v3, {MAX_ELEMENTS})",
        "    v5: real = x[v4]",
        "    v6: bool = v5 > 0.0",
        "    when v6:",
        "      v8: real = x[v4]",
        "      v9: real = v8 * 2.0",
        "      v1 += v9",
        "  v11: real = get(v1)",
        f"  v12: int = min(v0, {MAX_ELEMENTS})",
        "  y[v12] = v11",
    ]
    assert text.split("\n")[0].endswith(f"# test_kernels.py:{body.__code__.co_firstlineno + 1}")
