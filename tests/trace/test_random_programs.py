"""Plain Python, the interpreter and the kernel agree; and an adjoint is right, or is refused with a line."""

import numpy as np
import pytest
import torch
from random_programs import PLAIN, SIZE, TRACED, PlainMemory, Program

from pliant._trace import Kernel, TraceError, backward, parallel
from pliant._trace.interpreter import interpret


def plain(program, x):
    y = PlainMemory([0.0] * SIZE)
    program(PLAIN, PlainMemory(x.tolist()), y, PlainMemory([0.25] * SIZE))
    return np.array(y)


def slope(program, x, axis, h):
    return (4 * plain(program, x + h * axis) - plain(program, x + 2 * h * axis) - 3 * plain(program, x)) / (2 * h)


def traced(program, x, weights, run, device="cpu"):
    """y; and with `weights`, the gradient of weights · y."""

    def body(**memories):
        x, y, work = (memories[name].but(adjoint=memories[f"{name}_bar"]) for name in ("x", "y", "work"))
        for _ in parallel(1, 1):
            program(TRACED, x, y, work)
            if weights is not None:
                backward(lambda: program(TRACED, x, y, work))

    given = {"x": x, "y": 0, "work": 0.25, "x_bar": 0, "y_bar": 0 if weights is None else weights, "work_bar": 0}
    tensors = {name: torch.tensor(np.zeros(SIZE) + value, device=device) for name, value in given.items()}
    run(body, **tensors)
    return tensors["y"].cpu().numpy(), tensors["x_bar"].cpu().numpy()


def compiled(body, **arguments):
    Kernel("random", body)(**arguments)


def check(seed, hazards, run, device="cpu"):
    """Returns whether the adjoint was accepted."""
    program, (x, weights) = Program(seed, hazards), np.random.default_rng(seed).random((2, SIZE))
    expected = plain(program, x)
    try:
        y, gradient = traced(program, x, weights, run, device)
    except TraceError as error:
        assert error.line.file.endswith("random_programs.py") and hazards
        y, gradient = traced(program, x, None, run, device)[0], None
    np.testing.assert_allclose(y, expected, rtol=1e-10, atol=1e-10)
    if gradient is not None:
        up, down = ([slope(program, x, axis, h) @ weights for axis in np.eye(SIZE)] for h in (1e-7, -1e-7))
        nearer = np.where(abs(up - gradient) < abs(down - gradient), up, down)  # a jump of `floor` spoils one side
        np.testing.assert_allclose(gradient, nearer, rtol=1e-5, atol=2e-6)
    return gradient is not None


@pytest.mark.parametrize("seed", range(12))
def test_a_kernel_has_the_value_and_gradient_of_plain_python(seed, device):
    assert check(seed, 0, compiled, device) and check(seed, 0, interpret)


def test_an_adjoint_is_right_or_refused_whatever_the_program_does():
    accepted = [check(seed, 0.25, interpret) for seed in range(100, 300)]
    assert 0.2 < np.mean(accepted) < 0.8


@pytest.mark.slow
@pytest.mark.parametrize("hazards", [0, 0.15, 0.4])
def test_many_more_programs(hazards, device):
    accepted = [check(seed, hazards, compiled, device) for seed in range(1000, 1100)]
    accepted += [check(seed, hazards, interpret) for seed in range(2000, 3000)]
    print(f"{sum(accepted)} of {len(accepted)} adjoints were accepted")
    assert sum(accepted) > 100
