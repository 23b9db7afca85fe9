"""Shapes as rigid contact sees them: convex, with polygons for faces."""

from dataclasses import dataclass
from itertools import product

import numpy as np
from scipy.spatial import ConvexHull

from pliant.engine.geometry.meshes import MeshSolid
from pliant.engine.geometry.shapes import Box, Capsule, Cylinder, Plane, Solid, Sphere

MAX_VERTICES = 256
_CAP_CORNERS = 16
_COPLANAR = 1e-5  # of the shape's size; mesh files hold about seven digits
_CUBE = np.array(list(product((-1.0, 1.0), repeat=3)))
_NONE = np.zeros((0, 3))


@dataclass
class Polytope:
    """A core of `vertices` (V, 3), grown by `radius` [m]. A face is a plane (normal, offset) and its corners."""

    vertices: np.ndarray
    faces: list[tuple[np.ndarray, np.ndarray]]
    radius: float = 0.0


def polytope(shape: Solid | Plane) -> Polytope:
    if isinstance(shape, Plane):
        return Polytope(_NONE, [(np.array([0.0, 0, 1, 0]), _NONE)])
    if isinstance(shape, Sphere | Capsule):
        core = np.zeros((1, 3)) if isinstance(shape, Sphere) else np.outer([-0.5, 0.5], [0, 0, shape.height])
        return Polytope(core, [(np.zeros(4), core)], shape.radius)
    if isinstance(shape, Cylinder):
        return _cylinder(shape.radius, shape.height / 2)
    if isinstance(shape, Box):
        return _hull(_CUBE * shape.half_extents())
    assert isinstance(shape, MeshSolid)
    points = shape.vertices
    if not shape.closed:
        if len(points) > MAX_VERTICES:
            points = points[ConvexHull(points, qhull_options="QJ").vertices]  # joggled, as a shell may be flat
        points = (points[:, None] + _CUBE * shape.thickness / 2).reshape(-1, 3)
    return _hull(_simplified(points))


def shortlists(vertices: np.ndarray, cells: int) -> list[np.ndarray]:
    """For each cell of a cube's surface, the vertices that may lie furthest in a direction through it.

    The faces are −x, +x, −y, +y, −z and +z, each of `cells` × `cells` along the two axes that follow its own.
    A vertex is left out if one other is ahead of it at all four corners of the cell, and so all over it.
    """
    edges, lists = np.linspace(-1, 1, cells + 1), []
    for axis, side in product(range(3), (-1, 1)):
        directions = np.roll(np.stack(np.broadcast_arrays(side, edges[:, None], edges), -1), axis, -1)
        reach = directions @ vertices.T
        corners = np.stack([reach[i : cells + i, j : cells + j] for i, j in product((0, 1), repeat=2)], 2)
        leaders = np.take_along_axis(corners, corners.argmax(-1)[:, :, None], -1)
        behind = corners[..., None, :] < leaders[..., None] - _COPLANAR * np.abs(vertices).max()
        lists += [vertices[kept] for kept in ~behind.all(2).any(2).reshape(-1, len(vertices))]
    return lists


def _cylinder(radius: float, half: float) -> Polytope:
    """Two caps, and one line of the side. The solver turns that line, and a corner of each cap, to the contact."""
    angles = np.arange(_CAP_CORNERS) * 2 * np.pi / _CAP_CORNERS
    top = np.stack([radius * np.cos(angles), radius * np.sin(angles), np.full(_CAP_CORNERS, half)], 1)
    bottom = top * [1, -1, -1]
    planes = np.array([[0, 0, 1, half], [0, 0, -1, half], [1, 0, 0, radius]])
    return Polytope(_NONE, list(zip(planes, [top, bottom, np.array([bottom[0], top[0]])], strict=True)))


def _simplified(points: np.ndarray) -> np.ndarray:
    """At most `MAX_VERTICES` of the hull's vertices, chosen by adding those that stick out furthest."""
    points = points[ConvexHull(points).vertices]
    if len(points) <= MAX_VERTICES:
        return points
    chosen = {int(points[:, 0].argmin()), int(points[:, 0].argmax())}
    for _ in range(2):  # a first tetrahedron with volume
        base, *others = points[sorted(chosen)]
        square = np.linalg.svd(others - base)[2][len(others) :]
        chosen.add(int(np.linalg.norm((points - base) @ square.T, axis=1).argmax()))
    columns = np.ascontiguousarray(points.T)
    while len(chosen) < MAX_VERTICES:
        planes = ConvexHull(points[sorted(chosen)]).equations
        furthest = np.array([(plane[:3] @ columns).argmax() for plane in planes])
        heights = (points[furthest] * planes[:, :3]).sum(1) + planes[:, 3]
        if heights.max() < _COPLANAR * np.abs(points).max():
            break
        worst = [k for k in np.argsort(-heights) if heights[k] >= heights.max() / 2]
        chosen.update(list(dict.fromkeys(furthest[worst].tolist()))[: MAX_VERTICES - len(chosen)])
    return points[sorted(chosen)]


def _hull(points: np.ndarray) -> Polytope:
    """Joins the hull's triangles into flat faces, the largest first."""
    hull = ConvexHull(points)
    triangles, tolerance = points[hull.simplices], _COPLANAR * np.abs(points).max()
    areas = np.linalg.norm(np.cross(triangles[:, 1] - triangles[:, 0], triangles[:, 2] - triangles[:, 0]), axis=1)
    faces, free = [], np.ones(len(triangles), bool)
    for seed in np.argsort(-areas, kind="stable"):
        if free[seed]:
            normal, offset = hull.equations[seed, :3], -hull.equations[seed, 3]
            level = (triangles @ normal > offset - tolerance).all(1) & (hull.equations[:, :3] @ normal > 0)
            corners = points[np.unique(hull.simplices[level])]
            free &= ~level
            spokes = corners - corners.mean(0)
            order = np.argsort(np.arctan2(np.cross(spokes[0], spokes) @ normal, spokes @ spokes[0]))
            faces.append((np.array([*normal, offset]), corners[order]))
    return Polytope(points[hull.vertices], faces)
