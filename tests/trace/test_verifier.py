"""What the tracer cannot do is refused, naming the line that ends in `# here`; its neighbours come out right."""

import math

import numpy as np
import pytest
import torch

from pliant._trace import (
    Kernel,
    Table,
    TraceError,
    Variable,
    backward,
    derivative,
    frozen,
    loop,
    parallel,
    repeat,
    stop_if,
    when,
)
from pliant._trace.derivatives import gradient
from pliant._trace.interpreter import interpret
from pliant._trace.maths import array, constant, side_by_side, sqrt, tangent, to_int, where
from pliant.materials import Deformation, VonMises

X = [2.0, 3.0, 5.0, 7.0]


def run(code, differentiate=True):
    """`code(x, y)` gives y[0], and its gradient by x."""

    def body(x, y, x_bar, y_bar):
        x, y = (x.but(adjoint=x_bar), y.but(adjoint=y_bar)) if differentiate else (x, y)
        for _ in parallel(1, 1):
            code(x, y)
            if differentiate:
                backward(lambda: code(x, y))

    x, y, x_bar, y_bar = torch.tensor([X, [0] * 4, [0] * 4, [1, 0, 0, 0]], dtype=torch.float64)
    interpret(body, x=x, y=y, x_bar=x_bar, y_bar=y_bar)
    return float(y[0]), x_bar.tolist()


def updated_in_repeat(x, y):
    value = Variable(x[0])
    for _ in repeat(3):
        value.set(value.get() * 2)  # here
    y[0] = value.get()


def memory_updated_in_repeat(x, y):
    for _ in repeat(3):
        y.add(0, x[0])  # here


def counter_carried_round_a_loop(x, y):
    count = Variable(0)
    for _ in loop(3):
        y.add(0, x[count.get()])  # here
        count.add(1)


def product_carried_round_a_loop(x, y):
    product = Variable(1.0)
    for k in loop(3):
        product.set(product.get() * x[k])  # here
    y[0] = product.get()


def variable_changed_after_a_branch_read_it(x, y):
    factor = Variable(2.0, differentiable=False)
    with when(x[0] > 0):
        y[0] = factor.get() * x[1]  # here
    factor.set(5.0)


def read_then_overwritten(x, y):
    value = x[0]  # here
    y[0] = value * value
    x[0] = 1.0


def overwritten_in_the_next_round(x, y):
    for k in loop(3):
        x[k] = x[k + 1] ** 2  # here
    y[0] = x[0]


def overwritten_at_a_negative_offset(x, y):
    for k in loop(2, 5):
        x[k + -2] = x[k + -1] ** 2  # here
    y[0] = x[0]


def variable_made_while_frozen(x, y):
    with frozen():
        total = Variable(0.0)
    total.add(x[0])  # here
    y[0] = total.get()


def gradient_leaves_repeat_through_memory(x, y):
    plain = y.but(adjoint=None)
    for _ in repeat(3):
        plain[1] = x[0]  # here
    y[0] = plain[1]


def python_break(x, y):
    for k in loop(4):  # here
        y.add(0, x[k])
        break


def gradient_put_in_memory_without_an_adjoint(x, y):
    plain = y.but(adjoint=None)
    plain[1] = x[0] * 2  # here
    y[0] = plain[1]


def overwritten_while_frozen(x, y):
    y[0] = x[0]
    with frozen():
        y[0] = 1.0  # here


def vector_in_an_adjoint(x, y):
    y[0] = side_by_side([x[k] for k in range(4)])[0]  # here


def second_derivative_of_a_first_order_trick(x, y):
    y[0] = gradient(lambda a: constant(a) ** 2 + 2 * constant(a) * tangent(a), x[0])  # here


def real_added_to_an_integer(x, y):
    total = Variable(0)
    total.add(x[0] / 4)  # here
    y[0] = total.get()


def fraction_set_in_an_integer(x, y):
    Variable([0.0, 1]).set(0.5)  # here


def real_as_an_index(x, y):
    y[0] = x[x[0]]  # here


def real_as_a_bound(x, y):
    for _ in loop(x[0]):  # here
        y.add(0, 1.0)


def real_floor_division(x, y):
    y[0] = x[1] // 2  # here


def escapes_a_loop(x, y):
    total = 0.0
    for k in loop(3):
        total = total + x[k]
    y[0] = total  # here


def escapes_a_branch(x, y):
    with when(x[0] > 0), frozen():
        value = x[1]
    y[0] = 2 * value  # here


def index_escapes(x, y):
    (k,) = loop(3)
    y[0] = x[k]  # here


def stops_a_plain_loop(x, y):
    for _ in repeat(2):
        for k in loop(3):
            stop_if(k > 0)  # here


def python_branch(x, y):
    y[0] = 1.0 if x[0] > 0 else 2.0  # here


def python_maths(x, y):
    y[0] = math.log(x[0])  # here


def writes_what_is_constant(x, y):
    x[1] = x.but(constant=True)[0]  # here


def von_mises_stress(stretch):
    F = array([[1 + stretch / 100, 0.01, 0.0], [0.0, 1.0, 0.02], [0.0, 0.0, 0.99]])
    law = VonMises(youngs_modulus=1e5, yield_stress=1e3, hardening=2e4)
    return law.respond(Deformation(F, 1e-16), np.zeros((3, 3)), 0.0).stress[0, 0]


def derivative_through_an_svd(x, y):
    stretch = x[0]
    y[0] = derivative(von_mises_stress(stretch), stretch)  # here


def derivative_through_a_branch(x, y):
    a, result = x[0], Variable(0.0)
    with when(a > 0):
        result.set(a * a)
    y[0] = derivative(result.get(), a)  # here


def index_out_of_bounds(x, y):
    y[0] = x[to_int(x[3])]  # here


ADJOINT_FAULTS = {
    updated_in_repeat: "written inside `repeat`",
    memory_updated_in_repeat: "written by `repeat`",
    counter_carried_round_a_loop: r"line \d+ changes it",
    product_carried_round_a_loop: "earlier values are not kept",
    variable_changed_after_a_branch_read_it: "changes it",
    read_then_overwritten: r"line \d+ may overwrite it",
    overwritten_in_the_next_round: "may overwrite it",
    overwritten_at_a_negative_offset: "may overwrite it",
    variable_made_while_frozen: "made inside `frozen`",
    gradient_leaves_repeat_through_memory: "no adjoint",
    gradient_put_in_memory_without_an_adjoint: "no adjoint",
    overwritten_while_frozen: "whose gradient would stay",
    vector_in_an_adjoint: "has no gradient",
    second_derivative_of_a_first_order_trick: "first order only",
}
FAULTS = {
    real_added_to_an_integer: "from 0.0, not 0",
    fraction_set_in_an_integer: "cut short",
    real_as_an_index: "as an index",
    real_as_a_bound: "loop's bound",
    real_floor_division: "takes integers",
    escapes_a_loop: r"outside the `loop` or `when` that made it, at .*line \d+",
    escapes_a_branch: "outside the `loop` or `when`",
    index_escapes: "outside the `loop` or `when`",
    stops_a_plain_loop: "must be a `repeat`",
    python_break: "cannot end a run-time loop",
    python_branch: "Use where",
    python_maths: "`math` cannot take it",
    writes_what_is_constant: "reads as constant",
    derivative_through_an_svd: "Use gradient",
    derivative_through_a_branch: "through a Variable",
    index_out_of_bounds: "index 7 is outside memory of 4",
}


@pytest.mark.parametrize("code", ADJOINT_FAULTS | FAULTS)
def test_a_fault_is_refused_with_its_line(code):
    with pytest.raises(TraceError, match=(ADJOINT_FAULTS | FAULTS)[code]) as caught:
        run(code, differentiate=code in ADJOINT_FAULTS)
    assert caught.value.line.file == __file__ and caught.value.line.text.endswith("# here")


@pytest.mark.parametrize("code", ADJOINT_FAULTS)
def test_what_only_an_adjoint_gets_wrong_still_runs_forward(code):
    assert run(code, differentiate=False)[0] > 0


def test_a_kernel_finds_the_line_too_and_the_next_one_is_unharmed(device):
    def kernel(code):
        tensors = {name: torch.tensor(X, device=device) for name in "xy"}
        Kernel("checked", lambda x, y: [code(x, y) for _ in parallel(1, 1)])(**tensors)
        return float(tensors["y"][0])

    for code in (escapes_a_loop, python_branch):
        with pytest.raises(TraceError, match=r"test_verifier.py, line \d+: .*\n.*# here"):
            kernel(code)
    assert kernel(updated_in_repeat) == 16


@pytest.mark.parametrize("flag", [False, True])
def test_a_condition_that_is_known_while_tracing_can_be_negated(flag):
    def value(expression):
        return run(lambda x, y: y.add(0, expression(x[0] > 9, x[0] < 9)), differentiate=False)[0]

    assert value(lambda no, yes: 3.0 * ~(no | flag)) == 3 * (not flag)
    assert value(lambda no, yes: 3.0 * ~(yes & flag)) == 3 * (not flag)
    assert value(lambda no, yes: where(no | -1 - flag, 3.0, 0.0)) == 3 * (not flag)  # that is Python's ~flag
    assert value(lambda no, yes: where(-1 - flag, 3.0, 0.0)) == 3 * (not flag)


def test_a_strided_loop_that_starts_past_its_end_is_empty():
    def code(x, y):
        for _ in loop(to_int(x[3]), to_int(x[0]), 3):
            y.add(0, x[0])

    assert run(code) == (0, [0] * 4)


def test_a_gradient_that_would_leave_backward_is_refused():
    def body(x, x_bar):
        x = x.but(adjoint=x_bar)
        for _ in parallel(1, 1):
            outer = x[0]  # here
            backward(lambda outer=outer: x.__setitem__(1, 2 * outer))

    with pytest.raises(TraceError, match="made before `backward`.*\n.*# here"):
        interpret(body, x=torch.ones(2), x_bar=torch.ones(2))


def test_a_linear_recurrence_needs_no_earlier_values_and_is_right():
    def doubled(x, y):
        value = Variable(x[0])
        for _ in loop(3):
            value.set(value.get() * 2)
        y[0] = value.get()

    assert run(doubled) == (16, [8, 0, 0, 0])


def test_memory_may_be_overwritten_where_the_adjoint_does_not_need_it_or_in_another_region():
    def in_place(x, y):
        x[1] = x[1] * 3
        first, second = (Table(x.at(2 * k).but(region=name), (2,)) for k, name in enumerate("ab"))
        for k in loop(1):
            second[k] = first.but(settled=True)[k] ** 2
        y[0] = x[1] + second[0] * second[0]

    assert run(in_place) == (25, [32, 3, 0, 0])


def test_the_derivative_of_the_von_mises_stress_equals_its_finite_difference():
    found = run(lambda x, y: y.__setitem__(0, gradient(von_mises_stress, x[0])), differentiate=False)[0]
    ends = [run(lambda x, y, h=h: y.__setitem__(0, von_mises_stress(x[0] + h)), False)[0] for h in (1e-5, -1e-5)]
    assert found == pytest.approx((ends[0] - ends[1]) / 2e-5, rel=1e-7) and found > 500


def test_a_derivative_of_arithmetic_has_a_gradient_itself():
    def slope(x, y):
        y[0] = gradient(lambda v: sqrt(v @ v), array([x[0], x[1]]))[0]

    value, found = run(slope)
    assert [value, *found] == pytest.approx([2 / 13**0.5, 9 / 13**1.5, -6 / 13**1.5, 0, 0])
