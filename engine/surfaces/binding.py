"""Ties the vertices of a mesh to the particles that fill it, by moving least squares."""

from dataclasses import dataclass

import numpy as np
from scipy.spatial import cKDTree

from pliant.engine.geometry.edges import Edges
from pliant.engine.geometry.painted import Painted, shaded

NEIGHBOURS = 16
_FLATTEST = 0.01  # a neighbourhood's least variance over its greatest; below it, its particles lie in a plane


@dataclass
class Skin:
    """Vertex v is at Σₖ `weights[v, k]` x[`particles[v, k]`], which is exact for any affine motion.

    A *probe* is a particle under the skin, with its neighbours. Its weights give how far it is from where they put it.

    Attributes:
        faces: Shape (F, 3). Vertices are split at sharp edges; `sources` (V,) numbers those that coincide alike.
        particles, weights: Shape (V, K).
        probes, probe_weights, probe_distances: Shape (P, K). The probe itself is first; distances are at rest [m].
        colors: Of the vertices, shape (V, 3), if the mesh has any.
    """

    faces: np.ndarray
    sources: np.ndarray
    particles: np.ndarray
    weights: np.ndarray
    probes: np.ndarray
    probe_weights: np.ndarray
    probe_distances: np.ndarray
    colors: np.ndarray | None = None

    def is_closed(self) -> bool:
        return bool((Edges(self.sources[self.faces]).uses == 2).all())


def bind(mesh: Painted, rest: np.ndarray) -> Skin | None:
    """For a welded mesh round the particles `rest` (N, 3). None if they are too few, or all in one plane."""
    particles, weights, sound = _fit(mesh.vertices, rest)
    probes, probe_weights, usable = _fit(rest[np.unique(particles[:, 0])], rest)
    pool, order = len(rest), np.random.default_rng(0).permutation(len(rest))
    while not sound.all():  # a fin that is one particle thick leans on particles from farther off
        if (pool := pool // 2) <= NEIGHBOURS:
            return None
        loose = np.flatnonzero(~sound)
        chosen, weights[loose], sound[loose] = _fit(mesh.vertices[loose], rest[order[:pool]])
        particles[loose] = order[chosen]
    probes, probe_weights = probes[usable], probe_weights[usable]
    probe_weights[:, 0] -= 1
    distances = np.linalg.norm(rest[probes] - rest[probes[:, :1]], axis=2)
    drawn = shaded(mesh)
    bound = particles[drawn.sources], weights[drawn.sources]
    return Skin(drawn.faces, drawn.sources, *bound, probes, probe_weights, distances, drawn.colors)


def _fit(points: np.ndarray, rest: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each point's nearest particles, their weights, and whether they span space.

    With shares s that fade to 0 at the next particle, their mean x̄ and covariance A, a point y gets
    wₖ = sₖ (1 + (xₖ − x̄)ᵀ A⁻¹ (y − x̄)).
    """
    count = min(NEIGHBOURS, len(rest))
    distances, nearest = cKDTree(rest).query(points, range(1, count + 2))
    reach = 1.1 * np.minimum(distances[:, -1:], 2 * distances[:, -2:-1]) + 1e-30
    shares, nearest = (1 - (distances[:, :-1] / reach) ** 2) ** 2, nearest[:, :-1]
    shares /= shares.sum(1, keepdims=True)
    mean = np.einsum("vk,vki->vi", shares, rest[nearest])
    offsets = rest[nearest] - mean[:, None]
    variances, axes = np.linalg.eigh(np.einsum("vk,vki,vkj->vij", shares, offsets, offsets))
    sound = variances[:, 0] > _FLATTEST * variances[:, 2]
    slopes = np.einsum("vi,vij->vj", points - mean, axes) / np.where(sound[:, None], variances, np.inf)
    return nearest, shares * (1 + np.einsum("vki,vij,vj->vk", offsets, axes, slopes, optimize=True)), sound
