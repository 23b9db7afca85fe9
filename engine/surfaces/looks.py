"""How a body of particles is given a surface."""

import warnings
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np
import torch
from scipy.spatial import cKDTree

from pliant.engine.assembly.assembly import Assembly, PlannedPiece, placed
from pliant.engine.geometry.mending import mend
from pliant.engine.geometry.mesh_colors import read_painted
from pliant.engine.geometry.mesh_files import read_mesh
from pliant.engine.geometry.mesh_shapes import upright
from pliant.engine.geometry.meshes import MeshSolid
from pliant.engine.geometry.painted import Painted, divided, welded
from pliant.engine.geometry.scans import Scan
from pliant.engine.geometry.shapes import Mesh, Solid
from pliant.engine.surfaces.binding import Skin, bind
from pliant.engine.surfaces.isosurface import isosurface
from pliant.engine.surfaces.skins import on_device
from pliant.materials import Liquid, Sand, VonMises
from pliant.solvers.runtime.device import runtime

_LONGEST_EDGE = 1.5  # spacings, of a skin
_MOST_EDGES = 100  # across a skin, however fine its particles
_ENOUGH_FACES = 200_000
_TRUE_VOLUME = 0.02  # a mesh whose parts overlap encloses more than the body


@dataclass
class Look:
    """Without a skin, or once it has torn, a solid has the surface that a liquid has.

    Attributes:
        step: The cube root of a particle's volume; or a tube's radius [m].
        elements: A sheet's triangles (F, 3), or a tube's particles in their order.
        colors: Of the particles, shape (N, 3), if they come from a mesh that has any.
        is_exact: Whether the skin is closed, and holds the body's volume.
        is_plastic: Whether its material yields, and keeps its volume as it does.
        variants: In place of all but `kind` and `step`, for a body that has several shapes.
    """

    kind: Literal["particles", "solid", "liquid", "grains", "sheet", "tube"] = "particles"
    step: float = 0.0
    elements: np.ndarray | None = None
    skin: Skin | None = None
    colors: np.ndarray | None = None
    is_exact: bool = False
    is_plastic: bool = False
    variants: list["Look"] = field(default_factory=list)


def look_of(assembly: Assembly, name: str, rest: np.ndarray, volume: float, variant: int | None = None) -> Look:
    """Of a soft body or an emitter, whose particles start at `rest` (N, 3) and each have `volume` [m³]."""
    entity: Any = assembly.scene.entities[name]
    material, plan = entity.material, assembly.bodies[name]
    collider = (plan if variant is None else plan.variants[variant]).collider
    shape = getattr(entity, "shape", None) if variant is None else entity.variants[variant]
    look = Look("liquid" if isinstance(material, Liquid) else "grains" if isinstance(material, Sand) else "solid")
    look.step, look.is_plastic = volume ** (1 / 3), isinstance(material, VonMises)
    if collider is None or not isinstance(solid := collider.geometry, Solid):
        return look
    painted = None if entity.color else painted_shape(assembly, shape, solid)
    if material.flows and painted is None:
        return look
    if isinstance(solid, Scan):
        mesh = _wrapped(rest, look.step)
    else:
        mesh = _outside(solid, painted)
        longest = max(_LONGEST_EDGE * look.step, 2 * solid.half_extents().max() / _MOST_EDGES)
        mesh = divided(
            mesh._replace(vertices=placed(entity, mesh.vertices + collider.position)), longest, _ENOUGH_FACES
        )
    if mesh.colors is not None:
        look.colors = _nearest_colors(mesh, rest)
    if not material.flows and (skin := bind(mesh, rest)):
        enclosed = np.linalg.det(mesh.vertices[mesh.faces] - rest[0]).sum() / 6
        look.skin = skin
        look.is_exact = skin.is_closed() and bool(abs(enclosed / solid.volume() - 1) < _TRUE_VOLUME)
    return look


def look_of_piece(assembly: Assembly, name: str, plan: PlannedPiece, radius: float) -> Look:
    """Of a cable of this `radius` [m]; or, with none, of a cloth."""
    if radius:
        return Look("tube", radius, np.arange(len(plan.local)))
    entity: Any = assembly.scene.entities[name]
    look = Look("sheet", elements=plan.faces)
    if isinstance(entity.shape, Mesh) and not entity.color:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # loading the scene has said it all
            collider = assembly.collider(entity.shape, "entities", name, "shape")
        if (mesh := painted_shape(assembly, entity.shape, collider.geometry)) is not None:
            mesh = divided(mesh, np.ptp(plan.local, 0).max() / _MOST_EDGES, 4 * len(plan.faces))
            look.colors = _nearest_colors(mesh, plan.local - collider.position)
    return look


def painted_shape(assembly: Assembly, shape: Any, solid: object) -> Painted | None:
    """A scene's mesh in the frame of its `solid`, if its file has colours."""
    if not isinstance(shape, Mesh) or not isinstance(solid, MeshSolid):
        return None
    path = assembly.scene.folder / shape.path
    if not path.is_file() or (mesh := read_painted(path)).colors is None:  # it may have gone since it was loaded
        return None
    return welded(mesh._replace(vertices=upright(shape, mesh.vertices, read_mesh(path).unit) - solid.offset))


def _wrapped(rest: np.ndarray, step: float) -> Painted:
    """The surface round particles, for a body that has none of its own."""
    x = on_device(rest[None] - rest[0], runtime().device)
    mesh = isosurface(x, torch.ones_like(x[..., 0]).bool(), x.new_ones(3), x.new_zeros(1), step)
    return Painted(mesh.points.cpu().numpy() + rest[0], mesh.faces.cpu().numpy().astype(int))


def _nearest_colors(mesh: Painted, points: np.ndarray) -> np.ndarray:
    assert mesh.colors is not None
    return mesh.colors.mean(1)[cKDTree(mesh.vertices[mesh.faces].mean(1)).query(points)[1]]


def _outside(solid: Solid, painted: Painted | None) -> Painted:
    """Facing outward, with small holes closed. Each corner takes its colour from the nearest of its face's."""
    plain = painted or welded(Painted(np.array((surface := solid.surface()).vertices), np.array(surface.faces)))
    mended = mend(plain.vertices, plain.faces)
    triangles, colors = np.concatenate([mended.vertices[mended.faces], mended.patches]), None
    if plain.colors is not None:
        before = plain.vertices[plain.faces]
        face = cKDTree(before.mean(1)).query(triangles.mean(1))[1]
        corner = np.square(triangles[:, :, None] - before[face][:, None]).sum(3).argmin(2)
        colors = plain.colors[face[:, None], corner]
    return welded(Painted(triangles.reshape(-1, 3), np.arange(3 * len(triangles)).reshape(-1, 3), colors))
