"""Short-horizon actor-critic (Xu et al. 2022): noise of a learnt size, and a target critic that lags the fitted one."""

import copy
import math

import torch
from torch import Tensor, nn

from pliant.learning.settings import ShacSettings
from pliant.learning.short_horizon import ShortHorizon
from pliant.scenes.tasks.distributed import Shard
from pliant.scenes.tasks.task import Task


class Shac(ShortHorizon):
    settings_kind = ShacSettings

    def __init__(self, task: Task, n_inputs: int, settings: ShacSettings, shard: Shard) -> None:
        super().__init__(task, n_inputs, settings, shard)
        self._log_deviation = nn.ParameterList([torch.full((task.n_actions,), math.log(settings.noise))])
        self._prepare(task, self._log_deviation, 1, torch.optim.Adam)
        self.parts["target"] = self._target = copy.deepcopy(self.critics).requires_grad_(False)

    def _sample(self, x: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        mean, deviation = self.policy.network(x), self._log_deviation[0].exp()
        return (mean + deviation * torch.randn_like(mean)).tanh(), deviation, x.new_zeros(len(x))

    def _values(self, x: Tensor) -> Tensor:
        return self._target(x)

    @torch.no_grad()
    def _finish(self) -> dict[str, float]:
        for lagging, fitted in zip(self._target.parameters(), self.critics.parameters(), strict=True):
            lagging.lerp_(fitted, 1 - self.settings.target_lag)
        return {}
