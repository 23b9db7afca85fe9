"""The vertices of cloth and cables: a sheet's lattice, a mesh made fit to simulate, and a polyline divided evenly."""

import numpy as np

from pliant._errors import InputError
from pliant.engine.geometry.mending import weld

Triangles = tuple[np.ndarray, np.ndarray]  # vertices (V, 3) and faces (F, 3)
_FLAT = 1e-5  # a triangle's height over its length, below which it has no area
_SLENDER = 500  # and its length over its height, past which float32 cannot hold its stiffness
_COARSEST = 1.5  # spacings that an edge may have


def sheet_counts(size: tuple[float, float], spacing: float) -> np.ndarray:
    return np.maximum(np.rint(np.array(size) / spacing), 1) + 1


def sheet(size: tuple[float, float], spacing: float) -> Triangles:
    """Vertex i × (number along y) + j is the i-th along x and the j-th along y."""
    nx, ny = sheet_counts(size, spacing).astype(int)
    x, y = np.meshgrid(np.linspace(-0.5, 0.5, nx) * size[0], np.linspace(-0.5, 0.5, ny) * size[1], indexing="ij")
    a = np.arange(nx * ny).reshape(nx, ny)[:-1, :-1].ravel()
    faces = np.concatenate([np.stack([a, a + ny, a + ny + 1], 1), np.stack([a, a + ny + 1, a + 1], 1)])
    return np.stack([x.ravel(), y.ravel(), np.zeros(nx * ny)], 1), faces


def cleaned(vertices: np.ndarray, faces: np.ndarray) -> Triangles:
    """Joins vertices that coincide, and drops triangles that repeat or have no area. Both keep their order."""
    from scipy.spatial import cKDTree

    welded, faces = weld(vertices, faces)
    if len(faces):
        faces = faces[np.sort(np.unique(np.sort(faces, 1), axis=0, return_index=True)[1])]
        faces = faces[_heights(welded[faces]) > _FLAT]
    if not len(faces):
        raise InputError("the mesh has no triangle with any area. Export it again as a surface.")
    if (heights := _heights(welded[faces])).min() < 1 / _SLENDER:
        place = np.round(welded[faces[heights.argmin()]].mean(0), 4).tolist()
        raise InputError(
            f"the triangle at {place} is {1 / heights.min():.0f} times as long as it is wide, past the limit of "
            f"{_SLENDER}. Remesh it, or merge its close vertices."
        )
    used = np.unique(faces)
    used = used[np.argsort(cKDTree(vertices).query(welded[used])[1])]
    number = np.zeros(len(welded), int)
    number[used] = np.arange(len(used))
    return welded[used], number[faces]


def halvings(vertices: np.ndarray, faces: np.ndarray, spacing: float) -> int:
    """How often every edge must be halved, for the typical one to be about `spacing` long."""
    lengths = np.linalg.norm(vertices[faces] - vertices[np.roll(faces, 1, 1)], axis=2)
    return max(int(np.ceil(np.log2(np.median(lengths) / (_COARSEST * spacing)))), 0)


def polyline(points: np.ndarray, spacing: float) -> np.ndarray:
    """Keeps each point that is a quarter of `spacing` from the one before, and divides what lies between."""
    kept = [points[0]]
    for point in points[1:]:
        if np.linalg.norm(point - kept[-1]) >= spacing / 4:
            kept.append(point)
    kept[max(len(kept) - 1, 1) :] = [points[-1]]
    pieces = [
        np.linspace(a, b, max(round(float(np.linalg.norm(b - a)) / spacing), 1), endpoint=False)
        for a, b in zip(kept, kept[1:], strict=False)
    ]
    return np.concatenate([*pieces, points[-1:]])


def _heights(triangles: np.ndarray) -> np.ndarray:
    """Over their longest edges."""
    edges = triangles - np.roll(triangles, 1, 1)
    return np.linalg.norm(np.cross(edges[:, 0], edges[:, 1]), axis=1) / np.square(edges).sum(2).max(1)
