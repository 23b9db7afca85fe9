"""Mends a mesh as it was exported: joins its faces, turns them outward, and closes small holes."""

from typing import NamedTuple

import numpy as np

from pliant.engine.geometry import rays
from pliant.engine.geometry.edges import Edges, areas, components, gaps, missing_triangles, patches

_SMALL_HOLES = 0.05  # of the surface's area, all together
_BITS = 21  # of each coordinate, for three to make one number


class Mended(NamedTuple):
    vertices: np.ndarray
    faces: np.ndarray
    patches: np.ndarray  # (n, 3, 3): triangles that close its holes
    sealed: bool  # whether it has no large holes. If it has, there are no patches and the faces may face either way
    parts: int  # how many sets of joined faces there are


def weld(vertices: np.ndarray, faces: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Merges vertices that coincide. Drops faces that are left with two corners, and vertices without a face."""
    return weld_and_tell(vertices, faces)[:2]


def weld_and_tell(vertices: np.ndarray, faces: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """As `weld`, with a mask of the faces that stay."""
    corners = faces.ravel()
    used = np.bincount(corners, minlength=len(vertices)) > 0
    columns = vertices.compress(used, 0).T.astype(float, order="C")
    extents = np.ptp(columns, 1, keepdims=True)
    columns -= columns.min(1, keepdims=True)
    columns *= (2**_BITS - 1) / np.maximum(extents, 1e-3 * extents.max() or 1)
    x, y, z = np.rint(columns).astype(np.int64)
    same = np.unique(x << 2 * _BITS | y << _BITS | z, return_inverse=True)[1][(used.cumsum() - 1)[corners]]
    merged = np.empty(same.max() + 1, int)
    merged[same] = corners
    a, b, c = same.reshape(-1, 3).T
    faces = same.reshape(-1, 3).compress(stays := (a != b) & (b != c) & (c != a), 0)
    kept = np.bincount(faces.ravel(), minlength=len(merged)) > 0
    return vertices[merged[kept]], (kept.cumsum() - 1)[faces], stays


def mend(vertices: np.ndarray, faces: np.ndarray) -> Mended:
    """For a welded mesh. If it is sealed, its faces gain any single triangles that were missing."""
    edges = Edges(faces)
    if len(missing := missing_triangles(vertices, edges)):
        filled = np.concatenate([faces, missing])
        if (mended := _mend(vertices, filled, Edges(filled))).sealed:
            return mended
    return _mend(vertices, faces, edges)


def _mend(vertices: np.ndarray, faces: np.ndarray, edges: Edges) -> Mended:
    if (edges.uses > 2).any():
        faces = _one_sided(faces, edges, len(vertices))
        edges = Edges(faces)
    part, turned = _parts(edges)
    gap_faces, gap_areas = gaps(vertices, edges)
    if turned.any():
        faces = np.where(turned[:, None], faces[:, ::-1], faces)
        edges = Edges(faces)
    count, triangles = part.max() + 1, vertices.take(faces, 0)
    sizes = np.bincount(part, areas(triangles))
    if gap_areas.sum() > _SMALL_HOLES * sizes.sum():
        return Mended(vertices, faces, np.zeros((0, 3, 3)), False, count)
    whole = np.bincount(part[gap_faces], gap_areas, count) <= _SMALL_HOLES * sizes
    whole[part[np.flatnonzero(edges.uses > 2) // 3]] = False
    loose = np.ones(len(edges.ends), bool)
    loose[edges.twins[edges.ends[edges.twins[:, 0], 0] != edges.ends[edges.twins[:, 1], 0]]] = False
    inward = _facing_inward(triangles, patches(vertices, edges.ends[loose]), part, whole)[part]
    rim = np.where(inward.repeat(3)[loose, None], edges.ends[loose, ::-1], edges.ends[loose])
    return Mended(vertices, np.where(inward[:, None], faces[:, ::-1], faces), patches(vertices, rim), True, count)


def _one_sided(faces: np.ndarray, edges: Edges, count: int) -> np.ndarray:
    """Keeps one copy of a surface whose every face is there twice, as for drawing it from both sides."""
    piece = components(edges.ends, count)[faces[:, 0]]
    corners = np.sort(faces, 1)
    order = np.lexsort(corners.T)
    repeated = (corners[order[1:]] == corners[order[:-1]]).all(1)
    copy, single = np.zeros(len(faces), bool), np.ones(len(faces), bool)
    copy[order[1:][repeated]] = True
    single[order[1:][repeated]] = single[order[:-1][repeated]] = False
    return faces[~copy | (np.bincount(piece, single)[piece] > 0)]


def _parts(edges: Edges) -> tuple[np.ndarray, np.ndarray]:
    """Each face's part, and whether it is wound against most of that part."""
    count, (first, second) = len(edges.ends) // 3, edges.twins.T // 3
    part = components(edges.twins // 3, count)
    against = edges.ends[edges.twins[:, 0], 0] == edges.ends[edges.twins[:, 1], 0]
    if not against.any():
        return part, np.zeros(count, bool)
    # Each face has a node for either winding. Neighbours that agree are joined, and one side of each part is kept.
    partner = second + count * against
    links = np.concatenate([[first, partner], [first + count, (partner + count) % (2 * count)]], 1)
    labels = components(links.T, 2 * count)
    votes = np.bincount(labels[:count], minlength=2 * count) - np.arange(2 * count) / (4 * count)
    return part, votes[labels[:count]] < votes[labels[count:]]


def _facing_inward(triangles: np.ndarray, lids: np.ndarray, part: np.ndarray, whole: np.ndarray) -> np.ndarray:
    """Which parts are inside out, as a mirrored copy is. `whole` marks those that bound a volume on their own.

    A cavity faces inward too, but all of it lies within other parts. It is turned only if they are.
    """
    count = len(whole)
    middles = np.stack([np.bincount(part, x) for x in triangles[:, 0].T], 1) / np.bincount(part)[:, None]
    a, b, c = np.moveaxis(triangles - middles[part, None], 1, 0)
    volumes = np.bincount(part, np.einsum("ti,ti->t", a, np.cross(b, c)))
    if count == 1 or whole.all() and abs(np.sign(volumes).sum()) == count:
        return volumes < 0
    hits = rays.cast(np.concatenate([triangles, lids]), across=96)
    # Where two faces touch, their order along a ray is down to rounding.
    apart = np.linalg.norm(np.diff(hits.point, axis=0), axis=1) > 1e-5 * np.ptp(triangles)
    clear = hits.triangle < len(part)
    clear[1:] &= apart
    clear[:-1] &= apart
    owner, winding = part[hits.triangle[clear]], (hits.winding - hits.sign / 2)[clear]  # ½ on a sound surface
    others = np.rint(winding - np.sign(volumes[owner]) / 2)
    seen = np.bincount(owner, minlength=count) > 0
    within = seen & (np.bincount(owner, others == 0, count) == 0)
    if_whole = np.where(within, np.bincount(owner, others, count) < 0, volumes < 0)
    if_piece = np.where(seen, np.bincount(owner, np.sign(winding), count) < 0, winding.sum() < 0)
    return np.where(whole, if_whole, if_piece)
