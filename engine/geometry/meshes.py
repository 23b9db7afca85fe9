"""Triangle meshes as solids: mending their winding, closing small holes, and finding their inside."""

import math
from typing import Any, ClassVar

import numpy as np

from pliant._errors import InputError
from pliant.engine.geometry.shapes import Solid
from pliant.solvers.model.records import Form

_SMALL_HOLES = 0.05  # of the surface's area, all together
_WALL_WIDTH = 12  # times its thickness


class MeshSolid(Solid):
    """A mesh, moved so that its bounding box is centred on the origin. It was centred on `offset`.

    One that is not `closed` is a shell of the given thickness.
    """

    form: ClassVar[Form] = Form.MESH

    def __init__(self, vertices: np.ndarray, faces: np.ndarray, thickness: float = 1e-3) -> None:
        import trimesh

        lower, upper = vertices[faces].min((0, 1)), vertices[faces].max((0, 1))
        self.offset, self.thickness = (lower + upper) / 2, thickness
        mesh = trimesh.Trimesh(vertices - self.offset, faces)
        mesh.update_faces(mesh.nondegenerate_faces(1e-7 * (upper - lower).max()))
        if not len(mesh.faces):
            raise InputError("has no triangle with any area. Export it again as a surface.")
        if not mesh.is_winding_consistent:
            mesh.faces = _consistently_wound(mesh)
        mesh.faces = _parts_facing_alike(mesh)
        patches = _hole_patches(mesh)
        self.closed = bool(trimesh.triangles.area(patches).sum() <= _SMALL_HOLES * mesh.area)
        self.triangles: np.ndarray = np.concatenate([mesh.triangles, patches]) if self.closed else mesh.triangles
        volume = np.linalg.det(self.triangles).sum() / 6
        self.closed &= bool(abs(volume) > 1e-6 * mesh.area**1.5)
        if volume < 0:
            self.triangles = self.triangles[:, ::-1]
        self._mesh, self._areas = mesh, trimesh.triangles.area(self.triangles)
        self._mass = trimesh.triangles.mass_properties(self.triangles) if self.closed else None

    def half_extents(self) -> np.ndarray:
        return np.asarray(self.triangles.max((0, 1)) + (0 if self.closed else self.thickness / 2))

    def volume(self) -> float:
        return float(self._mass["volume"] if self._mass else self._areas.sum() * self.thickness)

    def center_of_mass(self) -> np.ndarray:
        shell = np.average(self.triangles.mean(1), 0, self._areas)
        return np.asarray(self._mass["center_mass"] if self._mass else shell)

    def unit_inertia(self) -> np.ndarray:
        if self._mass:
            return np.asarray(self._mass["inertia"] / self._mass["volume"])
        middles = (self.triangles + np.roll(self.triangles, 1, 1)) / 2 - self.center_of_mass()  # exact for quadratics
        second = np.einsum("t,tki,tkj->ij", self._areas, middles, middles) / (3 * self._areas.sum())
        return np.asarray(np.trace(second) * np.eye(3) - second + np.eye(3) * self.thickness**2 / 12)

    def inside(self, axes: list[np.ndarray]) -> np.ndarray:
        """Counts, with signs, the triangles below each point."""
        counts = np.array([len(axis) for axis in axes])
        steps = np.array([axis[1] - axis[0] if len(axis) > 1 else 1.0 for axis in axes])
        corners = (self.triangles - [axis[0] for axis in axes]) / steps + [1.3e-6, 2.9e-6, 0]  # off every edge
        first = np.maximum(np.ceil(corners[..., :2].min(1)), 0).astype(int)
        spans = np.maximum(np.minimum(np.floor(corners[..., :2].max(1)), counts[:2] - 1) + 1 - first, 0).astype(int)
        triangle, steps_xy = expand(spans)
        column = first[triangle] + steps_xy
        a, b, c = np.moveaxis(corners[triangle, :, :2] - column[:, None], 1, 0)
        shares = np.stack([u[:, 0] * v[:, 1] - u[:, 1] * v[:, 0] for u, v in ((b, c), (c, a), (a, b))], 1)
        hit = (shares > 0).all(1) | (shares < 0).all(1)
        total = shares[hit].sum(1)
        height = (shares[hit] * corners[triangle[hit], :, 2]).sum(1) / total
        crossings = np.zeros((*counts[:2], counts[2] + 1), np.int16)
        np.add.at(
            crossings, (*column[hit].T, np.clip(np.ceil(height), 0, counts[2]).astype(int)), np.where(total < 0, 1, -1)
        )
        return np.asarray(crossings.cumsum(2, dtype=np.int16)[..., :-1] != 0)

    def reach(self, directions: np.ndarray) -> np.ndarray:
        return np.asarray((self._mesh.vertices @ directions.T).max(0))

    def wall_thickness(self) -> float:
        thickness = 2 * self.volume() / self._areas.sum() if self.closed else self.thickness
        return thickness if not self.closed or math.sqrt(self._areas.sum() / 2) > _WALL_WIDTH * thickness else math.inf

    def surface(self) -> Any:
        return self._mesh.copy()


def expand(spans: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For rectangles of `spans` (n, 2) points: each point's rectangle, and its two indices there."""
    sizes = spans.prod(1)
    owner = np.repeat(np.arange(len(spans)), sizes)
    number = np.arange(len(owner)) - (np.cumsum(sizes) - sizes)[owner]
    return owner, np.stack(np.divmod(number, spans[owner, 1]), 1)


def _components(edges: np.ndarray, count: int) -> np.ndarray:
    from scipy.sparse import coo_array, csgraph

    graph = coo_array((np.ones(len(edges)), tuple(edges.T)), shape=(count, count))
    return np.asarray(csgraph.connected_components(graph, directed=False)[1])


def _consistently_wound(mesh: Any) -> np.ndarray:
    """Each face has a node for either winding. Neighbours that agree are joined, and one side of each part is kept."""
    faces, count = np.array(mesh.faces), len(mesh.faces)
    (first, second), edges = mesh.face_adjacency.T, mesh.face_adjacency_edges

    def runs_forward(face: np.ndarray) -> np.ndarray:
        return np.asarray(((faces[face] == edges[:, :1]) & (np.roll(faces[face], -1, 1) == edges[:, 1:])).any(1))

    partner = second + count * (runs_forward(first) == runs_forward(second))
    links = np.concatenate(
        [np.stack([first, partner], 1), np.stack([first + count, (partner + count) % (2 * count)], 1)]
    )
    labels = _components(links, 2 * count)
    votes = np.bincount(labels[:count], minlength=2 * count) - np.arange(2 * count) / (4 * count)
    return np.where((votes[labels[:count]] < votes[labels[count:]])[:, None], faces[:, ::-1], faces)


def _parts_facing_alike(mesh: Any) -> np.ndarray:
    """Turns each closed part that faces against the largest, as a mirrored copy does, unless it is a cavity."""
    from scipy import ndimage

    faces, triangles = np.array(mesh.faces), np.array(mesh.triangles)
    part = _components(mesh.face_adjacency, len(faces))
    closed = 2 * np.bincount(part[mesh.face_adjacency[:, 0]], minlength=part.max() + 1) == 3 * np.bincount(part)
    volumes = np.bincount(part, np.linalg.det(triangles))
    against = volumes * volumes[np.abs(volumes).argmax()] < 0
    if not closed.all() or not against.any():
        return faces
    labels = np.arange(len(volumes))
    lower = np.stack([ndimage.minimum(x, part, labels) for x in triangles.min(1).T], 1)
    upper = np.stack([ndimage.maximum(x, part, labels) for x in triangles.max(1).T], 1)
    for index in np.flatnonzero(against):
        if not (~against & (lower <= lower[index]).all(1) & (upper >= upper[index]).all(1)).any():
            faces[part == index] = faces[part == index, ::-1]
    return faces


def _hole_patches(mesh: Any) -> np.ndarray:
    """Triangles that fan each hole's rim to its middle: shape (n, 3, 3)."""
    edges, count = mesh.edges, len(mesh.vertices)
    rim = edges[~np.isin(edges[:, 0] * count + edges[:, 1], edges[:, 1] * count + edges[:, 0])]
    if not len(rim):
        return np.zeros((0, 3, 3))
    hole, ends = _components(rim, count)[rim[:, 0]], np.asarray(mesh.vertices)[rim]
    middles = np.stack([np.bincount(hole, x)[hole] for x in ends[:, 0].T], 1) / np.bincount(hole)[hole, None]
    return np.stack([ends[:, 1], ends[:, 0], middles], 1)
