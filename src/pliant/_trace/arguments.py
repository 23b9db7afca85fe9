"""A launch's arguments as the C structure from which compiled code reads them."""

import ctypes
from collections.abc import Callable, Sequence
from typing import Any

from pliant._trace.trace import Trace
from pliant._trace.values import Value

Layout = type[ctypes.Structure]
Field = tuple[str, str, int]  # an argument's name, its type's name in ctypes, and its length if it is an array


def fields_of(parameters: list[Value], traced: Trace, by_value: tuple[str, ...] = ()) -> list[Field]:
    """A tensor is its address; or, `by_value`, as much of it as is read."""
    types = {"int": "c_int32", "long": "c_int64", "real": "c_double" if traced.double else "c_float"}

    def of(symbol: Value) -> Field:
        if symbol.detail not in by_value:
            return symbol.detail, types["long" if symbol.op == "tensor" else symbol.kind], 0
        last_read = max(s.args[1] for s in traced.live if s.op == "load" and s.args[0] is symbol)
        return symbol.detail, types[symbol.kind], int(last_read) + 1

    return [of(symbol) for symbol in parameters]


def argument_layout(fields: list[Field]) -> Layout:
    types = [getattr(ctypes, kind) * length if length else getattr(ctypes, kind) for _, kind, length in fields]
    return type("Arguments", (ctypes.Structure,), {"_fields_": [(f"_{k}", kind) for k, kind in enumerate(types)]})


def packer(layout: Layout, last: int) -> Callable[[Sequence[Any]], ctypes.Structure]:
    """Fills the structure from a launch's values, where a tensor is its address. The `last` field is constant."""
    conversions = [_conversion(kind) for _, kind, *_ in layout._fields_[:-1]]
    return lambda values: layout(*[convert(x) for convert, x in zip(conversions, values, strict=True)], last)


def _conversion(kind: Any) -> Callable[[Any], Any]:
    if issubclass(kind, ctypes.Array):
        return kind.from_address
    return float if kind in (ctypes.c_float, ctypes.c_double) else int
