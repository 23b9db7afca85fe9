from pathlib import Path

import torch

from pliant.scenes.tasks.arm import ArmTask


class LiftCube(ArmTask):
    """Pick up a soft cube, and hold its centre above 0.1 m."""

    scene_file = Path(__file__).with_name("lift_cube.yaml")
    observes = "particles"
    tool = (0.0, 0.0, 0.103)  # between the fingertips
    workspace = ((0.4, -0.1, 0.016), (0.6, 0.1, 0.18))
    grip = True
    height = 0.1  # m

    def forces(self) -> torch.Tensor:
        return self._finger_forces()

    def squeeze(self) -> torch.Tensor:
        """The lesser of the forces that push the two fingers apart [N]."""
        forces = self.forces()
        return torch.minimum(-forces[:, 1], forces[:, 4]).clamp(min=0)

    def observe(self) -> torch.Tensor:
        cube = self.sim["cube"].center_of_mass
        offset, opening = cube - self.tool_position(), self.arm.joint_positions[:, -1:]
        return torch.cat([20 * offset, 10 * cube[:, 2:], 25 * opening, self.squeeze()[:, None], self.arm_state()], 1)

    def reward(self) -> torch.Tensor:
        cube = self.sim["cube"].center_of_mass
        near = 1 - torch.tanh((cube - self.tool_position()).norm(dim=1) / 0.08)
        raised = ((cube[:, 2] - 0.02) / (1.1 * self.height)).clamp(0, 1)
        return near * (1 + torch.tanh(self.squeeze()) + 4 * raised) / 6

    def succeeded(self) -> torch.Tensor:
        cube = self.sim["cube"].center_of_mass
        return (cube[:, 2] > self.height) & ((cube - self.tool_position()).norm(dim=1) < 0.04)

    def lost(self) -> torch.Tensor:
        cube = self.sim["cube"].center_of_mass
        return torch.maximum((cube[:, 0] - 0.5).abs(), cube[:, 1].abs()) > 0.12
