"""The constants of one piece's elasticity, from its rest shape. `solvers/cloth/sheets.py` and `rods.py` use them.

A pin holds whole vertices, but its edge may lie anywhere between two. So only the part of an element that is `free`
bends, and a clamp acts at its true place.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
from scipy import sparse

from pliant.engine.geometry import frames

Free = Callable[[np.ndarray], np.ndarray]  # which of some points (..., 3) no pin holds
_LEAST_FREE = 0.05
_SAMPLES = (np.arange(8) + 0.5) / 8


@dataclass
class Rest:
    """Its `arrays` are by vertex or by element, and count vertices from the piece's first."""

    arrays: dict[str, np.ndarray]
    bending: sparse.csr_array


def of_cable(x: np.ndarray, radius: float, is_curved: bool, free: Free) -> Rest:
    start, lengths = np.arange(len(x) - 1), np.linalg.norm(np.diff(x, axis=0), axis=1)
    loose = free(x[:-1, None] + np.diff(x, axis=0)[:, None] * _SAMPLES[:, None]) * lengths[:, None]
    whole = (np.pad(lengths, (1, 0)) + np.pad(lengths, (0, 1))) / 2
    bending = (np.pad((loose * _SAMPLES).mean(1), (1, 0)) + np.pad((loose * (1 - _SAMPLES)).mean(1), (0, 1)))[:-1]
    points = torch.from_numpy(x)
    directors = frames.directors(points)
    arrays = {
        "corner": np.stack([start, start + 1, start + 1], 1),
        "opposite": np.stack([start - 1, *np.full((2, len(start)), -1)], 1),
        "measure": whole * np.pi * radius**2,
        "rest_length": np.outer(lengths, [1, 0, 0]),
        "joint_length": np.where(bending > 0, np.maximum(bending, _LEAST_FREE * whole[:-1]), whole[:-1]),
        "rest_bend": np.pad(frames.bends(points, directors).numpy(), ((1, 0), (0, 0))) * is_curved,
        "director": np.pad(directors.numpy(), ((0, 1), (0, 0))),
    }
    return Rest(arrays, sparse.csr_array((len(x), len(x))))


def of_sheet(x: np.ndarray, faces: np.ndarray, free: Free) -> Rest:
    corners = x[faces]
    edges = np.roll(corners, -1, 1) - corners
    lengths, normals = np.linalg.norm(edges, axis=2), np.cross(edges[:, 0], edges[:, 1])
    areas = np.linalg.norm(normals, axis=1) / 2
    hinges = _Hinges(x, faces, _unit(normals))
    stiffness = hinges.stiffness(areas, lengths, _free_part(corners, free))
    arrays = {
        "corner": faces,
        "opposite": hinges.opposite,
        "measure": np.bincount(faces.ravel(), np.repeat(areas / 3, 3), len(x)),
        "rest_length": lengths,
        "strain_map": _strain_map(_unit(edges), _unit(normals)) * np.sqrt(areas)[:, None, None] / lengths[:, None],
        "crease": hinges.creases(stiffness),
    }
    return Rest(arrays, hinges.matrix(stiffness))


def _strain_map(directions: np.ndarray, normals: np.ndarray) -> np.ndarray:
    """From the edges' strains to (εxx, εyy, εxy). The threads run along x, or along y where a face looks along x."""
    axis = np.where(np.abs(normals[:, :1]) < 0.9, [1.0, 0, 0], [0, 1.0, 0])
    weft = _unit(np.cross(normals, axis))
    x, y = (_dot(directions, thread[:, None]) for thread in (np.cross(weft, normals), weft))
    return np.linalg.inv(np.stack([x * x, y * y, 2 * x * y], 2))


def _free_part(corners: np.ndarray, free: Free) -> np.ndarray:
    part, are_free = np.ones(len(corners)), free(corners)
    part[~are_free.any(1)] = 0
    s, t = (grid.ravel() for grid in np.meshgrid(np.sqrt(_SAMPLES), _SAMPLES))
    weights, is_cut = np.stack([1 - s, s * (1 - t), s * t], 1), are_free.any(1) & ~are_free.all(1)
    part[is_cut] = np.mean([free(np.roll(weights, k, 1) @ corners[is_cut]).mean(1) for k in range(3)], 0)
    return part


class _Hinges:
    """By triangle and edge. An edge is a hinge if exactly two triangles have it."""

    def __init__(self, x: np.ndarray, faces: np.ndarray, normals: np.ndarray) -> None:
        self._size, starts, ends = len(x), faces.ravel(), np.roll(faces, -1, 1).ravel()
        _, edge, uses = np.unique(np.minimum(starts, ends) * len(x) + np.maximum(starts, ends), False, True, True)
        place = np.arange(len(edge))
        self._twin = np.where(uses[edge] == 2, np.bincount(edge, place)[edge].astype(int) - place, place).reshape(-1, 3)
        self.exist, tips = (uses[edge] == 2).reshape(-1, 3), np.roll(faces, 1, 1)
        self.opposite = np.where(self.exist, tips.ravel()[self._twin], -1)
        self._agrees = np.where(starts[self._twin] == faces, -1, 1)  # whether the twin's normal is on the same side
        self._vertices = np.stack([faces, np.roll(faces, -1, 1), tips, tips.ravel()[self._twin]], 2)
        along, tip = x[self._vertices[..., 1]] - x[faces], x[tips] - x[faces]
        foot = _dot(tip, along) / _dot(along, along)
        heights = np.linalg.norm(tip - along * foot[..., None], axis=2)
        self._inward = (tip - along * foot[..., None]) / heights[..., None]
        twin_foot = np.where(self._agrees > 0, 1 - self._across(foot), self._across(foot))
        own, other = 1 / heights, 1 / self._across(heights)
        of_ends = [(foot - 1) * own + (twin_foot - 1) * other, -foot * own - twin_foot * other]
        self._weights = np.stack([*of_ends, own, other], 2)  # K = Σ weight × vertex
        outward = self._inward.reshape(-1, 3)[self._twin]
        self.angles = np.arctan2(_dot(outward, normals[:, None]), -_dot(outward, self._inward)) * self.exist

    def stiffness(self, areas: np.ndarray, lengths: np.ndarray, free: np.ndarray) -> np.ndarray:
        """Q (F, 3, 3): a triangle's energy is ½ D θᵀ Q θ. An edge that is no hinge turns so as to bear no moment."""
        whole, loose = (np.repeat(area[:, None], 3, 1) for area in (areas, areas * free))
        per_angle = lengths / np.maximum(loose + self._across(loose), _LEAST_FREE * (whole + self._across(whole)))
        form = np.square(self._inward @ self._inward.transpose(0, 2, 1)) * per_angle[:, None] * per_angle[..., None]
        for k in range(3):
            rows = form[:, k] * ~self.exist[:, k, None]
            form -= rows[:, None] * rows[..., None] / form[:, k, k, None, None].clip(1e-300)
        return form * (self.exist[:, None] & self.exist[..., None]) * loose[..., None]

    def matrix(self, stiffness: np.ndarray) -> sparse.csr_array:
        """B, without its diagonal."""
        count = 3 * len(stiffness)
        rows = np.repeat(np.arange(count), 4)
        to_hinges = sparse.csr_array((self._weights.ravel(), (rows, self._vertices.ravel())), (count, self._size))
        blocks = sparse.bsr_array((stiffness, np.arange(count // 3), np.arange(count // 3 + 1)), (count, count))
        whole = sparse.coo_array(to_hinges.T @ blocks @ to_hinges)
        scale = np.sqrt(np.abs(whole.diagonal()))
        kept = (whole.row != whole.col) & (np.abs(whole.data) > 1e-9 * scale[whole.row] * scale[whole.col])
        return sparse.csr_array((whole.data[kept], (whole.row[kept], whole.col[kept])), whole.shape)

    def creases(self, stiffness: np.ndarray) -> np.ndarray:
        """The derivative of ½ xᵀ B x by each hinge's 2 sin(θ / 2), at rest."""
        angles = np.where(np.abs(self.angles) > 1e-6, self.angles, 0.0)
        sine, cosine, cosines = np.sin(angles), np.cos(angles), self._inward @ self._inward.transpose(0, 2, 1)
        own = cosine * _dot(stiffness, sine[:, None]) + sine * _dot(stiffness * cosines, 1 - cosine[:, None])
        return (own + self._across(own) * self._agrees) * self.exist / np.cos(angles / 2).clip(0.05)

    def _across(self, values: np.ndarray) -> np.ndarray:
        return values.ravel()[self._twin]


def _dot(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return (a * b).sum(-1)


def _unit(vectors: np.ndarray) -> np.ndarray:
    return vectors / np.linalg.norm(vectors, axis=-1, keepdims=True)
