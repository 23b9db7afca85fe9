import math
from pathlib import Path

import torch

from pliant.scenes.tasks.actions import JointTargets
from pliant.scenes.tasks.task import Task


class FlipInHand(Task):
    """Turn a soft slab over, by 150° or more, in a hand of four fingers and twelve joints."""

    scene_file = Path(__file__).with_name("flip_in_hand.yaml")
    actions = [JointTargets("hand", stride=0.15)]
    episode_steps = 24

    def set_up(self) -> None:
        heights = self.sim["slab"].positions[0, :, 2].detach()
        self._heights = (heights - heights.mean()) / (len(heights) * heights.var())

    def up(self) -> torch.Tensor:
        """What the slab's upward axis has become, fitted to its particles by least squares: shape (E, 3)."""
        return self._heights @ self.sim["slab"].positions

    def turn(self) -> torch.Tensor:
        """Of that axis from the vertical [rad]."""
        up = self.up()
        return torch.atan2((up[:, :2].square().sum(1) + 1e-4).sqrt(), up[:, 2])

    def forces(self) -> torch.Tensor:
        hand = self.sim["hand"]
        return torch.cat([hand.contact_force(link) for link in hand.link_names], 1)

    def observe(self) -> torch.Tensor:
        hand, slab = self.sim["hand"], self.sim["slab"]
        velocities = slab.velocities
        motion = torch.cat([3 * velocities.mean(1), 0.1 * self._heights @ velocities], 1)
        return torch.cat([20 * slab.center_of_mass, self.up(), motion, hand.joint_positions], 1)

    def reward(self) -> torch.Tensor:
        astray = self.sim["slab"].center_of_mass[:, :2].square().sum(1) / 0.06**2  # from over the palm
        return self.turn() / math.pi * (0.7 + 0.3 * torch.exp(-astray))

    def succeeded(self) -> torch.Tensor:
        return self.turn() > math.radians(150)

    def lost(self) -> torch.Tensor:
        return self.sim["slab"].center_of_mass[:, 2] < -0.005
