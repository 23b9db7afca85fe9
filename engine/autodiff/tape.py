"""Makes steps and readouts part of torch's autograd, in memory that grows as the root of a rollout's length."""

from dataclasses import dataclass
from typing import Any

import torch

from pliant._errors import InputError
from pliant.engine.autodiff.finite import GradientWatch, contain
from pliant.solvers.runtime.autograd import first_order
from pliant.solvers.stepping.stepper import Stepper

# A GPU keeps this many states in any case, within this share of the budget. A short rollout then recomputes no step.
_MOST_SPARE, _SPARE_SHARE = 160, 1 / 32


@dataclass
class _Record:
    """How a step began. Only some keep the whole state; the others keep what comes before the particles."""

    settings: torch.Tensor
    state: torch.Tensor
    essential: bool  # the particles are not what the step before left, so they cannot be recomputed
    is_whole: bool = True

    def keep_only(self, columns: int) -> None:
        self.state, self.is_whole = self.state[:, :columns].clone(), False


class Tape:
    """One rollout. It lives as long as a tensor whose gradient needs it, so a late `backward` is still right."""

    def __init__(self, stepper: Stepper, budget: float) -> None:
        self.stepper, self._budget = stepper, budget
        self._spare = budget * _SPARE_SHARE * stepper.schedule.on_gpu
        self._records: list[_Record] = []
        self._stride = 1
        self._kept = self._essential = 0
        self._recomputed: dict[int, torch.Tensor] = {}
        self._substeps: dict[int, int] = {}  # by step: the most that an environment took
        self._unread_substeps: dict[int, torch.Tensor] = {}
        self._watch = GradientWatch()
        self.peak_bytes = 0

    def step(self, state: torch.Tensor, settings: torch.Tensor, edited: bool, substeps: int) -> torch.Tensor:
        """The next state. `edited` says that the particles of `state` are not those that the last step returned."""
        index, essential = len(self._records), edited or not self._records
        keep = essential or index % self._stride == 0
        head = self.stepper.packing.particles_start
        head_bytes = state.nbytes // state.shape[1] * head
        working = self._stride + substeps + 6  # a recomputed stretch, a step's frames, and adjoints
        needed = (self._kept + keep + working) * state.nbytes + (index + 1) * (head_bytes + settings.nbytes)
        if needed > self._budget:
            raise InputError(
                f"Step {index + 1} of this rollout needs {needed / 2**20:,.1f} MiB for its gradient, past "
                f"the budget of {self._budget / 2**20:,.1f} MiB. Raise build(tape_budget=...), call sim.detach(), "
                "or use fewer environments."
            )
        self.peak_bytes = max(self.peak_bytes, needed)
        self._records.append(_Record(settings.detach(), state.detach(), essential))
        if not keep:
            self._records[index].keep_only(head)
        self._kept, self._essential = self._kept + keep, self._essential + essential
        if self._kept - self._essential > max(1.5 * self._stride, min(self._spare / state.nbytes, _MOST_SPARE)):
            self._thin()
        result: torch.Tensor = _Step.apply(state, settings, self, index)  # type: ignore[no-untyped-call]
        if self.stepper.packing.features.automatic_substeps:
            self._unread_substeps[index] = self.stepper.planned("substeps").max()
        return result

    def backward(self, index: int, gradient: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        state, settings = self._state_at(index), self._records[index].settings
        state_adjoint = gradient.clone(memory_format=torch.contiguous_format)
        settings_adjoint = self.stepper.step_backward(state, settings, state_adjoint, self._substeps_of(index))
        guilty = contain(gradient, {"state": state_adjoint, "settings": settings_adjoint}, self.stepper.adjoint_buffers)
        self._watch.note(guilty, self.stepper.packing.state.view(state, "steps"))
        if index == 0:  # before the gradients of parameters are stored
            self._watch.catch_up()
        return state_adjoint, settings_adjoint

    def _substeps_of(self, index: int) -> int:
        """All are read at once, so that the host waits for the device only once."""
        if unread := self._unread_substeps:
            self._substeps.update(zip(unread, torch.stack([*unread.values()]).tolist(), strict=True))
            unread.clear()
        return self.stepper.packing.model.world.substeps or self._substeps[index]

    def _thin(self) -> None:
        self._stride *= 2
        for index, record in enumerate(self._records):
            if record.is_whole and not record.essential and index % self._stride:
                record.keep_only(self.stepper.packing.particles_start)
                self._kept -= 1

    def _state_at(self, index: int) -> torch.Tensor:
        if self._records[index].is_whole:
            return self._records[index].state
        if index not in self._recomputed:
            self._recomputed.clear()
            self.stepper.forget_order()
            first = next(k for k in range(index, -1, -1) if self._records[k].is_whole)
            state = self._state_at(first)
            for k in range(first, index):
                state = state.clone()
                self.stepper.step(state, self._records[k].settings)
                head = self._records[k + 1].state
                state[:, : head.shape[1]] = head
                self._recomputed[k + 1] = state
        return self._recomputed.pop(index)


@first_order("A rollout")
class _Step(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, state: torch.Tensor, settings: torch.Tensor, tape: Tape, index: int) -> torch.Tensor:
        ctx.tape, ctx.index = tape, index
        result = state.clone()
        tape.stepper.step(result, settings)
        return result

    @staticmethod
    def backward(ctx: Any, gradient: torch.Tensor) -> tuple[Any, ...]:
        return (*ctx.tape.backward(ctx.index, gradient), None, None)


@first_order("A reading of a simulation")
class Readout(torch.autograd.Function):
    """`Stepper.read`, with its gradient. A rigid readout keeps no particles alive."""

    @staticmethod
    def forward(ctx: Any, state: torch.Tensor, settings: torch.Tensor, stepper: Stepper, name: str) -> torch.Tensor:
        kept = state.detach() if name == "stress" else state[:, : stepper.packing.particles_start].clone()
        ctx.kept, ctx.settings, ctx.stepper, ctx.name, ctx.shape = kept, settings.detach(), stepper, name, state.shape
        return stepper.read(name, state, settings)

    @staticmethod
    def backward(ctx: Any, gradient: torch.Tensor) -> tuple[Any, ...]:
        state = torch.nn.functional.pad(ctx.kept, (0, ctx.shape[1] - ctx.kept.shape[1]))
        adjoints = ctx.stepper.read_backward(ctx.name, state, ctx.settings, gradient)
        unused = (gradient == 0).all(1, keepdim=True)  # such as a failed environment, whose adjoints are NaN
        return (*(adjoint.masked_fill_(unused, 0) for adjoint in adjoints), None, None)
