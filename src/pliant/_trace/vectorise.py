"""Rewrites a CPU's loops over independent items, so that a group of `WIDTH` items shares vector instructions.

A particle's work has branches, and sums that may meet those of the next, so only its arithmetic can be shared. A group
first does what its `Plan` can move, and leaves the results in the team's memory. Its items then do the rest one by one,
so every write keeps its order.
"""

import sys
from collections.abc import Callable
from functools import partial

from pliant._trace.access.vectors import WIDTH
from pliant._trace.control import INDEPENDENT, nested, stop_if
from pliant._trace.memory import Memory
from pliant._trace.statements import VARIABLE_WRITES, Block, current_block, live_statements, new_trace, recorder
from pliant._trace.values import Scalar, Value, apply, convert, kind_of, pure, record
from pliant._trace.vector_plan import COPIES, Form, Plan


def vectorise(root: Block) -> set[Value]:
    """Follows `widen_addresses`. Returns the statements that are live afterwards."""
    live = live_statements(root)
    blocks = [statement.body for statement in root.walk() if statement in live and statement.body is not None]
    loops = [(block, s) for block in blocks for s in block.statements if s.detail is INDEPENDENT and s in live]
    for block, loop in loops:
        _tidy(loop, live)
        if (plan := Plan(loop)).pays:
            with new_trace(notes_lines=False) as replacement:
                _in_groups(loop, plan)
            at = next(index for index, statement in enumerate(block.statements) if statement is loop)
            block.statements[at : at + 1] = replacement.statements
    return live_statements(root) if loops else live


def _tidy(statement: Value, live: set[Value]) -> None:
    """Drops what is dead inside it; and `frozen`, which means nothing once adjoints are derived."""
    if statement.body is not None:
        kept: list[Value] = []
        for inner in (s for s in statement.body.statements if s in live):
            _tidy(inner, live)
            kept += inner.body.statements if inner.op == "frozen" else [inner]
        statement.body.statements = kept


def _in_groups(loop: Value, plan: Plan) -> None:
    assert loop.body is not None
    count = loop.args[1]
    with nested("loop", (0, (count + (WIDTH - 1)) >> (WIDTH.bit_length() - 1))) as index:
        first = index * WIDTH
        size = apply("min", count - first, WIDTH)
        places = _Group(loop, plan, first, size).results()

        def read(item: Value, value: Value) -> Value:
            array, start = places[value]
            return convert(record("load", (array, item, start), array.kind, Memory(array)), value.kind)

        with nested("loop", (0, size)) as item:
            _keep(loop.body.statements, plan.moved, {loop: first + item}, partial(read, item))


def _keep(
    statements: list[Value], moved: set[Value], known: dict[Value, Value], read: Callable[[Value], Value]
) -> None:
    """Puts the others in the block being traced. Each result is read where it is first needed, to spare registers."""
    block = current_block()
    for statement in (s for s in statements if s not in moved):
        for value in statement.args:
            if isinstance(value, Value) and value in moved and value not in known:
                known[value] = read(value)
        statement.args = tuple(known.get(a, a) if isinstance(a, Value) else a for a in statement.args)
        block.statements.append(statement)
        if statement.body is not None:
            inner, statement.body = statement.body.statements, Block(block)
            recorder.block = statement.body
            _keep(inner, moved, dict(known), read)
            recorder.block = block


class _Group:
    """Records the work of `size` items from `first` on, as calls of the functions of `access.vectors`."""

    def __init__(self, loop: Value, plan: Plan, first: Scalar, size: Scalar) -> None:
        self._plan, self._copies = plan, {loop: first}  # a vector, or what the first item has
        self._present = _call("int_lt", _call("lanes"), _call("int_spread", size))
        self._going: Value | None = None  # inside a `repeat`, a variable: the lanes that have not stopped
        for statement in plan.forms:
            if statement not in self._copies:
                self._record(statement)

    def results(self) -> dict[Value, tuple[Value, int]]:
        """Stores them. Returns the array of each, and its first place there."""
        places = {}
        for kind in ("real", "int"):
            alike = [value for value in self._plan.results if (value.kind == "real") == (kind == "real")]
            array = record("shared", (), kind, WIDTH * len(alike))
            for index, value in enumerate(alike):
                record("vector_store", (array, 0, WIDTH * index, self._copies[value]), detail=f"{kind}_store")
                places[value] = array, WIDTH * index
        return places

    def _record(self, statement: Value) -> None:
        if self._plan.forms[statement] is not Form.VECTOR:
            copy = record(statement.op, tuple(map(self._scalar, statement.args)), statement.kind, statement.detail)
        elif statement.body is not None:
            copy = self._repeat(statement, statement.body)
        elif statement.op == "load":
            buffer, address, offset = statement.args
            is_run = self._plan.form(address) is Form.RAMP
            name, index = ("load", self._scalar(address)) if is_run else ("gather", self._vector(address))
            copy = record("vector", (buffer, index, offset, self._present), "vector", f"{statement.kind}_{name}")
        else:
            copy = self._compute(statement, *map(self._vector, statement.args))
        self._copies[statement] = copy

    def _repeat(self, repeat: Value, body: Block) -> Value:
        self._going = going = record("variable", (), "vector")
        record("set", (going, self._present))
        with nested("repeat", tuple(map(self._scalar, repeat.args))) as copy:
            for statement in body.statements:
                self._record(statement)
        self._going = None
        return copy

    def _compute(self, statement: Value, *args: Value) -> Value:
        op, kind = statement.op, kind_of(statement.args[-1]) if args else statement.kind
        if op in ("variable", "get"):
            return record(op, args, "vector")
        if op in VARIABLE_WRITES:
            old = _get(args[0])
            new = args[1] if op == "set" else _arithmetic("add", kind, old, args[1])
            return record(
                "set", (args[0], new if self._going is None else _call("select", _get(self._going), new, old))
            )
        if op == "stop_if":
            assert self._going is not None
            record("set", (self._going, going := _call("bool_and", _get(self._going), _call("bool_not", args[0]))))
            stop_if(record("vector", (going,), "int", "any") == 0)
            return going
        if op == "cast" and "real" in (kind, statement.kind):
            return _call(f"to_{statement.kind}", *args)
        if op in (*COPIES, "cast"):  # a truth value is 0 or 1 already
            return args[0]
        return self._vector(0.0) if op == "tangent" else _arithmetic(op, kind, *args)

    def _scalar(self, x: Scalar) -> Scalar:
        return self._copies.get(x, x) if isinstance(x, Value) else x

    def _vector(self, x: Scalar) -> Value:
        form, copy = self._plan.form(x), self._scalar(x)
        if form is Form.VECTOR:
            return copy
        spread = _call("real_spread", copy) if kind_of(x) == "real" else _call("int_spread", convert(copy, "int"))
        return spread if form is Form.SAME else _call("int_add", spread, _call("lanes"))


def _arithmetic(op: str, kind: str, *args: Value) -> Value:
    if kind == "real" and op in ("add", "sub", "mul", "div"):
        return pure(op, args, "vector")
    return _call(op if op == "select" else f"{kind}_{op}", *args)


def _get(variable: Value) -> Value:
    return record("get", (variable,), "vector")


def _call(name: str, *args: Scalar) -> Value:
    return pure("vector", args, "vector", sys.intern(name))
