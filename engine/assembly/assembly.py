"""Turns a scene into the solver's model, a starting state and settings. Nothing here touches the device."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np

from pliant._errors import InputError, suggest
from pliant._schema import Place
from pliant.engine.description import entities
from pliant.engine.geometry.mesh_files import read_triangles
from pliant.engine.geometry.meshes import MeshSolid
from pliant.engine.geometry.shapes import Mesh, Plane, Solid
from pliant.engine.mechanisms.parts import Collider, Mechanism, rotation
from pliant.solvers.model.records import Model

if TYPE_CHECKING:
    from pliant.engine.scene import Scene

_SUSPICIOUS_SIZE = 10.0  # m


@dataclass
class Particles:
    """How a body starts. `spin` is its velocity gradient, shape (3, 3)."""

    positions: np.ndarray
    velocities: np.ndarray
    spin: np.ndarray
    active: bool


@dataclass
class Assembly:
    """The model, and where each entity is in it. `state` and `settings` hold starting values, by layout name."""

    scene: "Scene"
    model: Model
    state: dict[str, list[Any]] = field(default_factory=lambda: {"q": [], "qd": [], "used": []})
    settings: dict[str, list[Any]] = field(default_factory=dict)
    mechanisms: dict[str, Mechanism] = field(default_factory=dict)
    owners: dict[str, int] = field(default_factory=dict)
    bodies: dict[str, int] = field(default_factory=dict)
    particles: list[Particles] = field(default_factory=list)

    def add_settings(self, **rows: Any) -> None:
        for name, row in rows.items():
            self.settings.setdefault(name, []).append(row)

    def add_owner(self, name: str, friction: float) -> int:
        self.owners[name] = self.model.owners
        self.model.owners += 1
        self.add_settings(friction=friction)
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
        if not isinstance(shape, Mesh):
            assert isinstance(shape, Solid | Plane)
            return Collider(shape)
        with self.at(*place, "path"):
            vertices, faces = read_triangles(self.scene.folder / shape.path)
            solid = MeshSolid(vertices * (shape.scale or 1.0), faces, shape.thickness)
        if shape.scale is None and (size := 2 * solid.half_extents().max()) > _SUSPICIOUS_SIZE:
            message = (
                f"the mesh is {size:.3g} m across, so it is probably in millimetres. Add `scale: 0.001`, or `scale: 1`."
            )
            raise self.error(place, message)
        return Collider(solid, np.zeros(3) if shape.centered else solid.offset)

    def part(self, name: str, *place: str | int) -> Any:
        """The part that "body" or "robot.link" names."""
        parts = {
            entity if part.name == entity else f"{entity}.{part.name}": part
            for entity, mechanism in self.mechanisms.items()
            for part in mechanism.parts
            if part.name
        }
        if name not in parts:
            raise self.error(place, f"{name!r} is not a rigid body or a robot's link. {suggest(name, parts)}")
        return parts[name]


def assemble(scene: "Scene", outline_only: bool = False) -> Assembly:
    """With `outline_only`, makes every check but samples no particles or distances: capacities are estimates."""
    from pliant.engine.assembly import contact as assembly_contact
    from pliant.engine.assembly import rigid as assembly_rigid
    from pliant.engine.assembly import soft as assembly_soft
    from pliant.engine.running import randomize, script

    assembly = Assembly(scene, Model(scene.dt, None if scene.substeps == "auto" else int(scene.substeps)))
    assembly.settings |= {"gravity": list(scene.gravity), "friction": [0.0]}
    assembly_rigid.add_mechanisms(assembly)
    assembly_soft.add_bodies(assembly, outline_only)
    assembly_rigid.add_shapes(assembly, outline_only)
    assembly_contact.add_contact(assembly, outline_only)
    script.check(assembly)
    randomize.check(assembly)
    if scene.camera.attach:
        assembly.part(scene.camera.attach, "camera", "attach")
    return assembly


def placed(entity: entities.Posed, points: np.ndarray) -> np.ndarray:
    """Points of an entity's frame, in the frame that it is placed in."""
    return np.asarray(points @ rotation(entity.orientation).as_matrix().T + entity.position)
