"""Finds what would make an adjoint wrong, in the code that `backward` is given."""

from collections.abc import Iterator
from dataclasses import dataclass

from pliant._trace.statements import LOOPS, MEMORY_WRITES, VARIABLE_WRITES, Block, Statement, refuse
from pliant._trace.values import Value, is_varying, split_constant


@dataclass(frozen=True, eq=False)
class _Placed:
    """A statement, and those that hold it, the outermost first."""

    statement: Value
    around: tuple[Value, ...]

    def is_inside(self, *ops: str) -> bool:
        return any(outer.op in ops for outer in self.around)


def overwritten_reads(block: Block) -> dict[Statement, Statement]:
    """Each load whose element may be written afterwards, with that write. Refuses what loses a gradient."""
    accesses: dict[Statement, list[_Placed]] = {}
    homes: dict[Statement, tuple[Value, ...]] = {}
    for placed in _placed(block, ()):
        statement = placed.statement
        homes[statement] = (*placed.around, statement)  # a loop is its own index
        _check_gradient_enters(placed)
        if statement.op in ("load", *MEMORY_WRITES) and statement.detail is not None:
            accesses.setdefault(statement.args[0], []).append(placed)
    stale: dict[Statement, Statement] = {}
    for placed_accesses in accesses.values():
        for at, write in enumerate(placed_accesses):
            for other_at, other in enumerate(placed_accesses) if write.statement.op != "load" else ():
                if _may_meet(write, other, homes):
                    looped = any(a is b and a.op in LOOPS for a, b in zip(write.around, other.around, strict=False))
                    if other_at >= at or looped:
                        _check_read_back(write, other.statement)
                    if other_at <= at or looped:
                        _check_frozen_store(write, other.statement)
                        if other.statement.op in ("load", "fetch") and not other.statement.detail.settled:
                            stale.setdefault(other.statement, write.statement)
    return stale


def _placed(block: Block, around: tuple[Value, ...]) -> Iterator[_Placed]:
    for statement in block.statements:
        yield _Placed(statement, around)
        if statement.body is not None:
            yield from _placed(statement.body, (*around, statement))


def _may_meet(a: _Placed, b: _Placed, homes: dict[Statement, tuple[Value, ...]]) -> bool:
    """False only if two accesses to one buffer are sure to be of different elements."""
    first, second = a.statement.detail.region, b.statement.detail.region
    if first != second and first is not None and second is not None:
        return False
    (base, step), (other_base, other_step) = (split_constant(placed.statement.args[1]) for placed in (a, b))
    if base is not other_base or step == other_step:
        return True
    return base is not None and any(outer.op in LOOPS for outer in homes.get(base, ()))  # it moves between rounds


def _check_gradient_enters(placed: _Placed) -> None:
    statement = placed.statement
    if statement.op in ("barrier", "reconverge", "shared"):
        refuse(f"A {statement.op!r} cannot be differentiated. Move it out of `backward`.", statement)
    if statement.op in VARIABLE_WRITES and statement.args[0].varies and not statement.varies:
        refuse(
            "A differentiable Variable is written inside `repeat` or `frozen`, which gradients do not enter. Use "
            "Python's `range`, which unrolls; or say that it has no gradient, with `differentiable=False`.",
            statement,
        )
    wants_gradient = statement.op in VARIABLE_WRITES and statement.args[0].detail
    if wants_gradient and is_varying(statement.args[1]) and not statement.varies:
        refuse("This Variable was made inside `frozen`, so it drops this gradient. Make it outside.", statement)
    has_gradient = statement.op in MEMORY_WRITES and statement.detail.adjoint is not None
    if has_gradient and not placed.is_inside("frozen") and (not statement.varies or statement.op == "fetch"):
        refuse(
            "Memory that has a gradient is written by `repeat` or `update`, which gradients do not enter. Use "
            "`loop` and `add`; or say that it has no gradient, with `frozen()`.",
            statement,
        )


def _check_read_back(placed: _Placed, later: Value) -> None:
    write = placed.statement
    hidden = write.kind == "real" and placed.is_inside("repeat") and not placed.is_inside("frozen")
    if later.op == "load" and (hidden or is_varying(write.args[3])) and write.detail.adjoint is None:
        refuse(
            f"This puts a value with a gradient in memory that has no adjoint, and {later.line} reads it back. "
            "Give the memory an adjoint, or use a Variable.",
            write,
        )


def _check_frozen_store(write: _Placed, earlier: Value) -> None:
    if (
        write.statement.op == "store"
        and write.is_inside("frozen")
        and earlier.varies
        and any(map(is_varying, earlier.args[3:]))
    ):
        refuse(
            f"This overwrites, inside `frozen`, what {earlier.line} wrote, whose gradient would stay. "
            "Store it outside `frozen`.",
            write.statement,
        )
