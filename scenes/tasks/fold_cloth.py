from pathlib import Path

import torch

from pliant.scenes.tasks.arm import ArmTask


class FoldCloth(ArmTask):
    """Pinch a towel, and fold its far half onto its near half: to within 15% of its length, on average."""

    scene_file = Path(__file__).with_name("fold_cloth.yaml")
    tool = (0.0, 0.0, 0.1124)  # the fingertips' ends
    workspace = ((0.36, -0.1, -0.0005), (0.64, 0.1, 0.15))
    grip = True
    episode_steps = 50
    tolerance = 0.15

    def set_up(self) -> None:
        super().set_up()
        self.towel = self.sim["towel"]
        self.goal = self.towel.positions.detach()  # each vertex's place when it is folded [m]
        offsets = self.goal[0] - self.goal[0].mean(0)
        half = offsets.amax(0)
        marks = self.constant([[x, y, 0] for x in (1, 0, -1) for y in (0, -1, 1)]) * half
        self._length, self._marks = 2 * half[0], torch.cdist(marks, offsets).argmin(1)

    def on_reset(self, envs: torch.Tensor) -> None:
        flat = self.towel.positions[envs].detach()
        crease = self.towel.center_of_mass[envs, :1].detach()
        self.goal[envs] = torch.cat([(crease - (flat[..., 0] - crease).abs())[..., None], flat[..., 1:]], 2)

    def edge(self) -> torch.Tensor:
        """The middle of the edge that is to be carried over [m]: shape (E, 3)."""
        return self.towel.positions[:, self._marks[0]]

    def misfit(self) -> torch.Tensor:
        """The vertices' mean distance from the `goal`, over the towel's length. It starts at about ¼."""
        return ((self.towel.positions - self.goal).square().sum(2) + 1e-8).sqrt().mean(1) / self._length

    def forces(self) -> torch.Tensor:
        return self._finger_forces()

    def observe(self) -> torch.Tensor:
        marks = torch.cat([self.towel.positions[:, self._marks], self.goal[:, self._marks[:1]]], 1)
        return torch.cat([10 * (marks - self.tool_position()[:, None]).flatten(1), self.arm_state()], 1)

    def reward(self) -> torch.Tensor:
        near = 1 - torch.tanh((self.edge() - self.tool_position()).norm(dim=1) / 0.08)
        return (near + 5 * (1 - self.misfit() / 0.3).clamp(min=0)) / 6

    def succeeded(self) -> torch.Tensor:
        return self.misfit() < self.tolerance
