"""A `Task` as a Gymnasium environment, alone or in a batch. Values are NumPy arrays."""

import sys
from collections.abc import Sequence
from typing import Any, ClassVar

import gymnasium
import numpy as np
import torch
from gymnasium import spaces
from gymnasium.envs.registration import load_env_creator
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space

from pliant._errors import InputError, suggest
from pliant._trace.program import was_forked
from pliant.engine.running.randomize import is_seed
from pliant.engine.tensors.inputs import as_mask, as_tensor
from pliant.scenes.tasks import forks
from pliant.scenes.tasks.task import LIMIT, Observation, Task


def register(name: str, task: type[Task]) -> None:
    """Lets `gymnasium.make(name)` and `gymnasium.make_vec(name)` build a task. Keywords go on to the task."""
    if not (isinstance(task, type) and issubclass(task, Task)):
        raise InputError(f"register takes a subclass of Task, such as LiftCube, but got {task!r:.60}.")
    single, batch, steps = f"{__name__}:TaskEnv", f"{__name__}:TaskVectorEnv", task.episode_steps
    # By name where it has one, because `EnvSpec.to_json` takes no class.
    importable = getattr(sys.modules.get(task.__module__), task.__name__, None) is task
    keywords = {"task": f"{task.__module__}:{task.__name__}" if importable else task}
    gymnasium.register(name, single, vector_entry_point=batch, max_episode_steps=steps, kwargs=keywords)


def _build(task: type[Task] | str, n_envs: int, seed: int | None, options: dict[str, Any]) -> Task:
    for key, instead in (("n_envs", "num_envs"), ("autoreset", "autoreset_mode")):
        if key in options:
            raise InputError(f"Gymnasium's environments take no `{key}`. Give make_vec `{instead}`.")
    kind: Any = load_env_creator(task) if isinstance(task, str) else task
    built: Task = kind(n_envs, autoreset=False, **options, **({} if seed is None else {"seed": seed}))
    return built


def to_numpy(observation: Observation, env: int | slice = slice(None)) -> Any:
    """An array if there is only the state; otherwise a dict."""
    arrays = {key: x[env].detach().cpu().numpy().copy() for key, x in observation.items()}
    return arrays["state"] if len(arrays) == 1 else arrays


def spaces_of(task: Task) -> tuple[spaces.Space[Any], spaces.Box]:
    """One environment's observations and actions."""
    boxes: dict[str, spaces.Space[Any]] = {
        key: spaces.Box(0, 255, x.shape[1:], np.uint8) if key == "rgb" else spaces.Box(-LIMIT, LIMIT, x.shape[1:])
        for key, x in task.observation().items()
    }
    actions = spaces.Box(-1.0, 1.0, (task._required("n_actions"),))
    return boxes["state"] if len(boxes) == 1 else spaces.Dict(boxes), actions


def pictures(task: Task) -> list[np.ndarray]:
    return list(task.sim.render()[0].cpu().numpy())


def checked_render_mode(mode: str | None) -> str | None:
    if mode not in (None, "rgb_array"):
        raise InputError(f"render_mode should be 'rgb_array' or None, but is {mode!r}.")
    return mode


def flags_of(info: dict[str, Any]) -> dict[str, np.ndarray]:
    """A step's flags. `is_success` is the name that Stable-Baselines3 logs."""
    success, failed = _array(info["success"]), _array(info["failed"])
    return {"success": success, "is_success": success.copy(), "failed": failed}


class _Draws:
    """Ties a task's draws to `np_random`, which a seed replaces, and which users may set."""

    def __init__(self, env: Any, seed: int | None) -> None:
        """A task that is built with a seed goes on with its own draws."""
        self._followed: np.random.Generator | None = None if seed is None else env.np_random

    def new_seed(self, env: Any) -> int | None:
        """A seed for the task; or None if `np_random` is the same generator as at the last call."""
        if env.np_random is self._followed:
            return None
        self._followed = env.np_random
        return env.np_random_seed if env.np_random_seed >= 0 else int(env.np_random.integers(2**62))


class TaskEnv(gymnasium.Env[Any, np.ndarray]):
    """One environment. The `TimeLimit` that `gymnasium.make` adds truncates its episodes."""

    metadata = {"render_modes": ["rgb_array"], "render_fps": 20}
    _last_spaces: ClassVar[tuple[spaces.Space[Any], spaces.Box] | None] = None

    def __init__(
        self, task: type[Task] | str, render_mode: str | None = None, seed: int | None = None, **options: Any
    ) -> None:
        self.render_mode = checked_render_mode(render_mode)
        if was_forked() and TaskEnv._last_spaces:
            # AsyncVectorEnv passes on a worker's errors only once it is built, so the refusal waits for `reset`.
            self.observation_space, self.action_space = TaskEnv._last_spaces
            return
        super().reset(seed=_checked_seed(seed))
        self.task, self._draws = _build(task, 1, seed, options), _Draws(self, seed)
        self.observation_space, self.action_space = TaskEnv._last_spaces = spaces_of(self.task)
        self.metadata = self.metadata | {"render_fps": 1 / self.task.dt}

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        forks.check()
        super().reset(seed=_checked_seed(seed))
        return to_numpy(self.task.reset(seed=self._draws.new_seed(self)), 0), {}

    def step(self, action: np.ndarray) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        values = as_tensor(action, "action").detach()
        if values.shape != self.action_space.shape:
            raise InputError(f"action should have shape {self.action_space.shape}, not {tuple(values.shape)}.")
        observation, reward, terminated, _, info = self.task.step(values[None])
        flags = {key: bool(flag[0]) for key, flag in flags_of(info).items()}
        return to_numpy(observation, 0), reward.item(), bool(terminated), False, flags

    def render(self) -> Any:
        return pictures(self.task)[0] if self.render_mode else None


class TaskVectorEnv(VectorEnv[Any, np.ndarray, np.ndarray]):
    """One batched simulation that behaves as Gymnasium's `SyncVectorEnv` does, in each of its autoreset modes.

    Unlike there, an info keeps a key that no environment has, with a mask that is all false.
    `max_episode_steps=-1` removes the time limit. Without a `seed` the draws are random: `np_random_seed` repeats them.
    """

    metadata = TaskEnv.metadata | {"autoreset_mode": AutoresetMode.NEXT_STEP}

    def __init__(
        self,
        task: type[Task] | str,
        num_envs: int = 1,
        render_mode: str | None = None,
        max_episode_steps: int | None = None,
        autoreset_mode: AutoresetMode | str = AutoresetMode.NEXT_STEP,
        seed: int | None = None,
        **options: Any,
    ) -> None:
        names = [mode.value for mode in AutoresetMode]
        if autoreset_mode not in (*AutoresetMode, *names):
            raise InputError(f"There is no autoreset_mode {autoreset_mode!r}. {suggest(autoreset_mode, names)}")
        steps: Any = max_episode_steps
        if steps and not (isinstance(steps, int | float | np.number) and (steps >= 1 or steps == -1)):
            raise InputError(f"max_episode_steps should be 1 or more, or -1 for no limit, but is {steps!r}.")
        self._mode = AutoresetMode(autoreset_mode)
        self.num_envs, self.render_mode = num_envs, checked_render_mode(render_mode)
        super().reset(seed=_checked_seed(seed))
        self.task, self._draws = _build(task, num_envs, seed, options), _Draws(self, seed)
        self.task.episode_steps = sys.maxsize if steps == -1 else steps or self.task.episode_steps
        self.single_observation_space, self.single_action_space = spaces_of(self.task)
        self.observation_space = batch_space(self.single_observation_space, num_envs)
        self.action_space = batch_space(self.single_action_space, num_envs)
        self.metadata = self.metadata | {"render_fps": 1 / self.task.dt, "autoreset_mode": self._mode}
        self._ended = np.zeros(num_envs, bool)

    def reset(self, *, seed: Any = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        """Environment k takes `seed + k`, or `seed[k]`; with None it goes on with its own draws.

        `options={"reset_mask": mask}` resets, and seeds, only some.
        """
        mask, given = _array(as_mask((options or {}).get("reset_mask"), self.num_envs)), self._seeds(seed)
        seeds = self._seeds(self._draws.new_seed(self))
        for env, own in enumerate(given):
            if own is not None and mask[env]:
                seeds[env] = own
        if is_seed(seed):
            super().reset(seed=int(seed))
        elif any(own is not None for own in given):
            self.np_random = np.random.default_rng([own for own in given if own is not None])
        self._draws.new_seed(self)  # so that the next reset goes on from these seeds
        observation = self.task.reset(None if mask.all() else mask, seeds)
        self._ended[mask] = False
        return to_numpy(observation), {}

    def step(self, actions: np.ndarray) -> tuple[Any, np.ndarray, np.ndarray, np.ndarray, dict[str, Any]]:
        if self._mode == AutoresetMode.DISABLED and self._ended.any():
            raise InputError("An episode has ended. Call reset(options={'reset_mask': terminated | truncated}).")
        observation, *outcome, details = self.task.step(actions)
        reward, terminated, truncated = (_array(x) for x in outcome)
        flags, stepped = flags_of(details), ~self._ended
        reward, terminated, truncated = reward.astype(float) * stepped, terminated & stepped, truncated & stepped
        info = _masked(flags, stepped)
        restarted, self._ended = self._ended, terminated | truncated
        if self._mode == AutoresetMode.SAME_STEP and self._ended.any():
            restarted, self._ended = self._ended, restarted
            final = np.full(self.num_envs, None, object)
            for env in np.flatnonzero(restarted):
                final[env] = to_numpy(observation, int(env))
            info = _masked(flags, ~restarted) | {"final_obs": final, "final_info": _masked(flags, restarted)}
            info |= {"_final_obs": restarted.copy(), "_final_info": restarted.copy()}
        if restarted.any():
            observation = self.task.reset(restarted)
        return to_numpy(observation), reward, terminated, truncated, info

    def render(self) -> Any:
        return tuple(pictures(self.task)) if self.render_mode else None

    def _seeds(self, seed: Any) -> list[int | None]:
        if seed is None or is_seed(seed):
            return [None if seed is None else int(seed) + env for env in range(self.num_envs)]
        if not isinstance(seed, Sequence | np.ndarray) or len(seed) not in (1, self.num_envs):
            raise InputError(
                f"seed should be a whole number, 0 or more, or a list of {self.num_envs}, but is {seed!r:.60}."
            )
        return [_checked_seed(own) for own in seed] * (self.num_envs // len(seed))


def _checked_seed(seed: Any) -> int | None:
    if seed is not None and not is_seed(seed):
        raise InputError(f"seed should be a whole number, 0 or more, or None, but is {seed!r:.60}.")
    return None if seed is None else int(seed)


def _array(values: torch.Tensor) -> np.ndarray:
    return values.detach().cpu().numpy()


def _masked(flags: dict[str, np.ndarray], present: np.ndarray) -> dict[str, Any]:
    """Gymnasium's layout for a batch's infos: `_key` says which environments have `key`."""
    return {key: flag & present for key, flag in flags.items()} | {f"_{key}": present.copy() for key in flags}
