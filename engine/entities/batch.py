"""The state and settings of a batch, one row an environment. All reading, writing and stepping goes through here."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property

import numpy as np
import torch

from pliant._errors import InputError
from pliant.engine.assembly.assembly import Start
from pliant.engine.autodiff.lasting import LastingSettings
from pliant.engine.autodiff.tape import Readout, Tape
from pliant.engine.entities.setting_ranges import SettingRanges
from pliant.engine.tensors.columns import Columns, Written
from pliant.engine.tensors.inputs import Envs, Values, as_tensor, selection
from pliant.solvers.model.columns import Role
from pliant.solvers.model.packing import Packing
from pliant.solvers.model.records import TILE, Failure
from pliant.solvers.model.tables import MODEL_COLUMNS, particle_fields
from pliant.solvers.runtime.autograd import outlasting_inference, recording
from pliant.solvers.runtime.device import runtime
from pliant.solvers.stepping.stepper import Stepper


class Batch:
    """Without a tape budget the tensors change in place. With one, each write makes a new tensor for autograd."""

    def __init__(self, stepper: Stepper, start: Start, tape_budget: float | None) -> None:
        self.stepper, self.packing, self.n_envs = stepper, stepper.packing, stepper.n_envs
        self.model, self.features = self.packing.model, self.packing.features
        self.initial_state, self.initial_settings = _initial_rows(self.packing, start)
        self.state = self.initial_state.repeat(self.n_envs, 1)
        self._settings = self.initial_settings.repeat(self.n_envs, 1)
        controls = [name for name, (_, column) in MODEL_COLUMNS.items() if column.role is Role.CONTROL]
        self._controls = Columns.at(
            np.sort(np.concatenate([self.packing.settings.indices(n).ravel() for n in controls]))
        )
        self._initial_controls = self._controls.read(self.initial_settings)
        self._tape_budget = tape_budget
        self.tape = None if tape_budget is None else Tape(stepper, tape_budget)
        self._particles_edited = False
        self._readouts: dict[str, torch.Tensor] = {}
        self._lasting = LastingSettings()
        self._ranges = SettingRanges(self.packing, self.initial_settings)
        self._failure = Columns.of(self.packing.state, "failure")
        self._has_user_settings = self._judges_settings = False

    @property
    def settings(self) -> torch.Tensor:
        if self.tape:
            self._settings = self._lasting.joined(self._settings)
        return self._settings

    def settings_copy(self) -> torch.Tensor:
        """Without gradients."""
        return self._settings.detach().clone()

    def write_state(self, columns: Columns, value: Values, envs: Envs, what: str, particles: bool = False) -> None:
        self.state = self._written(self.state, columns, self._value(value, what), selection(envs, self.n_envs), what)
        self._particles_edited |= particles
        self._readouts.clear()

    def write_settings(
        self,
        columns: Columns,
        value: Values,
        envs: Envs,
        what: str,
        lasting: bool = False,
        affects_stress: bool = False,
    ) -> None:
        """A `lasting` setting is one that a reset keeps."""
        value, chosen = self._value(value, what), selection(envs, self.n_envs)
        self._settings = self._written(self._settings, columns, value, chosen, what)
        if lasting or affects_stress:
            self._readouts.clear()
        if lasting:
            self._has_user_settings = self._judges_settings = True
        if lasting and self.tape:
            self._lasting.note(self._settings, columns, value, chosen, what)

    def wake(self, envs: Envs) -> None:
        """For a change that sleeping material must feel in the next step."""
        if self.features.sleep:
            self.write_state(self._rest, 0.0, envs, "_rest", particles=True)

    @cached_property
    @outlasting_inference
    def _rest(self) -> Columns:
        places = torch.cat([self._particle_places(body, "_rest") for body in range(len(self.model.bodies))])
        return Columns(places, (len(places),))

    @contextmanager
    def trusted(self) -> Iterator[None]:
        """For writes whose values were checked with the scene, so that no step need look at them."""
        before = self._has_user_settings, self._judges_settings
        yield
        self._has_user_settings, self._judges_settings = before

    def start_here(self) -> None:
        """A reset goes back to the first environment's present state and controls."""
        self.initial_state, self.initial_settings = self.state[:1].clone(), self._settings[:1].clone()
        self._initial_controls = self._controls.read(self.initial_settings)

    @outlasting_inference
    def enable(self, actuated: bool = False, pushed: bool = False, thin: bool = False) -> None:
        """Has the steps include actuators, external forces or thin walls. The first call for each compiles anew."""
        self.stepper.enable(actuated, pushed, thin)
        self.features = self.packing.features

    def check_shapes(self, envs: Envs, **writes: tuple[Columns, Values]) -> None:
        """For a setter that makes several writes, so that a refusal changes nothing. None stands for no write."""
        given = {what: pair for what, pair in writes.items() if pair[1] is not None}
        if len(given) > 1:
            chosen = selection(envs, self.n_envs)
            for what, (columns, value) in given.items():
                columns.given_rows(as_tensor(value, what), chosen, self.n_envs, what)

    def restore(self, state: torch.Tensor, settings: torch.Tensor, envs: Envs) -> None:
        """From whole rows."""
        self._replace(state, Columns(slice(None), (settings.shape[1],)), settings, envs)

    def reset(self, envs: Envs) -> None:
        self._replace(self.initial_state, self._controls, self._initial_controls, envs)

    @outlasting_inference
    def detach(self) -> None:
        if self._tape_budget is None:
            return
        self.tape = Tape(self.stepper, self._tape_budget)
        self.state, self._settings = self.state.detach().clone(), self.settings_copy()
        self._readouts.clear()
        self._lasting.start_tape()

    @outlasting_inference
    def step(self, substeps: int) -> None:
        self._readouts.clear()
        if self._judges_settings:
            broken, self._judges_settings = self._ranges.broken(self._settings.detach()), False
            self.write_state(self._failure, int(Failure.BAD_SETTING), broken, "failure")
        if self.tape and self._needs_gradient():
            self.state = self.tape.step(self.state, self.settings, self._particles_edited, substeps)
            self._particles_edited = False
            return
        if self.tape:
            self.state, self._particles_edited = self.state.detach().clone(), True
        self.stepper.step(self.state, self.settings)

    @outlasting_inference
    def readout(self, name: str) -> torch.Tensor:
        """`Stepper.read`, computed once for each state. Do not hand it out without copying."""
        cached = self._readouts.get(name)
        if cached is None or (self._needs_gradient() and not cached.requires_grad):
            if self._needs_gradient():
                cached = Readout.apply(self.state, self.settings, self.stepper, name)  # type: ignore[no-untyped-call]
            else:
                cached = self.stepper.read(name, self.state, self.settings)
            self._readouts[name] = cached
        return cached

    def scratch(self, readout: str, array: str) -> torch.Tensor:
        """A view of what the readout "kinematics" or "dynamics" left."""
        return self.packing.scratch.view(self.readout(readout), array)

    @outlasting_inference
    def particle_columns(self, body: int, field: str) -> Columns:
        shape = self.model.bodies[body].capacity, *self.packing.particles[body].shapes[field]
        return Columns(self._particle_places(body, field), shape)

    def _particle_places(self, body: int, field: str) -> torch.Tensor:
        record, particle, device = self.model.bodies[body], self.packing.particles[body], self.state.device
        slots = torch.arange(record.first, record.first + record.capacity, device=device)
        first = record.tile_origin + slots // TILE * record.tile_size + slots % TILE
        channels = torch.arange(np.size(particle.indices(field)), device=device) + int(particle.indices(field).flat[0])
        return (first[:, None] + channels * TILE).flatten()

    def detached(self, value: Values, what: str) -> Written:
        plain = self._value(value, what)
        return plain.detach() if isinstance(plain, torch.Tensor) else plain

    def _replace(self, state: torch.Tensor, columns: Columns, settings: torch.Tensor, envs: Envs) -> None:
        if (chosen := selection(envs, self.n_envs)) is None:
            self.detach()
        self.write_state(Columns(slice(None), (state.shape[1],)), state, chosen, "The state", particles=True)
        if settings.shape[1]:
            self.write_settings(columns, settings, chosen, "The state")
        self.stepper.forget_order()
        self._judges_settings = self._has_user_settings  # a reset clears the flag, but keeps a bad setting

    def _needs_gradient(self) -> bool:
        return torch.is_grad_enabled() and (self.state.requires_grad or self.settings.requires_grad)

    def _value(self, value: Values, what: str) -> Written:
        if isinstance(value, int | float):
            return float(value)
        tensor = as_tensor(value, what)
        return tensor if self.tape and torch.is_grad_enabled() else tensor.detach()

    def _written(
        self, rows: torch.Tensor, columns: Columns, value: Written, envs: torch.Tensor | None, what: str
    ) -> torch.Tensor:
        if not self.tape:
            columns.write(rows, value, envs, what)
            return rows
        with recording():  # a write under no_grad must not cut the other columns off from their gradients
            return columns.written(rows, value, envs, what)


def _initial_rows(packing: Packing, start: Start) -> tuple[torch.Tensor, torch.Tensor]:
    dtype, model = runtime().dtype, packing.model
    state = torch.zeros(1, packing.state_size, dtype=dtype, device="cpu")
    settings = state.new_tensor(packing.initial_settings()[None])
    for name, values in start.state.items():
        packing.state.view(state, name)[0] = state.new_tensor(np.array(values, dtype=float))
    for index, (body, given) in enumerate(zip(model.bodies, start.particles, strict=True)):
        for name, default in particle_fields(packing.features, model.laws[body.law]).items():
            tiles = packing.tiles(state, index, name)[0]
            field = state.new_zeros(len(tiles) * TILE, *np.shape(default))
            field[: body.capacity] = state.new_tensor(given.get(name, default))
            tiles[:] = field.view(len(tiles), TILE, -1)
    for name, array in start.cloth.items():
        state[0, state.new_tensor(packing.cloth_indices(name), dtype=torch.long)] = state.new_tensor(array)
    if not (state.isfinite().all() and settings.isfinite().all()):
        raise InputError(f"A number in the scene is too large for {runtime().precision}. Check its units.")
    return state.to(runtime().device), settings.to(runtime().device)
