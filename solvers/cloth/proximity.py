"""Finds where a vertex, or a particle, may meet cloth or a cable within a substep.

Only a local minimum of the distance counts. So neighbours within a sheet never meet, however fine its mesh, and the
edges of one triangle do not catch what slides over the next.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from enum import IntEnum

import numpy as np

from pliant._trace import Array, Scalar, Variable, loop, when
from pliant._trace.maths import array, cross, every, maximum, minimum, norm, some, unit, where
from pliant.solvers.cloth import pairs, tree
from pliant.solvers.cloth.contacts import Finder, Kind
from pliant.solvers.cloth.memory import Piece, neighbours
from pliant.solvers.model.environment import Env
from pliant.solvers.model.phases import Loop

SEAM = 1e-4  # of a triangle, by which it overlaps the next
PRESSED = 0.8  # of the distance at which two middles touch
_RESTLESS = 0.2  # of that distance, in a substep
_SHIELD = 0.02  # [rad] by which an edge must lean towards something


class Company(IntEnum):
    """The cloth that is near a vertex. It is busy if it presses hard, moves past, or is folded right beside it."""

    NONE = 0
    CALM = 1
    BUSY = 2


def nearest(apart: Array, first: Array, second: Array) -> tuple[Scalar, Scalar]:
    """The s and t that make `apart` + s × `first` + t × `second` shortest. Either direction may be zero."""
    a, b, c = (where(u @ u > 0, u @ u, 1.0) if u is v else u @ v for u, v in _pairs(first, second))
    scale, p, q = 1 / maximum(a * c - b * b, 1e-6 * a * c), apart @ first, apart @ second
    return (b * q - c * p) * scale, (b * p - a * q) * scale


def _pairs(first: Array, second: Array) -> tuple[tuple[Array, Array], ...]:
    return (first, first), (first, second), (second, second)


@dataclass(frozen=True)
class Ball:
    """A particle, or the vertex `own`."""

    env: Env
    x: Array
    v: Array
    radius: Scalar
    margin: Scalar
    own: Scalar = -1

    def candidates(self) -> Iterator[Scalar]:
        """A run-time loop over the elements that it may reach."""
        env, reach = self.env, self.radius + self.margin
        ends = self.x, self.x + self.v * env.substep()
        for element in tree.elements_in(env, array([minimum(*ends) - reach, maximum(*ends) + reach])):
            with when(every(corner != self.own for corner in env.cloth.mesh.corner[element])):
                yield element

    def meet(self, element: Scalar, add: Callable[[list[Scalar]], None]) -> None:
        """Calls `add` with the last three places of each contact."""
        env, x, before, corners = self.env, self.x, self.env.cloth.before, self.env.cloth.mesh.corner[element]
        travel = (self.v - sum(before.motion[corner][:3] for corner in corners) * (1 / 3)) * env.substep()
        touching = self.radius + Piece(env, corners[0]).radius
        reach = touching + self.margin + norm(travel)
        if env.features.sheets:
            points = [env.cloth.x[corner] for corner in corners]
            with when((corners[1] != corners[2]) & _faces(x, points, travel, touching, reach)):
                add([corners[2], corners[0], corners[1]])
        for k in loop(3):
            for places, apart, is_sharp in _rim(env, element, k, x, reach):
                with when(~_is_shielded(env, self.own, apart, is_sharp & (apart @ apart > touching * touching))):
                    add(places)


def _faces(x: Array, points: list[Array], travel: Array, touching: Scalar, reach: Scalar) -> Scalar:
    """Whether a point is over a triangle; or will be as it lands, which is how it slides into a valley."""
    a, b, c = points
    normal = unit(cross(b - a, c - a))
    height = normal @ (x - a)
    descent = normal @ travel * where(height > 0, -1.0, 1.0)
    lands = (abs(height) > touching / 2) & (abs(height) - descent < touching) & (descent > 0)
    later = minimum((abs(height) - touching / 2) / maximum(descent, 1e-20), 1.0)

    def is_over(point: Array) -> Scalar:
        s, t = nearest(point, a - b, a - c)
        return (s > -SEAM) & (t > -SEAM) & (s + t < 1 + SEAM)

    return (abs(height) < reach) & (is_over(x - a) | (lands & is_over(x - a + travel * later)))


def _rim(env: Env, element: Scalar, k: Scalar, x: Array, reach: Scalar) -> Iterator[tuple[list[Scalar], Array, Scalar]]:
    """Edge k and corner k, if the element owns them and all that they join falls away from the point.

    With each come the way from it to the point, and whether it is sharp: a corner, a hem or a segment.
    """
    mesh, positions = env.cloth.mesh, env.cloth.x
    marks, start, end = mesh.marks[element] >> k, mesh.corner[element, k], mesh.corner[element, (k + 1) % 3]
    origin = positions[start]
    edge, apart = positions[end] - origin, x - origin
    along = apart @ edge / maximum(edge @ edge, 1e-20)
    square = apart - edge * along
    with when((marks & 1 != 0) & (along > 0) & (along < 1) & (square @ square < reach * reach)):
        tips = mesh.corner[element, (k + 2) % 3], mesh.opposite[element, k]
        rises = some((tip >= 0) & (square @ (positions[maximum(tip, 0)] - origin) > 0) for tip in tips)
        with when((is_segment := mesh.corner[element, 1] == mesh.corner[element, 2]) | ~rises):
            yield [-1, start, end], square, is_segment | (tips[1] < 0)
    with when((marks & 8 != 0) & (apart @ apart < reach * reach)):
        is_peak = Variable(True)
        for other in neighbours(env, start):
            is_peak.set(is_peak.get() & (apart @ (positions[other] - origin) <= 0))
        with when(is_peak.get()):
            yield [-1, start, -1], apart, True


def _is_shielded(env: Env, vertex: Scalar, apart: Array, may_be: Scalar) -> Scalar:
    """Whether its own edges meet what is coming first. Otherwise a hem would trip on a sheet's vertices."""
    if isinstance(vertex, int):  # a particle
        return np.False_
    positions, is_shielded = env.cloth.x, Variable(False)
    with when(may_be):
        for other in neighbours(env, vertex):
            is_shielded.set(is_shielded.get() | (unit(apart) @ unit(positions[vertex] - positions[other]) > _SHIELD))
    return is_shielded.get()


def search() -> Loop:
    """For vertices. Also notes the `Company` of each."""
    return pairs.search("vertices", lambda env, query: _ball(env, query).candidates(), _meet)


def _ball(env: Env, query: Scalar) -> Ball:
    vertex = env.cloth.mesh.vertex_by_place[query]
    before, piece = env.cloth.before, Piece(env, vertex)
    return Ball(
        env, env.cloth.x[vertex], before.motion[vertex][:3], piece.radius, tree.MARGIN * piece.record.spacing, vertex
    )


def _meet(env: Env, query: Scalar, element: Scalar) -> None:
    before, ball, finder = env.cloth.before, _ball(env, query), Finder(env, query, element)
    vertex = ball.own

    def add(places: list[Scalar]) -> None:
        finder.add(Kind.POINT, [vertex, *places])
        base = places[1]
        origin, touching = env.cloth.x[base], ball.radius + Piece(env, base).radius
        first, second = (origin - env.cloth.x[where(other >= 0, other, base)] for other in places[::2])
        s, t = nearest(ball.x - origin, first, second)
        is_pressed = norm(ball.x - origin + first * s + second * t) < PRESSED * touching
        is_restless = norm(ball.v - before.motion[base][:3]) * env.substep() > _RESTLESS * touching
        is_busy = Variable(is_pressed | is_restless)
        for other in neighbours(env, vertex):
            is_busy.set(is_busy.get() | some(other == place for place in places))
        env.cloth.work.company.update("max", vertex, where(is_busy.get(), int(Company.BUSY), int(Company.CALM)))

    ball.meet(element, add)
