from pathlib import Path

import torch

from pliant.scenes.tasks.arm import ArmTask


class ScoopSand(ArmTask):
    """Dig up at least 100 g of sand, and hold it above 0.08 m."""

    scene_file = Path(__file__).with_name("scoop_sand.yaml")
    observes = "particles"
    episode_steps = 60
    tool = (0.04, 0.0, 0.115)  # the middle of the shovel
    workspace = ((0.455, -0.015, 0.025), (0.545, 0.015, 0.14))
    stride = 0.015
    turn_axis = (0.0, 1.0, 0.0)
    turn_range = (-0.6, 0.7)
    turn_stride = 0.15
    goal = 0.1  # kg

    def load(self) -> tuple[torch.Tensor, torch.Tensor]:
        """The sand at the shovel, and the part of it that is raised [kg]. Their edges are soft, for gradients."""
        sand = self.sim["sand"]
        positions = sand.positions
        distances = (positions - self.tool_position()[:, None]).norm(dim=2)
        held = sand.masses * torch.sigmoid((0.04 - distances) / 0.003)
        return held.sum(1), (held * torch.sigmoid((positions[..., 2] - 0.08) / 0.008)).sum(1)

    def forces(self) -> torch.Tensor:
        return torch.cat([self.sim["shovel"].contact_force(), self.sim["shovel"].contact_torque()], 1)

    def observe(self) -> torch.Tensor:
        loads = torch.stack(self.load(), 1) / self.goal
        return torch.cat([loads, self.sim["shovel"].contact_force() / 5, self.tool_angle(), self.arm_state()], 1)

    def reward(self) -> torch.Tensor:
        held, raised = self.load()
        return 0.2 * torch.tanh(held / self.goal) + 0.8 * torch.tanh(raised / self.goal)

    def succeeded(self) -> torch.Tensor:
        return self.load()[1] > self.goal
