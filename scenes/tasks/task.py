"""The torch interface to a task. A step waits for the device only with gradients, or for a hook on resets."""

import copy
from collections.abc import Callable, Iterable, Sequence
from typing import Any, ClassVar

import numpy as np
import torch

from pliant._errors import InputError, suggest
from pliant._files import PathLike
from pliant.engine.description.atoms import has_atoms
from pliant.engine.description.camera import Camera
from pliant.engine.entities.soft_bodies import SoftBody
from pliant.engine.running.randomize import Seed
from pliant.engine.scene import Scene
from pliant.engine.tensors.columns import Columns
from pliant.engine.tensors.inputs import Envs, Values, as_mask, as_tensor, selection
from pliant.scenes.tasks import clouds, forks
from pliant.scenes.tasks.actions import Action, bind

SENSORS = ("state", "points", "forces", "depth", "rgb")
OBSERVES = ("surfaces", "particles")
LIMIT = 100.0  # observations of real numbers are clamped to ± this
Observation = dict[str, torch.Tensor]


class Task:
    """A batch of episodes in one simulation, `sim`. E is the environments.

    A subclass sets `scene_file` and `actions`, and defines `observe`, `reward` and `succeeded`; it may define `lost`,
    `forces` and `on_reset`. In place of `actions` it may set `n_actions` and define `act`. Write them all in torch.
    A step waits for the device only with gradients or `on_reset`. To keep it so, make constants once, in `set_up`, and
    use `torch.where` in place of `if`. A pickle or a deep copy goes on with the same state and draws.

    A class may set:
        episode_steps, steps_per_action: The actions in an episode, and the steps of the scene's `dt` in an action.
        plays_script: Whether the scene's `script` overrides actions on whatever it commands.
        training_settings: For `pliant train`, by algorithm, as in {"ppo": {"gamma": 0.9}}.

    Args:
        seed: Building makes the first draws, and a `reset` without a seed the next.
        first_env: The number of the first environment, where several processes share a batch.
        sensors: What to observe besides "state": any of "points", "forces", "depth", "rgb" and the scene's sensors.
        n_points: In the point cloud, which is of all soft material.
        observes: With "surfaces", the cloud is what the camera sees. With "particles" it is drawn from the whole of
            each body, and pictures show particles. By default, as the class says.
        camera: By default the scene's, without shadows: at 64 × 64 for pictures, and 120 pixels high for the cloud.
        autoreset: Whether `step` resets the environments whose episodes end.
        requires_grad: Makes rewards and observations, pictures aside, differentiable. `reset()` starts a new tape.
        scene: A scene, or the path of one, to use in place of `scene_file`.
    """

    scene_file: ClassVar[PathLike]
    actions: Sequence[Action] = ()  # they share an action's numbers, in order
    n_actions: int
    episode_steps: int = 40
    steps_per_action: int = 5
    observes: str = "surfaces"
    training_settings: ClassVar[dict[str, dict[str, Any]]] = {}
    plays_script: ClassVar[bool] = True

    def __init__(
        self,
        n_envs: int = 1,
        *,
        seed: int = 0,
        first_env: int = 0,
        sensors: Sequence[str] = (),
        n_points: int = 128,
        camera: Camera | None = None,
        autoreset: bool = True,
        requires_grad: bool = False,
        scene: Scene | PathLike | None = None,
        observes: str | None = None,
    ) -> None:
        forks.check()
        if not isinstance(sensors, Iterable):
            raise InputError(f"sensors should be a list of names, such as ['points'], but is {sensors!r:.60}.")
        self.sensors = [sensors] if isinstance(sensors, str) else list(sensors)
        self.observes = observes or self.observes
        if self.observes not in OBSERVES:
            raise InputError(f"observes should be 'surfaces' or 'particles', but is {self.observes!r:.60}.")
        if not isinstance(camera, Camera | None):
            raise InputError(f"camera should be a pliant.Camera, but is {camera!r:.60}.")
        if not isinstance(scene, Scene):
            scene = Scene.load(scene or self._required("scene_file"))
        self.sim = sim = scene.build(n_envs, requires_grad, seed, on_failure="flag", script=self.plays_script)
        for sensor in self.sensors:
            if sensor not in (known := [*SENSORS, *sim.sensor_names]):
                raise InputError(f"There is no sensor {sensor!r}. {suggest(sensor, known)}")
        self.n_envs, self.device, self.autoreset, self._first_env = n_envs, sim.device, autoreset, first_env
        self._requires_grad = requires_grad
        self.camera = camera or scene.camera.model_copy(update={"width": 64, "height": 64, "shadows": False})
        self._cloud_camera = camera or clouds.usual_camera(scene.camera)
        self.steps = torch.zeros(n_envs, dtype=torch.int64, device=self.device)  # actions since each reset
        count = sum(sim[name].n_particles for name in sim if isinstance(sim[name], SoftBody))
        if count and self.observes == "surfaces":
            count = max(count, self._cloud_camera.width * self._cloud_camera.height)
        n_points = n_points if "points" in self.sensors else 0
        if "points" in self.sensors and not (hasattr(n_points, "__index__") and 1 <= n_points <= count):
            raise InputError(f"n_points should be a whole number from 1 to the scene's {count:,}, but is {n_points!r}.")
        order = torch.randperm(count, generator=torch.Generator("cpu").manual_seed(0), device="cpu")
        self._points = order[:n_points].to(self.device)
        self._draws = np.random.default_rng(0)
        self.set_up()
        self._bind_actions()
        self.reset(seed=seed)

    def __copy__(self) -> "Task":
        """A shallow copy shares the simulation."""
        twin = object.__new__(type(self))
        vars(twin).update(vars(self))
        return twin

    def __getstate__(self) -> Any:
        """A copy builds another simulation. Marks stand in for it and its entities, as in released pickles."""
        if has_atoms(self.sim.scene.entities):  # their draws are made with the seed, and live in the simulation
            return vars(self)
        sim: Any = self.sim
        parts = _parts(sim)
        marks = [object() for _ in parts]
        attributes = copy.deepcopy(vars(self), dict(zip(map(id, parts), marks, strict=True)) | {id(self): self})
        return attributes, marks, sim.scene, sim.info()["requires_grad"], sim.save(), sim._randomizer.counters

    def __setstate__(self, packed: Any) -> None:
        forks.check()
        if isinstance(packed, dict):
            return vars(self).update(packed)
        attributes, marks, scene, requires_grad, state, counters = packed
        sim = scene.build(state.n_envs, requires_grad, on_failure="flag", script=self.plays_script)
        sim.restore(state)
        sim._randomizer.counters = counters
        parts = dict(zip(map(id, marks), _parts(sim), strict=True))
        vars(self).update(copy.deepcopy(attributes, parts | {id(self): self}))

    def set_up(self) -> None:
        """Called once, when `sim` has been built."""

    def act(self, action: torch.Tensor) -> None:
        """Turns actions, shape (E, n_actions) and between -1 and 1, into controls."""
        if not self._drives:
            raise self._lacks("act")
        for drive, share in zip(self._drives, action.split([drive.size for drive in self._drives], 1), strict=True):
            drive(share, self.dt)

    def on_reset(self, envs: torch.Tensor) -> None:
        """Called when some environments start an episode, with their indices: shape (n,), and never empty.

        `sim` has reset them and made its own draws, and they have not yet been observed.
        """

    def observe(self) -> torch.Tensor:
        """The "state" observation, shape (E, any), best scaled to about 1."""
        raise self._lacks("observe")

    def reward(self) -> torch.Tensor:
        """Shape (E,)."""
        raise self._lacks("reward")

    def succeeded(self) -> torch.Tensor:
        """Whether the goal is met now, shape (E,). It does not end the episode."""
        raise self._lacks("succeeded")

    def lost(self) -> torch.Tensor:
        """Whether the goal can no longer be met, shape (E,). It terminates the episode."""
        return torch.zeros_like(self.steps, dtype=torch.bool)

    def forces(self) -> torch.Tensor:
        """The "forces" observation [N], shape (E, any). By default, the contact force on each rigid body."""
        rigid = [name for name, entity in self.sim.scene.entities.items() if entity.type == "rigid"]
        if not rigid:
            raise InputError(f"The scene has no rigid body to feel forces. Define {type(self).__name__}.forces.")
        return torch.cat([self.sim[name].contact_force() for name in rigid], 1)

    @property
    def dt(self) -> float:
        """Between actions [s]."""
        return self.steps_per_action * self.sim.scene.dt

    def constant(self, values: Values) -> torch.Tensor:
        """As a tensor of the simulation's device and precision. Make constants once, in `set_up`."""
        return as_tensor(values, "A constant")

    def uniform(self, low: Values, high: Values, envs: torch.Tensor) -> torch.Tensor:
        """Random numbers that follow the task's seed, for `on_reset`: shape (n, *low.shape) for n indices."""
        low, high = torch.broadcast_tensors(as_tensor(low, "low"), as_tensor(high, "high"))
        return low.lerp(high, self.constant(self._draws.random((len(envs), *low.shape))))

    def detach(self) -> None:
        """Starts a new tape, as `sim.detach` does, and cuts the task's own tensors off from the old one."""
        self.sim.detach()
        self._replace_tensors(lambda x: x.detach() if x.grad_fn else x)

    def reset(self, envs: Envs = None, seed: Seed = None) -> Observation:
        """Starts new episodes, and observes all environments.

        `seed` is as for `Simulation.seed`, whatever `envs` is. A None in a list leaves that environment's draws alone.
        """
        forks.check()
        if seeds := [own for own in (seed if isinstance(seed, list) and seed else [seed]) if own is not None]:
            self.sim.seed(seed, self._first_env)
            first = next((own for own in np.ravel(seeds) if own is not None), 0)
            self._draws = np.random.default_rng([int(first), self._first_env])
        self.sim.reset(envs)
        self.steps = self.steps.clone()
        Columns(slice(1), ()).write(self.steps[:, None], 0, selection(envs, self.n_envs), "steps")
        if self._overrides("on_reset") and len(indices := as_mask(envs, self.n_envs).nonzero()[:, 0]):
            if self._requires_grad:  # the hook may write into a tensor that a gradient still needs
                self._replace_tensors(lambda x: x.clone() if envs is not None else x.detach().clone())
            self.on_reset(indices)
        return self.observation()

    def step(self, action: Values) -> tuple[Observation, torch.Tensor, torch.Tensor, torch.Tensor, dict[str, Any]]:
        """Returns the observation, reward, `terminated`, `truncated` and info, each with a row for each environment.

        Info holds "success", and "failed": a blow-up or an action that is not finite, which terminates the episode
        with a reward of 0. With `autoreset`, an ended episode's observation is the first of the next one, and
        "final_obs" holds all observations from before the resets.
        """
        forks.check()
        action = as_tensor(action, "action")
        if action.shape != (self.n_envs, self._required("n_actions")):
            raise InputError(f"action should have shape {(self.n_envs, self.n_actions)}, not {tuple(action.shape)}.")
        finite = action.nan_to_num()
        self.act(finite.clamp(-1, 1))
        self.sim.step(self.steps_per_action)
        self.steps = self.steps + 1
        failed = self.sim.failed | (action != finite).any(1)
        if self._requires_grad and not has_atoms(self.sim.scene.entities):
            _cut_off(self.sim, failed)
        reward, terminated = self._each("reward").masked_fill(failed, 0), failed | self._each("lost").bool()
        truncated, observation = self.steps >= self.episode_steps, self.observation()
        info: dict[str, Any] = {"success": self._each("succeeded").bool() & ~terminated, "failed": failed}
        if self.autoreset:
            info["final_obs"], ended = observation, terminated | truncated
            # To look is to wait for the device. A reset by an empty mask does not, but a subclass would notice it.
            looks = self._requires_grad or self._overrides("on_reset") or self._overrides("reset")
            unchanged = looks and not ended.any()
            observation = {key: x.clone() for key, x in observation.items()} if unchanged else self.reset(ended)
        return observation, reward, terminated, truncated, info

    def observation(self) -> Observation:
        """Holds "state", and each sensor: "points" [m] (E, n_points, 3); "forces"; "depth" [m]; "rgb"; the scene's.

        Pictures are as `sim.render` gives them, but depth is 0 where there is nothing, as from a real depth camera.
        """
        reals, pictures = {"state": self.observe()}, {}
        if not isinstance(state := reals["state"], torch.Tensor) or state.shape[:1] != (self.n_envs,):
            got = f"shape {tuple(state.shape)}" if isinstance(state, torch.Tensor) else f"a {type(state).__name__}"
            raise InputError(
                f"{type(self).__name__}.observe should return a tensor with a row for each environment, shape "
                f"({self.n_envs}, any), but returns {got}."
            )
        if "points" in self.sensors and self.observes == "particles":
            reals["points"] = clouds.particles(self.sim)[:, self._points]
        elif "points" in self.sensors:
            reals["points"] = clouds.seen(self.sim, self._cloud_camera, len(self._points))
        reals |= {name: self.sim.sense(name) for name in self.sensors if name not in SENSORS}
        if "forces" in self.sensors:
            reals["forces"] = self.forces()
        if "depth" in self.sensors or "rgb" in self.sensors:
            rgb, depth = self.sim.render(self.camera.model_copy(update={"draw": self.camera.draw or self.observes}))
            reals |= {"depth": depth.nan_to_num(posinf=0)} if "depth" in self.sensors else {}
            pictures = {"rgb": rgb} if "rgb" in self.sensors else {}
        return {key: x.nan_to_num().clamp(-LIMIT, LIMIT).float() for key, x in reals.items()} | pictures

    def _bind_actions(self) -> None:
        given: Any = [self.actions] if isinstance(self.actions, Action) else self.actions
        is_listed = isinstance(given, list | tuple) and all(isinstance(item, Action) for item in given)
        if not is_listed and not self._overrides("act"):  # with an `act` of its own, the name may mean anything
            raise InputError(
                f"{type(self).__name__}.actions should be a list of JointTargets, Actuation, ToolPose and "
                f"BodyVelocity, but is {given!r:.60}."
            )
        self._drives = bind(given, self.sim) if is_listed and given else []
        if count := sum(drive.size for drive in self._drives):
            self.n_actions = getattr(self, "n_actions", count)
            if self.n_actions != count and not self._overrides("act"):
                raise InputError(f"{type(self).__name__}.actions take {count} numbers. Remove its `n_actions`.")

    def _overrides(self, method: str) -> bool:
        return getattr(type(self), method) is not getattr(Task, method)

    def _replace_tensors(self, change: Callable[[torch.Tensor], torch.Tensor]) -> None:
        """Each attribute that has a row for each environment, but for what is being learnt."""
        for name, x in vars(self).items():
            if isinstance(x, torch.Tensor) and x.shape[:1] == (self.n_envs,) and not (x.is_leaf and x.requires_grad):
                setattr(self, name, change(x))

    def _each(self, method: str) -> torch.Tensor:
        """What a subclass's method returns, as shape (E,). Left as a column, it would broadcast to (E, E)."""
        values = torch.as_tensor(getattr(self, method)(), device=self.device)
        if values.numel() not in (1, self.n_envs):
            raise InputError(
                f"{type(self).__name__}.{method} should return one value for each environment, shape "
                f"({self.n_envs},), but returns shape {tuple(values.shape)}."
            )
        return values.flatten().expand(self.n_envs)

    def _required(self, name: str) -> Any:
        if not hasattr(self, name):
            raise self._lacks(name)
        return getattr(self, name)

    def _lacks(self, name: str) -> InputError:
        return InputError(f"{type(self).__name__} has no `{name}`, which a task needs. Define it in the class.")


def checked_task(task: Any) -> Task:
    if not isinstance(task, Task):
        raise InputError(f"This takes a task that has been built, such as LiftCube(64), but got {task!r:.60}.")
    return task


def _cut_off(sim: Any, failed: torch.Tensor) -> None:
    """A failed environment's reward is masked, but its gradient, 0 × NaN, would still stop the whole `backward`."""
    for rows in (sim._batch.state, sim._batch.settings):
        if rows.requires_grad:
            rows.register_hook(lambda gradient: None if gradient is None else gradient.masked_fill(failed[:, None], 0))


def _parts(sim: Any) -> list[Any]:
    return [sim, *(sim[name] for name in sim)]
