"""A robot's actuators, as its file defines them."""

from dataclasses import dataclass

import numpy as np
import torch

from pliant.engine.entities.batch import Batch
from pliant.engine.entities.choices import Chosen, as_key
from pliant.engine.mechanisms.indices import indices_of
from pliant.engine.mechanisms.parts import Mechanism
from pliant.engine.tensors.columns import Columns
from pliant.engine.tensors.inputs import Envs, Values, as_tensor
from pliant.solvers.model.records import Mode
from pliant.solvers.model.row_records import Dynamics, Measure


@dataclass(frozen=True)
class _Group:
    """The controls of some actuators, and the commands of the joints that they take over."""

    ctrl: Columns
    mode: Columns
    command: Columns


class Actuators:
    def __init__(self, robot: str, batch: Batch, mechanism: Mechanism) -> None:
        self._robot, self._batch, self._mechanism = robot, batch, mechanism
        self.names = [actuator.name for actuator in mechanism.actuators]
        self._numbers = np.array([actuator.index for actuator in mechanism.actuators], dtype=int)
        self._on = Columns.of(batch.packing.settings, "actuators.on", self._numbers)
        self._state = {key: Columns.of(batch.packing.state, key, self._numbers) for key in ("act", "actuator_force")}
        self._groups: dict[object, _Group] = {}

    def read(self, array: str) -> torch.Tensor:
        return self._state[array].read(self._batch.state)

    def indices(self, actuators: Chosen) -> list[int]:
        return indices_of(as_key(actuators, "actuator"), self.names, "actuator", self._robot)

    def controls(self) -> torch.Tensor:
        return self._group(None).ctrl.read(self._batch.settings)

    def actuate(self, u: Values, actuators: Chosen, envs: Envs) -> None:
        self._mechanism.check_actuated(self._robot)
        batch, group = self._batch, self._group(actuators)
        batch.write_settings(group.ctrl, u, envs, "u")
        batch.write_settings(self._on, 1.0, envs, "u")
        if group.mode.shape[0]:
            batch.write_settings(group.mode, int(Mode.NONE), envs, "u")
            batch.write_settings(group.command, 0.0, envs, "u")
        batch.enable(actuated=True)

    def follow_joints(self, keyframe: str) -> None:
        """Moves each servo's target as far as the scene has moved its joints from the keyframe's."""
        batch, before = self._batch, self._mechanism.keyframes[keyframe].positions
        q, shifts = batch.packing.state.view(batch.state, "q")[0].tolist(), np.zeros((2, len(self.names)))
        for shift, actuator in zip(shifts.T, self._mechanism.actuators, strict=True):
            record, length = actuator.record, actuator.length
            if length.kind == Measure.LINEAR and record.gain[0] and not (record.muscle_gain or record.muscle_bias):
                moved = sum(
                    share * (q[part.link.coordinate] - before[part][0]) for part, share in length.joints.items()
                )
                follows = [record.dynamics != Dynamics.INTEGRATOR, record.dynamics != Dynamics.NONE]
                shift[:] = np.multiply(follows, -record.bias[1] * record.gear * moved / record.gain[0])
        if shifts.any():
            ctrl, act = as_tensor(shifts, "keyframe")
            batch.write_settings(self._group(None).ctrl, self.controls() + ctrl, None, "keyframe")
            batch.write_state(self._state["act"], self.read("act") + act, None, "keyframe")

    def _group(self, actuators: Chosen) -> _Group:
        if (key := as_key(actuators, "actuator")) not in self._groups:
            model, settings, numbers = self._batch.model, self._batch.packing.settings, self._numbers[self.indices(key)]
            rows = [model.actuators[number].row for number in numbers if model.actuators[number].yields]
            dofs = np.array(sorted({dof for row in rows for dof in model.row_dofs(row)}), dtype=int)
            commands = (Columns.of(settings, f"dofs.{name}", dofs) for name in ("mode", "command"))
            self._groups[key] = _Group(Columns.of(settings, "actuators.ctrl", numbers), *commands)
        return self._groups[key]
