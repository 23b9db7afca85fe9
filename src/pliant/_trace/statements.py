"""What a trace is made of: statements in nested blocks, and the recorder that appends to them."""

from __future__ import annotations

import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType
from typing import Any, NoReturn

from pliant._trace.source import Line, TraceError, calling_line

MEMORY_WRITES = ("store", "add_to", "atomic_add", "fetch")
VARIABLE_WRITES = ("set", "increase")
EFFECTS = frozenset((*MEMORY_WRITES, "prefetch", "barrier", "reconverge", "vector_store", "call"))
LOOPS = ("loop", "repeat", "teams")


class Statement:
    """One operation.

    Attributes:
        kind: Of its result: "bool", "int", "long", "real", "vector" or "none".
        varies: Whether a gradient flows through it.
        body: The block inside a loop or a branch.
        line: Where it was written, in a trace that notes lines.
    """

    __slots__ = ("args", "body", "detail", "kind", "line", "op", "varies")

    def __init__(self, op: str, args: tuple[Any, ...], kind: str, detail: Any = None, varies: bool = False) -> None:
        self.op, self.args, self.kind, self.detail, self.varies = op, args, kind, detail, varies
        self.body: Block | None = None
        self.line: Line | None = None


class Block:
    """Statements in order. `differentiable` is false inside `frozen()`; `abandoned` means that Python left early."""

    def __init__(self, parent: Block | None, differentiable: bool = True) -> None:
        self.parent, self.abandoned = parent, False
        self.statements: list[Any] = []
        self.known: dict[tuple[Any, ...], Any] = {}
        self.differentiable: bool = differentiable and (parent is None or parent.differentiable)

    def walk(self) -> Iterator[Any]:
        """Every statement, at any depth, in the order written."""
        for statement in self.statements:
            yield statement
            if statement.body is not None:
                yield from statement.body.walk()


class Recorder(threading.local):
    """Attributes:
    block: The one being traced.
    notes_lines: Finding a line costs more than recording a statement, so a first trace goes without.
    copying: The statement that is being replayed or reversed, whose line new ones take.
    unmarked: Values on which `constant` or `tangent` did nothing, as they carried no gradient.
    """

    block: Block | None = None
    notes_lines = False
    root: FrameType | None = None
    copying: Statement | None = None
    unmarked: set[Statement]

    def line(self) -> Line | None:
        return self.copying.line if self.copying is not None else calling_line(self.root)


recorder = Recorder()


def refuse(message: str, culprit: Statement | None = None) -> NoReturn:
    """Blames a statement, or else the line that is being traced."""
    raise TraceError(message, recorder.line() if culprit is None else culprit.line)


def current_block() -> Block:
    if recorder.block is None:
        refuse("Symbolic values exist only while a kernel is being traced. Do not keep one for later.")
    return recorder.block


@contextmanager
def new_trace(notes_lines: bool) -> Iterator[Block]:
    outer = dict(vars(recorder))
    recorder.block, recorder.notes_lines, recorder.root = Block(None), notes_lines, sys._getframe(2)
    recorder.copying, recorder.unmarked = None, set()
    try:
        yield recorder.block
    finally:
        vars(recorder).clear()
        vars(recorder).update(outer)


@contextmanager
def new_block(differentiable: bool = True) -> Iterator[Block]:
    outer = current_block()
    recorder.block = block = Block(outer, differentiable)
    try:
        yield block
        if recorder.block is not block:
            refuse("A run-time loop is still open where the block around it ends. Nest loops, and do not zip them.")
    finally:
        if _is_open(block):  # a loop that an error abandoned may be closed much later
            recorder.block = outer


def _is_open(block: Block) -> bool:
    inner = recorder.block
    while inner is not None and inner is not block:
        inner = inner.parent
    return inner is block


def live_statements(root: Block) -> set[Any]:
    """The statements that some write to memory depends on."""
    owner: dict[Statement, Statement] = {}
    later: dict[Statement, list[Statement]] = {}  # a variable's writes, and a loop's exits
    pending: list[Statement] = []

    def scan(block: Block, nest: Statement | None, loop: Any) -> None:
        for statement in block.statements:
            if statement.op == "when" and statement.args[0] is False:
                continue
            if nest is not None:
                owner[statement] = nest
            if statement.op in EFFECTS:
                pending.append(statement)
            elif statement.op in VARIABLE_WRITES:
                later.setdefault(statement.args[0], []).append(statement)
            elif statement.op == "stop_if":
                later.setdefault(loop, []).append(statement)
            elif statement.body is not None:
                scan(statement.body, statement, statement if statement.op in LOOPS else loop)

    scan(root, None, None)
    live: set[Statement] = set()
    while pending:
        statement = pending.pop()
        if statement not in live:
            live.add(statement)
            pending += [a for a in statement.args if isinstance(a, Statement)]
            pending += later.get(statement, ())
            if statement in owner:
                pending.append(owner[statement])
    return live
