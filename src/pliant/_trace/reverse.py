"""Reverse-mode differentiation of a trace, through branches, loops and memory.

Nothing is taped: each block is recomputed from memory and then reversed. So memory must still hold what the forward
code read, and a `Variable` what an inner block read. Where either may not, the read is recomputed as a "refused"
statement, which the verifier turns into an error if the adjoint needs it.
"""

from collections.abc import Callable
from typing import Any

from pliant._trace.control import Variable, nested
from pliant._trace.hazards import overwritten_reads
from pliant._trace.rules import gradients_of_arguments
from pliant._trace.statements import (
    MEMORY_WRITES,
    VARIABLE_WRITES,
    Block,
    Statement,
    current_block,
    new_block,
    recorder,
    refuse,
)
from pliant._trace.values import Scalar, Value, is_varying, pure, record
from pliant._trace.verifier import check_scopes

_WRITES = (*MEMORY_WRITES, *VARIABLE_WRITES)
_Map = dict[Value, Any]


def backward(code: Callable[[], object]) -> None:
    """Records the adjoint of `code`, without its effects. Memory must be as `code` left it.

    It takes gradients from the adjoints of the memory that `code` writes, zeroing those that are plainly stored,
    and adds to the adjoints of the memory that it reads.
    """
    if not current_block().differentiable:
        refuse("`backward` is inside `frozen` or `repeat`, where nothing has a gradient. Move it out.")
    with new_block() as block:
        code()
    inside = set(block.walk())
    check_scopes(block, {a for s in inside for a in s.args if isinstance(a, Value) and a not in inside})
    try:
        for value in _Reversal(block).reverse(block, {}, {}, _variables_written(block)):
            refuse("This has a gradient, which is lost because it was made before `backward`. Make it inside.", value)
    finally:
        recorder.copying = None


class _Reversal:
    def __init__(self, block: Block) -> None:
        self._overwritten = overwritten_reads(block)

    def reverse(self, block: Block, copies: _Map, sums: dict[Value, Variable], changed: _Map) -> _Map:
        """Returns the gradients of the outer values that the block used.

        Args:
            copies: The recomputed twin of each outer value.
            sums: The gradient of each outer variable.
            changed: Outer variables that no longer hold what the block saw, each with a write that changed it.
        """
        copies, own = dict(copies), dict.fromkeys(s for s in block.statements if s.op == "variable")
        changed = {variable: write for variable, write in changed.items() if variable not in own}
        self._replay(block, copies, set(), changed)
        sums = sums | {variable: Variable(0.0, False) for variable in own if variable.varies}
        gradients: _Map = {}

        def credit(value: Scalar, gradient: Scalar) -> None:
            if is_varying(value):
                gradients[value] = gradients.get(value, 0.0) + gradient

        for statement in reversed(block.statements):
            op, recorder.copying = statement.op, statement
            if op in VARIABLE_WRITES:
                changed[statement.args[0]] = statement
            if statement.body is not None:
                changed |= _variables_written(statement.body)
                for value, gradient in self._reverse_nested(statement, copies, sums, changed):
                    credit(value, gradient)
            elif not statement.varies:
                continue
            elif op in MEMORY_WRITES:
                adjoint, place = _adjoint_of(statement, copies)
                credit(statement.args[3], adjoint[place])
                if op == "store":
                    adjoint[place] = 0.0
            elif op in VARIABLE_WRITES:
                credit(statement.args[1], _sum_of(statement, sums).get())
                if op == "set":
                    sums[statement.args[0]].set(0.0)
            elif statement in gradients:
                gradient = gradients.pop(statement)
                if op == "load":
                    adjoint, place = _adjoint_of(statement, copies)
                    adjoint.add(place, gradient)
                elif op == "get":
                    _sum_of(statement, sums).add(gradient)
                else:
                    args = _mapped(statement.args, copies)
                    parts = gradients_of_arguments(statement, gradient, copies[statement], *args)
                    for arg, part in zip(statement.args, parts, strict=True):
                        credit(arg, part)
        return gradients

    def _reverse_nested(
        self, statement: Value, copies: _Map, sums: dict[Value, Variable], changed: _Map
    ) -> list[tuple[Value, Scalar]]:
        assert statement.body is not None
        inside = dict.fromkeys(statement.body.walk())
        if not any(s.varies and s.op in _WRITES for s in inside):
            return []
        used = (a for s in inside if s.varies for a in s.args if is_varying(a) and a.op != "variable")
        totals = {value: Variable(0.0, False) for value in dict.fromkeys(used) if value not in inside}
        args = _mapped(statement.args, copies)
        with nested(statement.op, args, statement.detail) as index:
            last_first = {statement: args[0] + args[1] - 1 - index} if statement.op == "loop" else {}
            for value, gradient in self.reverse(statement.body, copies | last_first, sums, changed).items():
                totals[value].add(gradient)
        return [(value, total.get()) for value, total in totals.items()]

    def _replay(self, block: Block, copies: _Map, own: set[Value], changed: _Map) -> None:
        """Recomputes a block's values. It writes nothing that outlives the block: only its `own` variables."""
        for statement in block.statements:
            op, args, recorder.copying = statement.op, _mapped(statement.args, copies), statement
            if statement.body is not None:
                with nested(op, args, statement.detail) as copies[statement]:
                    self._replay(statement.body, copies, own, changed)
            elif statement in self._overwritten:
                copies[statement] = _refused(statement, _OVERWRITTEN, self._overwritten[statement])
            elif op == "get" and statement.args[0] not in own and statement.args[0] in changed:
                copies[statement] = _refused(statement, _CARRIED, changed[statement.args[0]])
            elif op in (*MEMORY_WRITES, "prefetch") or (op in VARIABLE_WRITES and statement.args[0] not in own):
                continue
            elif op in ("load", "variable", "get", "stop_if", "varying", *VARIABLE_WRITES):
                copies[statement] = record(op, args, statement.kind, statement.detail)
                if op == "variable":
                    own.add(statement)
            else:
                copies[statement] = pure(op, args, statement.kind, statement.detail)


_OVERWRITTEN = (
    "The gradient needs what this reads from memory, but {} may overwrite it afterwards. "
    "Write the result to another place."
)
_CARRIED = (
    "The gradient needs what this Variable holds inside a `loop` or `when`, but {} changes it, and earlier values are "
    "not kept. Unroll with Python's `range`, work it out from the loop's index, or get it before the block."
)


def _refused(read: Value, message: str, write: Statement) -> Value:
    return record("refused", (), read.kind, message.format(write.line))


def _variables_written(block: Block) -> _Map:
    return {s.args[0]: s for s in block.walk() if s.op in VARIABLE_WRITES}


def _mapped(args: tuple[Any, ...], copies: _Map) -> tuple[Any, ...]:
    return tuple([copies.get(a, a) if isinstance(a, Value) else a for a in args])


def _adjoint_of(access: Value, copies: _Map) -> tuple[Any, Scalar]:
    return access.detail.adjoint.but(offset=0), _mapped(access.args[2:3], copies)[0]


def _sum_of(access: Value, sums: dict[Value, Variable]) -> Variable:
    if access.args[0] not in sums:
        refuse("This Variable was made before `backward`, so its gradient would be lost. Make it inside.", access)
    return sums[access.args[0]]
