"""What SHAC and SAPO share: the policy climbs the gradient of a short rollout, and a critic values the rest.

For a horizon of H actions, a discount γ and the critic V, each stretch of an episode in the rollout adds

    Σₜ γᵗ rₜ + γᴴ V(s_H)

to the objective. A reset ends a stretch and starts another, on the same tape. V is 0 after a termination, and is
fitted to TD(λ) returns.
"""

import warnings
from abc import abstractmethod

import torch
from torch import Tensor, nn

from pliant._errors import InputError, SimulationError
from pliant.learning.episodes import Episodes, Transition
from pliant.learning.learner import Learner
from pliant.learning.policy import perceptron
from pliant.learning.settings import ShortHorizonSettings
from pliant.scenes.tasks.task import Task

BETAS = (0.7, 0.95)  # both papers' for Adam: there are few updates, so it must forget soon
_MOST_LOST = 10  # gradients in a row that are not finite


class Critics(nn.Module):
    """Values of normalised inputs, shape (count, ...). The networks give them per action, so near the rewards' size."""

    def __init__(self, count: int, n_inputs: int, settings: ShortHorizonSettings) -> None:
        super().__init__()
        self.networks = nn.ModuleList(perceptron(n_inputs, settings.hidden, 1) for _ in range(count))
        self.scale = 1 / (1 - settings.gamma)

    def forward(self, x: Tensor) -> Tensor:
        return self.scale * torch.stack([network(x)[..., 0] for network in self.networks])


class ShortHorizon(Learner):
    uses_gradients, usual_envs = True, {"cpu": 8, "cuda": 64}

    def _prepare(self, task: Task, noise: nn.Module, n_critics: int, optimiser: type[torch.optim.Adam]) -> None:
        settings = self.settings
        self.noise = noise.to(task.device)
        self.critics = Critics(n_critics, self.policy.n_inputs, settings).to(task.device)
        self._actor = [*self.policy.parameters(), *self.noise.parameters()]
        self._optimisers = [optimiser(own, betas=BETAS) for own in (self._actor, self.critics.parameters())]
        self._lost = 0
        self.parts |= {"noise": self.noise, "critics": self.critics}
        self.parts |= {"actor_optimiser": self._optimisers[0], "critic_optimiser": self._optimisers[1]}

    @abstractmethod
    def _sample(self, x: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """For normalised inputs: actions (E, n_actions), the noise's deviation likewise, and added reward (E,)."""

    @abstractmethod
    def _values(self, x: Tensor) -> Tensor:
        """Those that end a stretch, shape (critics, ...). The policy climbs their mean, and targets take the least."""

    @abstractmethod
    def _finish(self) -> dict[str, float]:
        """After both updates."""

    def improve(self, episodes: Episodes, progress: float) -> dict[str, float]:
        settings, normaliser = self.settings, self.policy.normaliser
        rates = settings.learning_rate, settings.critic_learning_rate
        for optimiser, rate in zip(self._optimisers, rates, strict=True):
            optimiser.param_groups[0]["lr"] = rate * (1 - 0.95 * progress)
        episodes.detach()
        inputs, steps, noises = [], [], []
        for _ in range(settings.horizon):
            inputs.append(episodes.inputs.detach())
            action, noise, bonus = self._sample(normaliser(episodes.inputs))
            action.register_hook(lambda gradient: without_outliers(gradient, settings.outlier))
            step = episodes.step(action)
            steps.append(step._replace(reward=step.reward + bonus))
            noises.append(noise.detach().mean())
        rollout = Transition(*map(torch.stack, zip(*steps, strict=True)))
        values = self._values(normaliser(rollout.outcome)) * ~rollout.terminated
        gradient = self._climb(objective(rollout.reward, values.mean(0), rollout.ended, settings.gamma))

        with torch.no_grad():
            targets = td_lambda(rollout.reward, values.amin(0), rollout.ended, settings.gamma, settings.lam)
        normaliser.update(seen := torch.cat(inputs), self.shard)
        loss = self._fit_critics(normaliser(seen), targets.flatten())
        figures = {"critic_loss": loss, "noise": float(torch.stack(noises).mean()), "gradient": gradient}
        return figures | {"learning_rate": self._optimisers[0].param_groups[0]["lr"]} | self._finish()

    def _climb(self, objective: Tensor) -> float:
        """Returns the gradient's norm. A process whose gradient is not finite gives none to this update."""
        optimiser = self._optimisers[0]
        optimiser.zero_grad()
        try:
            objective.neg().backward(inputs=self._actor)
            if not all(p.grad is None or p.grad.isfinite().all() for p in self._actor):
                raise SimulationError("The policy's gradient is not finite. Check the task's reward and observe.")
            self._lost = 0
        except SimulationError as error:
            optimiser.zero_grad()
            self._lost += 1
            if self._lost == _MOST_LOST:
                raise SimulationError(f"{_MOST_LOST} rollouts in a row gave no gradient. {error}") from None
            warnings.warn(f"A rollout is left out. {error}", stacklevel=1)
        self._average(self._actor)
        norm = float(nn.utils.clip_grad_norm_(self._actor, self.settings.max_gradient))
        optimiser.step()
        return norm

    def _fit_critics(self, x: Tensor, targets: Tensor) -> float:
        optimiser, parameters = self._optimisers[1], list(self.critics.parameters())
        for _ in range(self.settings.epochs):
            for rows in torch.randperm(len(x), device=x.device).tensor_split(self.settings.minibatches):
                optimiser.zero_grad()
                loss = ((self.critics(x[rows]) - targets[rows]) / self.critics.scale).square().mean()
                loss.backward()
                self._average(parameters)
                nn.utils.clip_grad_norm_(parameters, 1.0)
                optimiser.step()
        return float(loss.detach())

    def _average(self, parameters: list[nn.Parameter]) -> None:
        if self.shard.count > 1:
            self.shard.average_gradients(parameters)


def objective(rewards: Tensor, values: Tensor, ended: Tensor, gamma: float) -> Tensor:
    """Per action. Each argument has shape (H, E), and `values` are those of the states that the actions led to."""
    discounts = [torch.ones_like(rewards[0])]
    for row in ended[:-1]:
        discounts.append(torch.where(row, 1, gamma * discounts[-1]))
    closes = torch.cat([ended[:-1], torch.ones_like(ended[:1])])
    return (torch.stack(discounts) * (rewards + gamma * values * closes)).mean()


def td_lambda(rewards: Tensor, values: Tensor, ended: Tensor, gamma: float, lam: float) -> Tensor:
    """Gₜ = rₜ + γ ((1 − λ) Vₜ₊₁ + λ Gₜ₊₁), with Vₜ₊₁ for Gₜ₊₁ at the end of a stretch. Shapes as for `objective`."""
    returns, following = torch.empty_like(rewards), values[-1]
    for t in reversed(range(len(rewards))):
        following = returns[t] = rewards[t] + gamma * values[t].lerp(torch.where(ended[t], values[t], following), lam)
    return returns


def without_outliers(gradient: Tensor, most: float) -> Tensor:
    """Shortens each row to at most `most` times the median of those that are not 0. A row that is not finite is 0.

    Neither paper does this. Without it, one environment in a hard contact outweighs all the others.
    """
    norms = gradient.norm(dim=1, keepdim=True).nan_to_num(0, 0)
    limit = most * norms.where(norms > 0, torch.nan).nanmedian()
    return torch.where(norms > 0, gradient * (limit / norms).clamp(max=1), 0)


def check_differentiable(task: Task) -> None:
    """Takes a step and its gradient, which also compiles both."""
    action = torch.zeros(task.n_envs, task.n_actions, device=task.device, requires_grad=True)
    outcomes = [task.step(action) for _ in range(2)]
    if not outcomes[-1][1].requires_grad:
        raise InputError(
            f"{type(task).__name__}.reward has no gradient to the actions, which SHAC and SAPO need. Write it in "
            "torch, with smooth steps in place of comparisons; or use PPO."
        )
    total = outcomes[-1][1].sum() + outcomes[-1][4]["final_obs"]["state"].sum()
    torch.autograd.grad(total, action, allow_unused=True)
