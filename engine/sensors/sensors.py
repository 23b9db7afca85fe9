"""A simulation's sensors. A reading is what one measures, then its delay, then its noise.

Past readings and the key of the noise lie in the state, so resets, saved states and gradients need no more care.
"""

import math
from functools import cached_property, partial
from typing import Any

import numpy as np
import torch

from pliant._errors import InputError, suggest
from pliant.engine.assembly.assembly import Assembly, PlacedSensor
from pliant.engine.assembly.sensors import NOISE_KEYS
from pliant.engine.autodiff.recompute import recomputed
from pliant.engine.description.sensors import Imu, Ranger, Touch
from pliant.engine.entities import sites
from pliant.engine.entities.batch import Batch
from pliant.engine.mechanisms.parts import Site
from pliant.engine.sensors.casting import Caster, Shapes
from pliant.engine.tensors import hashing, quaternions
from pliant.engine.tensors.columns import Columns
from pliant.engine.tensors.inputs import Envs, as_tensor
from pliant.solvers.runtime.autograd import outlasting_inference

_KEY_RANGE = 2**24  # float32 holds every whole number up to here
_INERTIAL = ("qdd", "last_qd", "step_q", "has_stepped", "pull")


class Sensors:
    """`placed` has them by name. `arrays` has what they keep in the state, by its name in a saved one."""

    def __init__(self, assembly: Assembly, batch: Batch, entities: dict[str, Any]) -> None:
        self.placed, self._assembly, self._batch, self._entities = assembly.sensors, assembly, batch, entities
        state = batch.packing.state
        memory, self._steps = state.indices("sensor_memory"), Columns.of(state, "steps")
        self._casters: dict[str, Caster] = {}
        self._taxels, self._pasts = dict[str, Columns](), dict[str, Columns]()
        self._noises: dict[str, tuple[torch.Tensor, torch.Tensor]] = {}  # a label for each number, and the deviation
        for name, sensor in self.placed.items():
            spec, size = sensor.spec, math.prod(sensor.spec.shape)
            if isinstance(spec, Touch):
                self._taxels[name] = Columns.at(state.indices("touch")[sensor.index :][: size // 3].reshape(spec.shape))
            if kept := math.ceil(sensor.steps_back):
                self._pasts[name] = Columns.at(memory[sensor.memory :][: kept * size].reshape(kept, *spec.shape))
            if np.any(spec.noise):
                labels = hashing.mix(hashing.labels([name]) + torch.arange(size, device=batch.state.device))
                self._noises[name] = labels, as_tensor(spec.noise, "noise")
        self._key = Columns.at(memory[:NOISE_KEYS])
        self._all_pasts = Columns.at(memory[NOISE_KEYS * self.are_noisy :])
        self.arrays = {f"sensors/{name}/touch": columns for name, columns in self._taxels.items()}
        self.arrays |= {f"sensors/{name}/past": columns for name, columns in self._pasts.items()}
        self.arrays |= {"sensors/noise": self._key} if self.are_noisy else {}
        if batch.features.inertial:
            self.arrays |= {f"sensors/{key}": Columns.of(state, key) for key in _INERTIAL}

    @property
    def are_noisy(self) -> bool:
        return bool(self._noises)

    def read(self, name: str) -> torch.Tensor:
        name = self._full_name(name)
        sensor, reading = self.placed[name], self._measure(name)
        if name in self._pasts:
            delayed = partial(_delayed, sensor.steps_back, self._is_at_start(reading))
            reading = recomputed(delayed, reading, self._pasts[name].read(self._batch.state))
        if name in self._noises:
            labels, deviation = self._noises[name]
            (high, low), steps = self._key.read(self._state).long().T, self._steps.read(self._state).long()
            key = hashing.mix(high * _KEY_RANGE + low + steps * hashing.STRIDE)
            reading = reading + hashing.normal(key[:, None] ^ labels).to(reading).view(reading.shape) * deviation
        return recomputed(partial(_as_the_file_has_it, sensor), reading) if sensor.is_from_file else reading

    def remember(self) -> None:
        """Call before each step. At the first, the past is taken to have been as the present is."""
        pasts = []
        for name, columns in self._pasts.items():
            reading = self._measure(name)
            shifted = partial(_shifted, self._is_at_start(reading)[:, None])
            pasts.append(recomputed(shifted, reading[:, None], columns.read(self._batch.state)).flatten(1))
        if pasts:
            self._batch.write_state(self._all_pasts, torch.cat(pasts, 1), None, "The past readings")

    def seed_noise(self, shares: torch.Tensor, envs: Envs) -> None:
        """From numbers in [0, 1), shape (E, NOISE_KEYS)."""
        self._batch.write_state(self._key, (shares * _KEY_RANGE).floor(), envs, "The key of the noise")

    @property
    def _state(self) -> torch.Tensor:
        return self._batch.state.detach()

    def _is_at_start(self, like: torch.Tensor) -> torch.Tensor:
        return (self._steps.read(self._state) == 0).view(-1, *[1] * (like.dim() - 1))

    def _measure(self, name: str) -> torch.Tensor:
        sensor = self.placed[name]
        if isinstance(sensor.spec, Touch):
            return self._taxels[name].read(self._batch.state)
        if isinstance(sensor.spec, Ranger):
            return self._caster(name)()
        gauge = self._batch.scratch("gauges", "gauge_readings")[:, sensor.index]
        return (
            torch.cat([gauge[:, :3], self._spin(sensor.site)], 1)
            if isinstance(sensor.spec, Imu)
            else gauge[:, 3:].clone()
        )

    def _spin(self, site: Site) -> torch.Tensor:
        """Its present angular velocity, in its own axes."""

        def spin(pose: torch.Tensor, jacobian: torch.Tensor, speeds: torch.Tensor) -> torch.Tensor:
            turn = sites.pose(site, pose[:, :3], pose[:, 3:])[1]
            return quaternions.rotate(quaternions.conjugate(turn), (jacobian[..., 3:] * speeds[..., None]).sum(1))

        batch, link = self._batch, site.part.index
        pose, jacobian = (batch.scratch("kinematics", array)[:, link] for array in ("pose", "jacobian"))
        return recomputed(spin, pose, jacobian, batch.packing.state.view(batch.state, "qd"))

    @outlasting_inference
    def _caster(self, name: str) -> Caster:
        if name not in self._casters:
            self._casters[name] = Caster(self.placed[name], self._shapes, self._batch, self._entities)
        return self._casters[name]

    @cached_property
    def _shapes(self) -> Shapes:
        return Shapes(self._assembly)

    def _full_name(self, name: str) -> str:
        """A file's sensor needs its robot's name only if another robot has one of that name too."""
        if isinstance(name, str) and name in self.placed:
            return name
        mechanisms = self._assembly.mechanisms.items()
        named = {f"{r}.{key}": s for r, m in mechanisms for key, s in m.sensors.items() if name in (key, f"{r}.{key}")}
        if len(named) != 1:
            advice = suggest(name, named or self.placed) if named or self.placed else "Add one under `sensors`."
            raise InputError(f"The scene has no sensor {name!r}. {advice}")
        full, sensor = named.popitem()
        if not sensor.site:
            raise InputError(
                f"Sensor {full!r} is a {sensor.kind} that pliant does not read. It reads a site's touch, "
                "accelerometer, gyro, force, torque and rangefinder, at every step."
            )
        return full


def _shifted(is_at_start: torch.Tensor, reading: torch.Tensor, past: torch.Tensor) -> torch.Tensor:
    return torch.where(is_at_start, reading, torch.cat([reading, past[:, :-1]], 1))


def _delayed(steps_back: float, is_at_start: torch.Tensor, reading: torch.Tensor, past: torch.Tensor) -> torch.Tensor:
    """Linear between the two steps on either side."""
    later = past[:, -2] if past.shape[1] > 1 else reading
    return torch.where(is_at_start, reading, past[:, -1].lerp(later, past.shape[1] - steps_back))


def _as_the_file_has_it(sensor: PlacedSensor, reading: torch.Tensor) -> torch.Tensor:
    """With MuJoCo's cutoff, and its −1 for a ray that meets nothing."""
    if isinstance(sensor.spec, Ranger):
        reading = torch.where(reading < sensor.spec.max_distance, reading, -1.0)
    reading = reading[..., sensor.channels]
    return reading.clamp(-sensor.cutoff, sensor.cutoff) if sensor.cutoff else reading.clone()
