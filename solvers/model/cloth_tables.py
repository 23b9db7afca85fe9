"""The arrays of cloth and cables. Vertices and elements are numbered through all the pieces of a scene.

An element is a triangle, or a cable's segment. Vertex i of a cable carries the frame and the spin of the segment that
begins there. In a scene with cables a vertex's `motion` is thus four numbers: its velocity, and that segment's radius
times its rate of spin.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np

from pliant._trace import Memory, Scalar, Table
from pliant.solvers.model.features import Features
from pliant.solvers.model.layout import Shape, padded

CLOTH_COUNTS = (
    "vertices",
    "elements",
    "corners",  # three for each element: corner k of element e is number k × elements + e
    "most_corners",  # at one vertex
    "most_neighbours",
    "most_bending",  # vertices that one vertex's bending involves
    "tree_depth",
    "tree_leaves",
    "tree_nodes",
    "cloth_contacts",  # the most at once
    "cloth_touches",  # four for each contact
)
PARTICLE_CONTACTS = 4  # the most that one particle has with cloth
RIGID_SUMS = 27  # a wrench, and the lower triangle of an inertia


class Planes:
    """Arrays whose first axis is a count. Each other entry has a plane to itself, so a warp reads whole cache lines."""

    def __init__(self, shapes: Mapping[str, Shape]) -> None:
        self.shapes = dict(shapes)

    def start(self, array: str | None, counts: Any) -> Scalar:
        """Without an array, the size of all. `counts[name]` may be symbolic."""
        planes: dict[int | str, Scalar] = {}
        for name, (count, *rest) in self.shapes.items():
            if name == array:
                break
            planes[count] = planes.get(count, 0) + math.prod(_lengths(rest, counts))
        return sum(padded(counts[count]) * number for count, number in planes.items())

    def table(self, array: str, memory: Memory, counts: Any) -> Table:
        count, *rest = self.shapes[array]
        start, stride = self.start(array, counts), padded(counts[count])
        return Table(memory.at(start, array), (0, *_lengths(rest, counts)), stride, row=1)

    def indices(self, array: str, counts: Mapping[str, int]) -> np.ndarray:
        """Where each entry of an array lies, for the host."""
        count, *rest = _lengths(self.shapes[array], counts)
        planes = np.arange(math.prod(rest)).reshape(rest) * padded(count)
        return np.add.outer(np.arange(count), planes) + self.start(array, counts)

    def filled(self, arrays: Mapping[str, np.ndarray], counts: Mapping[str, int]) -> np.ndarray:
        """Arrays that are not given hold zeros."""
        row = np.zeros(self.start(None, counts))
        for name in self.shapes.keys() & arrays.keys():
            row[self.indices(name, counts)] = arrays[name]
        return row


def _lengths(shape: Any, counts: Any) -> list[Scalar]:
    return [counts[length] if isinstance(length, str) else length for length in shape]


@dataclass(frozen=True)
class ClothLayouts:
    """The state follows the particles. `values` and `notes` last for one substep, and go with a grid."""

    state: Planes
    integers: Planes
    reals: Planes
    values: Planes
    notes: Planes


_INTEGERS: dict[str, Shape] = {
    "piece": ("vertices",),
    "pin": ("vertices",),  # the shape that holds it, or -1
    "nearest_pinned": ("vertices",),  # of its piece's vertices; or itself
    "corner_count": ("vertices",),
    "corner_at": ("vertices", "most_corners"),
    "neighbour_count": ("vertices",),
    "neighbour": ("vertices", "most_neighbours"),
    "bending_count": ("vertices",),
    "bending_vertex": ("vertices", "most_bending"),
    "corner": ("elements", 3),  # a segment's are a, b, b. Edge k goes from corner k to the next
    "opposite": ("elements", 3),  # the vertex across each edge, or -1. A segment's first is the vertex before it
    "marks": ("elements",),  # three bits each: the edges that it owns, and the corners
    "leaf": ("tree_leaves",),  # an element, or -1
}
_REALS: dict[str, Shape] = {
    "measure": ("vertices",),  # its share of the area [m²] or the volume [m³]
    "bending_weight": ("vertices", "most_bending"),  # [1/m²]
    "rest_length": ("elements", 3),
    "strain_map": ("elements", 3, 3),  # from its edges' extensions to √area × (εxx, εyy, εxy)
    "crease": ("elements", 3),  # see `cloth.sheets`
    "joint_length": ("elements",),  # of the cable that bends where a segment begins
    "rest_bend": ("elements", 2),  # there, in the segment's frame [rad]
}


@cache
def cloth_layouts(features: Features) -> ClothLayouts:
    width, cables = 3 + features.cables, int(features.cables)
    state: dict[str, Shape] = {
        "x": ("vertices", 3),
        "motion": ("vertices", width),
        "slack": ("vertices", width),  # how far a pinned vertex has been drawn from its place
        "anchor": ("vertices", 4),  # that place in its link's frame, and 1 once that is known
        "director": ("vertices", 3 * cables),
        "tension": ("elements", 3),  # along each edge, in the last substep [N]
    }
    values: dict[str, Shape] = {
        **dict.fromkeys(("solution", "residual", "remainder", "direction", "product"), ("vertices", width)),
        "preconditioner": ("vertices", 6 + cables),
        "resistance": ("vertices", 6 + cables),  # see `cloth.rigid_motion`
        "rigid_sums": ("vertices", RIGID_SUMS),  # only each piece's first rows
        "corner_impulse": ("corners", width),
        "corner_block": ("corners", 6 + cables),
        "bracing": ("elements", 3),
        "box": ("tree_nodes", 2, 3),
        # See `cloth.contacts.Contact`.
        "weight": ("cloth_contacts", 4),
        "lever": ("cloth_contacts", 2, 3 * cables),
        "along": ("cloth_contacts", 2),
        "damper": ("cloth_contacts", 6),
        **dict.fromkeys(("depth", "friction", "scale", "softness", "stick"), ("cloth_contacts",)),
        **dict.fromkeys(("pressed", "grip", "grip_error"), ("cloth_contacts",)),
        **dict.fromkeys(("normal", "drift", "offset", "arm", "impulse", "trial"), ("cloth_contacts", 3)),
        **dict.fromkeys(("traction", "sliding"), ("cloth_contacts", 3)),
    }
    notes: dict[str, Shape] = {
        **dict.fromkeys(("kind", "key", "other", "detail", "moves", "moving"), ("cloth_contacts",)),
        "vertex": ("cloth_contacts", 4),
        **dict.fromkeys(("touch_count", "first_touch", "filled", "company"), ("vertices",)),
        "pin_contact": ("vertices", 2),
        "touch": ("cloth_touches",),  # 4 × contact + the vertex's place in it
        "particle_count": ("particle_slots",),
        "particle_contact": ("particle_slots", PARTICLE_CONTACTS),
    }
    return ClothLayouts(*map(Planes, (state, _INTEGERS, _REALS, values, notes)))
