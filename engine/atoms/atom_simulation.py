"""The `Simulation` of a scene of atoms. Units are Å, fs, amu and eV, and everything is float64."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from pliant._errors import InputError, SimulationError
from pliant.engine.assembly.atoms import Contents
from pliant.engine.description.atoms import MAX_ATOMS
from pliant.engine.description.scene import SceneDescription
from pliant.engine.entities.member import Member
from pliant.engine.running.randomize import Seed
from pliant.engine.simulation import Options, Simulation
from pliant.engine.states.same_scene import check_same_scene, checked_state
from pliant.engine.states.state import State
from pliant.engine.tensors.columns import Columns
from pliant.engine.tensors.inputs import Envs, Values, as_tensor, selection
from pliant.solvers.model.layout import Layout, Placement
from pliant.solvers.molecular.three_body import Dynamics, DynamicsState, Result
from pliant.solvers.molecular.three_body.dynamics import MAX_TRAVEL
from pliant.solvers.molecular.three_body.elements import symbol
from pliant.solvers.molecular.three_body.learning.stillinger_weber import fitted_silicon
from pliant.solvers.runtime.arrays import check_finite
from pliant.solvers.runtime.autograd import outlasting_inference, recording
from pliant.solvers.runtime.device import runtime

# By the name in a state of version 1: the array of `AtomBatch.layout`, in its order.
_FORMAT = {"state/steps": "steps", "state/failure": "failure", "state/noise": "noise", "state/x": "x", "state/v": "v"}


class AtomBatch:
    """The whole state is one row an environment. Each change makes a new tensor, for autograd."""

    def __init__(self, contents: Contents, dt: float, options: Options) -> None:
        entity, n = contents.entity, len(contents.numbers)
        self.dynamics = Dynamics(
            contents.potential or fitted_silicon(entity.potential.frames), contents.numbers, contents.cell,
            pbc=contents.pbc, dt=dt, temperature=entity.temperature, damping_time=entity.damping_time,
            masses=contents.masses,
        )  # fmt: skip
        self.layout = Placement(
            Layout("atoms", {"steps": (), "failure": (), "noise": (), "x": (n, 3), "v": (n, 3)}), {}
        )
        self.n_envs, self._requires_grad, self._positions = options.n_envs, options.requires_grad, contents.positions
        self.seed(options.seed, 0)
        self.state = self._initial
        self._unpacked: tuple[torch.Tensor, DynamicsState] | None = None

    @outlasting_inference
    def seed(self, seed: Seed, first_env: int) -> None:
        kept = [env for env, own in enumerate(seed) if own is None] if isinstance(seed, Sequence) else []
        first = self.dynamics.start(self._positions, self.n_envs, [s or 0 for s in seed] if kept else seed, first_env)
        initial = _packed(torch.zeros_like(first.noise), first)
        if kept:
            initial[kept] = self._initial[kept]
        self._initial: torch.Tensor = initial

    @property
    def current(self) -> DynamicsState:
        """Kept from step to step, because `Dynamics` remembers the forces at these very positions."""
        if self._unpacked is None or self._unpacked[0] is not self.state:
            with recording():  # a first read under no_grad must not cut later steps off from their gradients
                x, v, noise, failure = (self.layout.view(self.state, name) for name in ("x", "v", "noise", "failure"))
            self._unpacked = self.state, DynamicsState(x, v, noise.detach().long(), failure != 0)
        return self._unpacked[1]

    @outlasting_inference
    def step(self) -> None:
        later = self.dynamics.step(self.current)
        self.state = _packed(self.layout.view(self.state, "steps").detach() + ~later.failed, later)
        self._unpacked = self.state, later

    def write_state(self, columns: Columns, value: Values, envs: Envs, what: str) -> None:
        tensor, keep = as_tensor(value, what, torch.float64), self._requires_grad and torch.is_grad_enabled()
        check_finite(tensor, what)
        given, chosen = tensor if keep else tensor.detach(), selection(envs, self.n_envs)
        with recording():  # a write under no_grad must not cut the other columns off from their gradients
            self.state = columns.written(self.state, given, chosen, what)

    def write_rows(self, rows: torch.Tensor, envs: Envs) -> None:
        self.write_state(Columns(slice(None), (self.layout.size,)), rows, envs, "The state")

    def reset(self, envs: Envs) -> None:
        if (chosen := selection(envs, self.n_envs)) is None:
            self.state = self._initial
        else:
            self.write_rows(self._initial[chosen], chosen)


def _packed(steps: torch.Tensor, now: DynamicsState) -> torch.Tensor:
    parts = [steps, now.failed, now.noise, now.positions.flatten(1), now.velocities.flatten(1)]
    return torch.column_stack([part.double() for part in parts])


class AtomGroup(Member):
    """What `sim[name]` gives for atoms. E is the environments, and N the atoms."""

    def __init__(self, contents: Contents, batch: AtomBatch) -> None:
        self.name, self._contents, self._batch, self._dynamics = contents.name, contents, batch, batch.dynamics
        self._x, self._v = Columns.of(batch.layout, "x"), Columns.of(batch.layout, "v")

    @property
    def n_particles(self) -> int:
        return len(self._contents.numbers)

    @property
    def spacing(self) -> float:
        """The diameter at which to draw an atom [Å]."""
        return 1.8

    @property
    def species(self) -> list[str]:
        return [symbol(number) for number in self._contents.numbers]

    @property
    def cell(self) -> torch.Tensor:
        """Lattice vectors as rows [Å], shape (E, 3, 3)."""
        return torch.from_numpy(np.tile(self._contents.cell, (self._batch.n_envs, 1, 1))).to(runtime().device)

    @property
    def positions(self) -> torch.Tensor:
        """[Å], shape (E, N, 3). They are never wrapped into the cell."""
        return self._x.read(self._batch.state)

    @property
    def velocities(self) -> torch.Tensor:
        """[Å/fs], shape (E, N, 3)."""
        return self._v.read(self._batch.state)

    @property
    def masses(self) -> torch.Tensor:
        """[amu], shape (E, N)."""
        return self._dynamics.masses.repeat(self._batch.n_envs, 1)

    @property
    def active(self) -> torch.Tensor:
        """All true, shape (E, N); as for a soft body."""
        return self.masses > 0

    @property
    def center_of_mass(self) -> torch.Tensor:
        """[Å], shape (E, 3)."""
        return (self.positions * self.masses[..., None]).sum(1) / self._dynamics.masses.sum()

    @property
    def forces(self) -> torch.Tensor:
        """[eV/Å], shape (E, N, 3)."""
        return torch.as_tensor(self._result().forces, device=runtime().device)

    @property
    def cell_stress(self) -> torch.Tensor:
        """From the potential alone, tension positive [eV/Å³], shape (E, 6): xx, yy, zz, yz, xz, xy."""
        return torch.as_tensor(self._result().stress, device=runtime().device)

    @property
    def potential_energy(self) -> torch.Tensor:
        """[eV], shape (E,)."""
        return self._dynamics.potential_energy(self._batch.current)

    @property
    def kinetic_energy(self) -> torch.Tensor:
        """[eV], shape (E,)."""
        return self._dynamics.kinetic_energy(self._batch.current)

    @property
    def temperature(self) -> torch.Tensor:
        """[K], shape (E,)."""
        return self._dynamics.temperature(self._batch.current)

    def set_positions(self, x: Values, envs: Envs = None) -> None:
        self._batch.write_state(self._x, x, envs, "x")

    def set_velocities(self, v: Values, envs: Envs = None) -> None:
        self._batch.write_state(self._v, v, envs, "v")

    def _result(self) -> Result:
        return self._dynamics.evaluator(self._batch.current.positions, self._dynamics.cell)


class AtomSimulation(Simulation):
    """Each environment draws thermal velocities and noise of its own from the seed. `time` is in fs."""

    @outlasting_inference
    def __init__(self, scene: SceneDescription, options: Options) -> None:
        super().__init__(scene, options)
        contents = self._assembly.atoms
        if (count := self.n_envs * len(contents.numbers)) > MAX_ATOMS:
            message = f"{self.n_envs:,} environments have {count:,} atoms, past the limit of {MAX_ATOMS:,}. Use fewer."
            raise InputError(message)
        self._atoms = batch = AtomBatch(contents, scene.dt, options)
        self._named = {key: Columns.of(batch.layout, name) for key, name in _FORMAT.items()}
        self._description = scene.to_dict()
        self._adopt([(contents.name, AtomGroup(contents, batch))])

    @property
    def time(self) -> torch.Tensor:
        return self._named["state/steps"].read(self._atoms.state).detach() * self.scene.dt

    @property
    def failed(self) -> torch.Tensor:
        return self._atoms.current.failed.clone()

    @property
    def substeps(self) -> int:
        return 1

    def info(self) -> dict[str, Any]:
        return super().info() | {
            "precision": "f64",
            "schedule": "atoms",
            "backend": self._atoms.dynamics.evaluator.backend.selected,
            "n_particles": len(self._atoms.dynamics.masses),
        }

    @property
    def _draws(self) -> torch.Tensor:
        return self._atoms._initial

    def _advance(self, steps: int) -> None:
        for _ in range(steps):
            self._atoms.step()
            if self._options.on_failure == "raise":  # the neighbour list waits for the device in any case
                self.check()

    def check(self) -> None:
        for env in self._atoms.current.failed.nonzero()[:1, 0].tolist():
            raise SimulationError(
                f"Failure in environment {env} by t = {float(self.time[env]):.4g} fs: an atom moved over "
                f"{MAX_TRAVEL:g} Å in one step. Use a shorter dt, or check the velocities and the potential."
            )

    def reset(self, envs: Envs = None) -> None:
        """Restores the starting positions, velocities and noise."""
        self._atoms.reset(envs)

    def seed(self, seed: Seed, first_env: int = 0) -> None:
        self._atoms.seed(seed, first_env)

    def save(self, envs: Envs = None) -> State:
        chosen, rows = selection(envs, self.n_envs, repeats=True), self._atoms.state.detach()
        rows = rows if chosen is None else rows[chosen]
        return State(self._description, {name: columns.read(rows) for name, columns in self._named.items()})

    def restore(self, state: State, envs: Envs = None) -> None:
        if checked_state(state).scene is not self._description:
            check_same_scene(state, self.scene)
        if {name: a.shape[1:] for name, a in state.arrays.items()} != {n: c.shape for n, c in self._named.items()}:
            raise InputError(f"{state.source}: is from another scene: it holds other atoms. Has a file changed?")
        parts = [state.arrays[name].reshape(state.n_envs, -1) for name in self._named]
        self._atoms.write_rows(torch.column_stack(parts), envs)

    def detach(self) -> None:
        self._atoms.state = self._atoms.state.detach()

    def set_gravity(self, g: Values, envs: Envs = None) -> None:
        raise InputError("Gravity does not act on atoms. Leave it out.")
