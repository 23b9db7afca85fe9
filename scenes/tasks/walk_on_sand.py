import math
from pathlib import Path

import torch

from pliant.engine.tensors import quaternions
from pliant.scenes.tasks.actions import JointTargets
from pliant.scenes.tasks.task import Task


class WalkOnSand(Task):
    """Walk a quadruped 0.2 m, about its own length, over sand in 1.8 s, and keep it on its feet."""

    scene_file = Path(__file__).with_name("walk_on_sand.yaml")
    actions = [JointTargets("dog", span=0.5)]
    episode_steps = 36
    training_settings = {"ppo": {"noise": 0.4, "gamma": 0.9, "lam": 0.8}}
    distance = 0.2  # m
    speed = 0.25  # that the reward asks for, until the goal is near [m/s]
    period = 0.3  # of a clock that the policy sees, to time its gait by [s]

    def set_up(self) -> None:
        self._z, self._before = self.constant([0, 0, 1]), self.sim["dog"].position[:, 0]

    def act(self, action: torch.Tensor) -> None:
        self._before = self.sim["dog"].position[:, 0]
        super().act(action)

    def up(self) -> torch.Tensor:
        """The trunk's upward axis, shape (E, 3)."""
        return quaternions.rotate(self.sim["dog"].orientation, self._z)

    def forces(self) -> torch.Tensor:
        dog = self.sim["dog"]
        return torch.cat([dog.contact_force(link) for link in dog.link_names if link.endswith("shin")], 1)

    def observe(self) -> torch.Tensor:
        dog, phase = self.sim["dog"], 2 * math.pi / self.period * self.sim.time[:, None]
        trunk = [10 * dog.position, 3 * dog.orientation[:, 1:], 3 * dog.velocity, 0.3 * dog.angular_velocity]
        return torch.cat([*trunk, dog.joint_positions, 0.1 * dog.joint_velocities, phase.sin(), phase.cos()], 1)

    def reward(self) -> torch.Tensor:
        x, y, _ = self.sim["dog"].position.unbind(1)
        wanted = (8 * (1.15 * self.distance - x)).clamp(-self.speed, self.speed)
        pace = (1 - ((x - self._before) / self.dt - wanted).abs() / (2 * self.speed)).clamp(min=0)
        return pace * self.up()[:, 2].clamp(min=0) ** 2 * torch.exp(-((y / 0.05) ** 2))

    def succeeded(self) -> torch.Tensor:
        return self.sim["dog"].position[:, 0] > self.distance

    def lost(self) -> torch.Tensor:
        position = self.sim["dog"].position
        return (position[:, 2] < 0.07) | (position[:, 1].abs() > 0.05) | (self.up()[:, 2] < 0.6)
