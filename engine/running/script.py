"""Plays a scene's script. What it commands depends on an environment's time alone, so resets and restores just work."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import torch

from pliant.engine.description.commands import Command
from pliant.engine.description.scene import SceneDescription
from pliant.engine.tensors import quaternions
from pliant.engine.tensors.columns import Columns
from pliant.engine.tensors.inputs import as_tensor
from pliant.solvers.runtime.autograd import outlasting_inference

_TABLE_STEPS = 256

# From the share of the ramp that is done, and the steps since it began, each (N, 1): tensors with N rows.
Plan = Callable[[torch.Tensor, torch.Tensor], Sequence[torch.Tensor]]
# A plan, and what applies it: that takes its tensors, with 1 or E rows, and then `envs=`.
Action = tuple[Plan, Callable[..., None]]


@dataclass
class _Cue:
    first: int
    last: int  # the steps that it acts before, inclusive
    ramp: int  # steps
    plan: Plan
    apply: Callable[..., None]
    _steps: range = range(0)
    _table: Sequence[torch.Tensor] = ()

    def at_each(self, steps: torch.Tensor) -> Sequence[torch.Tensor]:
        since = steps - self.first
        return self.plan(((since + 1) / self.ramp).clamp(0, 1), since)

    @outlasting_inference
    def at(self, step: int) -> list[torch.Tensor]:
        """The same for one step. It works out those to come as well, which takes no more launches."""
        if step not in self._steps:
            steps = range(step, min(step + _TABLE_STEPS, self.last + 1))
            self._table, self._steps = self.at_each(as_tensor(steps, "steps")[:, None]), steps
        row = step - self._steps.start
        return [values[row : row + 1] for values in self._table]


class Player:
    """Made while the simulation is at its start, from where the first ramps set out."""

    def __init__(self, scene: SceneDescription, entities: dict[str, Any]) -> None:
        self._entities, self._dt = entities, scene.dt
        self._previous: dict[tuple[Any, ...], torch.Tensor] = {}
        self._cues = [self._cue(command) for command in sorted(scene.script, key=lambda c: c.at)]

    def play(self, common_step: int | None, steps: Callable[[], torch.Tensor]) -> None:
        """Acts before a step. `common_step` is the steps taken, if the host knows that all environments agree."""
        if common_step is None:
            now = steps()
            for cue in self._cues:
                cue.apply(*cue.at_each(now[:, None]), envs=(now >= cue.first) & (now <= cue.last))
            return
        for cue in self._cues:
            if cue.first <= common_step <= cue.last:
                cue.apply(*cue.at(common_step), envs=None)

    def _cue(self, command: Command) -> _Cue:
        first = math.ceil(command.at / self._dt - 1e-6)
        ramp = max(math.ceil(command.until / self._dt - 1e-6) - first, 1) if command.until else 1
        action = getattr(self, f"_{command.action}")(self._entities[command.entity], command, ramp)
        if command.wave and command.until is None:
            return _Cue(first, 2**31, ramp, *action)
        # These undo themselves in the step after their end.
        ends = command.until is not None and command.action in ("move", "emit", "wave")
        return _Cue(first, first + ramp - 1 + ends, ramp, *action)

    def _from(self, key: tuple[Any, ...], initial: torch.Tensor, end: Any) -> tuple[torch.Tensor, torch.Tensor]:
        """A ramp's two ends."""
        start = self._previous.get(key, initial.detach())
        self._previous[key] = start if end is None else as_tensor(end, "script").expand_as(start)
        return start, self._previous[key]

    def _from_each(
        self, key: tuple[Any, ...], indices: list[int], initial: torch.Tensor, values: Any
    ) -> tuple[torch.Tensor, torch.Tensor]:
        """The ends of the ramps of some joints or actuators, each of which has its own past."""
        ends = [
            self._from((*key, index), initial[index], float(x))
            for index, x in zip(indices, np.broadcast_to(values, len(indices)), strict=True)
        ]
        start, end = (torch.stack(side) for side in zip(*ends, strict=True))
        return start, end

    def _control(self, robot: Any, command: Command, ramp: int) -> Action:
        assert command.control is not None
        mode, value = next((key, x) for key, x in command.control if x is not None and key != "joints")
        indices = robot._group(command.control.joints).indices
        initial = robot.joint_positions[0] * (mode == "position")
        ends = self._from_each((robot.name, mode), indices, initial, value)
        return _linear(ends), lambda x, envs: robot.control(**{mode: x}, joints=indices, envs=envs)

    def _actuate(self, robot: Any, command: Command, ramp: int) -> Action:
        assert command.actuate is not None
        indices, initial = robot._actuators.indices(command.actuate.actuators), robot._actuators.controls()[0]
        ends = self._from_each((robot.name, "ctrl"), indices, initial, command.actuate.ctrl)
        robot._batch.enable(actuated=True)  # now, so that the scene compiles once
        return _linear(ends), partial(robot.actuate, actuators=indices)

    def _external_force(self, body: Any, command: Command, ramp: int) -> Action:
        assert command.external_force is not None
        link, none = command.external_force.link, as_tensor(np.zeros(3), "script")
        given = {key: x for key, x in command.external_force if x is not None and key != "link"}
        ends = [self._from((body.name, link, key), none, x) for key, x in given.items()]
        body._batch.enable(pushed=True)
        return _linear(*ends), lambda *x, envs: body._push(link, envs, **dict(zip(given, x, strict=True)))

    def _reach(self, robot: Any, command: Command, ramp: int) -> Action:
        reach = command.reach
        assert reach is not None
        pose = self._pose_ramp((robot.name, reach.link), robot.link_pose(reach.link), reach.position, reach.orientation)
        joints = robot._joints_moving(reach.link)
        columns = Columns.at(joints)

        def apply(position: torch.Tensor, orientation: torch.Tensor, envs: Any) -> None:
            solution = robot.inverse_kinematics(reach.link, position, orientation if reach.orientation else None)
            robot.control(position=columns.read(solution), joints=joints, envs=envs)

        return lambda done, _: pose(done), apply

    def _move(self, body: Any, command: Command, ramp: int) -> Action:
        assert command.move is not None
        pose = self._pose_ramp(
            (body.name,), (body.position, body.orientation), command.move.position, command.move.orientation
        )

        def plan(done: torch.Tensor, since: torch.Tensor) -> Sequence[torch.Tensor]:
            eased = done * done * (3 - 2 * done)  # so that it does not jerk
            return *pose(eased), (since < ramp) / self._dt

        return plan, body._steer

    def _pose_ramp(
        self, key: tuple[Any, ...], now: tuple[torch.Tensor, torch.Tensor], position: Any, orientation: Any
    ) -> Callable[[torch.Tensor], tuple[torch.Tensor, torch.Tensor]]:
        start, end = self._from((*key, "position"), now[0][0], position)
        before, after = self._from((*key, "orientation"), now[1][0], orientation)
        turn = quaternions.to_rotation_vector(quaternions.multiply(after, quaternions.conjugate(before)))
        return lambda done: (
            start.lerp(end, done),
            quaternions.multiply(quaternions.from_rotation_vector(turn * done), before),
        )

    def _velocity(self, body: Any, command: Command, ramp: int) -> Action:
        return _linear(self._from((body.name, "velocity"), body.velocity[0], command.velocity)), body.set_velocity

    def _angular_velocity(self, body: Any, command: Command, ramp: int) -> Action:
        ends = self._from((body.name, "spin"), body.angular_velocity[0], command.angular_velocity)
        return _linear(ends), lambda x, envs: body.set_velocity(angular=x, envs=envs)

    def _emit(self, emitter: Any, command: Command, ramp: int) -> Action:
        return lambda _, since: [(since[:, 0] < ramp) == command.emit], emitter.set_emitting

    def _activation(self, body: Any, command: Command, ramp: int) -> Action:
        rest = as_tensor(np.zeros(body._activation.shape), "script")
        return _linear(self._from((body.name, "activation"), rest, command.activation)), body.set_activation

    def _wave(self, body: Any, command: Command, ramp: int) -> Action:
        wave = command.wave
        assert wave is not None
        phase, steps = as_tensor(wave.phase, "script"), ramp if command.until else math.inf

        def plan(_: torch.Tensor, since: torch.Tensor) -> Sequence[torch.Tensor]:
            swing = torch.sin(2 * math.pi * (since * self._dt / wave.period + phase))
            return [wave.amplitude * swing * (since < steps)]

        return plan, body.set_activation


def _linear(*ramps: tuple[torch.Tensor, torch.Tensor]) -> Plan:
    """From the two ends of each."""
    return lambda done, _: [start.lerp(end, done) for start, end in ramps]
