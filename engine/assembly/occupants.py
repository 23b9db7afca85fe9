"""The space that each soft body and rigid shape takes up at the start, as contact sees it."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, partial

import numpy as np

from pliant.engine.assembly.assembly import Assembly
from pliant.engine.description import entities
from pliant.engine.geometry import depths
from pliant.engine.geometry.meshes import MeshSolid
from pliant.engine.geometry.penetration import Region
from pliant.engine.geometry.scans import Scan
from pliant.engine.geometry.shapes import Plane
from pliant.engine.mechanisms.link_poses import pose_matrix
from pliant.engine.mechanisms.parts import Collider, Part
from pliant.solvers.model.model import Model
from pliant.solvers.model.records import Surface

_SOFT_TOLERANCE = 0.5  # of the particles' spacing
_RIGID_TOLERANCE = 0.1  # of the shape's middle side
_LEAST_RIGID_TOLERANCE = 1e-3  # m
_MOST_VOXELS = 48  # along the longest side of a soft mesh

Depth = Callable[[np.ndarray], np.ndarray]


@dataclass
class Occupant:
    entity: str
    name: str  # "body" or "robot.link"
    region: Region
    tolerance: float  # m; a shallower overlap does no harm
    links: frozenset[int]  # a shape's own, or those that a soft body is pinned to


def soft_bodies(assembly: Assembly) -> list[Occupant]:
    """Without what their pins hold, which may lie inside whatever holds it."""
    found = []
    for name, plan in assembly.bodies.items():
        soft = assembly.scene.entities[name]
        if not isinstance(soft, entities.Soft):
            continue
        solid, pose = plan.collider.geometry, pose_matrix(soft.position, soft.orientation) @ _pose(plan.collider)
        region = Region(solid, pose, partial(depths.in_primitive, solid))
        if isinstance(solid, MeshSolid):
            region.error = max(2 * solid.half_extents().max() / _MOST_VOXELS, plan.spacing / 2)
            region.local_depth = _in_mesh(solid, region.error)
        elif isinstance(solid, Scan):
            region.local_depth, region.error = solid.depth, solid.gap
        if soft.pins:
            region.local_depth = _unpinned(region.local_depth, pose, soft.pins)
        tied = frozenset(assembly.part(pin.to).index for pin in soft.pins if pin.to)
        found.append(Occupant(name, name, region, _SOFT_TOLERANCE * plan.spacing, tied))
    return found


def obstacles(assembly: Assembly, model: Model, poses: list[np.ndarray]) -> list[Occupant]:
    """The rigid shapes as soft material feels them, with the links at `poses`."""
    parts = {part.index: part for mechanism in assembly.mechanisms.values() for part in mechanism.parts}
    voxels = dict(zip(np.cumsum([0, *(v.size for v in model.voxels)]).tolist(), model.voxels, strict=False))
    shapes, found = [shape for shape in model.shapes if shape.surface != Surface.PIN], []
    for obstacle, shape in zip(assembly.obstacles, shapes, strict=True):
        if not obstacle.link or obstacle.surface != Surface.SOLID:
            continue
        geometry = obstacle.collider.geometry
        region = Region(
            geometry, poses[obstacle.link] @ _pose(obstacle.collider), partial(depths.in_primitive, geometry)
        )
        if isinstance(geometry, MeshSolid):
            region.local_depth = partial(depths.in_voxels, voxels[shape.voxel_start], shape.voxel_size)
            region.error = shape.voxel_size
        found.append(_of_part(parts[obstacle.link], region, 0.0))
    return found


def hulls(assembly: Assembly, model: Model, poses: list[np.ndarray]) -> list[Occupant]:
    """The rigid shapes as they feel each other, in the order of `assembly.hulls`."""
    found, planes = [], np.array(model.contact.planes)
    for (part, collider), hull in zip(assembly.hulls, model.hulls, strict=True):
        geometry = collider.geometry
        region = Region(geometry, poses[part.index] @ _pose(collider), partial(depths.in_primitive, geometry))
        if isinstance(geometry, MeshSolid) and collider.concave and not geometry.closed:
            region.local_depth = lambda points: np.full(len(points), -1.0)  # a shell has no inside
        elif isinstance(geometry, MeshSolid) and collider.concave:
            region.error = 2 * geometry.half_extents().max() / _MOST_VOXELS
            region.local_depth = _in_mesh(geometry, region.error)
        elif isinstance(geometry, MeshSolid):
            region.local_depth = partial(depths.in_hull, planes[hull.first_face : hull.first_face + hull.faces])
        side = np.inf if isinstance(geometry, Plane) else 2 * sorted(hull.size)[1]
        found.append(_of_part(part, region, max(_RIGID_TOLERANCE * side, _LEAST_RIGID_TOLERANCE)))
    return found


def _of_part(part: Part, region: Region, tolerance: float) -> Occupant:
    name = part.entity if part.name in (None, part.entity) else f"{part.entity}.{part.name}"
    return Occupant(part.entity, name, region, tolerance, frozenset([part.index]))


def _pose(collider: Collider) -> np.ndarray:
    return pose_matrix(collider.position, collider.orientation)


def _in_mesh(solid: MeshSolid, voxel_size: float) -> Depth:
    """Samples the mesh only if something comes near it."""
    distances = cache(lambda: depths.rough_distances(solid, voxel_size))
    return lambda points: depths.in_voxels(distances(), voxel_size, points)


def _unpinned(whole: Depth, pose: np.ndarray, pins: list[entities.Pin]) -> Depth:
    """The distance to what is left is known only from inside it, so the depth is -inf elsewhere."""

    def depth(points: np.ndarray) -> np.ndarray:
        left = whole(points)
        for pin in pins:
            to_pin = np.linalg.inv(pose_matrix(pin.position, pin.orientation)) @ pose
            held = depths.in_primitive(pin.shape, points @ to_pin[:3, :3].T + to_pin[:3, 3])  # type: ignore[arg-type]
            left = np.minimum(left, -held)
        return np.where(left >= 0, left, -np.inf)

    return depth
