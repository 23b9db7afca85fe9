"""Finds where cloth and cables may meet each other, or a particle, within a substep.

Only a local minimum of the distance counts. So neighbours within a sheet never meet, however fine its mesh, and the
edges of one triangle do not catch what slides over the next.
"""

from collections.abc import Callable, Iterator

from pliant._trace import Array, Scalar, Variable, loop, when
from pliant._trace.maths import array, cross, every, maximum, minimum, norm, some, unit, where
from pliant.solvers.cloth import tree
from pliant.solvers.cloth.contacts import Finder, Kind
from pliant.solvers.cloth.memory import Piece, neighbours
from pliant.solvers.model.environment import Env

_SEAM = 1e-4  # of a triangle, by which it overlaps the next
_PARALLEL = 0.01  # the squared sine between two edges whose ends see to their contact


def nearest(apart: Array, first: Array, second: Array) -> tuple[Scalar, Scalar]:
    """The s and t that make `apart` + s × `first` + t × `second` shortest. Either direction may be zero."""
    a, b, c = (where(u @ u > 0, u @ u, 1.0) if u is v else u @ v for u, v in _pairs(first, second))
    scale, p, q = 1 / maximum(a * c - b * b, 1e-6 * a * c), apart @ first, apart @ second
    return (b * q - c * p) * scale, (b * p - a * q) * scale


def _pairs(first: Array, second: Array) -> tuple[tuple[Array, Array], ...]:
    return (first, first), (first, second), (second, second)


def near_point(
    env: Env, x: Array, v: Array, radius: Scalar, margin: Scalar, own: Scalar, add: Callable[[list[Scalar]], None]
) -> None:
    """Calls `add` with the last three places of each contact of a ball. `own` is its vertex, or -1."""
    cloth, h = env.cloth, env.substep()
    ends = x, x + v * h
    for element in tree.elements_in(env, array([minimum(*ends) - (radius + margin), maximum(*ends) + radius + margin])):
        corners = cloth.mesh.corner[element]
        with when(every(corner != own for corner in corners)):
            points = [cloth.before.x[corner] for corner in corners]
            travel = (v - sum(cloth.before.motion[corner][:3] for corner in corners) * (1 / 3)) * h
            touching = radius + Piece(env, corners[0]).radius
            reach = touching + margin + norm(travel)
            if env.features.sheets:
                with when((corners[1] != corners[2]) & _faces(x, points, travel, touching, reach)):
                    add([corners[2], corners[0], corners[1]])
            for k in loop(3):
                for places in _rim(env, element, k, x, reach):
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
        return (s > -_SEAM) & (t > -_SEAM) & (s + t < 1 + _SEAM)

    return (abs(height) < reach) & (is_over(x - a) | (lands & is_over(x - a + travel * later)))


def _rim(env: Env, element: Scalar, k: Scalar, x: Array, reach: Scalar) -> Iterator[list[Scalar]]:
    """Edge k and corner k, if the element owns them and all that they join falls away from the point."""
    mesh, positions = env.cloth.mesh, env.cloth.before.x
    marks, start, end = mesh.marks[element] >> k, mesh.corner[element, k], mesh.corner[element, (k + 1) % 3]
    origin = positions[start]
    edge, apart = positions[end] - origin, x - origin
    along = apart @ edge / maximum(edge @ edge, 1e-20)
    square = apart - edge * along
    with when((marks & 1 != 0) & (along > 0) & (along < 1) & (square @ square < reach * reach)):
        tips = mesh.corner[element, (k + 2) % 3], mesh.opposite[element, k]
        rises = some((tip >= 0) & (square @ (positions[maximum(tip, 0)] - origin) > 0) for tip in tips)
        with when((mesh.corner[element, 1] == mesh.corner[element, 2]) | ~rises):
            yield [-1, start, end]
    with when((marks & 8 != 0) & (apart @ apart < reach * reach)):
        is_peak = Variable(True)
        for other in neighbours(env, start):
            is_peak.set(is_peak.get() & (apart @ (positions[other] - origin) <= 0))
        with when(is_peak.get()):
            yield [-1, start, -1]


def find_for_vertex(env: Env, vertex: Scalar, finder: Finder) -> None:
    before, piece = env.cloth.before, Piece(env, vertex)

    def add(places: list[Scalar]) -> None:
        finder.add(Kind.POINT, [vertex, *places])

    margin = tree.MARGIN * piece.record.spacing
    near_point(env, before.x[vertex], before.motion[vertex][:3], piece.radius, margin, vertex, add)


def find_for_edges(env: Env, element: Scalar) -> None:
    """Those that an element owns, and that stand out. Others are kept apart by their ends."""
    mesh, finder = env.cloth.mesh, Finder(env, env.count("vertices") + element)
    piece = Piece(env, mesh.corner[element, 0])
    reach = piece.radius + tree.MARGIN * piece.record.spacing
    for k in loop(3):
        a, b = mesh.corner[element, k], mesh.corner[element, (k + 1) % 3]
        with when(mesh.marks[element] >> k & 1 != 0), when(_stands_out(env, element, k)):
            for other in tree.elements_in(env, tree.swept(env, [a, b], reach)):
                for j in loop(3):
                    c, d = mesh.corner[other, j], mesh.corner[other, (j + 1) % 3]
                    with when((mesh.marks[other] >> j & 1 != 0) & (a != c) & (a != d) & (b != c) & (b != d)):
                        with when(_cross(env, a, b, c, d, reach)):
                            with when((element < other) | ~_stands_out(env, other, j)):  # or it finds this one
                                finder.add(Kind.EDGES, [a, b, c, d])


def _stands_out(env: Env, element: Scalar, k: Scalar) -> Scalar:
    """Whether an edge is a segment, a hem, or a fold that rises from its neighbours by a part of their thickness."""
    if not env.features.sheets:
        return True
    mesh, x = env.cloth.mesh, env.cloth.before.x
    a, b, tip = (mesh.corner[element, (k + step) % 3] for step in range(3))
    across = mesh.opposite[element, k]
    edge, beyond = x[b] - x[a], x[maximum(across, 0)] - x[a]
    normal = unit(cross(edge, x[tip] - x[a]))
    is_folded = (abs(normal @ beyond) > 2 * Piece(env, a).radius) | (normal @ cross(edge, beyond) > 0)
    return (across < 0) | (tip == a) | (tip == b) | is_folded


def _cross(env: Env, a: Scalar, b: Scalar, c: Scalar, d: Scalar, reach: Scalar) -> Scalar:
    """Whether edge a b passes edge c d, within reach."""
    x, motion = env.cloth.before.x, env.cloth.before.motion
    apart, first, second = x[a] - x[c], x[b] - x[a], x[c] - x[d]
    s, t = nearest(apart, first, second)
    is_across = (first @ second) ** 2 < (1 - _PARALLEL) * (first @ first) * (second @ second)
    reach = reach + Piece(env, c).radius + norm(motion[a][:3] - motion[c][:3]) * env.substep()
    is_near = norm(apart + first * s + second * t) < reach
    return is_across & is_near & every((part > -_SEAM) & (part < 1 + _SEAM) for part in (s, t))
