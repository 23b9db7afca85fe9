"""What there is to see: a `Stage` stays fixed, and a `Frame` is one moment of it. Neither needs a simulation."""

import itertools
from collections.abc import Collection
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch

from pliant.engine.assembly.assembly import Assembly
from pliant.engine.geometry.shapes import Box, Plane
from pliant.engine.mechanisms.parts import Collider, rotation

Color = tuple[float, ...]  # red, green and blue, from 0 to 1
FIELDS = ("velocities", "stress_norm")  # what particles may have besides `positions` and `active`
_FLOOR, _ROBOT, _RIGID = (0.86, 0.86, 0.85), (0.9, 0.9, 0.92), (0.55, 0.6, 0.66)
_BY_MATERIAL = {"liquid": (0.2, 0.52, 0.92), "sand": (0.87, 0.7, 0.4), "snow": (0.93, 0.96, 1.0)}
_PALETTE = [(0.93, 0.42, 0.25), (0.3, 0.7, 0.45), (0.62, 0.45, 0.85), (0.95, 0.75, 0.2), (0.9, 0.4, 0.6)]


@dataclass
class Surface:
    """Triangles in a link's frame: `vertices` [m] (V, 3) and `faces` (F, 3).

    An `endless` one is the whole plane of its first face.
    """

    link: int
    vertices: np.ndarray
    faces: np.ndarray
    color: Color
    endless: bool = False


@dataclass
class Cloud:
    """An entity's particles."""

    radius: float
    color: Color


@dataclass
class Stage:
    """`links` names each pose of a frame. `bounds`, shape (2, 3), is the domain if there is one."""

    links: list[str]
    surfaces: list[Surface] = field(default_factory=list)
    clouds: dict[str, Cloud] = field(default_factory=dict)
    bounds: np.ndarray | None = None
    units: tuple[str, str] = ("m", "s")


@dataclass
class Frame:
    """One moment.

    Attributes:
        time: [s], shape (E,).
        poses: Each link's position and quaternion, shape (E, links, 7).
        particles: By cloud: `positions` (E, N, 3), `active` (E, N), and any of `FIELDS`.
    """

    time: torch.Tensor
    poses: torch.Tensor
    particles: dict[str, dict[str, torch.Tensor]]

    def of(self, envs: list[int]) -> "Frame":
        particles = {name: {key: x[envs] for key, x in fields.items()} for name, fields in self.particles.items()}
        return Frame(self.time[envs], self.poses[envs], particles)


def stage_of(assembly: Assembly, entities: dict[str, Any]) -> Stage:
    scene = assembly.scene
    stage = Stage(["world", *[""] * (len(assembly.model.links) - 1)])
    if assembly.atoms:
        stage.units = ("Å", "fs")
    for name, mechanism in assembly.mechanisms.items():
        entity = scene.entities[name]
        for part in mechanism.parts:
            if part.name:
                stage.links[part.index] = name if entity.type == "rigid" else f"{name}.{part.name}"
            for collider in part.colliders:
                usual = _FLOOR if isinstance(collider.geometry, Plane) else _RIGID if entity.type == "rigid" else _ROBOT
                stage.surfaces.append(_surface(part.index, collider, entity.color or collider.color or usual))
    colors = itertools.cycle(_PALETTE)
    for name in entities:
        if hasattr(type(entities[name]), "positions"):
            entity = scene.entities[name]
            kind = getattr(getattr(entity, "material", None), "type", "")
            stage.clouds[name] = Cloud(
                entities[name].spacing / 2, entity.color or _BY_MATERIAL.get(kind) or next(colors)
            )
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
        particles[name] = own = {"positions": entity.positions}
        own["active"] = entity.active if hasattr(kind, "active") else torch.ones_like(own["positions"][..., 0]).bool()
        if "velocities" in fields and hasattr(kind, "velocities"):
            own["velocities"] = entity.velocities
        if "stress_norm" in fields and hasattr(kind, "stress"):
            own["stress_norm"] = entity.stress.flatten(2).norm(dim=2) * own["active"]
    if poses is None:  # the world alone
        poses = time.new_zeros(len(time), 1, 7)
        poses[..., 3] = 1
    return Frame(time, poses, particles)


def placed_vertices(surface: Surface, poses: np.ndarray) -> np.ndarray:
    """In the world, for one environment's poses (links, 7)."""
    pose = poses[surface.link]
    return np.asarray(rotation(pose[3:]).apply(surface.vertices) + pose[:3])


def extent(stage: Stage, frame: Frame) -> tuple[np.ndarray, float]:
    """The centre and radius of a ball round what matters: the domain, or else everything in the first environment."""
    points: list[Any] = [stage.bounds]
    if stage.bounds is None:
        points = [own["positions"][0].cpu().numpy() for own in frame.particles.values()]
        points += [placed_vertices(s, frame.poses[0].cpu().numpy()) for s in stage.surfaces if not s.endless]
    joined = np.concatenate(points or [np.zeros((1, 3))])
    margin = max((cloud.radius for cloud in stage.clouds.values()), default=0.0)
    lower, upper = joined.min(0) - margin, joined.max(0) + margin
    return (lower + upper) / 2, float(np.linalg.norm(upper - lower) / 2) or 1.0


def _surface(link: int, collider: Collider, color: Color) -> Surface:
    if isinstance(collider.geometry, Plane):
        vertices = np.array([[-1.0, -1, 0], [1, -1, 0], [1, 1, 0], [-1, 1, 0]])
        faces = np.array([[0, 1, 2], [0, 2, 3]])
    else:
        mesh = collider.geometry.surface()
        vertices, faces = np.array(mesh.vertices), np.array(mesh.faces)
    vertices = rotation(collider.orientation).apply(vertices) + collider.position
    return Surface(link, vertices, faces, color, isinstance(collider.geometry, Plane))
