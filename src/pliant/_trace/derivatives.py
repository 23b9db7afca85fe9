"""The derivative of one traced value by others, as more traced arithmetic."""

from collections.abc import Callable
from enum import IntEnum
from typing import Any

import numpy as np

from pliant._trace.maths import array, varying
from pliant._trace.rules import gradients_of_arguments
from pliant._trace.statements import MEMORY_WRITES, VARIABLE_WRITES, Block, current_block, recorder, refuse
from pliant._trace.values import Scalar, Value, pure


class _Tie(IntEnum):
    """How a value depends on the inputs."""

    NONE = 0
    HELD = 1  # through `constant` alone
    SMOOTH = 2


def gradient(function: Callable[[Any], Scalar], x: Any) -> Any:
    """The derivative of a scalar function at `x`, which is a number or an array, in the shape of `x`."""
    copy = varying(x)
    return array(_derivatives(function(copy), list(np.ravel(copy)))).reshape(np.shape(x))[()]


def derivative(y: Scalar, x: Value) -> Scalar:
    """dy/dx, where `y` has been computed from `x` by arithmetic alone."""
    if not (isinstance(x, Value) and x.kind == "real"):
        refuse("A derivative is taken by a symbolic real. Use gradient(function, x).")
    return _derivatives(y, [x])[0]


def _derivatives(y: Scalar, inputs: list[Value]) -> list[Scalar]:
    if np.ndim(y):
        refuse(f"A derivative is taken of one number, but this has the shape {np.shape(y)}.")
    later = _statements_from(inputs)
    ties, leaves = _ties(later, inputs), set(inputs)
    if any(tie is _Tie.SMOOTH and value in recorder.unmarked for value, tie in ties.items()):
        refuse(
            "This derivative passes through an SVD, `constant` or `tangent`, which saw no gradient to keep. "
            "Use gradient(function, x), outside `frozen` and `repeat`."
        )
    gradients: dict[Value, Scalar] = {y: 1.0} if ties.get(y) is _Tie.SMOOTH else {}
    exact = ties.get(y) is not _Tie.HELD
    for value in reversed(later):
        if value not in gradients or value in leaves:
            continue
        if value.op in ("get", "load"):
            refuse("This derivative would have to pass through a Variable or memory. Branch with where(), not when().")
        exact &= value.op != "tangent"
        for arg, part in zip(
            value.args, gradients_of_arguments(value, gradients[value], value, *value.args), strict=True
        ):
            tie = ties.get(arg) if isinstance(arg, Value) else None
            exact &= tie is not _Tie.HELD
            if tie is _Tie.SMOOTH:
                gradients[arg] = gradients.get(arg, 0.0) + part
    results = [gradients.get(x, 0.0) for x in inputs]
    return results if exact else [pure("first_order", pair, "real") for pair in zip(results, inputs, strict=True)]


def _statements_from(inputs: list[Value]) -> list[Value]:
    """All that have been recorded since the first input; or simply all, if that is not in an open block."""
    block = current_block()
    while True:
        for place in reversed(range(len(block.statements))):
            if block.statements[place] is inputs[0]:
                rest = Block(None)
                rest.statements = block.statements[place:]
                return list(rest.walk())
        if block.parent is None:
            return list(block.walk())
        block = block.parent


def _ties(statements: list[Value], inputs: list[Value]) -> dict[Value, _Tie]:
    """A variable or a buffer is tied as the most tied value that is written to it."""
    ties, grew = dict.fromkeys(inputs, _Tie.SMOOTH), True
    while grew:  # a loop may carry a tie back to an earlier statement
        grew = False
        for statement in statements:
            tied = statement.args[0] if statement.op in (*VARIABLE_WRITES, *MEMORY_WRITES) else statement
            tie = max((ties.get(a, _Tie.NONE) for a in statement.args if isinstance(a, Value)), default=_Tie.NONE)
            tie = min(tie, _Tie.HELD) if statement.op == "constant" else tie
            if tied.kind == "real" and tie > ties.get(tied, _Tie.NONE):
                ties[tied], grew = tie, True
    return ties
