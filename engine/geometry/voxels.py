"""Samples a mesh's signed distance on a lattice, which is how soft material feels it."""

import warnings

import numpy as np

from pliant.engine.geometry.meshes import MeshSolid

_MAX_VOXELS = 4_000_000
_PADDING = 3  # voxels
_COARSE = 2.0  # cells
_THINNEST = 1.2  # voxels; between two samples, a thinner wall would have no inside


def signed_distances(solid: MeshSolid, cell_size: float, particle_radius: float) -> tuple[np.ndarray, float]:
    """Distances [m] on a lattice centred on the mesh, shape (x, y, z); and its spacing [m]."""
    import trimesh
    from scipy import ndimage, spatial

    extents = 2 * solid.half_extents()
    wanted = min(extents.max() / 32, solid.wall_thickness() / 2, cell_size)
    size = max(wanted, particle_radius / 2, (np.prod(extents + 2 * _PADDING * wanted) / _MAX_VOXELS) ** (1 / 3))
    while np.prod(extents / size + 2 * _PADDING + 2) > 2 * _MAX_VOXELS:  # a flat mesh is mostly padding
        size *= 1.1
    if size > _COARSE * cell_size:
        warnings.warn(
            f"A mesh {extents.max():.3g} m across is sampled every {size:.2g} m, so cells of {cell_size:g} m miss its "
            "detail. Cut it down to the part that soft material touches, or use boxes and planes.",
            stacklevel=2,
        )
    counts = np.ceil(extents / size).astype(int) + 2 * _PADDING + 1
    axes = [(np.arange(count) - (count - 1) / 2) * size for count in counts]
    corner = np.array([axis[0] for axis in axes])

    samples, triangle = _surface_samples(solid.triangles, 0.7 * size)
    empty = np.ones(counts, bool)
    empty[tuple(np.rint((samples - corner) / size).astype(int).T)] = False
    distances = ndimage.distance_transform_edt(empty) * size
    # Exact where it matters; further out, the distance is right to half a voxel.
    band = np.nonzero(distances <= np.clip(1.5 * cell_size, 3 * size, 8 * size))
    points = corner + np.stack(band, 1) * size
    nearest = triangle[spatial.cKDTree(samples, balanced_tree=False, compact_nodes=False).query(points)[1]]
    distances[band] = np.linalg.norm(trimesh.triangles.closest_point(solid.triangles[nearest], points) - points, axis=1)
    signed = np.where(solid.inside(axes), -distances, distances) if solid.closed else distances - solid.thickness / 2
    return signed - swelling(solid, size), size


def swelling(solid: MeshSolid, voxel_size: float) -> float:
    """By how much each side of a wall moves out [m], so that its samples leave no holes in it."""
    return max(_THINNEST * voxel_size - solid.wall_thickness(), 0.0) / 2


def _surface_samples(triangles: np.ndarray, spacing: float) -> tuple[np.ndarray, np.ndarray]:
    """Points at most about `spacing` apart, and the triangle of each. Slivers get no more than they need."""
    opposite = np.linalg.norm(np.roll(triangles, 1, 1) - np.roll(triangles, 2, 1), axis=2)
    tip_first = (opposite.argmin(1)[:, None] + np.arange(3)) % 3
    tip, left, right = np.moveaxis(np.take_along_axis(triangles, tip_first[..., None], 1), 1, 0)
    spans = np.ceil(np.stack([opposite.max(1), opposite.min(1)], 1) / spacing).astype(int).clip(1)
    owner, steps = _expand(spans)
    along, across = ((steps + 0.5) / spans[owner]).T[..., None]
    return tip[owner] + along * (left[owner] + across * (right[owner] - left[owner]) - tip[owner]), owner


def _expand(spans: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For rectangles of `spans` (n, 2) points: each point's rectangle, and its two indices there."""
    sizes = spans.prod(1)
    owner = np.repeat(np.arange(len(spans)), sizes)
    number = np.arange(len(owner)) - (np.cumsum(sizes) - sizes)[owner]
    return owner, np.stack(np.divmod(number, spans[owner, 1]), 1)
