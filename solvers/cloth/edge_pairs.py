"""Finds where two edges may meet within a substep.

Two layers have several pairs of edges for each vertex. While they lie calm and flat, their vertices keep them apart,
and those pairs are left out.
"""

from pliant._trace import Array, Scalar, loop, when
from pliant._trace.maths import cross, every, largest, maximum, norm, unit, where
from pliant.solvers.cloth import tree
from pliant.solvers.cloth.contacts import Finder, Kind
from pliant.solvers.cloth.memory import Piece
from pliant.solvers.cloth.proximity import PRESSED, SEAM, Company, nearest
from pliant.solvers.model.environment import Env

_BULGE = 0.25  # of half the thickness, by which two calm edges must rise towards each other to need a contact
_PARALLEL = 0.01  # the squared sine between two edges whose ends see to their contact
_BLUNT_MARGIN = 0.4  # of the usual one, where neither edge is sharp


def find(env: Env, element: Scalar) -> None:
    """For the edges that an element owns. Follows `proximity.find_for_vertex`."""
    mesh, finder = env.cloth.mesh, Finder(env, env.count("vertices") + element)
    piece = Piece(env, mesh.corner[element, 0])
    margin = tree.MARGIN * piece.record.spacing
    for k in loop(3):
        own = _Ridge(env, element, k)
        with when((mesh.marks[element] >> k & 1 != 0) & own.searches):
            for other in tree.elements_in(env, tree.swept(env, own.ends, piece.radius + margin)):
                for j in loop(3):
                    (a, b), c, d = own.ends, mesh.corner[other, j], mesh.corner[other, (j + 1) % 3]
                    with when((mesh.marks[other] >> j & 1 != 0) & (a != c) & (a != d) & (b != c) & (b != d)):
                        passes, apart = _closest(env, a, b, c, d)
                        with when(passes):
                            met = _Ridge(env, other, j)
                            is_first = (element < other) | ~met.searches  # or the other finds this one
                            with when(is_first & _may_meet(env, own, met, apart, margin)):
                                finder.add(Kind.EDGES, [a, b, c, d])


class _Ridge:
    """Edge k of an element.

    Attributes:
        is_sharp: It is a segment, a hem, or folded by over a right angle.
        rise: From the vertex across it to its triangle's plane [m].
        searches: It might touch something before its ends do.
    """

    def __init__(self, env: Env, element: Scalar, k: Scalar) -> None:
        mesh, x = env.cloth.mesh, env.cloth.before.x
        a, b, tip = (mesh.corner[element, (k + step) % 3] for step in range(3))
        across, company = mesh.opposite[element, k], maximum(env.cloth.work.company[a], env.cloth.work.company[b])
        edge, beyond = x[b] - x[a], x[maximum(across, 0)] - x[a]
        normal = unit(cross(edge, x[tip] - x[a]))
        self.ends, self.radius, self.rise = [a, b], Piece(env, a).radius, normal * -(normal @ beyond)
        self.is_sharp = (across < 0) | (tip == a) | (tip == b) | (normal @ cross(edge, beyond) > 0)
        self.is_busy = company == Company.BUSY
        least = where(company == Company.NONE, 2.0, _BULGE / 2) * self.radius
        self.searches = self.is_sharp | self.is_busy | (abs(normal @ beyond) > least)


def _closest(env: Env, a: Scalar, b: Scalar, c: Scalar, d: Scalar) -> tuple[Scalar, Array]:
    """Whether edge a b passes across edge c d; and the way from c d to it."""
    x = env.cloth.before.x
    apart, first, second = x[a] - x[c], x[b] - x[a], x[c] - x[d]
    s, t = nearest(apart, first, second)
    is_across = (first @ second) ** 2 < (1 - _PARALLEL) * (first @ first) * (second @ second)
    return is_across & every((part > -SEAM) & (part < 1 + SEAM) for part in (s, t)), apart + first * s + second * t


def _may_meet(env: Env, own: _Ridge, met: _Ridge, apart: Array, margin: Scalar) -> Scalar:
    motion, is_sharp = env.cloth.before.motion, own.is_sharp | met.is_sharp
    speed = largest(norm(motion[i][:3] - motion[j][:3]) for i, j in zip(own.ends, met.ends, strict=True))
    touching = own.radius + met.radius
    reach = touching + margin * where(is_sharp, 1.0, _BLUNT_MARGIN) + speed * env.substep()
    bulges = (met.rise - own.rise) @ unit(apart) > _BULGE * own.radius
    is_pressed = norm(apart) < PRESSED * touching
    return (norm(apart) < reach) & (is_sharp | own.is_busy | met.is_busy | bulges | is_pressed)
