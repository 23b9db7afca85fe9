from pathlib import Path

import torch

from pliant.scenes.tasks.arm import ArmTask


class PourWater(ArmTask):
    """Pour at least 80% of a cup's water into a bowl."""

    scene_file = Path(__file__).with_name("pour_water.yaml")
    observes = "particles"
    episode_steps = 60
    tool = (0.0, 0.0, 0.14)  # the middle of the cup
    workspace = ((0.57, -0.1, 0.115), (0.67, 0.1, 0.18))
    stride = 0.015
    turn_axis = (1.0, 0.0, 0.0)
    turn_range = (-0.3, 2.1)

    def shares(self) -> tuple[torch.Tensor, torch.Tensor]:
        """Of the water: what is in the bowl, and what is on the ground. Their edges are soft, for gradients."""
        offsets = self.sim["water"].positions - self.sim["bowl"].position[:, None]
        low = torch.sigmoid((0.025 - offsets[..., 2]) / 0.003)
        within = torch.sigmoid((0.055 - offsets[..., :2].abs().amax(2)) / 0.0015)
        return (low * within).mean(1), (low * (1 - within)).mean(1)

    def forces(self) -> torch.Tensor:
        return torch.cat([self.sim["cup"].contact_force(), self.sim["cup"].contact_torque()], 1)

    def observe(self) -> torch.Tensor:
        cup = self.tool_position()
        offsets = torch.cat([self.sim["bowl"].position - cup, self.sim["water"].center_of_mass - cup], 1)
        return torch.cat([20 * offsets, self.tool_angle(), torch.stack(self.shares(), 1), self.arm_state()], 1)

    def reward(self) -> torch.Tensor:
        poured, spilt = self.shares()
        distance = (self.sim["water"].center_of_mass - self.sim["bowl"].position).norm(dim=1)
        return 0.8 * poured + 0.2 * (1 - torch.tanh(distance / 0.1)) * (1 - spilt)

    def succeeded(self) -> torch.Tensor:
        return self.shares()[0] > 0.8

    def lost(self) -> torch.Tensor:
        return self.shares()[1] > 0.3
