"""Batched molecular dynamics: velocity Verlet, with an optional Langevin thermostat. Units are Å, fs, amu and eV."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from scipy import constants
from torch import Tensor

from pliant._errors import InputError
from pliant._trace import Memory, Scalar
from pliant.solvers.molecular.three_body.evaluator import Evaluator, atomic_numbers
from pliant.solvers.molecular.three_body.potential import Potential
from pliant.solvers.runtime.arrays import Array, as_real, steady
from pliant.solvers.runtime.autograd import differentiated, outlasting_inference
from pliant.solvers.runtime.launch import each, kernel

BOLTZMANN = constants.k / constants.e  # eV/K
MAX_TRAVEL = 1.0  # Å in one step; a replica that goes further has blown up
_AMU = 1.66053906892e-27  # kg, from CODATA 2022. SciPy's changes with its version, and a saved run would with it
_EV = constants.e / _AMU * 1e-10  # one eV in amu Å²/fs²


@dataclass(frozen=True)
class DynamicsState:
    """E replicas of N atoms. Steps return new states, and never change an old one."""

    positions: Tensor  # (E, N, 3) [Å], never wrapped into the cell
    velocities: Tensor  # (E, N, 3) [Å/fs]
    noise: Tensor  # (E,) int64: where each replica stands in its own stream of random numbers
    failed: Tensor  # (E,) bool: it blew up, and stays as it was before that step


class Dynamics:
    """Steps replicas of one structure. On a CPU a replica's path depends on its own state alone.

    Args:
        species, cell, pbc: As for `Evaluator`, of one replica.
        dt: The time step [fs].
        temperature: Of the first velocities, and of the thermostat [K].
        damping_time: How fast the thermostat draws velocities to the temperature [fs]. None conserves energy.
        masses: [amu], (N,). Default: the standard atomic weights, from ASE.
    """

    @outlasting_inference
    def __init__(
        self,
        potential: Potential,
        species: Array,
        cell: Array | None = None,
        *,
        pbc: Array = True,
        dt: float = 1.0,
        temperature: float = 0.0,
        damping_time: float | None = None,
        masses: Array | None = None,
        skin: float = 0.5,
    ) -> None:
        if not (0 < dt < math.inf and 0 <= temperature < math.inf and (damping_time is None or damping_time > 0)):
            raise InputError(
                f"dt is {dt}, temperature {temperature} and damping_time {damping_time}. Give times above 0 fs, "
                "and a temperature from 0 K up."
            )
        numbers = atomic_numbers(species)
        if masses is None:
            from ase.data import atomic_masses

            masses = atomic_masses[numbers]
        self.masses = as_real(steady(masses, "masses"), "masses", torch.float64)
        if self.masses.shape != (numbers.size,) or not bool((self.masses.isfinite() & (self.masses > 0)).all()):
            raise InputError(f"masses has shape {tuple(self.masses.shape)}. Give {numbers.size} numbers above 0.")
        self.dt, self.damping_time = dt, damping_time
        self.cell = None if cell is None else as_real(steady(cell, "cell"), "cell", torch.float64)
        self.evaluator = Evaluator(potential, numbers, pbc=pbc, skin=skin)
        self._kick = (_EV * dt / 2 / self.masses)[:, None]  # velocity a force, over half a step
        self._thermal_speed = (_EV * BOLTZMANN * temperature / self.masses).sqrt()[:, None]
        self._known: tuple[Tensor, object, Tensor] | None = None  # the last step's positions, stamp and forces

    @outlasting_inference
    def start(
        self, positions: Array, n_replicas: int = 1, seed: int | Sequence[int] = 0, first_replica: int = 0
    ) -> DynamicsState:
        """Replicas at `positions`, (N, 3) or (E, N, 3), each with its own thermal velocities and no drift.

        Args:
            seed: One for the batch; or one for each replica, which then draws as if it were alone.
            first_replica: The number of this batch's first replica, where several batches make up a larger one.
        """
        x, seeds = as_real(steady(positions, "positions"), "positions", torch.float64), np.asarray(seed)
        shape = (len(x) if x.ndim == 3 else n_replicas, len(self.masses), 3)
        if x.shape not in (shape, shape[1:]) or shape[0] < 1:
            raise InputError(f"positions has shape {tuple(x.shape)}, for {shape[0]} replicas. Give {shape[1:]}.")
        if seeds.shape not in ((), shape[:1]) or seeds.dtype.kind not in "iu" or min(seeds.min(), first_replica) < 0:
            raise InputError(f"seed is {seed!r:.60}. Give a whole number from 0 up, or one for each of {shape[0]}.")
        keys = (
            [(int(s), 0) for s in seeds] if seeds.ndim else [(int(seeds), first_replica + e) for e in range(shape[0])]
        )
        # 52 bits, so that a state may be stored as float64 numbers.
        streams = np.array([int(np.random.SeedSequence(key).generate_state(1, np.uint64)[0]) >> 12 for key in keys])
        noise, normal = _draw(torch.from_numpy(streams).to(x.device), shape)
        v = self._thermal_speed * normal
        v = v - (self.masses[:, None] * v).sum(dim=1, keepdim=True) / self.masses.sum()
        return DynamicsState(x.expand(shape).clone(), v, noise, torch.zeros_like(noise, dtype=torch.bool))

    @outlasting_inference
    def step(self, state: DynamicsState, n: int = 1) -> DynamicsState:
        """The state n steps later. Gradients flow from it to the positions and velocities of `state`."""
        for _ in range(n):
            x, noise = state.positions, state.noise
            v = state.velocities + self._kick * self._forces_at(x)
            drift = v
            if self.damping_time is not None:  # the thermostat acts in the middle of the drift (BAOAB)
                keep = math.exp(-self.dt / self.damping_time)
                noise, normal = _draw(noise, x.shape)
                v = keep * v + math.sqrt(1 - keep**2) * self._thermal_speed * normal
                drift = (drift + v) / 2
            failed = state.failed | ~(drift.detach().abs().amax(dim=(1, 2)) < MAX_TRAVEL / self.dt)
            frozen = failed[:, None, None]
            x = torch.where(frozen, x, x + self.dt * drift)
            forces = self.evaluator(x, self.cell).forces
            v = torch.where(frozen, state.velocities, v + self._kick * forces)
            self._known = x, self._stamp(x), forces
            state = replace(state, positions=x, velocities=v, noise=noise, failed=failed)
        return state

    def forces(self, positions: Tensor) -> Tensor:
        """[eV/Å], (E, N, 3)."""
        if differentiated(*self._inputs(positions)):  # a graph of its own, which no other backward pass frees
            return self.evaluator(positions, self.cell).forces
        return self._forces_at(positions).clone()

    def potential_energy(self, state: DynamicsState) -> Tensor:
        """[eV], (E,)."""
        energy: Tensor = self.evaluator(state.positions, self.cell).energy
        return energy

    def kinetic_energy(self, state: DynamicsState) -> Tensor:
        """[eV], (E,)."""
        energy: Tensor = (self.masses[:, None] * state.velocities.square()).sum(dim=(1, 2)) / (2 * _EV)
        return energy

    def temperature(self, state: DynamicsState) -> Tensor:
        """[K], (E,). Without a thermostat the centre of mass stays still, and does not count."""
        freedoms = 3 * max(1, len(self.masses) - (self.damping_time is None))
        temperature: Tensor = 2 * self.kinetic_energy(state) / (freedoms * BOLTZMANN)
        return temperature

    def _forces_at(self, positions: Tensor) -> Tensor:
        """A step starts with the forces that the last one ended with, unless anything has changed since."""
        known = self._known
        if known is not None and known[0] is positions and known[1] == self._stamp(positions):
            return known[2]
        return self.evaluator(positions, self.cell).forces

    def _stamp(self, positions: Tensor) -> object:
        """Changes when an input is written to, or when torch starts or stops following it."""
        inputs = self._inputs(positions)
        return [(id(x), x.is_inference() or x._version, x.is_leaf, differentiated(x)) for x in inputs]

    def _inputs(self, positions: Tensor) -> list[Tensor]:
        return [positions] if self.cell is None else [positions, self.cell]


def _draw(noise: Tensor, shape: tuple[int, ...]) -> tuple[Tensor, Tensor]:
    """The streams' next places, and standard normal numbers (E, N, 3)."""
    normal = torch.empty(shape, dtype=torch.float64, device=noise.device)
    kernel(_uniform, torch.float64)(noise=noise.contiguous(), out=normal, count=normal.numel(), width=normal[0].numel())
    return noise + normal[0].numel(), torch.special.ndtri(normal)


def _uniform(_: torch.dtype, noise: Memory, out: Memory, count: Scalar, width: Scalar) -> None:
    """SplitMix64 of each place in the stream, as a number strictly between 0 and 1. Integers here have signs."""

    def shifted(z: Scalar, bits: int) -> Scalar:
        return (z >> bits) & (2 ** (64 - bits) - 1)

    def mixed(z: Scalar, bits: int) -> Scalar:
        return z ^ shifted(z, bits)

    for item in each(count):
        z = (noise[item // width] + item % width) * (0x9E3779B97F4A7C15 - 2**64)
        z = mixed(mixed(z, 30) * (0xBF58476D1CE4E5B9 - 2**64), 27) * (0x94D049BB133111EB - 2**64)
        out[item] = (shifted(mixed(z, 31), 11) | 1) * 2.0**-53
