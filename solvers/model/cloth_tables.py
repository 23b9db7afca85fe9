"""The arrays of cloth and cables. Vertices are numbered through all the pieces of a scene, and elements by batch.

An element is a triangle, or a cable's segment. Vertex i of a cable carries the frame and the spin of the segment that
begins there. In a scene with cables a vertex's `motion` is thus four numbers: its velocity, and that segment's radius
times its rate of spin.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from itertools import takewhile
from typing import Any

import numpy as np

from pliant._trace import Memory, Scalar, Table
from pliant.solvers.model.features import Features
from pliant.solvers.model.layout import Shape, padded
from pliant.solvers.model.records import TILE

CLOTH_COUNTS = (
    "vertices",
    "elements",
    "sides",  # three for each element
    "batches",  # runs of elements, no two of which share a vertex
    "most_neighbours",
    "most_bending",  # vertices that one vertex's bending involves
    "hats",  # see `cloth.preconditioner`
    "most_under",  # vertices under one hat
    "tree_depth",
    "tree_leaves",
    "tree_nodes",  # that have children
    "cloth_pairs",  # the most that a round of a search lists
    "cloth_contacts",  # the most at once
    "cloth_touches",  # four for each contact
)
GROUP = 12  # entries of a list that are loaded together. A list by vertex or by hat is padded to a multiple of it
HATS_OVER = 3  # one vertex
BATCH = 512  # the most elements in one
FAST_ARRAYS = ("direction", "product", "x", "remainder")  # that a GPU keeps in shared memory, the most useful first
PARTICLE_CONTACTS = 4  # the most that one particle has with cloth
RIGID_SUMS = 27  # a wrench, and the lower triangle of an inertia


class Tiled:
    """Arrays whose first axis is a count. They are stored in tiles, so a warp reads whole cache lines."""

    def __init__(self, shapes: Mapping[str, Shape]) -> None:
        self.shapes = dict(shapes)

    def start(self, array: str | None, counts: Mapping[str, int]) -> int:
        """Without an array, the size of all."""
        before = takewhile(lambda name: name != array, self.shapes)
        lengths = (_lengths(self.shapes[name], counts) for name in before)
        return sum(padded(count) * math.prod(rest) for count, *rest in lengths)

    def starts(self, counts: Mapping[str, int], first: int = 0) -> dict[str, int]:
        """What a kernel looks up. Sums of its own would be hoisted out of its loops, and fill its registers."""
        return {start_name(array): first + self.start(array, counts) for array in self.shapes}

    def table(self, array: str, memory: Memory, counts: Any) -> Table:
        memory, rest = memory.at(counts[start_name(array)], array), _lengths(self.shapes[array][1:], counts)
        return Table(memory, (0, *rest), TILE, tiled=True) if rest else Table(memory, (0,))

    def indices(self, array: str, counts: Mapping[str, int]) -> np.ndarray:
        """Where each entry of an array lies, for the host."""
        count, *rest = _lengths(self.shapes[array], counts)
        (tile, place), width = divmod(np.arange(count), TILE), math.prod(rest)
        firsts = self.start(array, counts) + tile * TILE * width + place
        return np.add.outer(firsts, np.arange(width).reshape(rest) * TILE)

    def filled(self, arrays: Mapping[str, np.ndarray], counts: Mapping[str, int]) -> np.ndarray:
        """Arrays that are not given hold zeros."""
        row = np.zeros(self.start(None, counts))
        for name in self.shapes.keys() & arrays.keys():
            row[self.indices(name, counts)] = arrays[name]
        return row


def start_name(array: str) -> str:
    return f"start of cloth.{array}"


def _lengths(shape: Any, counts: Any) -> list[Scalar]:
    return [counts[length] if isinstance(length, str) else length for length in shape]


@dataclass(frozen=True)
class ClothLayouts:
    """The state follows the particles. `values` and `notes` last for one substep, and go with a grid."""

    state: Tiled
    integers: Tiled
    reals: Tiled
    values: Tiled
    notes: Tiled

    @property
    def start_names(self) -> list[str]:
        return [start_name(array) for part in vars(self).values() for array in part.shapes]


_INTEGERS: dict[str, Shape] = {
    "piece": ("vertices",),
    "pin": ("vertices",),  # the shape that holds it, or -1
    "nearest_pinned": ("vertices",),  # of its piece's vertices; or itself
    "vertex_by_place": ("vertices",),  # in the order of the tree's leaves, in which neighbours search alike
    "neighbour_count": ("vertices",),
    "neighbour": ("vertices", "most_neighbours"),
    "bending_count": ("vertices",),
    "bending_vertex": ("vertices", "most_bending"),
    "hat": ("vertices", HATS_OVER),
    "under_count": ("hats",),
    "under": ("hats", "most_under"),
    "corner": ("elements", 3),  # a segment's are a, b, b. Edge k goes from corner k to the next
    "element_piece": ("elements",),
    "element_by_place": ("elements",),
    "batch": ("batches", 2),  # its first element, and how many
    "opposite": ("elements", 3),  # the vertex across each edge, or -1. A segment's first is the vertex before it
    "marks": ("elements",),  # three bits each: the edges that it owns, and the corners
    "leaf": ("tree_leaves",),  # an element, or -1
}
_REALS: dict[str, Shape] = {
    "measure": ("vertices",),  # its share of the area [m²] or the volume [m³]
    "bending_weight": ("vertices", "most_bending"),  # [1/m²]
    "bending_own": ("vertices",),  # minus their sum
    "hat_weight": ("vertices", HATS_OVER),
    "under_weight": ("hats", "most_under"),
    "under_slope": ("hats", "most_under"),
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
        # See `cloth.preconditioner`.
        **dict.fromkeys(("elastic", "block", "preconditioner", "grounding", "resistance"), ("vertices", 6 + cables)),
        **dict.fromkeys(("elastic_row", "factor_row"), ("vertices", 4, 12 * cables)),  # see `cloth.band`
        "hat_motion": ("hats", width),
        "hat_inverse": ("hats", 6 + cables),
        "rigid_sums": ("vertices", RIGID_SUMS),  # only each piece's first rows
        **dict.fromkeys(("bracing", "held"), ("elements", 3)),
        "box": ("tree_nodes", 4, 2, 3),  # of each child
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
        **dict.fromkeys(("kind", "other", "detail", "moves", "role"), ("cloth_contacts",)),
        **dict.fromkeys(("moving", "coupled"), ("cloth_contacts",)),  # lists of contacts
        "key": ("cloth_contacts", 2),
        "vertex": ("cloth_contacts", 4),
        **dict.fromkeys(("touch_count", "first_touch", "shortlist_count", "company"), ("vertices",)),
        "pin_contact": ("vertices", 2),
        "touch": ("cloth_touches",),  # 4 × contact + the vertex's place in it
        "shortlist": ("cloth_touches",),  # those of coupled contacts; and before that all, not yet sorted
        "coupled_vertex": ("vertices",),  # a list of those that have any
        "searching": ("sides",),  # a list of edges
        "listed": ("sides",),  # by query: see `cloth.pairs`
        "pair": ("cloth_pairs", 2),
        "particle_count": ("particle_slots",),
        "particle_contact": ("particle_slots", PARTICLE_CONTACTS),
    }
    return ClothLayouts(*map(Tiled, (state, _INTEGERS, _REALS, values, notes)))
