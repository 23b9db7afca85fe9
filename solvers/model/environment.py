"""One environment's memory as traced code sees it, and the phases that work on it."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any

from pliant._trace import Memory, Scalar, Variable, frozen, when
from pliant._trace.maths import every, is_finite
from pliant.solvers.model.features import PARTICLE, Features
from pliant.solvers.model.layout import BoundConstants
from pliant.solvers.model.records import TILE, Failure


class State:
    """The tables of `Features.state`, and the particles."""

    def __init__(self, features: Features, memory: Memory) -> None:
        self._tables = features.state.bind(memory)
        self._particles = memory.at(features.particles_start)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._tables, name)

    def particle(self, slot: Scalar) -> SimpleNamespace:
        tile, lane = slot >> (TILE.bit_length() - 1), slot & (TILE - 1)
        return PARTICLE.bind(self._particles.at(tile * (TILE * PARTICLE.size) + lane), TILE)


@dataclass
class Env:
    """What a phase may read and write.

    Attributes:
        before, after: The state as the stage began, and as it ends. Going forward they are the same memory, so read
            an entry of `before` only until it is written. Within a stage, write everything else once.
        grid: An `mpm.grid.Grid`, in scenes with soft material.
        differentiating: Whether this is part of an adjoint kernel.
        order: Maps a place in a body to a particle's slot, if the schedule sorts them.
    """

    features: Features
    constants: BoundConstants
    before: State
    after: State
    settings: SimpleNamespace
    scratch: SimpleNamespace
    plan: SimpleNamespace
    output: Memory
    differentiating: bool
    order: Memory | None
    grid: Any = None

    @property
    def world(self) -> Any:
        return self.constants.record("world", 0)

    def link(self, index: Scalar) -> Any:
        return self.constants.record("links", index)

    def dof(self, index: Scalar) -> Any:
        return self.constants.record("dofs", index)

    def shape(self, index: Scalar) -> Any:
        return self.constants.record("shapes", index)

    def body(self, index: Scalar) -> Any:
        return self.constants.record("bodies", index)

    def substep(self) -> Scalar:
        """The substep's length [s]."""
        return self.world.dt / self.plan.substeps[()]

    def fail_if(self, condition: Scalar, cause: Failure) -> None:
        """Flags the environment, keeping an earlier cause. It freezes at the end of the step."""
        with frozen(), when(condition), when(self.after.failure[()] == 0):
            self.after.failure[()] = float(cause)

    def finite(self, values: Iterable[Scalar]) -> Scalar:
        return every(is_finite(x, self.features.double) for x in values)


@dataclass(frozen=True)
class Phase:
    """Work on items that do not depend on each other. All of it ends before the next phase begins.

    Attributes:
        run: Takes the `Env` and an item's index.
        items: How many; a function of the `Env` if that is known only at run time.
        many: Whether one environment's items can keep the whole device busy.
        differentiable: False for bookkeeping, which the adjoint repeats but does not reverse.
        waits: False if it needs nothing from the phase before, so that both may run at once.
    """

    run: Callable[..., None]
    items: int | Callable[[Env], Scalar] = 1
    many: bool = False
    differentiable: bool = True
    waits: bool = True

    def count(self, env: Env) -> Scalar:
        return self.items(env) if callable(self.items) else self.items


def switch(selector: Scalar, cases: Mapping[Any, Callable[[], Any]], present: Iterable[Any], like: Any) -> Any:
    """The result of the case that `selector` picks. Only cases in `present` are compiled; others give `like`."""
    keys = sorted(present)
    if len(keys) == 1:
        return cases[keys[0]]() if keys[0] in cases else like
    result = Variable(like)
    for key in keys:
        if key in cases:
            with when(selector == int(key)):
                result.set(cases[key]())
    return result.get()
