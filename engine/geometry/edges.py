"""How a mesh's faces join along their edges, and the holes that they leave."""

from collections import defaultdict

import numpy as np

_ON_EDGE = 1e-6  # of the mesh's size; mesh files hold about seven digits
_MAX_SEAM_EDGES = 20_000  # the search along them is quadratic, at worst


class Edges:
    """The three edges of each face, in its winding: row 3f + k of `ends` starts at corner k of face f."""

    def __init__(self, faces: np.ndarray) -> None:
        self.ends = np.stack([faces, np.roll(faces, -1, 1)], 2).reshape(-1, 2)
        keys = _keys(self.ends)
        order = np.argsort(keys)
        firsts = np.flatnonzero(np.diff(keys[order], prepend=-1))
        counts = np.diff(firsts, append=len(keys))
        self.uses = np.empty_like(keys)  # by row: how many faces have that edge
        self.uses[order] = np.repeat(counts, counts)
        self.twins = order[firsts[counts == 2, None] + np.arange(2)]  # the rows (n, 2) of edges that two faces have


def components(links: np.ndarray, count: int) -> np.ndarray:
    """A label for each of `count` nodes, which those joined by `links` (n, 2) share."""
    from scipy.sparse import coo_array, csgraph

    graph = coo_array((np.ones(len(links)), tuple(links.T)), shape=(count, count))
    return np.asarray(csgraph.connected_components(graph, directed=False)[1])


def areas(triangles: np.ndarray) -> np.ndarray:
    normals = np.cross(triangles[:, 1] - triangles[:, 0], triangles[:, 2] - triangles[:, 0])
    return np.asarray(np.sqrt(np.einsum("ti,ti->t", normals, normals)) / 2)


def missing_triangles(vertices: np.ndarray, edges: Edges) -> np.ndarray:
    """Faces (n, 3), wound either way, for the holes that one triangle fills.

    Their rims are the edges with an odd count of faces, which holds even where several parts share an edge.
    """
    odd = np.flatnonzero(edges.uses % 2)
    odd = odd[edges.uses.reshape(-1, 3)[odd // 3].max(1) > 1]  # a triangle on its own is no hole
    if len(odd) > _MAX_SEAM_EDGES:
        return np.zeros((0, 3), int)
    rim, found = sorted({(min(ends), max(ends)) for ends in edges.ends[odd].tolist()}), []
    joined = defaultdict[int, set[int]](set)
    for a, b in rim:
        joined[a].add(b)
        joined[b].add(a)

    def fill(*corners: int) -> None:
        found.append(corners)
        for corner in corners:
            joined[corner] -= set(corners)

    for only_one in (True, False):  # an edge that could close either of two triangles waits for the others
        for a, b in rim:
            if b in joined[a] and (thirds := joined[a] & joined[b]) and (len(thirds) == 1 or not only_one):
                fill(a, b, min(thirds))
    # Two parts may each lack a triangle at an edge that they share. The shorter edge across such a hole is that one.
    across = edges.ends[np.isin(edges.ends, [corner for corner in joined if joined[corner]]).all(1)]
    for a, b in across[np.linalg.norm(vertices[across[:, 0]] - vertices[across[:, 1]], axis=1).argsort()].tolist():
        for third in thirds if len(thirds := joined[a] & joined[b]) == 2 else ():
            fill(a, b, third)
    return np.array(found, int).reshape(-1, 3)


def gaps(vertices: np.ndarray, edges: Edges) -> tuple[np.ndarray, np.ndarray]:
    """For each edge with nothing beyond it: its face, and its share of its hole's area.

    A hole that one triangle would fill counts for nothing.
    """
    lone = np.flatnonzero(edges.uses == 1)
    rim, origin = _split_at_corners(vertices, edges.ends[lone])
    _, same, uses = np.unique(_keys(rim), return_inverse=True, return_counts=True)
    rim, origin = rim[uses[same] == 1], origin[uses[same] == 1]
    fans, hole = _fans(vertices, rim)
    return lone[origin] // 3, areas(fans) * (np.bincount(hole)[hole] > 3)


def patches(vertices: np.ndarray, ends: np.ndarray) -> np.ndarray:
    """Triangles (n, 3, 3) that close a surface with these edges, by fanning each hole's rim to its middle."""
    return _fans(vertices, _unanswered(_split_at_corners(vertices, _unanswered(ends))[0]))[0]


def _keys(ends: np.ndarray) -> np.ndarray:
    """A number for each edge, whichever way it runs."""
    return np.asarray(np.minimum(*ends.T).astype(np.int64) << 32 | np.maximum(*ends.T))


def _unanswered(ends: np.ndarray) -> np.ndarray:
    """What is left of the edges once those that run against each other have cancelled."""
    keys, same = np.unique(_keys(ends), return_inverse=True)
    net = np.bincount(same, np.sign(ends[:, 1] - ends[:, 0])).astype(int)
    rising = np.stack([keys >> 32, keys & 0xFFFFFFFF], 1)
    return np.where(net[:, None] > 0, rising, rising[:, ::-1]).repeat(np.abs(net), 0)


def _split_at_corners(vertices: np.ndarray, rim: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Cuts edges where others end on them, so that both sides of a seam match. Also gives each piece's edge."""
    from scipy.spatial import KDTree

    every = np.arange(len(rim))
    if not 0 < len(rim) <= _MAX_SEAM_EDGES:
        return rim, every
    corners, start, span = np.unique(rim), vertices[rim[:, 0]], vertices[rim[:, 1]] - vertices[rim[:, 0]]
    length = np.linalg.norm(span, axis=1)
    near = KDTree(vertices[corners]).query_ball_point(start + span / 2, length / 2 * (1 - _ON_EDGE))
    edge, corner = every.repeat([len(found) for found in near]), corners[np.concatenate(near).astype(int)]
    arm = vertices[corner] - start[edge]
    on = np.linalg.norm(np.cross(arm, span[edge]), axis=1) < _ON_EDGE * np.ptp(vertices) * length[edge]
    along = np.concatenate([np.zeros(len(rim)), np.linalg.norm(arm[on], axis=1), length])
    edge, corner = np.concatenate([every, edge[on], every]), np.concatenate([rim[:, 0], corner[on], rim[:, 1]])
    order = np.lexsort((along, edge))
    edge, corner = edge[order], corner[order]
    goes_on = (edge[:-1] == edge[1:]) & (corner[:-1] != corner[1:])
    return np.stack([corner[:-1], corner[1:]], 1)[goes_on], edge[1:][goes_on]


def _fans(vertices: np.ndarray, rim: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """A triangle from each edge to the middle of its hole, and that hole's label."""
    if not len(rim):
        return np.zeros((0, 3, 3)), np.zeros(0, int)
    hole, ends = components(rim, len(vertices))[rim[:, 0]], vertices[rim]
    middles = np.stack([np.bincount(hole, x)[hole] for x in ends[:, 0].T], 1) / np.bincount(hole)[hole, None]
    return np.stack([ends[:, 1], ends[:, 0], middles], 1), hole
