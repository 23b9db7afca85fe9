"""A launch's arguments as the C structure from which compiled code reads them."""

import ctypes
from collections.abc import Callable, Sequence
from typing import Any

from pliant._trace.trace import Trace
from pliant._trace.values import Value

Layout = type[ctypes.Structure]


def argument_layout(parameters: list[Value], traced: Trace, by_value: tuple[str, ...] = ()) -> Layout:
    """A tensor is its address; or, `by_value`, as much of it as is read."""
    types = {
        "int": ctypes.c_int32,
        "long": ctypes.c_int64,
        "real": ctypes.c_double if traced.double else ctypes.c_float,
    }

    def of(symbol: Value) -> Any:
        if symbol.detail not in by_value:
            return types["long" if symbol.op == "tensor" else symbol.kind]
        return types[symbol.kind] * (1 + max(s.args[1] for s in traced.live if s.op == "load" and s.args[0] is symbol))

    return type("Arguments", (ctypes.Structure,), {"_fields_": [(f"_{k}", of(p)) for k, p in enumerate(parameters)]})


def packer(layout: Layout, last: int) -> Callable[[Sequence[Any]], ctypes.Structure]:
    """Fills the structure from a launch's values, where a tensor is its address. The `last` field is constant."""
    conversions = [_conversion(kind) for _, kind, *_ in layout._fields_[:-1]]
    return lambda values: layout(*[convert(x) for convert, x in zip(conversions, values, strict=True)], last)


def _conversion(kind: Any) -> Callable[[Any], Any]:
    if issubclass(kind, ctypes.Array):
        return kind.from_address
    return float if kind in (ctypes.c_float, ctypes.c_double) else int
