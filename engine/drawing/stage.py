"""What there is to see: a `Stage` stays fixed, and a `Frame` is one moment of it. Neither needs a simulation."""

import itertools
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import torch

from pliant.engine.assembly.assembly import Assembly
from pliant.engine.description.sensors import Touch
from pliant.engine.geometry.meshes import MeshSolid
from pliant.engine.geometry.painted import Painted, thickened, welded
from pliant.engine.geometry.shapes import Box, Plane
from pliant.engine.mechanisms.parts import Collider, Part, rotation
from pliant.engine.surfaces.looks import Look, painted_shape

Color = tuple[float, ...]  # red, green and blue, from 0 to 1
FIELDS = ("velocities", "stress_norm")  # what particles may have besides `positions` and `active`
_FLOOR, _ROBOT, _RIGID = (0.86, 0.86, 0.85), (0.9, 0.9, 0.92), (0.55, 0.6, 0.66)
_BY_MATERIAL = {"liquid": (0.2, 0.52, 0.92), "sand": (0.87, 0.7, 0.4), "snow": (0.93, 0.96, 1.0)}
_PALETTE = [(0.93, 0.42, 0.25), (0.3, 0.7, 0.45), (0.62, 0.45, 0.85), (0.95, 0.75, 0.2), (0.9, 0.4, 0.6)]


@dataclass
class Surface:
    """Triangles in a link's frame: `vertices` [m] (V, 3) and `faces` (F, 3).

    An `endless` one is the whole plane of its first face. `colors` (F, 3, 3) are those at the faces' corners, if they
    differ; `color` is then their mean. `entity` is its place in `list(sim)`, or −1.
    """

    link: int
    vertices: np.ndarray
    faces: np.ndarray
    color: Color
    endless: bool = False
    colors: np.ndarray | None = None
    entity: int = -1


@dataclass
class Cloud:
    """An entity's particles."""

    radius: float
    color: Color
    look: Look = field(default_factory=Look)
    entity: int = -1


@dataclass
class Pad:
    """A touch sensor: its pose in a link's frame, and its size along x and y [m]."""

    link: int
    position: list[float]
    orientation: list[float]
    size: list[float]


@dataclass
class Stage:
    """`links` names each pose of a frame. `bounds`, shape (2, 3), is the domain if there is one."""

    links: list[str]
    surfaces: list[Surface] = field(default_factory=list)
    clouds: dict[str, Cloud] = field(default_factory=dict)
    bounds: np.ndarray | None = None
    units: tuple[str, str] = ("m", "s")
    entities: list[str] = field(default_factory=list)
    pads: dict[str, Pad] = field(default_factory=dict)


@dataclass
class Frame:
    """One moment.

    Attributes:
        time: [s], shape (E,).
        poses: Each link's position and quaternion, shape (E, links, 7).
        particles: By cloud: `positions` (E, N, 3), `active` (E, N), any of `FIELDS`, and perhaps `variant` (E,).
        contacts: The contact force [N] on each link, and its torque [N m] about the link's origin: (E, links, 6).
        scales: Of each link's shapes, about its origin, shape (E, links). None stands for 1.
        camera_shifts: Added to a camera's `position` and `look_at` [m], shape (E, 2, 3).
        touch: By pad: the force on each taxel [N], shape (E, m, n, 3).
    """

    time: torch.Tensor
    poses: torch.Tensor
    particles: dict[str, dict[str, torch.Tensor]]
    contacts: torch.Tensor | None = None
    scales: torch.Tensor | None = None
    camera_shifts: torch.Tensor | None = None
    touch: dict[str, torch.Tensor] = field(default_factory=dict)

    def of(self, envs: list[int] | slice) -> "Frame":
        return Frame(**_each(vars(self), lambda x: x[envs]))

    def _on(self, device: torch.device) -> "Frame":
        return Frame(**_each(vars(self), lambda x: x.to(device)))


def _each(values: Any, change: Callable[[torch.Tensor], torch.Tensor]) -> Any:
    if isinstance(values, dict):
        return {key: _each(value, change) for key, value in values.items()}
    return None if values is None else change(values)


def stage_of(assembly: Assembly, entities: dict[str, Any]) -> Stage:
    scene, numbers = assembly.scene, {name: number for number, name in enumerate(entities)}
    stage = Stage(["world", *[""] * (len(assembly.model.links) - 1)], entities=list(entities))
    if assembly.atoms:
        stage.units = ("Å", "fs")
    for name, mechanism in assembly.mechanisms.items():
        entity = scene.entities[name]
        for part in mechanism.parts:
            if part.name:
                stage.links[part.index] = name if entity.type == "rigid" else f"{name}.{part.name}"
        for part, shape in _shapes(assembly, name):
            surface = _surface(part.index, shape, _RIGID if entity.type == "rigid" else _ROBOT)
            own = {"color": entity.color, "colors": None} if entity.color else {}
            stage.surfaces.append(replace(surface, entity=numbers[name], **own))  # type: ignore[arg-type]
    for name, carrier in assembly.carriers.items():
        stage.links[carrier.index] = name
    for name, sensor in assembly.sensors.items():
        if isinstance(sensor.spec, Touch):
            pose = sensor.site.position.tolist(), sensor.site.orientation.tolist()
            stage.pads[name] = Pad(sensor.site.part.index, *pose, list(sensor.spec.size))
    colors = itertools.cycle(_PALETTE)
    for name in entities:
        if hasattr(type(entities[name]), "positions"):
            entity = scene.entities[name]
            kind = getattr(getattr(entity, "material", None), "type", "")
            color, look = (
                entity.color or _BY_MATERIAL.get(kind) or next(colors),
                getattr(entities[name], "_look", Look()),
            )
            stage.clouds[name] = Cloud(entities[name].spacing / 2, color, look, numbers[name])
    if scene.domain:
        stage.bounds = lower, upper = np.array([scene.domain.lower, scene.domain.upper])
        if not any(surface.endless for surface in stage.surfaces):  # or the material would seem to rest on nothing
            (width, depth, _), thickness = upper - lower, scene.domain.cell_size / 2
            middle = np.array([*(lower + upper)[:2] / 2, lower[2] - thickness / 2])
            stage.surfaces.append(_surface(0, Collider(Box(size=(width, depth, thickness)), middle), _FLOOR))
    return stage


def frame_of(
    entities: dict[str, Any], time: torch.Tensor, poses: torch.Tensor | None, fields: Collection[str]
) -> Frame:
    """With those of `fields` that each entity has. `stress_norm` is the Frobenius norm of the Cauchy stress [Pa]."""
    particles = {}
    for name in entities:
        entity, kind = entities[name], type(entities[name])
        if not hasattr(kind, "positions"):
            continue
        particles[name] = own = {"positions": entity.positions, "active": entity.active}
        if getattr(entity, "_variants", None):
            own["variant"] = entity.variant
        if "velocities" in fields:
            own["velocities"] = entity.velocities
        if "stress_norm" in fields and hasattr(kind, "stress"):
            own["stress_norm"] = entity.stress.flatten(2).norm(dim=2) * own["active"]
    if poses is None:  # the world alone
        poses = time.new_zeros(len(time), 1, 7)
        poses[..., 3] = 1
    return Frame(time, poses, particles)


def placed_vertices(surface: Surface, frame: Frame) -> np.ndarray:
    """In the world, in a frame's first environment."""
    pose = frame.poses[0, surface.link].cpu().numpy()
    scale = 1.0 if frame.scales is None else float(frame.scales[0, surface.link])
    return np.asarray(rotation(pose[3:]).apply(surface.vertices * scale) + pose[:3])


def extent(stage: Stage, frame: Frame, whole: bool = False) -> tuple[np.ndarray, float]:
    """The centre and radius of a ball round the domain, or else round everything in the first environment.

    With `whole`, it is round both.
    """
    points: list[Any] = [] if stage.bounds is None else [stage.bounds]
    if stage.bounds is None:
        points += [own["positions"][0].cpu().numpy() for own in frame.particles.values()]
    if stage.bounds is None or whole:
        points += [placed_vertices(surface, frame) for surface in stage.surfaces if not surface.endless]
    joined = np.concatenate(points or [np.zeros((1, 3))])
    margin = max((cloud.radius for cloud in stage.clouds.values()), default=0.0)
    lower, upper = joined.min(0) - margin, joined.max(0) + margin
    return (lower + upper) / 2, float(np.linalg.norm(upper - lower) / 2) or 1.0


def _shapes(assembly: Assembly, name: str) -> Iterator[tuple[Part, Collider | Painted]]:
    """What to draw for a rigid body or a robot: what its file has for the eye, or else what collides."""
    entity: Any = assembly.scene.entities[name]
    parts = assembly.mechanisms[name].parts
    if entity.type == "rigid":
        yield from ((parts[0], _rigid_shape(assembly, entity, collider)) for collider in parts[0].colliders)
        return
    from pliant.engine.robot_files.visuals import read_visuals  # MuJoCo is slow to import

    visuals = read_visuals(entity.model, assembly.scene.folder)
    for part in parts:
        own = visuals.get(part.name) if part.name or part is parts[0] else None
        yield from ((part, shape) for shape in own or part.colliders)


def _rigid_shape(assembly: Assembly, entity: Any, collider: Collider) -> Collider | Painted:
    """A mesh has its file's colours, and a shell its thickness."""
    if not isinstance(solid := collider.geometry, MeshSolid):
        return collider
    mesh = None if entity.color else painted_shape(assembly, entity.shape, solid)
    mesh = mesh or Painted(solid.vertices, np.array(solid.surface().faces))
    mesh = mesh if solid.closed else thickened(mesh, solid.thickness)
    return mesh._replace(vertices=mesh.vertices + collider.position)


def _surface(link: int, shape: Collider | Painted, usual: Color) -> Surface:
    if isinstance(shape, Painted):
        vertices, faces, colors = welded(shape)
        if colors is None or not len(faces):
            return Surface(link, vertices, faces, usual)
        mean, differ = tuple(colors.mean((0, 1), float).round(6).tolist()), np.ptp(colors, (0, 1)).any()
        return Surface(link, vertices, faces, mean, colors=colors if differ else None)
    if is_plane := isinstance(shape.geometry, Plane):
        vertices = np.array([[-1.0, -1, 0], [1, -1, 0], [1, 1, 0], [-1, 1, 0]])
        faces = np.array([[0, 1, 2], [0, 2, 3]])
    else:
        mesh = shape.geometry.surface()
        vertices, faces = np.array(mesh.vertices), np.array(mesh.faces)
    vertices = rotation(shape.orientation).apply(vertices) + shape.position
    return Surface(link, vertices, faces, shape.color or (_FLOOR if is_plane else usual), is_plane)
