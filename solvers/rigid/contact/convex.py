"""The direction that parts two convex shapes best, whether they are apart or overlap. No gradient passes here."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from pliant._trace import Array, Scalar, Variable, loop, repeat, stop_if, when
from pliant._trace.maths import (
    TINY,
    array,
    clamp,
    cross,
    largest,
    maximum,
    minimum,
    norm,
    sign,
    to_int,
    unit,
    where,
    zeros,
)
from pliant.solvers.model.environment import Env
from pliant.solvers.model.records import DIRECTION_CELLS, UNLIMITED, Form
from pliant.solvers.rigid.spatial import join

_CLEARANCE = 0.02  # of the smaller shape's size: nearer than this, rounding blurs the line between nearest points
_MAX_SHIFTS = 8
_MAX_SIMPLICES = 48


def hull(env: Env, index: Scalar) -> Any:
    return env.record("hulls", index)


def box_gap(turn: Array, offset: Array, size_a: Array, size_b: Array) -> Scalar:
    """At most the distance between two boxes of these half extents. The second is placed so in the first's frame."""
    shadow = np.abs(turn)
    along_a, along_b = np.abs(offset) - size_a - shadow @ size_b, np.abs(offset @ turn) - size_b - size_a @ shadow
    return largest([*along_a, *along_b])


def direction_cell(direction: Array) -> Scalar:
    """Where a direction leaves a cube whose faces have `DIRECTION_CELLS` squared. See `geometry.hulls.shortlists`."""
    x, y, z = np.abs(direction)
    axis = where(z >= maximum(x, y), 2, where(y >= x, 1, 0))
    along, *across = where(axis == 0, direction, where(axis == 1, np.roll(direction, -1), np.roll(direction, -2)))
    u, v = clamp(
        to_int((array(across) / maximum(abs(along), TINY) + 1) * (DIRECTION_CELLS / 2)), 0, DIRECTION_CELLS - 1
    )
    return ((2 * axis + where(along > 0, 1, 0)) * DIRECTION_CELLS + u) * DIRECTION_CELLS + v


class _Facet:
    """A hull's record, with the vertices and the face of one of its triangles."""

    def __init__(self, record: Any, index: Scalar) -> None:
        self._record, self.first_vertex = record, record.first_vertex + 6 * index
        self.first_face, self.first_facet = record.first_face + index, record.first_facet + index

    def __getattr__(self, column: str) -> Any:
        return getattr(self._record, column)


class Convex:
    """A hull where it is in this step. Points are in the world's axes, and measured from `origin`."""

    def __init__(self, env: Env, index: Scalar, origin: Array, facet: Scalar = 0) -> None:
        frame = env.scratch.hull_frame[index]
        self.env, self.record, self.axes, self.center = env, hull(env, index), frame[:3], frame[3] - origin
        self._placing, self.scale = (index, origin), self.record.scale
        self.record = _Facet(self.record, facet) if env.features.facets else self.record
        self.is_plane = self.record.form == Form.PLANE
        self.is_cylinder = env.features.cylinders and self.record.form == Form.CYLINDER

    def facet(self, index: Scalar) -> "Convex":
        """One triangle of a concave shape. A convex one is its own triangle 0."""
        return Convex(self.env, *self._placing, index)

    def point(self, index: Scalar) -> Array:
        return self.center + self.axes @ self.local_point(index)

    def local_point(self, index: Scalar) -> Array:
        return self.env.constants.array("hull_points", 3)[index] * self.scale

    def plane(self, face: Scalar) -> tuple[Array, Scalar]:
        """Its normal and its offset, in the hull's own frame."""
        plane = self.env.constants.array("hull_planes", 4)[face]
        return plane[:3], plane[3] * self.scale

    def planes(self) -> Iterator[tuple[Scalar, Array, Scalar]]:
        """A run-time loop over its faces: the index, and the normal and offset in its own frame."""
        for face in loop(self.record.first_face, self.record.first_face + self.record.faces):
            yield face, *self.plane(face)

    def support(self, direction: Array) -> Array:
        """The point of its core that lies furthest along `direction`."""
        record, points, local = self.record, self.env.constants.array("hull_points", 3), direction @ self.axes
        candidates = Variable(array([record.first_vertex, record.vertices]))
        with when(record.shortlists >= 0):
            candidates.set(self.env.constants.array("hull_shortlists", 2)[record.shortlists + direction_cell(local)])
        first, count = candidates.get()
        furthest, chosen = Variable(-UNLIMITED), Variable(first)
        for index in loop(first, first + count):
            reach, best = points[index] @ local, furthest.get()
            chosen.set(where(reach > best, index, chosen.get()))
            furthest.set(maximum(reach, best))
        rim = join(unit(local[:2]) * record.size[0], [sign(local[2]) * record.size[2]])
        return self.center + self.axes @ where(self.is_cylinder, rim, self.local_point(chosen.get()))


class Separation:
    """The best direction found so far from core `a` to core `b`, and the gap along it, which is negative in overlap.

    The search ends early once the gap passes `reach`. `nearest` holds a point of each core.
    """

    def __init__(self, a: Convex, b: Convex, reach: Scalar) -> None:
        self._a, self._b, self._reach = a, b, reach
        self.normal, self.gap, self.nearest = Variable(a.axes[:, 2]), Variable(-UNLIMITED), Variable(zeros(2, 3))
        with when(a.is_plane):
            lowest = b.support(-a.axes[:, 2])
            gap = (lowest - a.center) @ a.axes[:, 2]
            self.gap.set(gap)
            self.nearest.set(array([lowest - a.axes[:, 2] * gap, lowest]))
        with when(~a.is_plane):
            self._search()

    def _offer(self, normal: Array, gap: Scalar) -> None:
        with when(gap > self.gap.get()):
            self.normal.set(normal)
            self.gap.set(gap)

    def _search(self) -> None:
        """Cores that overlap are drawn apart along the best direction. Their nearest points then give a better one."""
        a, b = self._a, self._b
        offset, radii, clearance = b.center - a.center, a.record.radius + b.record.radius, _CLEARANCE * b.record.bound
        self.normal.set(where(offset @ offset > TINY, unit(offset), a.axes[:, 2]))
        for attempt in repeat(_MAX_SHIFTS):
            before = self.gap.get()
            self._approach(self.normal.get() * where(attempt == 0, 0.0, maximum(clearance - before, 0.0)))
            gap = self.gap.get()
            stop_if(gap > minimum(where(radii > 0, minimum(radii / 2, clearance), clearance), self._reach))
            stop_if(gap < before + self._rounding())
            with when(attempt == 0):
                self._try_faces()
                if a.env.features.cylinders:
                    with when(a.is_cylinder | b.is_cylinder):
                        self._try_sides(offset)

    def _rounding(self) -> Scalar:
        return 4 * self._a.env.features.epsilon * self._b.record.bound

    def _try_faces(self) -> None:
        nearest = self.nearest.get()
        for own, other, inside, side in ((self._a, self._b, nearest[1], 1), (self._b, self._a, nearest[0], -1)):
            with when(own.record.radius == 0):
                local = (inside - own.center) @ own.axes
                for _, normal, offset in own.planes():
                    with when(local @ normal - offset > self.gap.get()):  # one point bounds the gap, and cheaply
                        outward = own.axes @ normal
                        self._offer(outward * side, (other.support(-outward) - own.center) @ outward - offset)

    def _try_sides(self, offset: Array) -> None:
        """A curved side has no face to try: take the directions square to either axis, and to both."""
        a, b = self._a, self._b
        for k in loop(3):
            axis = where(k == 0, a.axes[:, 2], b.axes[:, 2])
            across = cross(axis, where(k == 2, a.axes[:, 2], cross(unit(offset), axis)))
            with when(across @ across > 1e-8):
                normal = unit(across) * sign(across @ offset)
                self._offer(normal, (b.support(-normal) - a.support(normal)) @ normal)

    def _approach(self, shift: Array) -> None:
        """Gilbert, Johnson and Keerthi's descent to the nearest points, with `b` moved by `shift`.

        A corner of the simplex is a difference of two points, and then the one of `a`. Corners may repeat.
        """
        simplex, closest = Variable(zeros(3, 6)), Variable(join(self.normal.get(), zeros(3)))
        distance = Variable(UNLIMITED)
        for round_ in repeat(_MAX_SIMPLICES):
            normal, before = unit(closest.get()[:3]), distance.get()
            on_a = self._a.support(normal)
            difference = self._b.support(-normal) - on_a
            gap, corner = difference @ normal, join(difference + shift, on_a)
            self._offer(normal, gap)
            stop_if((gap > self._reach) | (before - corner[:3] @ normal < self._rounding()))
            _descend(corner, where(round_ == 0, array([corner] * 3), simplex.get()), simplex, closest, distance)
            stop_if((distance.get() >= before) | (distance.get() < 10 * self._rounding() + 1e-11))
        point = closest.get()
        self.nearest.set(array([point[3:], point[3:] + point[:3] - shift]))


def _descend(new: Array, old: Array, simplex: Variable, closest: Variable, distance: Variable) -> None:
    """Keeps the nearest to the origin of the edges and triangles that join `new` to the `old` corners."""

    def offer(valid: Scalar, point: Array, corners: list[Array]) -> None:
        length = norm(point[:3])
        with when(valid & (length < distance.get())):
            distance.set(length)
            closest.set(point)
            simplex.set(array(corners))

    turning = Variable(old)
    for _ in loop(3):
        p, q, r = turning.get()
        turning.set(array([q, r, p]))
        u, v, w = (p - new)[:3], (q - new)[:3], new[:3]
        offer(True, new + (p - new) * clamp(-(w @ u) / maximum(u @ u, TINY), 0.0, 1.0), [new, p, p])
        area = cross(u, v)
        normal, inverse = unit(area), 1 / norm(area)
        s, t = cross(v, w) @ normal * inverse, cross(w, u) @ normal * inverse
        inside = (s > 0) & (t > 0) & (s + t <= 1) & (area @ area > 1e-11 * (u @ u) * (v @ v) + TINY)
        offer(inside, join(normal * (w @ normal), (new + (p - new) * s + (q - new) * t)[3:]), [new, p, q])
