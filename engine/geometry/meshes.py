"""Triangle meshes as solids: their mass, and their inside."""

import math
from functools import cached_property
from typing import Any, ClassVar

import numpy as np

from pliant._errors import InputError
from pliant.engine.geometry import rays
from pliant.engine.geometry.edges import areas
from pliant.engine.geometry.mending import mend, weld
from pliant.engine.geometry.shapes import Solid
from pliant.solvers.model.records import Form

THICKNESS = 1e-3  # m, of an open shell whose own is not given
_WALL_WIDTH = 12  # times its thickness


class MeshSolid(Solid):
    """A mesh, moved so that its bounding box is centred on the origin. It was centred on `offset`.

    One that is not `closed` is a shell of the given thickness.
    """

    form: ClassVar[Form] = Form.MESH

    def __init__(self, vertices: np.ndarray, faces: np.ndarray, thickness: float = THICKNESS) -> None:
        vertices, faces = weld(vertices, faces)
        if not len(faces):
            raise InputError("has no triangle with any area. Export it again as a surface.")
        lower, upper = vertices.min(0), vertices.max(0)
        self.offset, self.thickness = (lower + upper) / 2, thickness
        mesh = mend(vertices - self.offset, faces)
        triangles = np.concatenate([mesh.vertices.take(mesh.faces, 0), mesh.patches])
        a, b, c = np.moveaxis(triangles, 1, 0)
        sides = a - b, b - c, c - a
        sizes, longest = areas(triangles), np.sqrt(np.max([np.einsum("ti,ti->t", e, e) for e in sides], 0))
        kept = 2 * sizes > 1e-7 * (upper - lower).max() * longest  # a sliver has no nearest point
        own = kept[: len(mesh.faces)]
        if not own.any():
            raise InputError("has no triangle with any area. Export it again as a surface.")
        self._enclosed = float(np.einsum("ti,ti->", a, np.cross(b, c))) / 6  # vdot would leave every core spinning
        self.closed = mesh.sealed and bool(self._enclosed > 1e-6 * sizes.sum() ** 1.5)
        kept[len(mesh.faces) :] &= self.closed
        self.vertices: np.ndarray = mesh.vertices
        self.triangles: np.ndarray = triangles.compress(kept, 0)
        self._faces, self._areas, self._parts = mesh.faces.compress(own, 0), sizes[kept], mesh.parts
        self._half_extents = (upper - lower) / 2

    def half_extents(self) -> np.ndarray:
        return np.asarray(self._half_extents + (0 if self.closed else self.thickness / 2))

    def volume(self) -> float:
        return float(self._moments[3, 3])

    def center_of_mass(self) -> np.ndarray:
        return np.asarray(self._moments[:3, 3] / self.volume())

    def unit_inertia(self) -> np.ndarray:
        second = self._moments[:3, :3] / self.volume() - np.outer(self.center_of_mass(), self.center_of_mass())
        return np.asarray(np.eye(3) * (np.trace(second) + (0 if self.closed else self.thickness**2 / 12)) - second)

    @cached_property
    def _moments(self) -> np.ndarray:
        """∫ p pᵀ dV, with p = (x, y, z, 1).

        Over a simplex of n corners pᵢ, the mean of p pᵀ is (Σ pᵢ pᵢᵀ + Σ pᵢ Σ pᵢᵀ) / n(n + 1). A solid is the
        signed tetrahedra from the origin to its triangles.
        """
        points = np.pad(self.triangles, ((0, 0), (0, int(self.closed)), (0, 0)))
        points = np.pad(points, ((0, 0), (0, 0), (0, 1)), constant_values=1)
        volumes = np.linalg.det(self.triangles) / 6 if self.closed else self._areas * self.thickness
        n, terms = points.shape[1], np.concatenate([points, points.sum(1, keepdims=True)], 1).reshape(-1, 4)
        moments = terms.T * volumes.repeat(n + 1) @ terms / (n * (n + 1))
        return np.asarray(moments - rays.counted_twice(self.triangles) if self.closed and self._parts > 1 else moments)

    def inside(self, axes: list[np.ndarray]) -> np.ndarray:
        """Counts, with signs, the triangles below each point."""
        counts = np.array([len(axis) for axis in axes])
        steps = np.array([axis[1] - axis[0] if len(axis) > 1 else 1.0 for axis in axes])
        _, ray, height, sign = rays.crossings((self.triangles - [axis[0] for axis in axes]) / steps, counts[:2])
        crossings = np.zeros((*counts[:2], counts[2] + 1), np.int16)
        np.add.at(crossings, (*ray.T, np.clip(np.ceil(height), 0, counts[2]).astype(int)), sign)
        return np.asarray(crossings.cumsum(2, dtype=np.int16)[..., :-1] != 0)

    def reach(self, directions: np.ndarray) -> np.ndarray:
        return np.asarray((self.vertices @ directions.T).max(0))

    def wall_thickness(self) -> float:
        thickness = 2 * self._enclosed / self._areas.sum() if self.closed else self.thickness
        return thickness if not self.closed or math.sqrt(self._areas.sum() / 2) > _WALL_WIDTH * thickness else math.inf

    def surface(self) -> Any:
        import trimesh

        return trimesh.Trimesh(self.vertices.copy(), self._faces.copy(), process=False)
