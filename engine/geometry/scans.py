"""The solid that a point cloud fills, or covers.

Balls are rolled against the cloud from outside, and the solid is what they cannot reach. They are the smallest that do
not fall through its gaps.
"""

from pathlib import Path
from typing import Any

import numpy as np

from pliant._errors import InputError
from pliant.engine.geometry.mesh_shapes import Y_TO_Z
from pliant.engine.geometry.point_files import read_points
from pliant.engine.geometry.shapes import Points, Solid

_FEWEST = 27
_VOXELS = 80  # along the longest side
_SAMPLED = 2000  # points, to judge the whole cloud by
_SOLID_LOOKING = 0.2  # the least spread of a point's neighbours, over the greatest, in a cloud that has volume
_STRAY = 5.0  # gaps to its neighbours, past which a point is noise


def read_scan(shape: Points, folder: Path) -> "Scan":
    points = np.array(shape.positions, float) if shape.path is None else read_points(folder / shape.path)
    points = points * (shape.scale or 1.0)
    return Scan(points @ Y_TO_Z if shape.up == "y" else points, shape.fills)


class Scan(Solid):
    """Moved so that its bounding box is centred on the origin. It was centred on `offset`.

    Attributes:
        points: Without repeats and strays.
        gap: The usual distance from a point to its sixth nearest [m]. The surface is known to about that.
        fills: Whether they fill it. Each then stands for a cube of the side `step`, and so lies within its surface.
    """

    def __init__(self, points: np.ndarray, fills: bool | None) -> None:
        from scipy.spatial import cKDTree

        points = points[np.sort(np.unique(points, axis=0, return_index=True)[1])]
        if len(points) < _FEWEST:
            raise InputError(f"has {len(points)} distinct points, too few to show a shape. Give at least {_FEWEST}.")
        gaps = cKDTree(points).query(points, [7])[0][:, 0]
        self.gap = float(np.median(gaps))
        points = points[gaps < max(_STRAY * self.gap, 0.03 * np.ptp(np.percentile(points, [1, 99], 0), 0).max())]
        self.offset = (points.min(0) + points.max(0)) / 2
        self.points, self._margin = points - self.offset, 0.0
        tree = cKDTree(self.points)
        self._lay_lattice(tree)
        self.fills = self._looks_filled(tree) if fills is None else fills
        self._depths = self._rolled(self._least_radius, hollow=True) if self.fills else self._covered(fills is None)
        if self.fills:
            self._weigh()

    def half_extents(self) -> np.ndarray:
        return np.asarray(self.points.max(0) + self._margin)

    def volume(self) -> float:
        return len(self.points) * self.step**3 if self.fills else self._volume_of(self._depths)

    def depth(self, points: np.ndarray) -> np.ndarray:
        """Below the surface [m]."""
        from scipy import ndimage

        places = np.moveaxis((points - self._corner) / self._voxel, -1, 0)
        return np.asarray(ndimage.map_coordinates(self._depths, places, order=1, mode="nearest") + self._margin)

    def contains(self, points: np.ndarray) -> np.ndarray:
        return self.depth(points) >= 0

    def reach(self, directions: np.ndarray) -> np.ndarray:
        return np.array([(self.points @ direction).max() for direction in directions])

    def _lay_lattice(self, tree: Any) -> None:
        """And finds each voxel's distance from the cloud.

        A search from far within a shell would visit all its points, so far voxels borrow a nearer voxel's point.
        """
        from scipy import ndimage

        extents = 2 * self.points.max(0)
        self._voxel = voxel = max(extents.max() / _VOXELS, self.gap / 4)
        self._least_radius = 1.5 * max(self.gap, voxel)
        self._most_radius = max(np.sort(extents)[0] / 3, self._least_radius)
        counts = np.ceil((extents + 2 * self._most_radius) / voxel).astype(int) + 5
        self._corner = -(counts - 1) * voxel / 2
        centers = self._corner + voxel * np.moveaxis(np.indices(counts), 0, -1)
        nearest = tree.query(centers, distance_upper_bound=self._least_radius + voxel)[1]
        lender = ndimage.distance_transform_edt(nearest == tree.n, return_distances=False, return_indices=True)
        self._distances = np.linalg.norm(centers - self.points[nearest[tuple(lender)]], axis=-1)

    def _rolled(self, radius: float, hollow: bool) -> np.ndarray:
        """Each voxel's depth below where balls of a radius can reach. If `hollow`, they roll in its cavities too."""
        from scipy import ndimage

        reached = self._distances > radius
        if not hollow:
            regions = ndimage.label(reached)[0]
            reached = regions == regions.flat[0]
        distances, nearest = ndimage.distance_transform_edt(~reached, return_indices=True)
        return np.asarray(distances * self._voxel - self._distances[tuple(nearest)])

    def _looks_filled(self, tree: Any) -> bool:
        """Noise makes a surface look solid from close by, but it is then a thin shell about a cavity."""
        around = self.points[tree.query(self.points[:: len(self.points) // _SAMPLED + 1], _FEWEST)[1]]
        spreads = np.square(np.linalg.svd(around - around.mean(1, keepdims=True), compute_uv=False))
        shell, whole = (self._volume_of(self._rolled(self._least_radius, hollow)) for hollow in (True, False))
        return bool(np.median(spreads[:, 2] / spreads[:, 0]) > _SOLID_LOOKING) and shell > 0.5 * whole

    def _covered(self, must_enclose: bool) -> np.ndarray:
        count = int(np.log(self._most_radius / self._least_radius) / np.log(1.4)) + 1
        radii = self._least_radius * 1.4 ** np.arange(count)
        solids = [self._rolled(radius, hollow=False) for radius in radii]
        sealed = [d for d, radius in zip(solids, radii, strict=True) if (self._distances[d > 0] > radius).any()]
        if not sealed and (must_enclose or self._volume_of(solids[-1]) < self._least_radius**3):
            raise InputError(
                "neither fills a volume nor encloses one. Scan the object from every side, or close its large holes. "
                "If it is only thin, give `fills: false`."
            )
        volumes = np.array([self._volume_of(depths) for depths in sealed or solids])
        first = int(np.argmax(volumes > 0.85 * volumes.max()))
        return (sealed or solids)[min(first + 1, len(volumes) - 1)]  # a larger ball sinks less between the points

    def _weigh(self) -> None:
        """The points' density is measured within the cloud, with a weight that fades to its surface."""

        def weight(depths: np.ndarray) -> float:
            part = np.clip(depths / self.gap + 0.25, 0, 2) / 2
            return float((part * part * (3 - 2 * part)).sum())

        self.step = float(self._voxel * (weight(self._depths) / max(weight(self.depth(self.points)), 1e-9)) ** (1 / 3))
        ranked = np.sort(self._depths, None)[::-1]  # the surface is where the volume is right
        self._margin = float(-ranked[min(int(self.volume() / self._voxel**3), len(ranked) - 1)])

    def _volume_of(self, depths: np.ndarray) -> float:
        return float(np.clip(depths / self._voxel + 0.5, 0, 1).sum() * self._voxel**3)
