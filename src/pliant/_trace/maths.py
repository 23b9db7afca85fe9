"""Functions of scalars and of small arrays. They take symbolic values and plain numbers alike."""

from collections.abc import Callable
from functools import reduce
from typing import Any

import numpy as np

from pliant._trace.statements import recorder
from pliant._trace.values import Array, Scalar, Value, apply, convert, pure, record, select

IDENTITY = np.eye(3).astype(object)
TINY = 1e-24  # keeps a squared length off zero; its root, and 1 / its root cubed, still fit float32


def _elementwise(function: Callable[..., Scalar], arity: int) -> Callable[..., Any]:
    over_arrays = np.frompyfunc(function, arity, 1)
    return lambda *args: over_arrays(*args) if any(isinstance(a, np.ndarray) for a in args) else function(*args)


def _operation(op: str, arity: int = 1) -> Callable[..., Any]:
    return _elementwise(lambda *args: apply(op, *args), arity)


sqrt, exp, log, sin, cos, floor = (_operation(op) for op in ("sqrt", "exp", "log", "sin", "cos", "floor"))
minimum, maximum, atan2 = (_operation(op, 2) for op in ("min", "max", "atan2"))
less = _operation("lt", 2)
where = _elementwise(select, 3)
to_int = _elementwise(lambda x: convert(x, "int"), 1)
to_long = _elementwise(lambda x: convert(x, "long"), 1)
to_real = _elementwise(lambda x: convert(x, "real"), 1)


def _marked(op: str, x: Scalar, otherwise: Scalar) -> Scalar:
    if isinstance(x, Value):
        if x.varies:
            return pure(op, (x,), "real")
        recorder.unmarked.add(x)
    return otherwise


# `constant` keeps a value and drops its gradient. `tangent` is zero and keeps the gradient: it is free going forward.
constant = _elementwise(lambda x: _marked("constant", x, x), 1)
tangent = _elementwise(lambda x: _marked("tangent", x, 0.0), 1)
# `varying` is a copy that carries a gradient even in a forward kernel, for `derivative` to take.
varying = _elementwise(lambda x: record("varying", (convert(x, "real"),), "real", varies=True), 1)


def bits(x: Value, kind: str) -> Scalar:
    """The same bits as another kind of the same width."""
    return pure("bits", (x,), kind)


def is_finite(x: Value, double: bool) -> Scalar:
    """Reads the exponent's bits, because fast math folds comparisons with NaN away."""
    kind, exponent = ("long", 0x7FF << 52) if double else ("int", 0xFF << 23)
    return (bits(x, kind) & exponent) != exponent


def side_by_side(values: Array) -> Array:
    """The same four reals, which a CPU then computes in one vector register. `backward` refuses it."""
    vector = pure("side_by_side", tuple(convert(x, "real") for x in values), "real")
    return array([pure("part", (vector, k), "real") for k in range(4)])


def array(values: Any) -> Array:
    return np.array(values, dtype=object)


def zeros(*shape: int) -> Array:
    return np.zeros(shape).astype(object)


def clamp(x: Any, lower: Any, upper: Any) -> Any:
    return minimum(maximum(x, lower), upper)


def largest(values: Any) -> Scalar:
    return reduce(maximum, values)


def smallest(values: Any) -> Scalar:
    return reduce(minimum, values)


def every(conditions: Any) -> Scalar:
    return reduce(lambda a, b: a & b, conditions, True)


def some(conditions: Any) -> Scalar:
    return reduce(lambda a, b: a | b, conditions, False)


def sign(x: Any) -> Any:
    """-1 or 1; never 0."""
    return where(less(x, 0), -1.0, 1.0)


def norm(v: Array) -> Scalar:
    """Length, with a finite gradient at zero."""
    return sqrt(maximum(v @ v, TINY))


def unit(v: Array) -> Array:
    return v * (1 / norm(v))


def cross(a: Array, b: Array) -> Array:
    return array([a[1] * b[2] - a[2] * b[1], a[2] * b[0] - a[0] * b[2], a[0] * b[1] - a[1] * b[0]])


def cross_matrix(v: Array) -> Array:
    return array([[0.0, -v[2], v[1]], [v[2], 0.0, -v[0]], [-v[1], v[0], 0.0]])


def determinant(m: Array) -> Scalar:
    return m[0] @ cross(m[1], m[2])


def symmetric(m: Array) -> Array:
    """Mirrors the upper triangle of a matrix that is symmetric, so that the lower one is never computed."""
    return array([[m[min(i, j), max(i, j)] for j in range(len(m))] for i in range(len(m))])
