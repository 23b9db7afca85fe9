from pathlib import Path

import torch

from pliant.scenes.tasks.actions import BodyVelocity
from pliant.scenes.tasks.task import Task


class RollDough(Task):
    """Roll a ball of dough, 80 mm across, until 98% of it lies below 30 mm."""

    scene_file = Path(__file__).with_name("roll_dough.yaml")
    actions = [BodyVelocity("pin", (0.4, 0, 0.2), (0, 13, 0), workspace=((-0.11, 0, 0.05), (0.11, 0, 0.12)))]
    episode_steps, steps_per_action = 30, 2
    height = 0.03  # m

    def set_up(self) -> None:
        self._stations = self.constant([-0.09, -0.06, -0.03, 0, 0.03, 0.06, 0.09])

    def excess(self) -> torch.Tensor:
        """How far each particle stands above 80% of the goal's height [m], with a soft edge: shape (E, N)."""
        return torch.nn.functional.softplus(self.sim["dough"].positions[..., 2] - 0.8 * self.height, beta=500)

    def observe(self) -> torch.Tensor:
        pin, dough = self.sim["pin"], self.sim["dough"].positions
        offsets = dough[..., :1] - pin.position[:, None, :1]
        profile = (self.excess()[..., None] * torch.exp(-(((offsets - self._stations) / 0.025) ** 2))).mean(1)
        place = torch.cat([pin.position[:, ::2], offsets.mean(1), dough.std(1)], 1)
        return torch.cat([20 * place, 3 * pin.velocity[:, ::2], (500 * profile + 0.01).sqrt()], 1)

    def reward(self) -> torch.Tensor:
        return (1 - (self.excess().mean(1) / 0.02).sqrt()).clamp(min=0)

    def succeeded(self) -> torch.Tensor:
        return (self.sim["dough"].positions[..., 2] < self.height).float().mean(1) >= 0.98

    def lost(self) -> torch.Tensor:
        return self.sim["dough"].center_of_mass[:, 0].abs() > 0.09
