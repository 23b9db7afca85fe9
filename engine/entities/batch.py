"""The state and settings of a batch, one row an environment. All reading, writing and stepping goes through here."""

from typing import Any

import numpy as np
import torch

from pliant._errors import InputError
from pliant.engine.assembly.assembly import Assembly
from pliant.engine.autodiff.lasting import LastingSettings
from pliant.engine.autodiff.tape import Readout, Tape
from pliant.engine.tensors.values import Columns, Envs, Values, as_tensor, selection
from pliant.solvers.model.features import PARTICLE
from pliant.solvers.model.records import TILE
from pliant.solvers.particles.ordering import particle_view
from pliant.solvers.runtime.device import runtime
from pliant.solvers.stepping.stepper import Stepper


class Batch:
    """Without a tape budget the tensors change in place. With one, each write makes a new tensor for autograd."""

    def __init__(self, assembly: Assembly, stepper: Stepper, tape_budget: float | None) -> None:
        self.stepper, self.features, self.n_envs = stepper, stepper.features, stepper.n_envs
        self.initial_state, self.initial_settings = _initial_rows(assembly, stepper)
        self.state = self.initial_state.repeat(self.n_envs, 1)
        self._settings = self.initial_settings.repeat(self.n_envs, 1)
        self._controls = Columns.at(np.arange(self.features.settings.offsets["gravity"]))
        self._tape_budget = tape_budget
        self.tape = None if tape_budget is None else Tape(stepper, tape_budget)
        self._particles_edited = False
        self._readouts: dict[str, torch.Tensor] = {}
        self._lasting = LastingSettings()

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
        if lasting and self.tape:
            self._lasting.note(self._settings, columns, value, chosen, what)

    def check_shapes(self, envs: Envs, **writes: tuple[Columns, Values]) -> None:
        """For a setter that makes several writes, so that a refusal changes nothing. None stands for no write."""
        given = {what: pair for what, pair in writes.items() if pair[1] is not None}
        if len(given) > 1:
            chosen = selection(envs, self.n_envs)
            for what, (columns, value) in given.items():
                columns.given_rows(as_tensor(value, what), chosen, self.n_envs, what)

    def write_rows(self, state: torch.Tensor, settings: torch.Tensor, envs: Envs) -> None:
        """Whole rows of the state, and the first columns of the settings."""
        chosen = selection(envs, self.n_envs)
        self.write_state(Columns(slice(None), (state.shape[1],)), state, chosen, "The state", particles=True)
        if settings.shape[1]:
            self.write_settings(Columns(slice(settings.shape[1]), (settings.shape[1],)), settings, chosen, "The state")
        self.stepper.forget_order()

    def reset(self, envs: Envs) -> None:
        if envs is None:
            self.detach()
        self.write_rows(self.initial_state, self._controls.read(self.initial_settings), envs)

    def detach(self) -> None:
        if self._tape_budget is None:
            return
        self.tape = Tape(self.stepper, self._tape_budget)
        self.state, self._settings = self.state.detach().clone(), self.settings_copy()
        self._readouts.clear()
        self._lasting.start_tape()

    def step(self, substeps: int) -> None:
        self._readouts.clear()
        if self.tape and self._needs_gradient():
            self.state = self.tape.step(self.state, self.settings, self._particles_edited, substeps)
            self._particles_edited = False
            return
        if self.tape:
            self.state, self._particles_edited = self.state.detach().clone(), True
        self.stepper.step(self.state, self.settings)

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

    def particle_columns(self, body: int, name: str) -> Columns:
        record = self.stepper.model.bodies[body]
        slots = torch.arange(record.first, record.first + record.capacity, device=self.state.device)
        first = self.features.particles_start + slots // TILE * (TILE * PARTICLE.size) + slots % TILE
        channels = torch.arange(PARTICLE.size, device=self.state.device)[PARTICLE.span(name)]
        return Columns((first[:, None] + channels * TILE).flatten(), (record.capacity, *PARTICLE.shapes[name]))

    def detached(self, value: Values, what: str) -> torch.Tensor | float:
        plain = self._value(value, what)
        return plain.detach() if isinstance(plain, torch.Tensor) else plain

    def _needs_gradient(self) -> bool:
        return torch.is_grad_enabled() and (self.state.requires_grad or self.settings.requires_grad)

    def _value(self, value: Values, what: str) -> torch.Tensor | float:
        if isinstance(value, int | float):
            return float(value)
        tensor = as_tensor(value, what)
        return tensor if self.tape else tensor.detach()

    def _written(
        self, rows: torch.Tensor, columns: Columns, value: Any, envs: torch.Tensor | None, what: str
    ) -> torch.Tensor:
        if not self.tape:
            columns.write(rows, value, envs, what)
            return rows
        if not torch.is_grad_enabled() and isinstance(value, torch.Tensor):
            value = value.detach()
        with torch.enable_grad():  # a write under no_grad must not cut the other columns off from their gradients
            rows = rows.clone()
            columns.write(rows, value, envs, what)
        return rows


def _initial_rows(assembly: Assembly, stepper: Stepper) -> tuple[torch.Tensor, torch.Tensor]:
    features, dtype = stepper.features, runtime().dtype
    state, settings = (
        torch.zeros(1, stepper.world.state_size, dtype=dtype),
        torch.zeros(1, features.settings.size, dtype=dtype),
    )
    for rows, layout, values in (
        (state, features.state, assembly.state),
        (settings, features.settings, assembly.settings),
    ):
        for name, value in values.items():
            layout.view(rows, name)[0] = torch.tensor(np.array(value, dtype=float))
    for body, start in zip(assembly.model.bodies, assembly.particles, strict=True):
        tiles = particle_view(features, state)[0, body.first // TILE :][: -(-body.capacity // TILE)]
        given: dict[str, Any] = {
            "x": start.positions,
            "v": start.velocities,
            "C": start.spin,
            "F": np.eye(3),
            "active": start.active,
        }
        for name, value in given.items():
            padded = torch.zeros(len(tiles) * TILE, *PARTICLE.shapes[name], dtype=dtype)
            padded[: body.capacity] = torch.tensor(value)
            tiles[..., PARTICLE.span(name)] = padded.view(len(tiles), TILE, -1)
    if not (state.isfinite().all() and settings.isfinite().all()):
        raise InputError(f"A number in the scene is too large for {runtime().precision}. Check its units.")
    return state.to(runtime().device), settings.to(runtime().device)
