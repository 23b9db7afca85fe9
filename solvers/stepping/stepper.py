"""Runs steps and readouts on a batch. States are tensors of shape (E, state size), settings likewise."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import cache, partial
from typing import Any

import torch

from pliant._errors import InputError
from pliant._trace.memory import MAX_ELEMENTS
from pliant.solvers.model.features import Features
from pliant.solvers.model.packing import Packing
from pliant.solvers.model.records import MAX_SUBSTEPS
from pliant.solvers.particles.ordering import Sorter
from pliant.solvers.runtime.device import runtime
from pliant.solvers.stepping import schedule, workspace
from pliant.solvers.stepping.binding import Program
from pliant.solvers.stepping.fast_scratch import with_fast_cloth, with_fast_scratch
from pliant.solvers.stepping.kernels import kernel
from pliant.solvers.stepping.launches import Launches


class Stepper:
    def __init__(self, packing: Packing, n_envs: int, schedule_name: str, requires_grad: bool) -> None:
        self.packing, self.n_envs = packing, n_envs
        self._schedule_name, self._requires_grad = schedule_name, requires_grad
        self.tensors: dict[str, torch.Tensor]
        self.all_tensors: dict[str, torch.Tensor]
        self._prepare()

    def enable(self, actuated: bool = False, pushed: bool = False, thin: bool = False) -> None:
        """From now on steps include actuators, external forces or thin walls, for which they compile anew.

        Nothing changes while they are not in use, so a tape may replay its earlier steps.
        """
        old = self.packing.features
        wanted = (
            (actuated and old.movable) or old.actuated,
            (pushed and old.movable) or old.pushed,
            thin or old.thin_walls,
        )
        if wanted == (old.actuated, old.pushed, old.thin_walls):
            return
        if (new := replace(Features.of(self.packing.model, old.double, *wanted), sparse=old.sparse)) != old:
            self._lay_out(new)

    def _lay_out(self, features: Features, is_checked: bool = True) -> None:
        substeps = self.planned("substeps")
        self.packing.lay_out(self.packing.model, features)
        self.tensors, self.all_tensors = {}, {}  # frees the grid before another is made
        self._prepare(is_checked)
        self.planned("substeps").copy_(substeps)

    def _prepare(self, is_checked: bool = True) -> None:
        packing, n_envs, requires_grad = self.packing, self.n_envs, self._requires_grad
        dtype, features = runtime().dtype, packing.features
        self.schedule = schedule.choose(self._schedule_name, packing, n_envs)
        if self.schedule.on_gpu and not self.schedule.chunked:
            self.schedule = with_fast_scratch(self.schedule, packing)
        if self.schedule.on_gpu:
            self.schedule = with_fast_cloth(self.schedule, packing)
        reverse = schedule.for_gradients(features)
        reverse = replace(reverse, wide_loops=reverse.chunked and self.schedule.wide_loops)
        forward, adjoint = Program(features, self.schedule), Program(features, reverse)
        needs = workspace.sizes(forward, packing, n_envs)
        adjoint_needs = workspace.sizes(adjoint, packing, n_envs) if requires_grad else {}
        states = {"state": (n_envs * packing.state_size, dtype)}
        if is_checked:
            workspace.check_fits(needs | states | {f"gradient_{name}": need for name, need in adjoint_needs.items()})

        self.tensors = workspace.allocate(needs) | workspace.constants(forward, packing)
        self.all_tensors = self.tensors | workspace.allocate(adjoint_needs)
        self._planned = planned = cache(partial(packing.plan.view, self.tensors["plan"].view(n_envs, -1)))
        self._forward, self._adjoint = (cache(partial(_kernel, program, planned)) for program in (forward, adjoint))
        self._sorter = Sorter(packing) if self.schedule.sorted else None

    @property
    def nbytes(self) -> int:
        return sum(tensor.nbytes for tensor in self.all_tensors.values()) + (self._sorter.nbytes if self._sorter else 0)

    def planned(self, name: str) -> torch.Tensor:
        """One of the integers that the last step left, shape (E,)."""
        return self._planned(name)

    def step(self, state: torch.Tensor, settings: torch.Tensor) -> None:
        """Advances `state` in place."""
        (self._advance_with_enough_pages if self.packing.features.sparse else self._advance)(state, settings)
        if self._sorter:
            self._sorter.after_step(state, self.planned("stragglers"), self.planned("substeps"))

    def _advance(self, state: torch.Tensor, settings: torch.Tensor, replayed: int | None = None) -> list[torch.Tensor]:
        """Given the most substeps of a step that is `replayed`, returns the state after its opening and after each."""
        sorter = self._sorter if self._sorter and self._sorter.has_sorted else None
        working = sorter.sorted_copy(state) if sorter else state
        run = partial(self._launch, state=working, settings=settings, is_sorted=int(sorter is not None))
        frames = (self._in_stages if self.schedule.chunked else self._at_once)(run, working, replayed)
        if sorter:
            for frame in frames:  # each uses all the slots that the one before did
                frame.copy_(sorter.unsort(frame, state))
            sorter.unsort(working, state)
        return frames

    def _at_once(self, run: Callable[..., None], state: torch.Tensor, replayed: int | None) -> list[torch.Tensor]:
        if replayed is None:
            run("advance", first=0, last=MAX_SUBSTEPS + 1, closes=1, keeps=0)
            return []
        frames, most = state.new_empty(replayed + 1, *state.shape), MAX_ELEMENTS // state.numel()
        for first in range(0, len(frames), most):
            last = min(first + most, len(frames))
            run("advance", first=first, last=last, closes=int(last == len(frames)), keeps=1, output=frames[first:last])
        return list(frames)

    def _in_stages(self, run: Callable[..., None], state: torch.Tensor, replayed: int | None) -> list[torch.Tensor]:
        run("opening", first=0)
        if replayed is None:
            frames, count = [], self.packing.model.world.substeps or int(self.planned("substeps").max())
        else:
            frames, count = [state.clone()], replayed
        for index in range(count):
            # Where all take as many substeps, a launch need not know which it is, and a GPU is told nothing new.
            run("substep", first=index * self.packing.features.automatic_substeps)
            if frames:
                frames.append(state.clone())
        run("closing", first=0)
        return frames

    def _advance_with_enough_pages(self, state: torch.Tensor, settings: torch.Tensor) -> None:
        """A step for which a sparse grid's pool was too small is taken again. So this waits for the device."""
        start = state.clone()
        while True:
            try:
                self._advance(state, settings)
                if (needed := int(self.planned("pages_needed").max())) <= self.packing.pages:
                    return
            except KeyboardInterrupt:
                state.copy_(start)
                self._resize_pool(self.packing.pages)
                raise
            state.copy_(start)
            before = self.packing.pages
            try:
                self._resize_pool(needed * 3 // 2)
            except InputError:
                self._resize_pool(before, is_checked=False)
                raise

    def _resize_pool(self, pages: int, is_checked: bool = True) -> None:
        self.packing.pages = pages
        self._lay_out(self.packing.features, is_checked)

    def forget_order(self) -> None:
        """Call before a state whose emitters may have given fewer particles than the last one's."""
        if self._sorter and self.packing.features.emitters:
            self._sorter.reset()

    def step_backward(
        self, state: torch.Tensor, settings: torch.Tensor, state_adjoint: torch.Tensor, substeps: int
    ) -> torch.Tensor:
        """Carries `state_adjoint` back, in place, through the step that began at `state`. Returns the settings'.

        `substeps` is the most that an environment took.
        """
        self.forget_order()
        working, settings_adjoint = state.clone(), self._settings_adjoint(settings)
        frames = [state, *self._advance(working, settings, substeps), working]
        adjoints = {"settings": settings, "state_adjoint": state_adjoint, "settings_adjoint": settings_adjoint}
        arguments = self.all_tensors | adjoints

        def reverse(name: str, **more: int) -> None:
            after = frames.pop()
            self._adjoint(name)(**arguments, n_envs=self.n_envs, before=frames[-1], after=after, **more)

        reverse("closing")
        for index in reversed(range(len(frames) - 2)):
            reverse("substep", first=index)
        reverse("opening_adjoint")
        return settings_adjoint.sum(1)

    @property
    def adjoint_buffers(self) -> dict[str, torch.Tensor]:
        """Each backward step needs them at zero, and leaves them so unless it met a NaN."""
        return {name: tensor for name, tensor in self.all_tensors.items() if name.endswith("_adjoint")}

    def read(self, name: str, state: torch.Tensor, settings: torch.Tensor) -> torch.Tensor:
        """A readout: rows of scratch for "kinematics" and "dynamics"; (E, slots × 9) for "stress"."""
        if name != "stress":
            self._launch(name, state=state, settings=settings)
            return self.tensors["scratch"].view(self.n_envs, -1).clone()
        output = state.new_zeros(self.n_envs, self.packing.counts["particle_slots"] * 9)
        self._launch(name, state=state, settings=settings, output=output)
        return output

    def read_backward(
        self, name: str, state: torch.Tensor, settings: torch.Tensor, gradient: torch.Tensor
    ) -> tuple[torch.Tensor, torch.Tensor]:
        """The gradients of the state and the settings, from that of a readout."""
        adjoints = {"state_adjoint": torch.zeros_like(state), "settings_adjoint": self._settings_adjoint(settings)}
        seed = gradient.clone(memory_format=torch.contiguous_format)
        seeds = (
            {"output": torch.empty_like(seed), "output_adjoint": seed}
            if name == "stress"
            else {"scratch_adjoint": seed}
        )
        arguments = self.all_tensors | adjoints | seeds
        self._adjoint(name)(n_envs=self.n_envs, before=state, after=state, settings=settings, **arguments)
        return adjoints["state_adjoint"], adjoints["settings_adjoint"].sum(1)

    def inverse_kinematics(
        self, state: torch.Tensor, settings: torch.Tensor, plan: Mapping[str, Any], targets: torch.Tensor, turning: bool
    ) -> torch.Tensor:
        """Coordinates (E, all) that bring a link to `targets`, of shape (E or 1, 7).

        `plan` has the `path` to that link, and perhaps the arguments of `GearedUnknowns`.
        """
        coordinates = self.packing.counts["coordinates"]
        output = state.new_empty(self.n_envs, 2 * coordinates + 6 * plan.get("unknowns", 0))
        more = {"targets": targets, "target_stride": 7 * (len(targets) > 1), "turning": float(turning), **plan}
        name = "geared_inverse_kinematics" if "unknowns" in plan else "inverse_kinematics"
        self._launch(name, state=state, settings=settings, output=output, **more)
        return output[:, :coordinates]

    def _settings_adjoint(self, settings: torch.Tensor) -> torch.Tensor:
        return settings.new_zeros(self.n_envs, self.schedule.settings_copies, settings.shape[1])

    def _launch(self, name: str, is_sorted: int = 0, **arguments: Any) -> None:
        order = self._sorter.order if self._sorter else {}
        self._forward(name)(n_envs=self.n_envs, is_sorted=is_sorted, **order, **(self.tensors | arguments))


def _kernel(program: Program, planned: Callable[[str], torch.Tensor], name: str) -> Callable[..., None]:
    found = kernel(program, name)
    return partial(found, lambda flag: any(planned(flag).tolist())) if isinstance(found, Launches) else found
