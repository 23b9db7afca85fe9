"""A `Task` for rsl-rl: `Runner(RslEnv(LiftCube(4096)), config, device="cuda:0")`. Everything stays on the device."""

from typing import Any

import torch

from pliant._errors import optional_module
from pliant.scenes.tasks.task import Observation, Task, checked_task

__all__ = ["RslEnv", "Runner"]
VecEnv = optional_module("rsl_rl.env", "rsl").VecEnv
OnPolicyRunner = optional_module("rsl_rl.runners", "rsl").OnPolicyRunner
TensorDict = optional_module("tensordict", "rsl").TensorDict


class RslEnv(VecEnv):  # type: ignore[misc, valid-type]
    """A `VecEnv` whose observation groups are "state" and the task's sensors.

    As the library's models want, pictures are reals with their channels first, and the other sensors are flat.

    Attributes:
        outcomes: Episodes that have succeeded at their end, and all that have ended: shape (2,).
    """

    def __init__(self, task: Task) -> None:
        self.task = checked_task(task)
        self.device, self.num_envs, self.num_actions = task.device, task.n_envs, task._required("n_actions")
        self.cfg = {"task": type(task).__name__}
        self.outcomes = torch.zeros(2, dtype=torch.int64, device=task.device)
        self._succeeded = torch.zeros(task.n_envs, device=task.device)  # in each environment's last whole episode
        task.autoreset = True

    @property
    def max_episode_length(self) -> int:
        return self.task.episode_steps

    @max_episode_length.setter
    def max_episode_length(self, steps: int) -> None:
        self.task.episode_steps = steps

    @property
    def episode_length_buf(self) -> torch.Tensor:
        return self.task.steps

    @episode_length_buf.setter
    def episode_length_buf(self, steps: torch.Tensor) -> None:
        self.task.steps = steps

    def get_observations(self) -> Any:
        return self._groups(self.task.observation())

    def step(self, actions: torch.Tensor) -> tuple[Any, torch.Tensor, torch.Tensor, dict[str, Any]]:
        observation, reward, terminated, truncated, info = self.task.step(actions)
        done = terminated | truncated
        self.outcomes += torch.stack([info["success"] & done, done]).sum(1)
        self._succeeded = torch.where(done, info["success"].float(), self._succeeded)
        extras = {"time_outs": truncated & ~terminated, "final_obs": self._groups(info["final_obs"])}
        return self._groups(observation), reward.float(), done, extras | {"log": {"/success": self._succeeded}}

    def _groups(self, observation: Observation) -> Any:
        forms = {
            "depth": lambda x: x[:, None],
            "rgb": lambda x: x.permute(0, 3, 1, 2) / 255,
        }
        groups = {k: forms[k](x) if k in forms else x.flatten(1) for k, x in observation.items() if k != "state"}
        return TensorDict({"state": observation["state"]} | groups, [self.num_envs])


class Runner(OnPolicyRunner):  # type: ignore[misc, valid-type]
    """rsl-rl's `OnPolicyRunner`, which under `torchrun` works in the group that `distributed.join` made.

    Its own set-up wants every GPU visible to every process, and cannot run on CPUs.
    """

    def _configure_multi_gpu(self) -> None:
        self.is_distributed = torch.distributed.is_initialized()
        self.gpu_world_size = torch.distributed.get_world_size() if self.is_distributed else 1
        self.gpu_global_rank, self.gpu_local_rank = torch.distributed.get_rank() if self.is_distributed else 0, 0
        ranks = {"global_rank": self.gpu_global_rank, "local_rank": 0, "world_size": self.gpu_world_size}
        self.cfg["multi_gpu"] = ranks if self.is_distributed else None
