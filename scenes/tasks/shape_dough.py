from pathlib import Path

import torch

from pliant.scenes.tasks.arm import ArmTask


class ShapeDough(ArmTask):
    """Roll a lump of dough into a slab of a given length, width and thickness."""

    scene_file = Path(__file__).with_name("shape_dough.yaml")
    observes = "particles"
    episode_steps = 24
    tool = (0.0, 0.0, 0.13)  # the middle of the pin
    workspace = ((0.43, -0.03, 0.028), (0.57, 0.03, 0.1))
    stride = 0.015
    goal = (0.068, 0.05, 0.017)  # m
    tolerance = 0.006  # m

    def set_up(self) -> None:
        super().set_up()
        self._goal = self.constant(self.goal)

    def misfit(self) -> torch.Tensor:
        """The sides of the box that has the dough's spread along each axis, less the goal's [m]: shape (E, 3)."""
        return self.sim["dough"].positions.std(1) * 12**0.5 - self._goal

    def forces(self) -> torch.Tensor:
        return torch.cat([self.sim["pin"].contact_force(), self.sim["pin"].contact_torque()], 1)

    def observe(self) -> torch.Tensor:
        offset = self.sim["dough"].center_of_mass - self.tool_position()
        return torch.cat([20 * offset, 50 * self.misfit(), self.arm_state()], 1)

    def reward(self) -> torch.Tensor:
        return torch.exp(-self.misfit().norm(dim=1) / 0.02)

    def succeeded(self) -> torch.Tensor:
        return self.misfit().norm(dim=1) < self.tolerance

    def lost(self) -> torch.Tensor:
        return (self.sim["dough"].center_of_mass[:, 0] - 0.5).abs() > 0.07
