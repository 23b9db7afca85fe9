"""Refuses a trace that a kernel would run wrongly. `hazards` adds what only an adjoint can get wrong."""

from collections.abc import Iterable

from pliant._trace.statements import EFFECTS, LOOPS, MEMORY_WRITES, Block, Statement, refuse
from pliant._trace.values import Value

_NEED_A_THREAD = EFFECTS | {"load", "variable", "shared", "when", "frozen", "loop", "repeat"}


def verify(root: Block, live: set[Value], arguments: Iterable[Value]) -> None:
    check_scopes(root, set(arguments))
    for statement in root.statements:
        if statement in live and statement.op in _NEED_A_THREAD:
            refuse(f"A kernel's {statement.op!r} must lie inside a `teams` or `parallel` loop.", statement)
    constants: set[Statement] = set()
    writes: dict[Statement, Statement] = {}
    for statement in root.walk():
        if statement in live:
            if statement.op == "refused":
                refuse(statement.detail, statement)
            elif statement.op == "load" and (statement.detail is None or statement.detail.constant):
                constants.add(statement.args[0])
            elif statement.op in MEMORY_WRITES:
                writes.setdefault(statement.args[0], statement)
    for buffer, write in writes.items():
        if buffer in constants:
            refuse("This writes memory that the kernel reads as constant. Read it without `constant`.", write)


def check_scopes(block: Block, visible: set[Statement], around: tuple[str, ...] = ()) -> None:
    """Each value is used only inside the loop or branch that made it. `around` names those that hold `block`."""
    for statement in block.statements:
        for argument in statement.args:
            if isinstance(argument, Statement) and argument not in visible:
                origin = argument.line or "another kernel"
                refuse(
                    f"This uses a value outside the `loop` or `when` that made it, at {origin}. "
                    "Make a Variable before that block, set it inside, and get it here.",
                    statement,
                )
        visible.add(statement)
        if statement.op == "stop_if" and [op for op in around if op in LOOPS][-1:] != ["repeat"]:
            refuse("`stop_if` leaves the innermost loop, which must be a `repeat`.", statement)
        if statement.op == "teams" and around:
            refuse("A `teams` or `parallel` loop must be outermost. Use `loop` here.", statement)
        if statement.body is not None:
            if statement.body.abandoned:
                refuse(
                    "Python's `break` and `return` cannot end a run-time loop. Use `repeat` and `stop_if`.", statement
                )
            check_scopes(statement.body, visible, (*around, statement.op))
            if statement.op != "frozen":  # which always runs, once
                visible.difference_update(_own_values(statement.body))
                visible.remove(statement)


def _own_values(block: Block) -> Iterable[Statement]:
    yield from block.statements
    for statement in block.statements:
        if statement.op == "frozen":
            yield from _own_values(statement.body)
