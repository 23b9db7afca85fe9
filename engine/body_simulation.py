"""The `Simulation` of soft bodies, rigid bodies and robots."""

import math
from collections.abc import Collection, Iterator, Sequence
from functools import cached_property, partial
from typing import Any

import torch

from pliant.engine.assembly.assemble import model_of
from pliant.engine.assembly.assembly import Assembly, Start
from pliant.engine.assembly.overlaps import warn_of_overlaps
from pliant.engine.description import cloth, entities
from pliant.engine.description.camera import Camera
from pliant.engine.description.ranges import CAMERA
from pliant.engine.description.scene import SceneDescription
from pliant.engine.drawing.stage import Frame
from pliant.engine.entities.batch import Batch
from pliant.engine.entities.cloth import Cable, Cloth
from pliant.engine.entities.rigid_bodies import RigidBody
from pliant.engine.entities.robots import Robot
from pliant.engine.entities.soft_bodies import Emitter, SoftBody
from pliant.engine.entities.variants import Variants
from pliant.engine.mechanisms.link_poses import link_poses
from pliant.engine.running.failures import FailureWatch
from pliant.engine.running.randomize import Randomizer
from pliant.engine.running.script import Player
from pliant.engine.sensors.sensors import Sensors
from pliant.engine.simulation import Options, Simulation
from pliant.engine.states.saving import Saver
from pliant.engine.states.state import State
from pliant.engine.tensors.columns import Columns
from pliant.engine.tensors.inputs import Envs, Values, check_finite
from pliant.solvers.cloth.substeps import LONGEST
from pliant.solvers.model.features import Features
from pliant.solvers.model.packing import Packing
from pliant.solvers.model.records import MAX_SUBSTEPS
from pliant.solvers.model.tables import particle_layout
from pliant.solvers.mpm.cfl import MARGIN
from pliant.solvers.runtime.autograd import outlasting_inference
from pliant.solvers.runtime.device import free_bytes, runtime
from pliant.solvers.stepping import workspace
from pliant.solvers.stepping.stepper import Stepper

_COARSEST_ROUNDING = 0.01  # cells
_SAMPLING_DOUBLES = 32  # of the host's memory for each particle, while a simulation is built


class BodySimulation(Simulation):
    @outlasting_inference
    def __init__(self, scene: SceneDescription, options: Options) -> None:
        super().__init__(scene, options)
        _check_room(self._assembly, self.n_envs)
        _check_resolution(scene)
        model, start = model_of(self._assembly)
        packing = Packing(model, double=runtime().dtype == torch.float64, grid=options.grid)
        stepper = Stepper(packing, self.n_envs, options.schedule, options.requires_grad)
        budget = (options.tape_budget or free_bytes() / 2) if options.requires_grad else None
        self._batch = Batch(stepper, start, budget)
        self._steps, self._failure = Columns.of(packing.state, "steps"), Columns.of(packing.state, "failure")
        self._gravity = Columns.of(packing.settings, "world.gravity")
        self._adopt(self._make_entities())
        self._variants = [
            self._give_variants(name, start) for name, plan in self._assembly.bodies.items() if plan.variants
        ]
        self._robots = [entity for entity in self._entities.values() if isinstance(entity, Robot)]
        emitters = [entity for entity in self._entities.values() if isinstance(entity, Emitter)]
        self._watch = FailureWatch(self._batch, emitters, options.check_every)
        self._expected_substeps = model.world.substeps or self._stiff_substeps()
        self._common_step: int | None = 0  # the steps taken, while every environment has taken as many
        self._place_robots()
        poses = link_poses(model.links, packing.state.view(self._batch.state, "q")[0].detach().cpu().double().numpy())
        warn_of_overlaps(self._assembly, model, poses)
        for name, plan in self._assembly.pieces.items():
            if any(region.link for region in plan.pins):
                self._entities[name]._anchor(poses)
                self._batch.start_here()
        self._player = Player(scene, self._entities) if options.script and scene.script else None
        self._sensors = Sensors(self._assembly, self._batch, self._entities)
        self._randomizer = Randomizer(scene, self._batch, self._entities, self._sensors, options.seed)
        self._randomizer.draw(None)

    @property
    def time(self) -> torch.Tensor:
        return self._steps.read(self._batch.state).detach() * self.scene.dt

    @property
    def failed(self) -> torch.Tensor:
        return self._failure.read(self._batch.state) != 0

    @property
    def substeps(self) -> int:
        batch = self._batch
        return batch.model.world.substeps or int(batch.stepper.planned("substeps").max()) or self._stiff_substeps()

    def info(self) -> dict[str, Any]:
        batch = self._batch
        features, model, counts = batch.features, batch.model, batch.packing.counts
        tensors = batch.state, batch.settings, batch.initial_state
        return super().info() | {
            "schedule": batch.stepper.schedule.name,
            "n_particles": sum(body.capacity for body in model.bodies),
            **({"n_vertices": counts["vertices"]} if model.pieces else {}),
            "grid_nodes": model.world.nodes.tolist() if model.bodies else None,
            "sparse_grid": features.sparse,
            "sleep": features.sleep,
            "velocity_fields": counts["fields"],
            "thin_walls": features.thin_walls,
            "uses_svd": any(law.kind.needs_svd for law in features.laws),
            "n_dofs": counts["dofs"],
            "contact_pairs": counts["hull_pairs"],
            "memory_bytes": batch.stepper.nbytes + sum(tensor.nbytes for tensor in tensors),
            "tape_bytes": batch.tape.peak_bytes if batch.tape else 0,
        }

    def check(self) -> None:
        self._watch.check()

    def reset(self, envs: Envs = None) -> None:
        self._batch.reset(envs)
        for variants in self._variants:
            variants.place(envs)
        self._randomizer.draw(envs)
        self._common_step = 0 if envs is None else None

    def seed(self, seed: int | Sequence[int | None], first_env: int = 0) -> None:
        self._randomizer.seed(seed, first_env)

    def save(self, envs: Envs = None) -> State:
        return self._saver.save(envs)

    def restore(self, state: State, envs: Envs = None) -> None:
        self._saver.restore(state, envs)
        self._common_step = None

    def detach(self) -> None:
        self._batch.detach()

    def set_gravity(self, g: Values, envs: Envs = None) -> None:
        check_finite(g, "g")
        self._batch.write_settings(self._gravity, g, envs, "g", lasting=True)
        self._batch.wake(envs)

    @property
    def _draws(self) -> torch.Tensor:
        return self._randomizer.counters

    def sense(self, name: str) -> torch.Tensor:
        return self._sensors.read(name)

    @cached_property
    def _saver(self) -> Saver:
        return Saver(self.scene, self._batch, self._entities, self._sensors.arrays)

    def _advance(self, steps: int) -> None:
        looks = self._watch.looks
        for _ in range(steps):
            self._sensors.remember()
            if self._player:
                self._player.play(self._common_step, lambda: self._steps.read(self._batch.state).detach())
            for robot in self._robots:
                robot._check_gains()
            self._batch.step(self._expected_substeps)
            if self._common_step is not None:
                self._common_step += 1
            if self._options.on_failure == "raise":
                self._watch.after_step(self._expected_substeps)
        if steps > 1 and self._watch.looks > looks:
            self._watch.catch_up()

    def _compile(self) -> None:
        common_step = self._common_step
        super()._compile()
        self._common_step = common_step

    def _link_poses(self) -> torch.Tensor | None:
        return self._batch.scratch("kinematics", "pose").detach().clone() if self._assembly.mechanisms else None

    def _frame(self, fields: Collection[str] = (), camera: Camera | None = None) -> Frame:
        frame, own = super()._frame(fields), self.scene.camera
        setting = partial(self._batch.packing.settings.view, self._batch.settings.detach())
        if any(isinstance(entity, RigidBody) for entity in self._entities.values()):
            frame.scales = setting("links.scale").clone()
        is_own = all(getattr(camera or own, key) == getattr(own, key) for key in ("position", "look_at", "attach"))
        if is_own and CAMERA in self.scene.randomize:
            frame.camera_shifts = setting("world.camera_shift").clone()
        return frame

    def _link_reactions(self) -> torch.Tensor | None:
        return self._batch.packing.state.view(self._batch.state, "reaction") if self._assembly.mechanisms else None

    def _make_entities(self) -> Iterator[tuple[str, Any]]:
        assembly, batch = self._assembly, self._batch
        for name, entity in self.scene.entities.items():
            if isinstance(entity, entities.Soft | entities.Emitter):
                kind = SoftBody if isinstance(entity, entities.Soft) else Emitter
                yield name, kind(name, batch, assembly.bodies[name].index, entity.material)
            elif isinstance(entity, cloth.ThinBody):
                thin = Cloth if isinstance(entity, cloth.Cloth) else Cable
                yield name, thin(name, batch, assembly.pieces[name], entity.material)
            elif isinstance(entity, entities.Rigid):
                yield name, RigidBody(name, batch, assembly.mechanisms[name], assembly.owners[name])
            elif isinstance(entity, entities.Robot):
                yield name, Robot(name, batch, assembly.mechanisms[name], assembly.owners[name], assembly.frames(name))

    def _give_variants(self, name: str, start: Start) -> Variants:
        body = self._entities[name]
        body._variants = Variants(name, self._batch, body._index, start.variants[body._index])
        return body._variants

    def _stiff_substeps(self) -> int:
        domain = self.scene.domain
        materials = [
            e.material for e in self.scene.entities.values() if isinstance(e, entities.Soft | entities.Emitter)
        ]
        needed = [domain.substeps_for(material, self.scene.dt / MARGIN) for material in materials if domain]
        needed += [math.ceil(self.scene.dt / LONGEST - 1e-4)] * bool(self._assembly.pieces)
        return min(max(needed, default=1), MAX_SUBSTEPS)

    def _place_robots(self) -> None:
        for robot in sorted(self._robots, key=lambda robot: robot._base.index):  # an arm before what it carries
            name, entity = robot.name, self.scene.entities[robot.name]
            assert isinstance(entity, entities.Robot)
            if start := entity.start:
                robot.set_joint_positions(robot.inverse_kinematics(start.link, start.position, start.orientation))
                if (miss := math.dist(robot.link_pose(start.link)[0][0].tolist(), start.position)) > 1e-3:
                    raise self.scene._error(
                        ("entities", name, "start"), f"is out of reach, by {miss:.3g} m. Move it closer."
                    )
            if entity.start or (entity.keyframe and entity.joint_positions):
                if entity.keyframe:
                    robot._actuators.follow_joints(entity.keyframe)
                self._batch.start_here()


def _check_room(assembly: Assembly, n_envs: int) -> None:
    """Refuses a batch that cannot fit, before the particles are sampled, which can take a minute."""
    features, laws = Features.of(assembly.model, double=False), assembly.model.laws
    numbers = sum(b.count * particle_layout(features, laws[b.record.law]).fixed_size for b in assembly.bodies.values())
    needed = {"state": (n_envs * numbers, runtime().dtype)}
    if not runtime().on_gpu:
        needed["sampling"] = (assembly.particles * _SAMPLING_DOUBLES, torch.float64)
    workspace.check_fits(needed)


def _check_resolution(scene: SceneDescription) -> None:
    if domain := scene.domain:
        reach = max(map(abs, domain.lower + domain.upper))
        if (grain := reach * torch.finfo(runtime().dtype).eps) > _COARSEST_ROUNDING * domain.cell_size:
            raise scene._error(
                ("domain",),
                f"reaches {reach:g} m from the origin, where {runtime().precision} rounds positions to "
                f"{grain:.2g} m. Move the scene towards the origin, or use the precision f64.",
            )
