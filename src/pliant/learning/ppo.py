"""rsl-rl's PPO (Schulman et al. 2017), on pliant's `Policy`."""

import torch
from torch import Tensor

from pliant._errors import optional_module
from pliant.learning.episodes import Episodes
from pliant.learning.learner import Learner
from pliant.learning.policy import perceptron
from pliant.learning.settings import PpoSettings
from pliant.scenes.tasks.distributed import Shard
from pliant.scenes.tasks.task import Task


class Ppo(Learner):
    settings_kind, uses_gradients, usual_envs = PpoSettings, False, {"cpu": 32, "cuda": 256}

    def __init__(self, task: Task, n_inputs: int, settings: PpoSettings, shard: Shard) -> None:
        super().__init__(task, n_inputs, settings, shard)
        algorithms, models, storage = (
            optional_module(f"rsl_rl.{name}", "train") for name in ("algorithms", "models", "storage")
        )
        self._tensor_dict = optional_module("tensordict", "train").TensorDict
        example, groups = self._seen(torch.zeros(task.n_envs, n_inputs, device=task.device)), {"all": ["inputs"]}
        noise = {"class_name": "GaussianDistribution", "init_std": settings.noise}
        actor = models.MLPModel(example, groups, "all", task.n_actions, [1], distribution_cfg=noise)
        critic = models.MLPModel(example, groups, "all", 1, [1])
        actor.mlp, critic.mlp = self.policy.network, perceptron(n_inputs, settings.hidden, 1)
        self._ppo = algorithms.PPO(
            actor,
            critic,
            storage.RolloutStorage("rl", task.n_envs, settings.horizon, example, [task.n_actions], task.device),
            num_learning_epochs=settings.epochs,
            num_mini_batches=settings.minibatches,
            gamma=settings.gamma,
            lam=settings.lam,
            entropy_coef=settings.entropy,
            learning_rate=settings.learning_rate,
            desired_kl=settings.kl,
            device=str(task.device),
            multi_gpu_cfg={"global_rank": shard.rank, "world_size": shard.count} if shard.count > 1 else None,
        )
        self.parts |= {"noise": actor.distribution, "critic": critic, "optimiser": self._ppo.optimizer}

    def improve(self, episodes: Episodes, progress: float) -> dict[str, float]:
        ppo, gamma, inputs = self._ppo, self.settings.gamma, []
        with torch.no_grad():
            for _ in range(self.settings.horizon):
                inputs.append(episodes.inputs)
                step = episodes.step(ppo.act(self._seen(episodes.inputs)))
                outcome = self._seen(step.outcome)
                rest = ppo.critic(outcome)[:, 0] * (step.ended & ~step.terminated)  # a time limit is not the end
                ppo.process_env_step(outcome, (1 - gamma) * step.reward + gamma * rest, step.ended, {})
            ppo.compute_returns(self._seen(episodes.inputs))
        ppo.learning_rate = ppo.optimizer.param_groups[0]["lr"]  # a checkpoint may have set it
        losses, figures = ppo.update()
        self.policy.normaliser.update(torch.cat(inputs), self.shard)
        noise = figures["Model/mean_policy_std"]
        return {"critic_loss": losses["value"], "noise": noise, "learning_rate": ppo.learning_rate}

    def _seen(self, inputs: Tensor) -> object:
        return self._tensor_dict({"inputs": self.policy.normaliser(inputs)}, [len(inputs)])
