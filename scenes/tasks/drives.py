"""The kinds of action, bound to a simulation's entities. A failed environment may hold NaN until it is reset."""

from abc import ABC, abstractmethod
from dataclasses import dataclass

import torch

from pliant.engine.entities.rigid_bodies import RigidBody
from pliant.engine.entities.robots import Robot
from pliant.engine.tensors import quaternions


@dataclass
class Drive(ABC):
    size: int

    @abstractmethod
    def __call__(self, action: torch.Tensor, dt: float) -> None:
        """Sets the controls for the next `dt` [s], from an action of shape (E, `size`)."""


@dataclass
class Servos(Drive):
    robot: Robot
    joints: list[int]
    index: torch.Tensor  # `joints`, on the device
    middle: torch.Tensor | None  # the targets at an action of 0; None for the present positions
    scale: torch.Tensor
    limits: torch.Tensor

    def __call__(self, action: torch.Tensor, dt: float) -> None:
        if (middle := self.middle) is None:
            middle = self.robot.joint_positions.index_select(1, self.index).nan_to_num()
        self.robot.control(position=(middle + self.scale * action).clamp(*self.limits), joints=self.joints)


@dataclass
class Actuators(Drive):
    robot: Robot
    actuators: list[int]
    middle: torch.Tensor
    scale: torch.Tensor

    def __call__(self, action: torch.Tensor, dt: float) -> None:
        self.robot.actuate(self.middle + self.scale * action, self.actuators)


@dataclass
class Reach(Drive):
    robot: Robot
    link: str
    joints: list[int]
    index: torch.Tensor
    stride: torch.Tensor
    workspace: torch.Tensor
    held: torch.Tensor | None
    turn_stride: torch.Tensor | None

    def __call__(self, action: torch.Tensor, dt: float) -> None:
        (position, present), orientation = self.robot.link_pose(self.link), self.held
        position = (position.nan_to_num() + self.stride * action[:, :3]).clamp(*self.workspace)
        if self.turn_stride is not None:
            turn = quaternions.from_rotation_vector(self.turn_stride * action[:, 3:])
            orientation = quaternions.multiply(turn, present.nan_to_num(0.5))
        targets = self.robot.inverse_kinematics(self.link, position, orientation)
        self.robot.control(position=targets.index_select(1, self.index), joints=self.joints)


@dataclass
class Mover(Drive):
    body: RigidBody
    twists: torch.Tensor  # for each number of the action, shape (size, 6)
    workspace: torch.Tensor

    def __call__(self, action: torch.Tensor, dt: float) -> None:
        linear, angular = (action @ self.twists).split(3, 1)
        position = self.body.position.nan_to_num()
        self.body.set_velocity(((position + dt * linear).clamp(*self.workspace) - position) / dt, angular)
