"""Writes a trace as text, one live statement a line."""

from pathlib import Path

from pliant._trace.statements import Block, Statement
from pliant._trace.trace import Trace
from pliant._trace.values import Scalar, Value

_SIGNS = {
    **{"add": "+", "sub": "-", "mul": "*", "div": "/", "quotient": "//", "mod": "%"},
    **{"and": "&", "or": "|", "xor": "^", "shl": "<<", "shr": ">>"},
    **{"lt": "<", "le": "<=", "gt": ">", "ge": ">=", "eq": "==", "ne": "!="},
}
_ASSIGNMENTS = {"store": "=", "add_to": "+=", "atomic_add": "+= atomic", "set": "=", "increase": "+="}


def listing(traced: Trace) -> str:
    """Where the trace noted lines, each change of source line is given in a comment."""
    names: dict[Statement, str] = {symbol: name for name, symbol in traced.symbols.items()}
    rows, last_line = list[str](), None

    def write(block: Block, depth: int) -> None:
        nonlocal last_line
        for statement in block.statements:
            if statement in traced.live:
                names[statement] = f"v{len(names) - len(traced.symbols)}"
                row = "  " * depth + _text(statement, names)
                if statement.line and statement.line != last_line:
                    row, last_line = (
                        f"{row}  # {Path(statement.line.file).name}:{statement.line.number}",
                        statement.line,
                    )
                rows.append(row)
                if statement.body is not None:
                    write(statement.body, depth + 1)

    write(traced.root, 0)
    return "\n".join(rows)


def _text(statement: Value, names: dict[Statement, str]) -> str:
    def shown(x: Scalar) -> str:
        return names[x] if isinstance(x, Value) else str(x)

    op, name, args = statement.op, names[statement], [shown(a) for a in statement.args]
    if op in ("loop", "repeat", "teams"):
        return f"{op} {name} in {args[0]}..{args[1]}" + (f", {statement.detail} lanes:" if op == "teams" else ":")
    if statement.body is not None:
        return " ".join([op, *args]) + ":"
    if op in ("load", "store", "add_to", "atomic_add", "fetch", "prefetch"):
        args = [f"{args[0]}[{args[1]}]", *args[3:]]
    if op in _ASSIGNMENTS:
        return f"{args[0]} {_ASSIGNMENTS[op]} {args[1]}"
    if op in ("stop_if", "prefetch", "reconverge"):
        return " ".join([op, *args])
    value = f" {_SIGNS[op]} ".join(args) if op in _SIGNS else args[0] if op == "load" else f"{op}({', '.join(args)})"
    return f"{name}: {statement.kind} = {value}"
