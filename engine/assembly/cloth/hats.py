"""The hat functions of `solvers.cloth.preconditioner`: smooth bumps on the mesh, which sum to 1 at each vertex."""

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import dijkstra

from pliant.solvers.model.cloth_tables import HATS_OVER

_APART = 3  # edges, within which no two have their tops
_SMOOTHINGS = 2


def weights(edges: sparse.csr_array) -> sparse.csr_array:
    """Shape (vertices, hats), from the mesh's adjacency. At most `HATS_OVER` cover a vertex."""
    size = edges.shape[0]
    near = edges + sparse.csr_array(sparse.identity(size))
    tops = _tops(near)
    nearest = dijkstra(edges, indices=tops, unweighted=True, min_only=True, return_predecessors=True)[2]
    hats = sparse.csr_array((np.ones(size), (np.arange(size), np.searchsorted(tops, nearest))))
    for _ in range(_SMOOTHINGS):
        hats = _normalised(near @ hats)
    return _normalised(_largest(sparse.coo_array(hats), nearest=np.searchsorted(tops, nearest)))


def slopes(edges: sparse.csr_array, hats: sparse.csr_array) -> np.ndarray:
    """For each of `hats.data`: the part of its vertex's stiffness that resists the hat, as its mean squared slope."""
    degrees, entries = edges.sum(1), sparse.coo_array(hats)
    mean, mean_square = (
        np.ravel((edges @ h)[entries.row, entries.col]) / degrees[entries.row] for h in (hats, hats**2)
    )
    return np.maximum(entries.data**2 - 2 * entries.data * mean + mean_square, 0.0)


def _tops(near: sparse.csr_array) -> np.ndarray:
    is_free, tops = np.ones(near.shape[0], bool), []
    for vertex in range(len(is_free)):
        if is_free[vertex]:
            tops.append(vertex)
            around = {vertex}
            for _ in range(_APART):
                around = {other for i in around for other in near.indices[near.indptr[i] : near.indptr[i + 1]].tolist()}
            is_free[list(around)] = False
    return np.array(tops)


def _largest(hats: sparse.coo_array, nearest: np.ndarray) -> sparse.csr_array:
    """Each vertex keeps its nearest hat, and the highest of the others."""
    order = np.lexsort((-hats.data, hats.col != nearest[hats.row], hats.row))
    rows = hats.row[order]
    kept = order[np.arange(len(rows)) - np.searchsorted(rows, rows) < HATS_OVER]
    return sparse.csr_array((hats.data[kept], (hats.row[kept], hats.col[kept])), hats.shape)


def _normalised(matrix: sparse.csr_array) -> sparse.csr_array:
    return sparse.csr_array(matrix.multiply(1 / matrix.sum(1)[:, None]))
