"""Run-time control flow. Python's own `if` and `for` run while tracing, so they specialise and unroll."""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from typing import Any

import numpy as np

from pliant._trace.statements import new_block, refuse
from pliant._trace.values import Scalar, Value, apply, convert, kind_of, record, widened

INDEPENDENT = "independent"  # the detail of such a loop


@contextmanager
def nested(op: str, args: tuple[Any, ...] = (), detail: Any = None) -> Iterator[Value]:
    """Records a statement with a body. A loop's statement is also its index."""
    statement = record(op, args, "int", detail)
    with new_block(differentiable=op not in ("frozen", "repeat")) as statement.body:
        try:
            yield statement
        except GeneratorExit:
            statement.body.abandoned = True
            raise


@contextmanager
def when(condition: Scalar) -> Iterator[None]:
    """Runs the block only if `condition` holds. Results leave it through memory or a `Variable`."""
    condition = convert(condition, "bool")
    with nullcontext() if condition is True else nested("when", (condition,)):
        yield


@contextmanager
def frozen() -> Iterator[None]:
    """A block that gradients do not enter: searches, bookkeeping and iterations."""
    with nested("frozen"):
        yield


def loop(start: Scalar, stop: Scalar = None, step: Scalar = 1) -> Iterator[Scalar]:
    """`for i in loop(...)` is a serial run-time `range`, with a positive step."""
    if stop is None:
        start, stop = 0, start
    start, stop, step = (widened(x, "int", "a loop's bound") for x in (start, stop, step))
    if isinstance(step, int) and step < 1:
        refuse(f"A loop's step must be above 0, but is {step}. Count up, and subtract the index from the end.")
    if isinstance(step, int) and step == 1:
        with nested("loop", (start, stop)) as index:
            yield index
    else:
        with nested("loop", (0, apply("max", stop - start + (step - 1), 0) // step)) as index:
            yield start + index * step


def independent(count: Scalar) -> Iterator[Scalar]:
    """A serial loop over items that could as well be a GPU's lanes, so that a CPU may `vectorise` it.

    No item may read what another writes, except through `Memory.update` or a `Variable`. They do not nest.
    """
    with nested("loop", (0, widened(count, "int", "a loop's bound")), INDEPENDENT) as index:
        yield index


def repeat(limit: Scalar) -> Iterator[Scalar]:
    """A loop of at most `limit` rounds, which `stop_if` may end early. Gradients do not enter it."""
    with nested("repeat", (0, widened(limit, "int", "a loop's bound"))) as index:
        yield index


def stop_if(condition: Scalar) -> None:
    """Leaves the innermost loop, which must be a `repeat`."""
    record("stop_if", (convert(condition, "bool"),))


def teams(count: int, lanes: int = 1, together: int = 1) -> Iterator[tuple[Scalar, Scalar]]:
    """A top-level parallel loop that yields (team, lane). A team is a GPU thread block, or a CPU task of one lane.

    The bounds are constants, because a run-time bound costs a second launch. Teams of one warp may be several
    `together` in a block, and then take no `barrier`. Team t is number t // (count / together) in its block.
    """
    with nested("teams", (0, count * lanes), lanes * together) as index:
        team = index // lanes
        team = team % together * (count // together) + team // together  # so that a few teams still use every block
        # A value shared by a shuffle is known to be the same across the warp, and so is all that follows from it.
        yield of_lane(team, 0) if lanes > 1 else index, index % lanes


def parallel(count: Scalar, team_count: int, lanes: int = 1) -> Iterator[Scalar]:
    """A top-level parallel loop over `count` items, shared out among teams. `count` may be a function that gives it."""
    for team, lane in teams(team_count, lanes):
        total = count() if callable(count) else count
        if lanes > 1:
            yield from loop(team * lanes + lane, total, team_count * lanes)
        else:  # a CPU thread wants neighbouring items
            share = (total + (team_count - 1)) // team_count
            for index in loop(team * share, team * share + share):
                with when(index < total):
                    yield index


def barrier() -> Scalar:
    """Waits for every lane of a GPU team. Returns a zero that the compiler cannot see through.

    Add it to the lane. Given the same test of the lane on both sides of a barrier, LLVM copies the barrier into each
    branch, and the GPU hangs.
    """
    return record("barrier", (), "int")


def reconverge() -> None:
    """Waits for every lane of a GPU warp. Lanes that part in a loop with an atomic would go on one group at a time."""
    record("reconverge", ())


def of_lane(x: Scalar, lane: Scalar) -> Scalar:
    """The integer that another lane of this GPU warp has, counted within the warp. Every lane of it must come here."""
    return record("of_lane", (widened(x, "int", "what lanes exchange"), lane), "int")


def rank_in_warp(key: Scalar) -> Scalar:
    """How many earlier lanes of a GPU's warp are here too, with the same `key` modulo 8. No result may depend on it."""
    return record("rank", (widened(key, "int", "a key"),), "int")


class Variable:
    """A mutable scalar or array of scalars. Each keeps the kind that it starts with, so start reals from 0.0.

    Gradients pass through it. They are refused where they would need a value that it held in an earlier round of a
    loop, or would have to enter `frozen` or `repeat`.
    """

    def __init__(self, initial: Any, differentiable: bool = True) -> None:
        self._shape = np.shape(initial)
        self._cells = []
        for x in np.asarray(initial, dtype=object).flat:
            wants_gradient = differentiable and kind_of(x) == "real"
            self._cells.append(record("variable", (), kind_of(x), wants_gradient, varies=wants_gradient))
        self.set(initial)

    def get(self) -> Any:
        values = [record("get", (cell,), cell.kind, varies=cell.varies) for cell in self._cells]
        return np.array(values, dtype=object).reshape(self._shape) if self._shape else values[0]

    def set(self, value: Any) -> None:
        self._write("set", value)

    def add(self, value: Any) -> None:
        self._write("increase", value)

    def _write(self, op: str, value: Any) -> None:
        values = np.broadcast_to(np.asarray(value, dtype=object), self._shape)
        for cell, x in zip(self._cells, values.flat, strict=True):
            if op == "increase" and cell.kind == "bool":
                refuse("A Variable of truth values cannot be added to. Start it from 0, or set it with |.")
            if op == "set" or isinstance(x, Value) or x != 0:
                record(op, (cell, widened(x, cell.kind, "this Variable")), varies=cell.varies)
