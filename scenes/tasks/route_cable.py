import math
from pathlib import Path

import torch

from pliant.scenes.tasks.arm import ArmTask


class RouteCable(ArmTask):
    """Lead a rope round the far side of a peg, and bring its free end within 30 mm of a place beyond it."""

    scene_file = Path(__file__).with_name("route_cable.yaml")
    tool = (0.0, 0.0, 0.1124)  # the fingertips' ends
    workspace = ((0.4, -0.12, 0.0006), (0.68, 0.14, 0.1))
    turn_axis, turn_range = (0.0, 0.0, 1.0), (-0.3, 1.8)
    grip = True
    episode_steps = 50
    beyond = (-0.02, 0.13, -0.017)  # from the peg's centre to the goal [m]

    def set_up(self) -> None:
        super().set_up()
        self.rope, self._beyond = self.sim["rope"], self.constant(self.beyond)

    def goal(self) -> torch.Tensor:
        """[m], shape (E, 3)."""
        return self.sim["peg"].position + self._beyond

    def gap(self) -> torch.Tensor:
        """From the free end to the goal [m], shape (E,)."""
        return (self.goal() - self.rope.positions[:, -1]).norm(dim=1)

    def winding(self) -> torch.Tensor:
        """The angle that the rope sweeps about the peg [rad]. It is negative if the rope lies on its near side."""
        spokes = (self.rope.positions - self.sim["peg"].position[:, None])[..., :2]
        (x, y), (next_x, next_y) = spokes[:, :-1].unbind(2), spokes[:, 1:].unbind(2)
        return torch.atan2(x * next_y - y * next_x, x * next_x + y * next_y).sum(1)

    def forces(self) -> torch.Tensor:
        return self._finger_forces()

    def observe(self) -> torch.Tensor:
        marks = torch.cat([self.rope.positions.flip(1)[:, ::8], self.sim["peg"].position[:, None]], 1)
        seen = 10 * (marks - self.tool_position()[:, None]).flatten(1)
        return torch.cat([seen, self.winding()[:, None] / math.pi, self.tool_angle(), self.arm_state()], 1)

    def reward(self) -> torch.Tensor:
        near = 1 - torch.tanh((self.rope.positions[:, -3] - self.tool_position()).norm(dim=1) / 0.08)
        return (near + 5 * (self.winding() > 0) * (1 - torch.tanh(self.gap() / 0.15))) / 6

    def succeeded(self) -> torch.Tensor:
        return (self.gap() < 0.03) & (self.winding() > math.pi)
