"""Soft analytic policy optimisation (Xing et al. 2025): SHAC for the most entropy as well as reward.

The noise depends on the state, and there are two critics and no target. For n actions the entropy H has the goal
H̄ = −n / 2, and each reward gains α (H − H̄) / n. The temperature α falls while H is above H̄, and rises below it.
"""

import math

import torch
from torch import Tensor, nn

from pliant.learning.settings import SapoSettings
from pliant.learning.short_horizon import BETAS, ShortHorizon
from pliant.scenes.tasks.distributed import Shard
from pliant.scenes.tasks.task import Task


class Sapo(ShortHorizon):
    settings_kind = SapoSettings

    def __init__(self, task: Task, n_inputs: int, settings: SapoSettings, shard: Shard) -> None:
        super().__init__(task, n_inputs, settings, shard)
        log_deviation = nn.Linear(settings.hidden[-1], task.n_actions)
        nn.init.zeros_(log_deviation.weight)
        nn.init.constant_(log_deviation.bias, math.log(settings.noise))
        self._prepare(task, log_deviation, 2, torch.optim.AdamW)
        self._log_temperature = nn.ParameterList([torch.tensor(math.log(settings.temperature))]).to(task.device)
        self._tuner = torch.optim.Adam(self._log_temperature, settings.temperature_learning_rate, BETAS)
        self._surpluses: list[Tensor] = []
        self.parts |= {"temperature": self._log_temperature, "temperature_optimiser": self._tuner}

    def _sample(self, x: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        features = self.policy.network[:-1](x)
        mean, log_deviation = self.policy.network[-1](features), self.noise(features).clamp(-5, 2)
        raw = mean + log_deviation.exp() * torch.randn_like(mean)
        log_slope = 2 * (math.log(2) - raw - nn.functional.softplus(-2 * raw))  # of tanh
        surplus = (log_deviation + math.log(2 * math.pi * math.e) / 2 + log_slope).mean(1) + 0.5  # (H − H̄) / n
        self._surpluses.append(surplus.detach())
        return raw.tanh(), log_deviation.exp(), self._log_temperature[0].detach().exp() * surplus

    def _values(self, x: Tensor) -> Tensor:
        return self.critics(x)

    def _finish(self) -> dict[str, float]:
        surplus, self._surpluses = self.shard.mean(torch.cat(self._surpluses).mean()), []
        self._log_temperature[0].grad = surplus
        self._tuner.step()
        return {"temperature": float(self._log_temperature[0].detach().exp()), "entropy": float(surplus) - 0.5}
