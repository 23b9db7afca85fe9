"""The table of marching cubes, derived so that every surface is closed and each edge has exactly two faces.

Bit k of a corner's number is its coordinate along axis k. A *case* has a bit for each corner that is inside.
Edge 3 c + k runs from corner c along axis k.
"""

from functools import cache
from itertools import product

import numpy as np

MOST_TRIANGLES = 5


@cache
def triangles() -> tuple[np.ndarray, np.ndarray]:
    """For each case, the edges on which its triangles' corners lie, shape (256, 5, 3); and their count (256,)."""
    table, counts = np.zeros((256, MOST_TRIANGLES, 3), np.int32), np.zeros(256, np.int32)
    for case in range(1, 255):
        found = [triangle for outline in _outlines(case) for triangle in _fan(outline)]
        table[case, : len(found)], counts[case] = found, len(found)
    return table, counts


@cache
def ranks() -> np.ndarray:
    """For each case and k from 0 to 3, how many of the first k edges from corner 0 are cut: shape (256, 4)."""
    cases = np.arange(256)[:, None]
    cut = (cases ^ cases >> np.array([1, 2, 4])) & 1
    return np.pad(cut.cumsum(1), ((0, 0), (1, 0))).astype(np.int32)


@cache
def _sides() -> list[list[tuple[int, int]]]:
    """Each side's corners, anticlockwise from outside, with the edge that leads on from each."""
    sides = []
    for axis, upper in product(range(3), range(2)):
        u, v = 1 << (axis + 1) % 3, 1 << (axis + 2) % 3
        corners = [upper << axis | step for step in ((0, u, u | v, v) if upper else (0, v, u | v, u))]
        pairs = zip(corners, corners[1:] + corners[:1], strict=True)
        sides.append([(a, 3 * min(a, b) + (a ^ b).bit_length() - 1) for a, b in pairs])
    return sides


def _outlines(case: int) -> list[list[int]]:
    """Closed paths of cut edges. On a side with four, the inside corners stay apart, as the next cube will agree."""
    following = {}
    for side in _sides():
        inside = [case >> corner & 1 for corner, _ in side]
        for k in range(4):
            if inside[(k + 1) % 4] > inside[k]:
                last = next(j % 4 for j in range(k + 1, k + 4) if not inside[(j + 1) % 4])
                following[side[k][1]] = side[last][1]
    outlines = []
    while following:
        outline = [min(following)]
        while (edge := following.pop(outline[-1])) != outline[0]:
            outline.append(edge)
        outlines.append(outline)
    return outlines


def _fan(outline: list[int]) -> list[tuple[int, int, int]]:
    """From a corner none of whose diagonals lies in a side, where the next cube might draw it too."""
    sides = [{edge for _, edge in side} for side in _sides()]
    turns = (outline[k:] + outline[:k] for k in range(len(outline)))
    hub, *rim = next(t for t in turns if not any({t[0], other} <= side for other in t[2:-1] for side in sides))
    return [(hub, b, c) for b, c in zip(rim, rim[1:], strict=False)]
