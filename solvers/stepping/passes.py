"""Turns a stage into the passes that threads make: forward, or back through its adjoint."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

from pliant._trace import backward, frozen
from pliant.solvers.model.phases import Loop, ParticlePhase, Phase, Reduction, Solve, Stage, WarpPhase


@dataclass(frozen=True)
class Pass:
    phase: Phase | WarpPhase | ParticlePhase | Reduction | Loop
    reverse: bool = False

    @property
    def is_large(self) -> bool:
        """Whether one environment's share of it can keep the whole device busy."""
        return isinstance(self.phase, ParticlePhase) or (isinstance(self.phase, Phase) and self.phase.many)

    @property
    def is_wide_loop(self) -> bool:
        """Whether it is a loop of large passes, whose end the host can see."""
        if not (isinstance(self.phase, Loop) and self.phase.flag):
            return False
        return any(step.is_large or step.is_wide_loop for step in forward(self.phase.phases))

    def trace(self, work: Callable[[], None]) -> None:
        """Records the work on one item, or the adjoint of that."""
        if self.reverse:
            backward(work)
        elif _has_gradient(self.phase):
            work()
        else:
            with frozen():
                work()


def forward(stage: Stage) -> Iterator[Pass]:
    for phase in stage:
        yield from without_gradient(phase.search) if isinstance(phase, Solve) else [Pass(phase)]


def without_gradient(stage: Stage) -> Iterator[Pass]:
    for step in forward(stage):
        phase = step.phase
        yield Pass(replace(phase, differentiable=False)) if isinstance(phase, Phase | ParticlePhase) else step


def reverse(stage: Stage) -> Iterator[Pass]:
    for phase in reversed(stage):
        if isinstance(phase, Solve):
            yield from without_gradient(phase.adjoint)
            yield from reverse(phase.relation)
        elif isinstance(phase, Loop | Reduction | WarpPhase):
            raise TypeError(f"A {type(phase).__name__} has no adjoint of its own. Put it in a Solve.")
        elif phase.differentiable:
            yield Pass(phase, reverse=True)


def _has_gradient(phase: object) -> bool:
    return isinstance(phase, Phase | ParticlePhase) and phase.differentiable
