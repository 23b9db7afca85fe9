"""What `first_order` adds to an autograd function."""

import subprocess
import sys
import weakref

import pytest
import torch
from derivative_checks import FIRST_ORDER, check_derivatives

from pliant import InputError
from pliant.solvers.runtime import autograd


@autograd.first_order("A sine")
class Sine(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, label):
        ctx.slope = x.cos()
        return x.sin()

    @staticmethod
    def backward(ctx, upstream):
        assert upstream.data_ptr()  # as a kernel needs
        return upstream * ctx.slope, None


def test_first_derivatives_are_right_and_the_rest_raise():
    check_derivatives(lambda x: Sine.apply(x, "label"), [torch.arange(4.0).double()], FIRST_ORDER)


def test_the_error_names_the_function():
    with pytest.raises(InputError, match="^A sine has first derivatives"):
        torch.autograd.functional.hessian(lambda x: Sine.apply(x, None), torch.tensor(1.0))


def test_a_zero_gradient_has_memory():
    x = torch.ones(3, requires_grad=True)
    assert not torch.autograd.grad(Sine.apply(x, None).sgn().sum(), x)[0].any()


def test_an_input_is_not_kept():
    x = 2 * torch.ones(3, requires_grad=True)
    y, memory = Sine.apply(x, None), weakref.ref(x.untyped_storage())
    del x
    assert y.requires_grad and memory() is None


CHAIN = """
import sys, threading, torch
from pliant.solvers.runtime.autograd import first_order

@first_order("A step")
class Step(torch.autograd.Function):
    forward = staticmethod(lambda ctx, x: x.clone())
    backward = staticmethod(lambda ctx, upstream: upstream)

def run():
    x = torch.zeros(1, requires_grad=True)
    for _ in range(length):
        x = Step.apply(x)
    del x
    print("freed")

# Python 3.13 nests deallocations thousands deep before it defers them, with plain torch too.
length, stack = (50_000, 2**19) if sys.version_info < (3, 13) else (200_000, 2**23)
threading.stack_size(stack)
threading.Thread(target=run).start()
"""


def test_a_long_chain_is_freed_within_a_small_stack():
    assert subprocess.run([sys.executable, "-c", CHAIN], capture_output=True, text=True).stdout.endswith("freed\n")
