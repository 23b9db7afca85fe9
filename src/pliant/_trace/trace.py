"""Runs a kernel's body on symbols, and verifies what that recorded."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

import torch

from pliant._trace.memory import Memory
from pliant._trace.source import TraceError
from pliant._trace.statements import Block, live_statements, new_trace
from pliant._trace.values import Value
from pliant._trace.verifier import verify

Argument = torch.Tensor | int | float

_KIND_OF_DTYPE = {torch.float32: "real", torch.float64: "real", torch.int32: "int", torch.int64: "long"}


@dataclass(frozen=True)
class Trace:
    """A verified program. Only its `live` statements need to run, and its reals have 64 bits if `double`."""

    root: Block
    symbols: dict[str, Value]
    live: set[Value]
    double: bool

    @property
    def parameters(self) -> list[Value]:
        """The arguments that it uses."""
        return [symbol for symbol in self.symbols.values() if symbol in self.live]

    @property
    def loops(self) -> list[Value]:
        """The top-level ones that have something to do."""
        return [statement for statement in self.root.statements if statement.op == "teams" and statement in self.live]


def trace(body: Callable[..., None], arguments: Mapping[str, Argument], notes_lines: bool = False) -> Trace:
    """`body` takes the arguments by name, a tensor as `Memory`. Only their types matter."""
    symbols = {name: _symbol(name, value) for name, value in arguments.items()}
    try:
        with new_trace(notes_lines) as root:
            body(**{name: Memory(symbol) if symbol.op == "tensor" else symbol for name, symbol in symbols.items()})
            live = live_statements(root)
            verify(root, live, symbols.values())
    except TraceError as error:
        if notes_lines or error.line:
            raise
    else:
        double = any(isinstance(a, torch.Tensor) and a.dtype == torch.float64 for a in arguments.values())
        return Trace(root, symbols, live, double)
    return trace(body, arguments, notes_lines=True)  # it fails again, and now says where


def types_of(arguments: Mapping[str, Argument]) -> list[tuple[str, object]]:
    """All that `trace` takes from them."""
    return [(name, x.dtype if isinstance(x, torch.Tensor) else isinstance(x, int)) for name, x in arguments.items()]


def _symbol(name: str, value: Argument) -> Value:
    if isinstance(value, torch.Tensor):
        return Value("tensor", (), _KIND_OF_DTYPE[value.dtype], name)
    return Value("argument", (), "int" if isinstance(value, int) else "real", name)
