from pathlib import Path

import torch

from pliant.scenes.tasks.actions import BodyVelocity
from pliant.scenes.tasks.task import Task

_SPEED = 0.5  # m/s


class CarryCup(Task):
    """Bring a full cup to rest over a coaster in 1.2 s, and spill under 1% of its water."""

    scene_file = Path(__file__).with_name("carry_cup.yaml")
    actions = [BodyVelocity("cup", (_SPEED, _SPEED, 0), workspace=((-0.045, -0.085, 0), (0.285, 0.085, 1)))]
    episode_steps = 24
    lag = 0.2  # with which the cup takes up the velocity that an action asks for [s]

    def act(self, action: torch.Tensor) -> None:
        present = self.sim["cup"].velocity[:, :2].nan_to_num() / _SPEED
        super().act(present + self.dt / self.lag * (action - present))

    def gap(self) -> torch.Tensor:
        """From the cup to the coaster [m], shape (E, 2)."""
        return (self.sim["coaster"].position - self.sim["cup"].position)[:, :2]

    def spilt(self) -> torch.Tensor:
        """The share of the water that is outside the cup's walls. Their edge is soft, for gradients."""
        offsets = self.sim["water"].positions - self.sim["cup"].position[:, None]
        beside, below = offsets[..., :2].abs().amax(2) - 0.036, -0.04 - offsets[..., 2]
        return torch.sigmoid(torch.maximum(beside, below) / 0.0007).mean(1)

    def observe(self) -> torch.Tensor:
        cup, water = self.sim["cup"], self.sim["water"]
        slosh = [200 * (water.center_of_mass - cup.position), 10 * (water.velocities.mean(1) - cup.velocity)]
        return torch.cat(
            [10 * self.gap(), *(x[:, :2] for x in (3 * cup.velocity, *slosh)), 20 * self.spilt()[:, None]], 1
        )

    def reward(self) -> torch.Tensor:
        distance = (self.gap().square().sum(1) + 1e-6).sqrt()
        near = 0.6 * (1 - distance / 0.35).clamp(min=0) + 0.4 * torch.exp(-distance / 0.03)
        return near * torch.exp(-self.spilt() / 0.03)

    def succeeded(self) -> torch.Tensor:
        return (self.gap().norm(dim=1) < 0.02) & (self.sim["cup"].velocity.norm(dim=1) < 0.1) & (self.spilt() < 0.01)

    def lost(self) -> torch.Tensor:
        x, y, _ = self.sim["cup"].position.unbind(1)
        return (self.spilt() > 0.1) | ((x - 0.12).abs() > 0.16) | (y.abs() > 0.08)  # or the workspace would brake it
