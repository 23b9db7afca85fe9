"""Small tasks without soft material, which compile and learn in seconds."""

from pathlib import Path

import torch

from pliant.scenes import tasks


class Chase(tasks.Task):
    """Bring a puck to a goal that each episode draws."""

    scene_file = Path(__file__).with_name("puck.yaml")
    actions = [tasks.BodyVelocity("puck", linear=(0.4, 0.4, 0))]
    episode_steps, steps_per_action = 12, 1

    def set_up(self):
        self.goal = self.constant([0, 0]).repeat(self.n_envs, 1)

    def on_reset(self, envs):
        self.goal[envs] = self.uniform([-0.1, -0.1], [0.1, 0.1], envs)

    def observe(self):
        return 10 * (self.goal - self.sim["puck"].position[:, :2])

    def reward(self):
        return torch.exp(-self.observe().norm(dim=1))

    def succeeded(self):
        return self.observe().norm(dim=1) < 0.15
