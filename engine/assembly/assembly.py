"""What is known of a scene once its files are read: all that needs no sampling."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from pliant._errors import InputError, suggest
from pliant._schema import Place
from pliant.engine.description import entities
from pliant.engine.description.scene import SceneDescription
from pliant.engine.description.sensors import Sensor
from pliant.engine.geometry.heightfields import read_heightfield
from pliant.engine.geometry.mesh_shapes import read_shape
from pliant.engine.geometry.meshes import MeshSolid
from pliant.engine.geometry.scans import read_scan
from pliant.engine.geometry.shapes import Heightfield, Mesh, Plane, Points, Solid
from pliant.engine.mechanisms.parts import Collider, Mechanism, Part, Site, rotation
from pliant.solvers.model.model import Model
from pliant.solvers.model.records import Body, Owner, Surface

_SUSPICIOUS_SIZE = 10.0  # m


@dataclass
class Sample:
    """A body's particles: `local` (N, 3), in its own frame and `step` apart; and each pin's link, with their mask."""

    local: np.ndarray
    step: float
    pins: list[tuple[int, np.ndarray]]


@dataclass
class PlannedBody:
    """A soft body or an emitter. Only a small body has its `sample` yet; `count` estimates that of a large one.

    A body with `variants` has a plan for each, and the `collider` of the first.
    """

    index: int
    record: Body
    spacing: float
    count: int = 0
    collider: Any = None
    sample: Sample | None = None
    variants: list["PlannedBody"] = field(default_factory=list)


@dataclass
class PlannedPiece:
    """A cloth or a cable: its vertices in its own frame, its triangles or segments, and its `pins.Region`s."""

    index: int
    local: np.ndarray
    faces: np.ndarray
    pins: list[Any]


@dataclass
class Obstacle:
    """What soft material can touch."""

    collider: Collider
    link: int
    owner: int
    surface: Surface


@dataclass
class PlacedSensor:
    """`site` is the sensor's own frame. A robot file's sensor gives only some `channels`, up to a `cutoff`."""

    spec: Sensor
    site: Site
    is_from_file: bool = False
    channels: slice = field(default_factory=lambda: slice(None))
    cutoff: float = 0.0
    index: int = 0  # of its first taxel, or its gauge
    steps_back: float = 0.0  # its delay
    memory: int = 0  # where the state's `sensor_memory` has its past readings


@dataclass
class Start:
    """How a simulation begins: arrays of the state, and fields of each body's particles, by their names."""

    state: dict[str, list[float]]
    variants: dict[int, dict[str, np.ndarray]] = field(default_factory=dict)  # by body: fields, with a row a variant
    particles: list[dict[str, Any]] = field(default_factory=list)
    cloth: dict[str, np.ndarray] = field(default_factory=dict)


@dataclass
class Assembly:
    """The model without its particles, shapes and hulls; what will become those; and where each entity is in it."""

    scene: SceneDescription
    model: Model
    q: list[float] = field(default_factory=list)
    qd: list[float] = field(default_factory=list)
    act: list[float] = field(default_factory=list)
    mechanisms: dict[str, Mechanism] = field(default_factory=dict)
    carriers: dict[str, Part] = field(default_factory=dict)  # the links that stand for sites
    owners: dict[str, int] = field(default_factory=dict)
    bodies: dict[str, PlannedBody] = field(default_factory=dict)
    pieces: dict[str, PlannedPiece] = field(default_factory=dict)
    obstacles: list[Obstacle] = field(default_factory=list)
    hulls: list[tuple[Part, Collider]] = field(default_factory=list)
    hull_pairs: list[list[int]] = field(default_factory=list)
    sensors: dict[str, PlacedSensor] = field(default_factory=dict)
    atoms: Any = None  # `atoms.Contents`, in a scene of atoms

    @property
    def particles(self) -> int:
        """About how many there will be."""
        return sum(body.count for body in self.bodies.values())

    def add_owner(self, name: str, friction: float) -> int:
        self.owners[name] = len(self.model.owners)
        self.model.owners.append(Owner(friction))
        return self.owners[name]

    @contextmanager
    def at(self, *place: str | int) -> Iterator[None]:
        """Points an `InputError` from the block at a place in the scene."""
        try:
            yield
        except InputError as error:
            raise self.error(place, str(error)) from None

    def error(self, place: Place, message: str) -> InputError:
        return self.scene._error(place, message)

    def collider(self, shape: Any, *place: str | int) -> Collider:
        """A scene's shape in its entity's frame, with its file read if it has one."""
        if isinstance(shape, Heightfield):
            with self.at(*place, "heights" if shape.path is None else "path"):
                solid = read_heightfield(shape, self.scene.folder)
            return Collider(solid, solid.offset, concave=True)
        if isinstance(shape, Points):
            with self.at(*place, "positions" if shape.path is None else "path"):
                scan = read_scan(shape, self.scene.folder)
            self._check_units(scan, shape.scale, place)
            is_centered = shape.path is not None if shape.centered is None else shape.centered
            return Collider(scan, np.zeros(3) if is_centered else scan.offset)
        if not isinstance(shape, Mesh):
            assert isinstance(shape, Solid | Plane)
            return Collider(shape)
        with self.at(*place, "path"):
            mesh = read_shape(shape, self.scene.folder)
            solid = MeshSolid(mesh.vertices, mesh.faces, shape.thickness)
        self._check_units(solid, shape.scale, place)
        return Collider(solid, np.zeros(3) if shape.centered else solid.offset, concave=not shape.convex)

    def _check_units(self, solid: Solid, scale: object, place: Place) -> None:
        if scale is None and (size := 2 * solid.half_extents().max()) > _SUSPICIOUS_SIZE:
            message = (
                f"the mesh is {size:.3g} m across, so it is probably in millimetres. Add `scale: 0.001`, or `scale: 1`."
            )
            raise self.error(place, message)

    def part(self, name: str, *place: str | int) -> Any:
        """The part that "body", "robot.link" or "robot.site" names."""
        frames = self.named_frames()
        if name not in frames:
            raise self.error(place, f"{name!r} is not a rigid body or a robot's link or site. {suggest(name, frames)}")
        return self.carriers.get(name, frames[name].part)

    def named_frames(self) -> dict[str, Site]:
        """Every rigid body, link and site, by the name that the scene calls it."""
        frames: dict[str, Site] = {}
        for entity, mechanism in self.mechanisms.items():
            own, is_robot = mechanism.frames(), isinstance(self.scene.entities[entity], entities.Robot)
            frames |= {entity: own[entity]} if entity in own else {}
            frames |= {f"{entity}.{name}": site for name, site in own.items() if is_robot}
        return frames

    def frames(self, robot: str) -> dict[str, Site]:
        """A robot's links and sites; and, by the scene's names, those of all that it carries."""
        mechanism = self.mechanisms[robot]
        carried = {part for root in mechanism.roots for part in root.walk() if part.entity != robot}
        return {name: site for name, site in self.named_frames().items() if site.part in carried} | mechanism.frames()


def placed(entity: entities.Posed, points: np.ndarray) -> np.ndarray:
    """Points of an entity's frame, in the frame that it is placed in."""
    return np.asarray(points @ rotation(entity.orientation).as_matrix().T + entity.position)
