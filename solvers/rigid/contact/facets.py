"""Finds the triangles by which a concave shape touches another. No gradient passes here.

Each triangle is a convex shape of its own. One counts only if the surface falls away all round its nearest point, or
else the seams of a flat floor would stop what slides over them.
"""

from collections.abc import Iterator
from typing import Any

from pliant._trace import Array, Scalar, Variable, loop, repeat, stop_if, when
from pliant._trace.maths import array, cross, largest, maximum, norm, some, where, zeros
from pliant.solvers.model.environment import Env
from pliant.solvers.model.records import FACETS_KEPT, UNLIMITED
from pliant.solvers.rigid.contact.convex import Convex, Separation, box_gap
from pliant.solvers.rigid.spatial import point_velocity

_LEVEL = 0.02  # rad; a surface that rises by less than this does not
_ON_EDGE = 2e-3  # of a triangle's height over that edge
_DEEPER = 4.0  # times the shortest way out of a triangle, up to which the way along its normal is taken for it


class Choice:
    """Up to `FACETS_KEPT` pairs of triangles. If more touch, one for each octant of the second shape."""

    def __init__(self) -> None:
        self._count, self._scores = Variable(0), Variable(array([-UNLIMITED] * FACETS_KEPT))
        self._first, self._best = (Variable(array([[-1, -1]] * FACETS_KEPT)) for _ in range(2))

    def offer(self, facets: Array, direction: Array, score: Scalar) -> None:
        octant, scores = sum(where(x > 0, 1 << axis, 0) for axis, x in enumerate(direction)), self._scores.get()
        wins = [(octant == k) & (score > best) for k, best in enumerate(scores)]
        self._scores.set(array([where(won, score, best) for won, best in zip(wins, scores, strict=True)]))
        self._best.set(array([where(won, facets, old) for won, old in zip(wins, self._best.get(), strict=True)]))
        self._first.set(array([where(self._count.get() == k, facets, old) for k, old in enumerate(self._first.get())]))
        self._count.add(1)

    def kept(self) -> Iterator[Array]:
        """A run-time loop."""
        rows = where(self._count.get() > FACETS_KEPT, self._best.get(), self._first.get())
        for place in loop(FACETS_KEPT):
            facets = array([where(place == k, row, 0) for k, row in enumerate(rows)]).sum(0)
            with when(facets[0] >= 0):
                yield facets


def touching(a: Convex, b: Convex, margin: Scalar, travel: Array) -> Iterator[Array]:
    """A run-time loop over the triangles of each that may touch in this step. A convex shape is its own triangle 0.

    `travel` is the twist of `b` relative to `a`, times the step. Those that it would sink into deepest come first.
    """
    env, choice, reach = a.env, Choice(), margin + a.record.radius + b.record.radius
    are_convex = (a.record.facets == 0) & (b.record.facets == 0)
    with when(are_convex):
        choice.offer(array([0, 0]), zeros(3), 0.0)
    with when(~are_convex):
        turn, offset = a.axes.T @ b.axes, (b.center - a.center) @ a.axes
        for second, (center_b, size_b) in _near(env, b.record, turn.T, -offset @ turn, a.record.size, reach):
            for first, (center_a, _) in _near(env, a.record, turn, offset + turn @ center_b, size_b, reach):
                separation, counts = separate(a.facet(first), b.facet(second), reach)
                with when(counts):
                    place = where(b.record.facets > 0, center_b, (center_a - offset) @ turn)
                    direction = place / maximum(2 * b.record.size, 1e-9) - separation.normal.get() @ b.axes
                    closing = -(point_velocity(travel, separation.nearest.get()[1]) @ separation.normal.get())
                    depth = maximum(closing, 0.0) - separation.gap.get()
                    choice.offer(array([first, second]), direction, depth + 1e-3 * norm(place))
    yield from choice.kept()


def separate(a: Convex, b: Convex, reach: Scalar) -> tuple[Separation, Scalar]:
    """Also says whether they make a contact."""
    separation = Separation(a, b, reach)
    counts = Variable(separation.gap.get() < reach)
    for own, other, index in ((a, b, 0), (b, a, 1)) if a.env.features.facets else ():
        with when(counts.get() & (own.record.facets > 0)):
            counts.set(_settle(own, other, index, separation))
    return separation, counts.get()


def _settle(own: Convex, other: Convex, index: int, separation: Separation) -> Scalar:
    """Whether a triangle's contact holds. What has sunk into it, and would leave by a seam, leaves by its face."""
    side, gap, radii = 1 - 2 * index, separation.gap.get(), own.record.radius + other.record.radius
    normal, offset = own.plane(own.record.first_face)
    toward = separation.normal.get() @ own.axes * side
    point, facing = (separation.nearest.get()[index] - own.center) @ own.axes, toward @ normal
    holds = Variable(facing > 1 - _LEVEL**2 / 2)
    with when(~holds.get() & (facing > -_LEVEL)):
        holds.set(_falls_away(own, point, toward, normal))
    with when(~holds.get() & (gap < radii) & ((own.record.radius == 0) | (facing > -_LEVEL))):  # not a shell's back
        outward = own.axes @ normal
        deepest = other.support(-outward)
        height = (deepest - own.center) @ outward - offset
        with when(height - radii > _DEEPER * (gap - radii)):
            separation.normal.set(outward * side)
            separation.gap.set(height)
            separation.nearest.set(array([deepest - outward * height, deepest][::side]))
            holds.set(True)
    return holds.get()


def _falls_away(own: Convex, point: Array, toward: Array, normal: Array) -> Scalar:
    """Whether no neighbour of a point on a triangle's edge or corner lies further `toward` the other shape."""
    first = own.record.first_vertex
    corners = [own.local_point(first + k) for k in range(3)]
    areas = [cross(corners[(k + 1) % 3] - corners[k], point - corners[k]) @ normal for k in range(3)]
    on_edge = [area < _ON_EDGE * sum(areas) for area in areas]

    def rises(neighbour: Array) -> Scalar:
        return (neighbour - point) @ toward > _LEVEL * norm(neighbour - point)

    is_blocked = Variable(some(on & rises(own.local_point(first + 3 + k)) for k, on in enumerate(on_edge)))
    corner = largest(where(on_edge[k] & on_edge[k - 1], k, -1) for k in range(3))
    with when(corner >= 0):
        start, count = own.env.constants.array("facet_rings", 2)[3 * own.record.first_facet + corner]
        for index in loop(start, start + count):
            is_blocked.set(is_blocked.get() | rises(own.local_point(index)))
    return ~is_blocked.get()


def _near(
    env: Env, record: Any, turn: Array, center: Array, size: Array, reach: Scalar
) -> Iterator[tuple[Scalar, Array]]:
    """A run-time loop over a shape's triangles, with their boxes, that are near a box placed so in its frame."""
    leaves, node = maximum(record.facets, 1), Variable(1)
    for _ in repeat(2 * leaves):
        at = node.get()
        stored = env.constants.array("facet_boxes", 6)[2 * record.first_facet + at].reshape(2, 3) * record.scale
        box = where(record.facets > 0, stored, array([zeros(3), record.size]))
        meets = box_gap(turn, center - box[0], box[1], size) < reach
        with when(meets & (at >= leaves)):
            yield at - leaves, box
        onward = at + 1  # and up, while that is a first child
        node.set(where(meets & (at < leaves), 2 * at, onward // (onward & -onward)))
        stop_if(node.get() == 1)
