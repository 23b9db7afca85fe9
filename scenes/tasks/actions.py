"""Kinds of action, for a task's `actions`. Each turns its share of an action, from -1 to 1, into controls."""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch

from pliant._errors import InputError, suggest
from pliant._schema import Vector
from pliant.engine.entities.choices import Chosen
from pliant.engine.entities.rigid_bodies import RigidBody
from pliant.engine.entities.robots import Robot
from pliant.engine.simulation import Simulation
from pliant.engine.tensors.inputs import Values, as_tensor
from pliant.scenes.tasks.drives import Actuators, Drive, Mover, Reach, Servos
from pliant.solvers.model.records import UNLIMITED

ORIENTATIONS = ("held", "turned", "free")
Box = tuple[Vector, Vector]


class Action(ABC):
    @abstractmethod
    def _bind(self, sim: Simulation) -> Drive:
        """`sim` is at the scene's own start, before any random draw."""

    def _entity(self, sim: Simulation, name: str, kind: type, words: str) -> Any:
        if not isinstance(sim[name], kind):
            raise InputError(f"{type(self).__name__} moves {words}, and {name!r} is not one.")
        return sim[name]

    def _numbers(self, key: str, shape: tuple[int, ...], lowest: float = 0) -> torch.Tensor:
        """A field's value, broadcast to `shape`."""
        value, what = getattr(self, key), f"{type(self).__name__}'s {key}"
        numbers = as_tensor(value, what).detach().cpu().numpy()
        if numbers.shape not in ((), shape) or not (np.isfinite(numbers) & (numbers >= lowest)).all():
            sign = ", none negative" * (lowest == 0)
            raise InputError(f"{what} should be finite numbers of shape {shape}{sign}, but is {value!r:.60}.")
        return as_tensor(np.broadcast_to(numbers, shape), what)

    def _bounds(self, key: str, count: int) -> torch.Tensor:
        """Lower and upper, shape (2, count). They are infinite if the field is None."""
        if (value := getattr(self, key)) is None:
            return as_tensor([[-math.inf] * count, [math.inf] * count], key)
        is_pair = as_tensor(value, key).shape == (2,)
        bounds = self._numbers(key, (2,) if is_pair else (2, count), -math.inf).view(2, -1).expand(2, count).clone()
        if not (bounds[0] <= bounds[1]).all() or (bounds[0] == bounds[1]).all():
            raise InputError(f"{type(self).__name__}'s {key} should be (lower, upper), but is {value!r:.60}.")
        return bounds


@dataclass(frozen=True)
class JointTargets(Action):
    """One number for each joint, which sets its servo's target. From -1 to 1 it spans the joint's limits.

    Args:
        joints: Names or indices. By default, those that have a `kp`.
        stride: The target is instead this far from the present position, at an action of 1 [rad or m].
        span: Or it is this far from the scene's starting position. Each is one number, or one for each joint.
    """

    robot: str
    joints: Chosen = None
    stride: Values = field(default=None, kw_only=True)
    span: Values = field(default=None, kw_only=True)

    def _bind(self, sim: Simulation) -> Drive:
        robot: Robot = self._entity(sim, self.robot, Robot, "a robot")
        joints = _servos(robot) if self.joints is None else robot._group(self.joints).indices
        limits, index = robot.joint_limits[joints].T, torch.tensor(joints, device=sim.device)
        if self.stride is not None and self.span is not None:
            raise InputError("JointTargets takes `stride` or `span`, not both.")
        middle: torch.Tensor | None
        if self.stride is not None:
            middle, scale = None, self._numbers("stride", (len(joints),))
        elif self.span is not None:
            middle, scale = robot.joint_positions[0, index].detach(), self._numbers("span", (len(joints),))
        else:
            _check_bounded(limits, [robot.joint_names[k] for k in joints], "limits. Give JointTargets a stride or span")
            middle, scale = limits.mean(0), (limits[1] - limits[0]) / 2
        return Servos(len(joints), robot, joints, index, middle, scale, limits)


@dataclass(frozen=True)
class Actuation(Action):
    """One number for each actuator of the robot's file, for `actuate`. From -1 to 1 it spans the control range.

    Args:
        actuators: Names or indices. By default, all.
        range: (lower, upper) in place of the file's: two numbers, or two lists with one for each actuator.
    """

    robot: str
    actuators: Chosen = None
    range: Values = field(default=None, kw_only=True)

    def _bind(self, sim: Simulation) -> Drive:
        robot: Robot = self._entity(sim, self.robot, Robot, "a robot")
        if not (chosen := robot._actuators.indices(self.actuators) if robot.actuator_names else []):
            raise InputError(f"{self.robot!r} has no actuators to drive. Use JointTargets.")
        if self.range is None:
            bounds = as_tensor(np.array([robot._mechanism.actuators[k].record.ctrl_range for k in chosen]).T, "range")
            _check_bounded(bounds, [robot.actuator_names[k] for k in chosen], "ctrlrange. Give Actuation a range")
        else:
            bounds = self._bounds("range", len(chosen))
        return Actuators(len(chosen), robot, chosen, bounds.mean(0), (bounds[1] - bounds[0]) / 2)


@dataclass(frozen=True)
class ToolPose(Action):
    """Moves a frame of a robot along the world's x, y and z, by inverse kinematics and the joints' servos.

    Args:
        link: A link, a site, or a body that is attached to the robot.
        stride: From the frame to its target, at an action of 1 [m].
        orientation: "held" keeps the starting one. "turned" adds three numbers, a rotation vector in the world.
            "free" leaves it to chance, for an arm of fewer than six joints.
        turn_stride: Of that rotation [rad].
        workspace: The lower and upper corners of a box that holds the target [m].
    """

    robot: str
    link: str
    stride: Values = field(default=0.03, kw_only=True)
    orientation: str = field(default="held", kw_only=True)
    turn_stride: Values = field(default=0.2, kw_only=True)
    workspace: Box | None = field(default=None, kw_only=True)

    def _bind(self, sim: Simulation) -> Drive:
        robot: Robot = self._entity(sim, self.robot, Robot, "a robot")
        if self.orientation not in ORIENTATIONS:
            raise InputError(f"There is no orientation {self.orientation!r}. {suggest(self.orientation, ORIENTATIONS)}")
        if not (joints := robot._joints_moving(self.link)):
            raise InputError(f"No joint of {self.robot!r} moves {self.link!r}. Choose a link further out.")
        held = robot.link_pose(self.link)[1][0].detach() if self.orientation == "held" else None
        turn = self._numbers("turn_stride", (3,)) if self.orientation == "turned" else None
        index, moves = torch.tensor(joints, device=sim.device), self._numbers("stride", (3,))
        size, workspace = 3 if turn is None else 6, self._bounds("workspace", 3)
        return Reach(size, robot, self.link, joints, index, moves, workspace, held, turn)


@dataclass(frozen=True)
class BodyVelocity(Action):
    """Moves a tool that has no robot: a kinematic rigid body. There is one number for each speed that is not 0.

    Args:
        linear: Along the world's x, y and z, at an action of 1 [m/s].
        angular: About them [rad/s].
        workspace: The lower and upper corners of a box that holds the body's position [m].
    """

    body: str
    linear: Values = 0.0
    angular: Values = 0.0
    workspace: Box | None = field(default=None, kw_only=True)

    def _bind(self, sim: Simulation) -> Drive:
        body = self._entity(sim, self.body, RigidBody, "a rigid body")
        if not sim.scene.entities[self.body].kinematic:
            raise InputError(f"BodyVelocity cannot move {self.body!r}. Give it `kinematic: true` in the scene.")
        speeds = torch.cat([self._numbers("linear", (3,)), self._numbers("angular", (3,))])
        if not len(rows := speeds.diag()[speeds > 0]):
            raise InputError(f"BodyVelocity has no speed for {self.body!r}. Give `linear`, `angular` or both.")
        return Mover(len(rows), body, rows, self._bounds("workspace", 3))


def bind(actions: Sequence[Action], sim: Any) -> list[Drive]:
    """Leaves `sim` to be reset."""
    if hasattr(sim, "_batch"):
        sim._batch.reset(None)
    return [action._bind(sim) for action in actions]


def _servos(robot: Robot) -> list[int]:
    joints = [k for k, has in enumerate(robot._has_gain["kp"]) if has and len(robot._joints[k].joint_names) == 1]
    if not joints:
        raise InputError(f"No joint of {robot.name!r} has a kp. Give it `gains` in the scene, or use Actuation.")
    return joints


def _check_bounded(bounds: torch.Tensor, names: list[str], lack: str) -> None:
    for name, bounded in zip(names, (bounds.abs() < UNLIMITED / 2).all(0).tolist(), strict=True):
        if not bounded:
            raise InputError(f"{name!r} has no {lack}.")
