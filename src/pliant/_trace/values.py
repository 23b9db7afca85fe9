"""Symbolic scalars. Arithmetic on them folds constants, reuses repeats and records the rest."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from typing import Any, NoReturn

import numpy as np

from pliant._trace.statements import Block, Statement, current_block, recorder, refuse

Scalar = Any  # a Value or a Python number
Array = Any  # a NumPy array of Scalars


class _Settled(int):
    """A condition that folding has settled. A plain True would not do, because ~True is -2."""

    def __invert__(self) -> _Settled:
        return _Settled(not self)


_RANK = {"bool": 0, "int": 1, "long": 2, "real": 3}  # each converts to those after it
_KIND_OF_TYPE = {float: "real", bool: "bool", _Settled: "bool"}
_NOUNS = {"bool": "a truth value", "int": "an integer", "long": "a 64-bit integer", "real": "a real"}
COMPARISONS = ("lt", "le", "gt", "ge", "eq", "ne")
_FOLD: dict[str, Callable[..., Any]] = {
    **{name: getattr(operator, name) for name in ("add", "sub", "mul", "neg", "abs", "mod", *COMPARISONS)},
    **{name: getattr(math, name) for name in ("sqrt", "exp", "log", "sin", "cos", "atan2", "floor")},
    "div": operator.truediv,
    "quotient": operator.floordiv,
    "and": operator.and_,
    "or": operator.or_,
    "xor": operator.xor,
    "shl": operator.lshift,
    "shr": operator.rshift,
    "not": operator.not_,
    "min": min,
    "max": max,
}
_REAL_ONLY = frozenset(("div", "sqrt", "exp", "log", "sin", "cos", "atan2", "floor"))
_NOT_REAL = {"quotient": "//", "mod": "%", "and": "&", "or": "|", "xor": "^", "shl": "<<", "shr": ">>"}
_LOGICAL = ("and", "or", "not")
_COMMUTING = frozenset(("add", "mul", "and", "or", "xor"))


def _operator(op: str, swap: bool = False) -> Callable[[Value, Any], Any]:
    def method(self: Value, other: Any) -> Any:
        if isinstance(other, np.ndarray):
            return NotImplemented
        return apply(op, other, self) if swap else apply(op, self, other)

    return method


def _function(op: str) -> Callable[[Value], Any]:
    return lambda self: apply(op, self)


def _unknown(self: Value) -> NoReturn:
    refuse(
        "A symbolic value is not known while tracing, so `if`, `and`, `max` and `math` cannot take it. "
        "Use where(), &, maximum() and the other functions of pliant.materials.maths."
    )


class Value(Statement):
    """A statement, as the scalar that it yields.

    `//` and `%` are for non-negative integers; `&`, `|` and `~` serve for and, or and not.
    """

    __slots__ = ()

    __add__, __radd__ = _operator("add"), _operator("add", True)
    __sub__, __rsub__ = _operator("sub"), _operator("sub", True)
    __mul__, __rmul__ = _operator("mul"), _operator("mul", True)
    __truediv__, __rtruediv__ = _operator("div"), _operator("div", True)
    __floordiv__, __rfloordiv__ = _operator("quotient"), _operator("quotient", True)
    __mod__, __rmod__ = _operator("mod"), _operator("mod", True)
    __and__, __rand__ = _operator("and"), _operator("and", True)
    __or__, __ror__ = _operator("or"), _operator("or", True)
    __xor__, __rxor__ = _operator("xor"), _operator("xor", True)
    __lshift__, __rlshift__ = _operator("shl"), _operator("shl", True)
    __rshift__, __rrshift__ = _operator("shr"), _operator("shr", True)
    __lt__, __le__, __gt__, __ge__ = (_operator(name) for name in COMPARISONS[:4])
    __eq__, __ne__ = _operator("eq"), _operator("ne")
    __neg__, __abs__, __invert__ = _function("neg"), _function("abs"), _function("not")
    sqrt, exp, log, sin, cos = map(_function, ("sqrt", "exp", "log", "sin", "cos"))  # NumPy's functions call these
    __bool__ = __float__ = __index__ = _unknown
    __hash__ = object.__hash__

    def __pos__(self) -> Value:
        return self

    def __pow__(self, exponent: Scalar) -> Scalar:
        """Unless the exponent is a whole constant, the base must be above 0."""
        if isinstance(exponent, np.ndarray):
            return NotImplemented
        if isinstance(exponent, Value) or exponent != int(exponent):
            return apply("exp", apply("log", self) * exponent)
        power = math.prod([self] * abs(int(exponent)))
        return power if exponent >= 0 else 1 / power

    def __rpow__(self, base: float) -> Scalar:
        return apply("exp", self * math.log(base))


def kind_of(x: Scalar) -> str:
    if isinstance(x, Value):
        return x.kind
    if kind := _KIND_OF_TYPE.get(type(x)):
        return kind
    if isinstance(x, int | np.integer):
        return "int" if -(2**31) <= x < 2**31 else "long"
    if not isinstance(x, float | np.floating | np.bool_):
        refuse(f"Expected a number, but got {x!r:.60}.")
    return "bool" if isinstance(x, np.bool_) else "real"


def convert(x: Scalar, kind: str) -> Scalar:
    """`x` as another kind. Reals truncate towards zero, and whatever is not 0 is true."""
    if isinstance(x, Value):
        return x if x.kind == kind else x != 0 if kind == "bool" else pure("cast", (x,), kind)
    return float(x) if kind == "real" else bool(_unnegated(x)) if kind == "bool" else int(x)


def _unnegated(x: Scalar) -> Scalar:
    """As a condition, the -2 and -1 that Python makes of ~True and ~False mean False and True."""
    return x == -1 if type(x) is int and x in (-2, -1) else x


def widened(x: Scalar, kind: str, use: str) -> Scalar:
    """`x` as a kind that holds all of it. `use` says where it goes."""
    given = kind_of(x)
    if _RANK[given] > _RANK[kind] and (isinstance(x, Value) or given == "long" or convert(x, kind) != x):
        fix = "Start a Variable of reals from 0.0, not 0. To cut a value on purpose, use to_int()."
        refuse(f"This is {_NOUNS[given]}, and would be cut short as {use}, which is {_NOUNS[kind]}. {fix}")
    return x if isinstance(x, Value) and given == kind else convert(x, kind)


def record(op: str, args: tuple[Any, ...], kind: str = "none", detail: Any = None, varies: bool = False) -> Value:
    """Appends a statement to the block being traced."""
    block = current_block()
    value = Value(op, args, kind, detail, varies and block.differentiable)
    block.statements.append(value)
    if recorder.notes_lines:
        value.line = recorder.line()
    return value


def pure(op: str, args: tuple[Any, ...], kind: str, detail: Any = None) -> Value:
    """Records a statement without effects, unless the same one is already in scope."""
    block = current_block()
    varies, operands = False, []
    for a in args:
        if isinstance(a, Value):
            varies = varies or a.varies
            operands.append((id(a),))
        else:
            operands.append(a)
    varies = varies and kind == "real" and op != "constant" and block.differentiable
    key = (op, kind, id(detail), varies, *operands)
    scope: Block | None = block
    while scope is not None:
        if key in scope.known:
            return scope.known[key]
        scope = scope.parent
    value = block.known[key] = record(op, args, kind, detail, varies)
    return value


def is_varying(x: Scalar) -> bool:
    return isinstance(x, Value) and x.varies


def apply(op: str, a: Scalar, b: Scalar = ...) -> Scalar:
    """An arithmetic operation on one or two numbers or symbolic values."""
    if b is ...:
        return _unary(op, a) if isinstance(a, Value) else _FOLD[op](a)
    if not (isinstance(a, Value) or isinstance(b, Value)):
        return _FOLD[op](a, b)
    if op in _LOGICAL and "bool" in (kind_of(a), kind_of(b)):
        a, b = _unnegated(a), _unnegated(b)
    first, second = kind_of(a), kind_of(b)
    kind = "real" if op in _REAL_ONLY else first if _RANK[first] >= _RANK[second] else second
    if kind == "real" and op in _NOT_REAL:
        refuse(f"`{_NOT_REAL[op]}` takes integers, but got a real. Use floor(), to_int() or a comparison.")
    if kind == "bool" and op not in _LOGICAL:
        kind = "int"
    a, b = convert(a, kind), convert(b, kind)
    if op in _COMMUTING and not isinstance(a, Value):
        a, b = b, a
    simpler = _simplify(op, kind, a, b)
    return pure(op, (a, b), "bool" if op in COMPARISONS else kind) if simpler is None else simpler


def _unary(op: str, a: Value) -> Value:
    kind = "real" if op in _REAL_ONLY else "bool" if op == "not" else "int" if a.kind == "bool" else a.kind
    return pure(op, (convert(a, kind),), kind)


def _simplify(op: str, kind: str, a: Scalar, b: Scalar) -> Scalar:
    if not isinstance(a, Value):
        return (-b if op == "sub" else a) if a == 0 and op in ("sub", "div") else None
    if op == "add" and kind != "real":  # constants move outwards, to end up as an address's fixed offset
        (a_rest, a_constant), (b_rest, b_constant) = split_constant(a), split_constant(b)
        if a_rest is not None and (a_constant or (b_constant and b_rest is not None)):
            return (a_rest if b_rest is None else a_rest + b_rest) + (a_constant + b_constant)
    if isinstance(b, Value):
        return None
    if kind == "bool":
        return a if b == (op == "and") else _Settled(b)
    if b == 0 and op in ("div", "quotient", "mod"):
        refuse("This divides by 0.")
    if (b == 0 and op in ("add", "sub", "or", "xor", "shl", "shr")) or (b == 1 and op in ("mul", "div", "quotient")):
        return a
    if (b == 0 and op in ("mul", "and")) or (b == 1 and op == "mod"):
        return convert(0, kind)
    if op == "mul" and kind != "real" and (parts := split_constant(a))[1]:
        return parts[0] * b + parts[1] * b
    if op in ("quotient", "mod") and b & (b - 1) == 0:  # the compiler would allow for a sign
        return a >> (b.bit_length() - 1) if op == "quotient" else a & (b - 1)
    if op == "div":
        return a * (1 / b)
    return -a if b == -1 and op == "mul" else None


def split_constant(x: Scalar) -> tuple[Value | None, int]:
    """An integer as a symbolic part and a constant."""
    if not isinstance(x, Value):
        return None, x
    return x.args if x.op == "add" and not isinstance(x.args[1], Value) else (x, 0)


def select(condition: Scalar, a: Scalar, b: Scalar) -> Scalar:
    if not isinstance(condition, Value):
        return a if _unnegated(condition) else b
    if a is b or (not isinstance(a, Value) and not isinstance(b, Value) and a == b):
        return a
    kind = max(kind_of(a), kind_of(b), key=_RANK.__getitem__)
    return pure("select", (convert(condition, "bool"), convert(a, kind), convert(b, kind)), kind)
