"""Reads the failure flags that kernels set, seldom enough that the device is not kept waiting."""

import warnings

import torch

from pliant._errors import SimulationError
from pliant.engine.entities.batch import Batch
from pliant.engine.entities.soft_bodies import Emitter
from pliant.engine.tensors.columns import Columns
from pliant.solvers.model.records import Failure

_CAUSES = {
    Failure.NOT_FINITE: "a value is NaN or infinite. Check what was written to it",
    Failure.ESCAPED: "a particle is outside the domain. Check the positions that were set, or widen the domain",
    Failure.INVERTED: "material was turned inside out. Use a stiffer material, gentler motion or more substeps",
    Failure.TOO_FAST: "material moved over two cells in a substep. Use more substeps, or `substeps: auto`",
    Failure.OVERFLOW: "material was packed over 30 times as densely as at rest. Use a stiffer material",
    Failure.TOO_STIFF: "a material's parameters are invalid, or too stiff for the substeps. Check them, or use more",
    Failure.TOO_MANY_CONTACTS: "too many pairs of rigid shapes touch at once. Raise the scene's `max_contacts`",
    Failure.TOO_MUCH_SPRAY: "liquid is spread over too many cells for its volume. Take stray drops away with a sink",
    Failure.TANGLED: "cloth has too many contacts. Check the positions that were set, and its thickness",
    Failure.COLLAPSED: "both ends of a cable's segment are in one place. Check the positions that were set",
    Failure.NOT_SOLVED: "the solve for a liquid's stresses did not converge. Use a lower viscosity or a shorter `dt`",
    Failure.RUNAWAY: "something crosses the whole domain in a step. Check speeds and gains, or use a shorter `dt`",
    Failure.NOZZLE_OUTSIDE: "a nozzle runs outside the domain. Turn it off there, or widen the domain",
    Failure.BAD_SETTING: "a setter was given a value out of its range. Give it as a list to learn which",
}


class FailureWatch:
    """Raises for a failed environment, and warns once of each full emitter. It looks once in `interval` substeps."""

    def __init__(self, batch: Batch, emitters: list[Emitter], interval: int) -> None:
        self._batch, self._unwarned, self._interval = batch, emitters, interval
        self._layout = layout = batch.packing.state
        self._flags = Columns.at([int(layout.indices("failure")), *layout.indices("starved")]).index
        self._copied: tuple[torch.Tensor, torch.cuda.Event] | None = None
        self._unchecked = self.looks = 0

    def after_step(self, substeps: int) -> None:
        """On a GPU, reads the flags as they were at the last look, so that the device always has a step queued."""
        self._unchecked += substeps
        if self._unchecked < self._interval:
            return
        self._unchecked, self.looks = 0, self.looks + 1
        flags = self._batch.state.detach()[:, self._flags]
        if not flags.is_cuda:
            return self._judge(flags)
        copied = flags.to("cpu", non_blocking=True), torch.cuda.current_stream(flags.device).record_event()
        self.catch_up()
        self._copied = copied

    def catch_up(self) -> None:
        """Waits for the flags of the last look."""
        if self._copied:
            (flags, arrival), self._copied = self._copied, None
            arrival.synchronize()
            self._judge(flags)

    def check(self) -> None:
        """Waits for the device."""
        state = self._batch.state.detach()
        causes = self._layout.view(state, "failure").cpu()
        for emitter in [emitter for emitter in self._unwarned if emitter.full.any()]:
            self._unwarned.remove(emitter)
            warnings.warn(f"The emitter {emitter.name!r} is full. Raise its capacity, or add a sink.", stacklevel=5)
        if causes.any():
            first, *others = causes.nonzero()[:, 0].tolist()
            time = float(self._layout.view(state, "steps")[first]) * self._batch.model.world.dt
            more = f" (and {len(others)} more: see sim.failed)" if others else ""
            cause = _CAUSES[Failure(int(causes[first]))]
            raise SimulationError(f"Failure in environment {first}{more} by t = {time:.4g} s: {cause}.")

    def _judge(self, flags: torch.Tensor) -> None:
        if flags.numpy()[:, : None if self._unwarned else 1].any():
            self.check()
