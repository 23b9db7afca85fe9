"""A batch of environments that step together: what scenes of bodies and scenes of atoms have in common."""

import weakref
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import Any, Literal

import torch
from pydantic import ConfigDict, Field, PositiveFloat

from pliant._errors import InputError, suggest
from pliant._schema import Spec
from pliant.engine.assembly.assemble import assembly_of
from pliant.engine.description.camera import Camera
from pliant.engine.description.scene import SceneDescription
from pliant.engine.drawing.renderer import Renderer
from pliant.engine.drawing.stage import Frame, Stage, frame_of, stage_of
from pliant.engine.states.state import State
from pliant.engine.tensors.inputs import Envs, Values
from pliant.solvers.runtime.autograd import outlasting_inference
from pliant.solvers.runtime.device import init, is_started, runtime

MAX_ENVS = 2**20
_KEPT_CAMERAS = 8


class Options(Spec):
    """The arguments of `Scene.build`."""

    model_config = ConfigDict(title="build")

    n_envs: int = Field(1, ge=1, le=MAX_ENVS)
    requires_grad: bool = False
    seed: int = Field(0, ge=0)
    on_failure: Literal["raise", "flag"] = "raise"
    check_every: int = Field(10, ge=1)
    schedule: str = "auto"
    script: bool = True
    tape_budget: PositiveFloat | None = None
    grid: Literal["auto", "dense", "sparse"] = "auto"


class Simulation(ABC):
    """Made by `Scene.build`. `sim[name]` gives an entity.

    Whatever is read is a new tensor on the device, whose first axis is the environment (E). Whatever is written
    broadcasts, and may be limited to `envs`: indices or a mask.
    """

    def __init__(self, scene: SceneDescription, options: Options) -> None:
        self.scene: Any = scene  # the `Scene` that built it
        self.n_envs, self._options, self._assembly = options.n_envs, options, assembly_of(scene)
        self._entities: dict[str, Any] = {}
        self._renderers: dict[Camera, Renderer] = {}
        self._kept_stage: Stage | None = None

    def __getitem__(self, name: str) -> Any:
        if name not in self._entities:
            raise InputError(f"The scene has no body, robot or emitter {name!r}. {suggest(name, self._entities)}")
        return self._entities[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._entities)

    def __copy__(self) -> "Simulation":
        twin = object.__new__(type(self))
        vars(twin).update(vars(self))
        return twin

    def __reduce__(self) -> tuple[Any, ...]:
        """A pickle or a deep copy is built anew from the scene, and goes on from this state with a new tape."""
        state = self.save()
        on_host = State(state.scene, {name: array.cpu() for name, array in state.arrays.items()})
        setting = "auto" if runtime().on_gpu else "cpu", runtime().precision
        return _rebuilt, (self.scene, dict(self._options), *setting), (on_host, self._draws.cpu())

    @outlasting_inference
    def __setstate__(self, packed: tuple[State, torch.Tensor]) -> None:
        self.restore(packed[0])
        self._draws.copy_(packed[1])

    @property
    @abstractmethod
    def _draws(self) -> torch.Tensor:
        """What decides the resets to come, which no state holds."""

    def _adopt(self, entities: Iterable[tuple[str, Any]]) -> None:
        for name, entity in entities:
            self._entities[name], entity._simulation = entity, weakref.ref(self)
            entity._assembly = self._assembly

    @property
    def device(self) -> torch.device:
        return runtime().device

    @property
    @abstractmethod
    def time(self) -> torch.Tensor:
        """Since each environment's reset [s], shape (E,)."""

    @property
    @abstractmethod
    def failed(self) -> torch.Tensor:
        """Shape (E,)."""

    @property
    @abstractmethod
    def substeps(self) -> int:
        """The largest count in the batch: in the last step, or before the first."""

    def info(self) -> dict[str, Any]:
        """What runs, and where. The values are plain, for JSON."""
        return {
            "device": runtime().device.type,
            "device_name": runtime().name,
            "precision": runtime().precision,
            "n_envs": self.n_envs,
            "dt": self.scene.dt,
            "substeps": self.substeps,
            "requires_grad": self._options.requires_grad,
        }

    def step(self, n: int = 1) -> None:
        """Advances every environment by `n` steps of `dt`."""
        if not hasattr(n, "__index__") or n < 0:
            raise InputError(f"step takes a whole number of steps, 0 or more, but got {n!r}.")
        self._advance(n)

    @abstractmethod
    def check(self) -> None:
        """Waits for the device. Raises `SimulationError` if an environment has failed, and warns of a full emitter."""

    @abstractmethod
    def reset(self, envs: Envs = None) -> None:
        """Restores the starting state and controls, and keeps all else that was set, such as materials and sizes.

        Then it draws anew what the scene's `randomize` names.
        Resetting every environment, by `envs=None`, starts a new tape.
        """

    @abstractmethod
    def seed(self, seed: int | Sequence[int | None], first_env: int = 0) -> None:
        """Starts the random draws again: the next reset gives what `build(seed=seed)` starts with.

        Args:
            seed: One for the batch; or one for each environment, which then draws as if it were alone.
                A None among them leaves that environment's draws as they are.
            first_env: The number of this batch's first environment, where several batches make up a larger one.
        """

    @abstractmethod
    def save(self, envs: Envs = None) -> State:
        """A copy of some environments, on the device. A mask waits for the device, to be counted; indices do not.

        To avoid that, save all, and restore by the mask.
        """

    @abstractmethod
    def restore(self, state: State, envs: Envs = None) -> None:
        """Puts back a state of the same scene, with its time, controls and settings.

        It holds one environment, to copy into each of `envs`; or one for each of `envs`; or one for each
        environment of the batch, of which `envs` are taken. Restoring all, by `envs=None`, starts a new tape.
        """

    @abstractmethod
    def detach(self) -> None:
        """Starts a new tape from the present state, so that gradients reach no further back."""

    @abstractmethod
    def set_gravity(self, g: Values, envs: Envs = None) -> None:
        """[m/s²], shape (E, 3)."""

    @property
    def sensor_names(self) -> list[str]:
        """The scene's; and then those of its robots' files, as "robot.name"."""
        return list(self._assembly.sensors)

    def sense(self, name: str) -> torch.Tensor:
        """A sensor's reading in its own frame, with its delay and noise. `docs/sensors.md` defines each.

        Touch has shape (E, m, n, 3), a force-torque sensor and an IMU (E, 6), rays (E, n), and a height scan (E, m, n).
        """
        raise InputError(f"The scene has no sensor {name!r}. Atoms take none.")

    def render(self, camera: Camera | None = None) -> tuple[torch.Tensor, torch.Tensor]:
        """What a camera sees, by default the scene's. The pictures stay on the device and carry no gradient.

        Returns:
            Colour as bytes, shape (E, height, width, 3); and depth along the view [m], shape (E, height, width),
            which is infinite where there is nothing.
        """
        renderer = self._renderer(camera or self.scene.camera)
        return renderer(self._frame(renderer.fields, camera))

    def segment(self, camera: Camera | None = None) -> torch.Tensor:
        """The entity at the centre of each pixel, as its place in `list(sim)`, or −1: shape (E, height, width)."""
        return self._renderer(camera or self.scene.camera).labels(self._frame((), camera))

    @abstractmethod
    def _advance(self, steps: int) -> None: ...

    def _compile(self) -> None:
        """Takes a step and undoes it."""
        start = self.save()
        self.step()
        self.restore(start)

    def _link_poses(self) -> torch.Tensor | None:
        """Shape (E, links, 7), if there is any link but the world."""
        return None

    def _link_reactions(self) -> torch.Tensor | None:
        """Likewise the contact force and torque, shape (E, links, 6)."""
        return None

    def _stage(self) -> Stage:
        self._kept_stage = self._kept_stage or stage_of(self._assembly, self._entities)
        return self._kept_stage

    @torch.no_grad()
    def _frame(self, fields: Collection[str] = (), camera: Camera | None = None) -> Frame:
        """For a `camera`, which is the scene's by default."""
        return frame_of(self._entities, self.time, self._link_poses(), fields)

    @outlasting_inference
    def _renderer(self, camera: Camera) -> Renderer:
        if not isinstance(camera, Camera):
            raise InputError(f"camera should be a pliant.Camera, but is {camera!r:.60}.")
        if camera not in self._renderers:
            if len(self._renderers) == _KEPT_CAMERAS:
                del self._renderers[next(iter(self._renderers))]
            self._renderers[camera] = Renderer(self._stage(), camera, self._frame())
        return self._renderers[camera]


def _rebuilt(scene: Any, options: dict[str, Any], device: str, precision: str) -> Any:
    """A process that has not yet chosen takes the original's device and precision. Pickles name this function."""
    if not is_started():
        init(device, precision)
    return scene.build(**options)
