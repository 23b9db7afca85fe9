"""A batch of environments that step together."""

import math
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any, Literal

import torch
from pydantic import ConfigDict, Field, PositiveFloat

from pliant._errors import InputError, suggest
from pliant._schema import Spec
from pliant.engine.assembly.assembly import assemble
from pliant.engine.description import entities
from pliant.engine.description.camera import Camera
from pliant.engine.drawing.renderer import Renderer
from pliant.engine.drawing.stage import frame_of, stage_of
from pliant.engine.entities.batch import Batch
from pliant.engine.entities.rigid_bodies import RigidBody
from pliant.engine.entities.robots import Robot
from pliant.engine.entities.soft_bodies import Emitter, SoftBody
from pliant.engine.running.failures import FailureWatch
from pliant.engine.running.randomize import Randomizer
from pliant.engine.running.script import Player
from pliant.engine.scene import Scene
from pliant.engine.states.saving import Saver
from pliant.engine.states.state import State
from pliant.engine.tensors.values import Columns, Envs, Values
from pliant.solvers.model.features import MAX_SUBSTEPS, PARTICLE, Optimisations
from pliant.solvers.mpm.substeps import MARGIN
from pliant.solvers.runtime.device import free_bytes, runtime
from pliant.solvers.stepping import workspace
from pliant.solvers.stepping.stepper import Stepper

MAX_ENVS = 2**20
_KEPT_CAMERAS = 8
_COARSEST_ROUNDING = 0.01  # cells
_SAMPLING_DOUBLES = 32  # of the host's memory for each particle, while a simulation is built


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
    optimisations: Optimisations = Optimisations()


class Simulation:
    """Made by `Scene.build`. `sim[name]` gives an entity.

    Whatever is read is a new tensor on the device, whose first axis is the environment (E). Whatever is written
    broadcasts, and may be limited to `envs`: indices or a mask.
    """

    _common_step: int | None = 0  # the steps taken, while every environment has taken as many

    def __init__(self, scene: Scene, options: Options) -> None:
        self.scene, self.n_envs, self._options = scene, options.n_envs, options
        _check_room(scene, self.n_envs)
        _check_resolution(scene)
        self._assembly = assemble(scene)
        stepper = Stepper(
            self._assembly.model, self.n_envs, options.schedule, options.optimisations, options.requires_grad
        )
        budget = (options.tape_budget or free_bytes() / 2) if options.requires_grad else None
        self._batch = Batch(self._assembly, stepper, budget)
        layout = stepper.features.state
        self._steps, self._failure = Columns.of(layout, "steps"), Columns.of(layout, "failure")
        self._gravity = Columns.of(stepper.features.settings, "gravity")
        self._entities = dict(self._make_entities())
        self._robots = [entity for entity in self._entities.values() if isinstance(entity, Robot)]
        emitters = [entity for entity in self._entities.values() if isinstance(entity, Emitter)]
        self._watch = FailureWatch(self._batch, emitters, options.check_every)
        self._expected_substeps = stepper.model.substeps or self._stiff_substeps()
        self._place_robots()
        self._player = Player(self) if options.script and scene.script else None
        self._randomizer = Randomizer(self, options.seed)
        self._randomizer.draw(None)

    def __getitem__(self, name: str) -> Any:
        if name not in self._entities:
            raise InputError(f"The scene has no body, robot or emitter {name!r}. {suggest(name, self._entities)}")
        return self._entities[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._entities)

    @property
    def device(self) -> torch.device:
        return runtime().device

    @property
    def time(self) -> torch.Tensor:
        """Since each environment's reset [s], shape (E,)."""
        return self._steps.read(self._batch.state).detach() * self.scene.dt

    @property
    def failed(self) -> torch.Tensor:
        """Shape (E,)."""
        return self._failure.read(self._batch.state) != 0

    @property
    def substeps(self) -> int:
        """The largest count in the batch: in the last step, or before the first."""
        return (
            self._batch.stepper.model.substeps
            or int(self._batch.stepper.planned("substeps").max())
            or self._stiff_substeps()
        )

    def info(self) -> dict[str, Any]:
        """What runs, and where. The values are plain, for JSON."""
        stepper, tape = self._batch.stepper, self._batch.tape
        features, model = stepper.features, stepper.model
        tensors = [*stepper.all_tensors.values(), self._batch.state, self._batch.settings, self._batch.initial_state]
        return {
            "device": runtime().device.type,
            "device_name": runtime().name,
            "precision": runtime().precision,
            "schedule": stepper.schedule.name,
            "n_envs": self.n_envs,
            "dt": self.scene.dt,
            "substeps": self.substeps,
            "n_particles": sum(body.capacity for body in model.bodies),
            "grid_nodes": stepper.world.nodes.tolist() if model.bodies else None,
            "velocity_fields": features.fields,
            "thin_walls": features.thin_walls,
            "uses_svd": any(law.needs_svd for law in features.laws),
            "n_dofs": features.dofs,
            "contact_pairs": features.contact.pairs,
            "requires_grad": tape is not None,
            "memory_bytes": sum(tensor.nbytes for tensor in tensors),
            "tape_bytes": tape.peak_bytes if tape else 0,
        }

    def step(self, n: int = 1) -> None:
        """Advances every environment by `n` steps of `dt`."""
        check_step_count(n)
        looks = self._watch.looks
        for _ in range(n):
            if self._player:
                self._player.play(self._common_step, lambda: self._steps.read(self._batch.state).detach())
            for robot in self._robots:
                robot._check_gains()
            self._batch.step(self._expected_substeps)
            if self._common_step is not None:
                self._common_step += 1
            if self._options.on_failure == "raise":
                self._watch.after_step(self._expected_substeps)
        if n > 1 and self._watch.looks > looks:
            self._watch.catch_up()

    def check(self) -> None:
        """Waits for the device. Raises `SimulationError` if an environment has failed, and warns of a full emitter."""
        self._watch.check()

    def reset(self, envs: Envs = None) -> None:
        """Restores the starting state and controls, and keeps materials, gains, friction and gravity.

        Then it draws anew what the scene's `randomize` names.
        Resetting every environment, by `envs=None`, starts a new tape.
        """
        self._batch.reset(envs)
        self._randomizer.draw(envs)
        self._common_step = 0 if envs is None else None

    def seed(self, seed: int | Sequence[int | None], first_env: int = 0) -> None:
        """Starts the random draws again: the next reset gives what `build(seed=seed)` starts with.

        Args:
            seed: One for the batch; or one for each environment, which then draws as if it were alone.
                A None among them leaves that environment's draws as they are.
            first_env: The number of this batch's first environment, where several batches make up a larger one.
        """
        self._randomizer.seed(seed, first_env)

    def save(self, envs: Envs = None) -> State:
        """A copy of some environments, on the device. A mask waits for the device, to be counted; indices do not."""
        return self._saver.save(envs)

    def restore(self, state: State, envs: Envs = None) -> None:
        """Puts back a state of the same scene, with its time, controls and settings.

        It holds one environment, to copy into each of `envs`; or one for each of `envs`; or one for each
        environment of the batch, of which `envs` are taken. Restoring all, by `envs=None`, starts a new tape.
        """
        self._saver.restore(state, envs)
        self._common_step = None

    def render(self, camera: Camera | None = None) -> tuple[torch.Tensor, torch.Tensor]:
        """What a camera sees, by default the scene's. The pictures stay on the device and carry no gradient.

        Returns:
            Colour as bytes, shape (E, height, width, 3); and depth along the view [m], shape (E, height, width),
            which is infinite where there is nothing.
        """
        renderer = self._renderer(camera or self.scene.camera)
        return renderer(frame_of(self, renderer.fields))

    def detach(self) -> None:
        """Starts a new tape from the present state, so that gradients reach no further back."""
        self._batch.detach()

    def set_gravity(self, g: Values, envs: Envs = None) -> None:
        """[m/s²], shape (E, 3)."""
        self._batch.write_settings(self._gravity, g, envs, "g", lasting=True)

    @cached_property
    def _saver(self) -> Saver:
        return Saver(self)

    @cached_property
    def _renderers(self) -> dict[Camera, Renderer]:
        return {}

    def _renderer(self, camera: Camera) -> Renderer:
        if camera not in self._renderers:
            if len(self._renderers) == _KEPT_CAMERAS:
                del self._renderers[next(iter(self._renderers))]
            self._renderers[camera] = Renderer(stage_of(self), camera, frame_of(self))
        return self._renderers[camera]

    def _compile(self) -> None:
        """Takes a step and undoes it."""
        start, common_step = self.save(), self._common_step
        self.step()
        self.restore(start)
        self._common_step = common_step

    def _make_entities(self) -> Iterator[tuple[str, Any]]:
        assembly, batch = self._assembly, self._batch
        for name, entity in self.scene.entities.items():
            if isinstance(entity, entities.Soft | entities.Emitter):
                kind = SoftBody if isinstance(entity, entities.Soft) else Emitter
                yield name, kind(name, batch, assembly.bodies[name], entity.material)
            elif isinstance(entity, entities.Rigid):
                yield name, RigidBody(name, batch, assembly.mechanisms[name].roots[0], assembly.owners[name])
            elif isinstance(entity, entities.Robot):
                yield name, Robot(name, batch, assembly.mechanisms[name], assembly.owners[name])

    def _stiff_substeps(self) -> int:
        domain = self.scene.domain
        materials = [
            e.material for e in self.scene.entities.values() if isinstance(e, entities.Soft | entities.Emitter)
        ]
        needed = [domain.substeps_for(material, self.scene.dt / MARGIN) for material in materials if domain]
        return min(max(needed, default=1), MAX_SUBSTEPS)

    def _place_robots(self) -> None:
        for name, entity in self.scene.entities.items():
            if isinstance(entity, entities.Robot) and (start := entity.start):
                robot = self[name]
                robot.set_joint_positions(robot.inverse_kinematics(start.link, start.position, start.orientation))
                if (miss := math.dist(robot.link_pose(start.link)[0][0].tolist(), start.position)) > 1e-3:
                    raise self.scene._error(
                        ("entities", name, "start"), f"is out of reach, by {miss:.3g} m. Move it closer."
                    )
                self._batch.initial_state = self._batch.state[:1].clone()


def _check_room(scene: Scene, n_envs: int) -> None:
    """Refuses a batch that cannot fit, before the particles are sampled, which can take a minute."""
    needed = {"state": (n_envs * scene._particles * PARTICLE.size, runtime().dtype)}
    if not runtime().on_gpu:
        needed["sampling"] = (scene._particles * _SAMPLING_DOUBLES, torch.float64)
    workspace.check_fits(needed)


def _check_resolution(scene: Scene) -> None:
    if domain := scene.domain:
        reach = max(map(abs, domain.lower + domain.upper))
        if (grain := reach * torch.finfo(runtime().dtype).eps) > _COARSEST_ROUNDING * domain.cell_size:
            raise scene._error(
                ("domain",),
                f"reaches {reach:g} m from the origin, where {runtime().precision} rounds positions to "
                f"{grain:.2g} m. Move the scene towards the origin, or use the precision f64.",
            )


def check_step_count(n: int) -> None:
    if not hasattr(n, "__index__") or n < 0:
        raise InputError(f"step takes a whole number of steps, 0 or more, but got {n!r}.")
