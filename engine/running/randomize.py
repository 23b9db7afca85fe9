"""Draws a scene's `randomize` ranges at each reset.

A draw is a hash of the seed, the environment's number, its count of resets and the range's name. So it needs no
generator on the host, and depends neither on the other environments nor on the other ranges.
"""

import math
import operator
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import torch

from pliant._errors import InputError
from pliant.engine.assembly.sensors import NOISE_KEYS
from pliant.engine.description import entities
from pliant.engine.description.cloth import ThinBody
from pliant.engine.description.ranges import CAMERA, Range, Ranges, VectorRange
from pliant.engine.description.scene import SceneDescription
from pliant.engine.entities.batch import Batch
from pliant.engine.running.robot_ranges import RobotRanges
from pliant.engine.sensors.sensors import Sensors
from pliant.engine.tensors import hashing, quaternions
from pliant.engine.tensors.columns import Columns
from pliant.engine.tensors.hashing import STRIDE, mix
from pliant.engine.tensors.inputs import Envs, as_mask, as_tensor
from pliant.materials import Muscle

Seed = Any  # a whole number; or one for each environment, where None leaves that one's draws as they are


def is_seed(value: Any) -> bool:
    try:
        return operator.index(value) >= 0
    except TypeError:
        return False


def _scalar_ranges(ranges: Ranges) -> Iterator[tuple[str, list[Range]]]:
    for key, value in ranges:
        if isinstance(value, VectorRange):
            yield key, [Range(low=low, high=high) for low, high in zip(value.low, value.high, strict=True)]
        elif key == "variant" and value:  # its whole part is taken
            yield key, [Range(low=value.low, high=value.high + 1 - 1e-9)]
        elif isinstance(value, Range) and not key.endswith("_factor"):
            yield key, [value]
        elif key in ("joint_positions", "material"):
            yield from ((f"{key}.{name}", [item]) for name, item in value.items())


class Randomizer:
    """Made while the simulation is at its start. `counters`, shape (E,), decides all the draws to come."""

    def __init__(
        self, scene: SceneDescription, batch: Batch, made: dict[str, Any], sensors: Sensors, seed: int
    ) -> None:
        self._scene, self._batch, self._entities, device = scene, batch, made, batch.state.device
        self._spans: dict[tuple[str, str], slice] = {}
        labels, rows = list[str](), list[tuple[float, float, bool]]()
        self._robots: dict[str, RobotRanges] = {}
        for name, ranges in scene.randomize.items():
            named = dict(_scalar_ranges(ranges))
            if isinstance(scene.entities.get(name), entities.Robot):
                self._robots[name] = RobotRanges(made[name], ranges)
                named |= self._robots[name].ranges
            if ranges.scale:
                made[name]._allow_for(np.geomspace(ranges.scale.low, ranges.scale.high, 1000))
            for key, items in named.items():
                self._spans[name, key] = slice(len(rows), len(rows) + len(items))
                labels += [f"{name}.{key}.{axis}" for axis in range(len(items))]
                rows += [(math.log(r.low), math.log(r.high), True) if r.log else (r.low, r.high, False) for r in items]
        self._labels = hashing.labels(labels)
        self._sensors, self._noise_labels = sensors, hashing.labels(f"noise {k}" for k in range(NOISE_KEYS))
        self._low, self._high, log = torch.tensor(rows, dtype=torch.float64, device=device).view(-1, 3).T
        self._log = log > 0
        self._axes = torch.eye(3, dtype=torch.float64, device=device) * (math.pi / 180)
        self._starts = {name: self._start_of(name) for name in scene.randomize}
        self.counters = torch.zeros(batch.n_envs, dtype=torch.int64, device=device)
        self.seed(seed, 0)

    def seed(self, seed: Seed, first_env: int) -> None:
        count, device = self._batch.n_envs, self.counters.device
        listed = isinstance(seed, Sequence) or np.ndim(seed) > 0
        seeds = list(seed) if listed else [seed]
        if len(seeds) not in (1, count) or not all(is_seed(s) or (listed and s is None) for s in seeds):
            raise InputError(f"seed should be a whole number, 0 or more, or {count} of them, but is {seed!r:.60}.")
        numbers = torch.arange(count, device=device) * (not listed) + first_env
        keys = mix(torch.tensor([int(s or 0) % 2**63 for s in seeds], device=device) + STRIDE)
        kept = torch.tensor([s is None for s in seeds], device=device)
        self.counters = torch.where(kept, self.counters, mix(keys + numbers * STRIDE))

    def draw(self, envs: Envs) -> None:
        """Writes new values into environments that have just been reset."""
        if not (self._spans or self._sensors.are_noisy):
            return
        mask = None if envs is None else as_mask(envs, self._batch.n_envs)
        self.counters = self.counters + (STRIDE if mask is None else mask * STRIDE)
        if self._sensors.are_noisy:
            self._sensors.seed_noise(hashing.uniform(self.counters[:, None] ^ self._noise_labels), mask)
        values = self._low + (self._high - self._low) * hashing.uniform(self.counters[:, None] ^ self._labels)
        values = torch.where(self._log, values.exp(), values)
        for name in self._starts:
            drawn = {key: values[:, span] for (owner, key), span in self._spans.items() if owner == name}
            with self._batch.trusted():
                (self._write if name in self._entities else self._move_camera)(name, drawn, mask)

    def _start_of(self, name: str) -> dict[str, torch.Tensor]:
        if name == CAMERA and name not in self._entities:
            camera = self._scene.camera
            return {key: as_tensor(getattr(camera, key), key, torch.float64) for key in ("position", "look_at")}
        spec, entity = self._scene.entities[name], self._entities[name]
        start = {"position": spec.position, "orientation": spec.orientation}
        if isinstance(spec, entities.Soft | ThinBody):
            start |= {"velocity": spec.velocity, "spin": spec.angular_velocity}
        elif isinstance(spec, entities.Robot):  # a floating base is offset from the entity's own frame
            start |= {"base": entity.position[0], "orientation": entity.orientation[0]}
        tensors = {key: as_tensor(value, key, torch.float64).detach() for key, value in start.items()}
        if isinstance(spec, entities.Soft | ThinBody):
            positions = entity._variants.starts["x"] if entity._variants else entity.positions[:1].detach()
            tensors["arms"] = (positions - tensors["position"]).to(positions)
        return tensors

    def _move_camera(self, name: str, drawn: dict[str, torch.Tensor], mask: torch.Tensor | None) -> None:
        for row, (key, own) in enumerate(self._starts[name].items()):
            if key in drawn:
                shift = Columns.of(self._batch.packing.settings, "world.camera_shift", row)
                self._batch.write_settings(shift, drawn[key] - own, mask, key, lasting=True)

    def _write(self, name: str, drawn: dict[str, torch.Tensor], mask: torch.Tensor | None) -> None:
        entity, spec, start = self._entities[name], self._scene.entities[name], self._starts[name]
        position, turn = drawn.get("position"), None
        if "variant" in drawn:
            entity._variants.choose(drawn["variant"][:, 0].floor(), mask)
        if "rotation_deg" in drawn:
            x, y, z = quaternions.from_rotation_vector(drawn["rotation_deg"][..., None] * self._axes).unbind(1)
            turn = quaternions.multiply(z, quaternions.multiply(y, x))
        if isinstance(spec, entities.Soft | ThinBody):
            self._place_particles(name, position, turn, drawn.get("velocity"), mask)
        elif isinstance(spec, entities.Emitter):
            entity.set_nozzle(position=position, envs=mask)
        else:
            if position is not None or turn is not None:
                arm = start.get("base", start["position"]) - start["position"]
                origin = start["position"] if position is None else position
                orientation = None if turn is None else quaternions.multiply(turn, start["orientation"])
                entity.set_pose(origin + (arm if turn is None else quaternions.rotate(turn, arm)), orientation, mask)
            if "velocity" in drawn:
                entity.set_velocity(linear=drawn["velocity"], envs=mask)
        ranges = self._scene.randomize[name]
        if ranges.friction:
            entity.set_friction(drawn["friction"][:, 0], envs=mask)
        if ranges.mass:
            entity.set_mass(drawn["mass"][:, 0], envs=mask)
        if ranges.scale:
            self._batch.write_settings(entity._scale, drawn["scale"][:, 0], mask, "scale", lasting=True)
        if name in self._robots:
            self._robots[name].write(drawn, mask)
        if joints := list(ranges.joint_positions):
            entity.set_joint_positions(torch.cat([drawn[f"joint_positions.{j}"] for j in joints], 1), joints, mask)
        if ranges.material:
            entity.set_material(envs=mask, **{key: drawn[f"material.{key}"][:, 0] for key in ranges.material})

    def _place_particles(self, name: str, position: Any, turn: Any, velocity: Any, mask: torch.Tensor | None) -> None:
        body, spec, start = self._entities[name], self._scene.entities[name], self._starts[name]
        assert isinstance(spec, entities.Soft | ThinBody)
        batch, arms = self._batch, start["arms"]  # not in float64, which most GPUs are slow at
        arms = arms[body.variant] if body._variants else arms
        origin, linear, spin = (
            x.to(arms)
            for x in (
                start["position"] if position is None else position[:, None],
                start["velocity"] if velocity is None else velocity[:, None],
                start["spin"],
            )
        )
        if turn is not None:
            columns = quaternions.rotate(turn[:, None], self._axes * (180 / math.pi))
            arms = (arms[..., None] * columns[:, None].to(arms)).sum(2)  # a matrix product may be rounded to TF32
            if isinstance(spec.material, Muscle):  # F carries the fibres round
                batch.write_state(body._field("F"), columns.mT[:, None], mask, "F", True)
        if position is not None or turn is not None:
            body.set_positions(arms + origin, mask)
        if velocity is not None or (turn is not None and any(spec.angular_velocity)):
            batch.write_state(body._field("v"), linear + quaternions.cross(spin, arms), mask, "velocity", True)
