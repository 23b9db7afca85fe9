"""Tasks in which a robot arm moves a tool, by actions in end-effector or joint space."""

from typing import Any

import torch

from pliant._errors import InputError, suggest
from pliant._schema import Vector
from pliant.engine.description import entities
from pliant.engine.tensors import quaternions
from pliant.scenes.tasks.task import Task

CONTROLS = ("end_effector", "joint")


class ArmTask(Task):
    """The scene's robot needs a `start` with an orientation: that names the hand, and the way that it is held.

    With `control="end_effector"` an action moves the tool along x, y and z; then turns it, if there is a
    `turn_axis`. With `control="joint"` it moves each joint of the arm. If there is a `grip`, a last number sets
    the fingers, from closed at -1 to open at 1.
    """

    robot = "arm"
    tool: Vector = (0.0, 0.0, 0.0)  # the point that actions move, in the hand's frame [m]
    workspace: tuple[Vector, Vector]  # the box that holds the tool's target [m]
    stride = 0.03  # from the tool to its target, at an action of 1 [m]
    turn_axis: Vector | None = None  # a unit vector in the world
    turn_range = (-1.0, 1.0)  # [rad]
    turn_stride = 0.2  # [rad]
    joint_stride = 0.08  # [rad]
    grip = False

    def __init__(self, n_envs: int = 1, *, control: str = "end_effector", **options: Any) -> None:
        if control not in CONTROLS:
            raise InputError(f"There is no control {control!r}. {suggest(control, CONTROLS)}")
        self.control = control
        super().__init__(n_envs, **options)

    def set_up(self) -> None:
        self.arm, spec = self.sim[self.robot], self.sim.scene.entities[self.robot]
        if not isinstance(spec, entities.Robot) or not spec.start or not spec.start.orientation:
            raise InputError(f"{self.robot!r} should be a robot whose `start` has a link, position and orientation.")
        self._hand, self._held = spec.start.link, self.constant(spec.start.orientation)
        self._tool, self._workspace = self.constant(self.tool), self.constant(self._required("workspace"))
        self._axis = self.constant(self.turn_axis or (0, 0, 0))
        self._joints = self.arm._joints_moving(self._hand)
        self._fingers = [k for k in range(len(self.arm.joint_names)) if k not in self._joints]
        self._joint_index = torch.tensor(self._joints, device=self.device)
        self._limits, self._finger_limits = (self.arm.joint_limits[own].T for own in (self._joints, self._fingers))
        moves = len(self._joints) if self.control == "joint" else 3 + (self.turn_axis is not None)
        self.n_actions = moves + self.grip

    def tool_position(self) -> torch.Tensor:
        """[m], shape (E, 3)."""
        position, orientation = self.arm.link_pose(self._hand)
        return position + quaternions.rotate(orientation, self._tool)

    def tool_angle(self) -> torch.Tensor:
        """About `turn_axis`, from the start [rad]: shape (E, 1)."""
        turn = quaternions.multiply(self.arm.link_pose(self._hand)[1], quaternions.conjugate(self._held))
        return quaternions.to_rotation_vector(turn) @ self._axis[:, None]

    def arm_state(self) -> torch.Tensor:
        """What the arm knows of itself, scaled to about 1: the tool's place in the workspace, and the joints."""
        lower, upper = self._workspace
        place = 2 * (self.tool_position() - lower) / (upper - lower) - 1
        return torch.cat([place, self.arm.joint_positions, self.arm.joint_velocities], 1)

    def act(self, action: torch.Tensor) -> None:
        if self.control == "joint":
            present = self.arm.joint_positions.index_select(1, self._joint_index)
            target = (present + self.joint_stride * action[:, : len(self._joints)]).clamp(*self._limits)
        else:
            target = self._joints_for(action).index_select(1, self._joint_index)
        self.arm.control(position=target, joints=self._joints)
        if self._fingers:
            closed, opened = self._finger_limits
            fingers = closed.lerp(opened, (action[:, -1:] + 1) / 2) if self.grip else closed
            self.arm.control(position=fingers, joints=self._fingers)

    def _finger_forces(self) -> torch.Tensor:
        """On a Panda's two fingers [N], shape (E, 6)."""
        return torch.cat([self.arm.contact_force("left_finger"), self.arm.contact_force("right_finger")], 1)

    def _joints_for(self, action: torch.Tensor) -> torch.Tensor:
        # A failed environment may hold NaN until it is reset.
        point = (self.tool_position().nan_to_num() + self.stride * action[:, :3]).clamp(*self._workspace)
        orientation = self._held
        if self.turn_axis is not None:
            angle = (self.tool_angle().nan_to_num() + self.turn_stride * action[:, 3:4]).clamp(*self.turn_range)
            orientation = quaternions.multiply(quaternions.from_rotation_vector(angle * self._axis), self._held)
        return self.arm.inverse_kinematics(self._hand, point - quaternions.rotate(orientation, self._tool), orientation)
