"""Scores episodes: those that training explores, and those that test a policy."""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor

from pliant.engine.output.outputs import Recorder
from pliant.learning.policy import flat
from pliant.scenes.tasks.distributed import Shard
from pliant.scenes.tasks.task import Observation, Task, checked_task


class Transition(NamedTuple):
    """Each has a row for each environment."""

    reward: Tensor
    terminated: Tensor
    ended: Tensor
    outcome: Tensor  # the flat observation that the action led to, before any reset


class Episodes:
    """A task that runs on for ever. `inputs` is its present observation, flat.

    The first episodes are cut short at random and are not scored, so that each rollout holds every part of an episode.
    """

    def __init__(self, task: Task, seed: int) -> None:
        self.task, self.inputs = task, flat(task.reset(seed=seed))
        task.steps = torch.randint_like(task.steps, task.episode_steps)
        self._is_whole, self._returns = task.steps == 0, torch.zeros(task.n_envs, device=task.device)
        self._sums = torch.zeros(6, device=task.device)

    def step(self, action: Tensor) -> Transition:
        observation, reward, terminated, truncated, info = self.task.step(action)
        self.inputs, reward, ended = flat(observation), reward.float(), terminated | truncated
        returns, scored = self._returns + reward.detach(), ended & self._is_whole
        counted = torch.ones_like(ended), reward.detach(), scored, scored * returns, scored & info["success"]
        self._sums += torch.stack([*counted, info["failed"]]).sum(1)
        self._returns, self._is_whole = returns * ~ended, self._is_whole | ended
        return Transition(reward, terminated, ended, flat(info["final_obs"]))

    def detach(self) -> None:
        self.task.detach()
        self.inputs = self.inputs.detach()

    def scores(self, shard: Shard) -> dict[str, float]:
        """Since the last call, over all processes. Without a whole episode there is no return and no success."""
        actions, rewards, episodes, returns, successes, failures = shard.mean(self._sums).tolist()
        self._sums.zero_()
        whole = {"return": returns / episodes, "success": successes / episodes} if episodes else {}
        counts = {"episodes": round(episodes * shard.count), "failures": round(failures * shard.count)}
        return {"reward": rewards / actions, **whole, **counts}


@torch.no_grad()
def evaluate(
    task: Task, policy: Callable[[Observation], Any] | None, seed: int = 0, recorder: Recorder | None = None
) -> dict[str, float]:
    """Plays one episode in each environment, and gives the means of "return", "success" and "failed".

    Args:
        policy: From an observation to an action. None acts uniformly at random.
        seed: For the task's draws, and the random actions.
        recorder: Captures the start, and the result of each action.
    """
    observation, generator = checked_task(task).reset(seed=seed), torch.Generator().manual_seed(seed)
    running = torch.ones(task.n_envs, dtype=torch.bool, device=task.device)
    returns, failed, autoreset = torch.zeros(task.n_envs, device=task.device), ~running, task.autoreset
    capture = recorder.capture if recorder else lambda: None
    capture()
    try:
        task.autoreset = False  # so that the last frame is the episode's end
        for _ in range(task.episode_steps):
            at_random = 2 * torch.rand(task.n_envs, task.n_actions, generator=generator, device="cpu") - 1
            observation, reward, terminated, _, info = task.step(policy(observation) if policy else at_random)
            returns, failed = returns + reward.where(running, 0), failed | (info["failed"] & running)
            running &= ~terminated
            capture()
    finally:
        task.autoreset = autoreset
    scores = {"return": returns, "success": info["success"] & running, "failed": failed}
    return {key: float(x.float().mean()) for key, x in scores.items()}
