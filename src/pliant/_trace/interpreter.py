"""Runs a trace in NumPy, without compiling it: slowly, but checking every index.

Teams run one after another. The lanes of a GPU's block run in step, as one masked array, so a GPU's kernels run too.
"""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import torch

from pliant._trace.source import TraceError
from pliant._trace.statements import MEMORY_WRITES, Block, Statement
from pliant._trace.trace import Argument, Trace, trace
from pliant._trace.values import Value, kind_of

_WARP = 32  # lanes
_FUNCTIONS: dict[str, Callable[..., Any]] = {
    **{name: getattr(np, name) for name in ("add", "abs", "sqrt", "exp", "log", "sin", "cos", "floor", "mod")},
    **{"sub": np.subtract, "mul": np.multiply, "div": np.divide, "neg": np.negative, "quotient": np.floor_divide},
    **{"min": np.minimum, "max": np.maximum, "atan2": np.arctan2, "select": np.where, "not": np.logical_not},
    **{"and": np.bitwise_and, "or": np.bitwise_or, "xor": np.bitwise_xor, "shl": np.left_shift, "shr": np.right_shift},
    **{"lt": np.less, "le": np.less_equal, "gt": np.greater, "ge": np.greater_equal},
    **{"eq": np.equal, "ne": np.not_equal},
    **dict.fromkeys(("get", "cast", "constant", "varying", "first_order"), lambda x, *_: x),
    **dict.fromkeys(("variable", "tangent", "barrier", "reconverge"), lambda *_: 0),
}


def interpret(body: Callable[..., None], **arguments: Argument) -> None:
    """Does what `Kernel(name, body)(**arguments)` does, to tensors on the CPU."""
    Interpreter(trace(body, arguments, notes_lines=True)).run(arguments)


class Interpreter:
    """`not_finite` lists the statements that made NaN or infinity from finite numbers, in the order that they did."""

    def __init__(self, traced: Trace) -> None:
        self._trace = traced
        self._types = {"bool": np.bool_, "int": np.int32, "long": np.int64, "none": np.bool_}
        self._types["real"] = np.float64 if traced.double else np.float32
        self._values: dict[Statement, Any] = {}
        self.not_finite: dict[Statement, None] = {}

    def run(self, arguments: Mapping[str, Argument]) -> None:
        for name, symbol in self._trace.symbols.items():
            given = arguments[name]
            is_tensor = isinstance(given, torch.Tensor)
            self._values[symbol] = (
                torch.as_tensor(given, device="cpu").detach().view(-1).numpy() if is_tensor else self._typed(given)
            )
        with np.errstate(all="ignore"):
            self._block(self._trace.root, np.ones(1, bool))

    def _typed(self, x: Any) -> Any:
        return self._values[x] if isinstance(x, Value) else x if isinstance(x, str) else self._types[kind_of(x)](x)

    def _block(self, block: Block, active: np.ndarray) -> np.ndarray:
        """Returns the lanes that have not left by `stop_if`."""
        for statement in block.statements:
            if not active.any():
                break
            if statement not in self._trace.live:
                continue
            op, args = statement.op, list(map(self._typed, statement.args))
            if statement.body is not None:
                active = self._nested(statement, statement.body, args, active)
            elif op == "stop_if":
                active = active & ~args[0]
            elif op in ("load", *MEMORY_WRITES):
                self._access(statement, args, active)
            elif op in ("set", "increase"):
                self._values[statement.args[0]] = np.where(
                    active, args[1] if op == "set" else args[0] + args[1], args[0]
                )
            elif op != "prefetch":
                self._values[statement] = self._compute(statement, args, active)
        return active

    def _nested(self, statement: Value, body: Block, args: list[Any], active: np.ndarray) -> np.ndarray:
        if statement.op == "frozen":
            return self._block(body, active)
        if statement.op == "when":
            return (active & ~args[0]) | self._block(body, active & args[0])
        if statement.op == "teams":
            for first in range(args[0], args[1], statement.detail):
                self._values[statement] = np.arange(first, first + statement.detail, dtype=np.int32)
                self._block(body, np.ones(statement.detail, bool))
            return active
        index, looping = args[0], active
        while (looping := looping & (index < args[1])).any():
            self._values[statement] = index
            looping, index = self._block(body, looping), index + np.int32(1)
        return active

    def _compute(self, statement: Value, args: list[Any], active: np.ndarray) -> Any:
        op, dtype = statement.op, self._types[statement.kind]
        if op == "shared":
            return np.full(statement.detail, np.nan if statement.kind == "real" else -1, dtype)
        if op in ("side_by_side", "part"):
            return args if op == "side_by_side" else args[0][args[1]]
        if op == "bits":
            return np.asarray(args[0]).view(dtype)
        if op in ("quotient", "mod") and (active & ((args[0] < 0) | (args[1] <= 0))).any():
            raise TraceError("`//` and `%` take no negative number, and no divisor of 0.", statement.line)
        if op == "barrier" and not active.all():
            raise TraceError("Only some lanes of the team reach this barrier, so a GPU would hang.", statement.line)
        if op in ("reconverge", "of_lane") and len(active) >= _WARP and np.ptp(active.reshape(-1, _WARP) * 1, 1).any():
            raise TraceError("Only some lanes of a warp reach this, so a GPU would hang.", statement.line)
        if op == "rank":
            keys = np.arange(len(active)) // _WARP * 8 + args[0] % 8
            return np.tril((keys[:, None] == keys) & active, -1).sum(1, dtype=dtype)
        if op == "of_lane":
            sources = np.arange(len(active)) // _WARP * _WARP + args[1] % _WARP
            return np.broadcast_to(args[0], active.shape)[sources]
        result: np.ndarray = np.asarray(_FUNCTIONS[op](*args)).astype(dtype)
        broken = active & ~np.isfinite(result)
        if broken.any() and (broken & np.isfinite(np.broadcast_arrays(*args)).all(0)).any():
            self.not_finite[statement] = None
        return result

    def _access(self, statement: Value, args: list[Any], active: np.ndarray) -> None:
        op, buffer, places = statement.op, args[0], np.broadcast_to(args[1], active.shape)[active]
        if not 0 <= places.min() <= places.max() < len(buffer):
            outside = places[(places < 0) | (places >= len(buffer))][0]
            raise TraceError(f"The index {outside} is outside memory of {len(buffer)} elements.", statement.line)
        self._values[statement] = found = np.zeros(active.shape, buffer.dtype)
        if op == "load":
            found[active] = buffer[places]
            return
        values = np.broadcast_to(args[3], active.shape)[active]
        if op == "store":
            buffer[places] = values
        elif op == "add_to" and len(set(places.tolist())) < len(places):
            raise TraceError("Several lanes add to one element of memory that is not `atomic`.", statement.line)
        else:
            update = _FUNCTIONS[args[4] if op == "fetch" else "add"]
            for lane, place, value in zip(np.flatnonzero(active), places, values, strict=True):
                found[lane] = buffer[place]
                buffer[place] = update(buffer[place], value)
