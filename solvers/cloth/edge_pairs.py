"""Finds where two edges may meet within a substep.

Two layers have several pairs of edges for each vertex. While they lie calm and flat, their vertices keep them apart,
and those pairs are left out.
"""

from collections.abc import Iterator

import numpy as np

from pliant._trace import Array, Scalar, loop, when
from pliant._trace.maths import cross, every, largest, maximum, norm, unit, where
from pliant.solvers.cloth import pairs, tree
from pliant.solvers.cloth.contacts import Finder, Kind
from pliant.solvers.cloth.memory import Piece
from pliant.solvers.cloth.proximity import PRESSED, SEAM, Company, nearest
from pliant.solvers.model.environment import Env
from pliant.solvers.model.phases import Phase, Stage

_BULGE = 0.25  # of half the thickness, by which two calm edges must rise towards each other to need a contact
_PARALLEL = 0.01  # the squared sine between two edges whose ends see to their contact
_BLUNT_MARGIN = 0.4  # of the usual one, where neither edge is sharp


def search() -> Stage:
    """Follows `proximity.search`. Edge k of an element has the number 4 × element + k."""
    return [Phase(_enlist, "sides"), pairs.search(lambda env: env.plan.cloth_searching[()], _candidates, _meet)]


def _enlist(env: Env, side: Scalar) -> None:
    element, k = env.cloth.mesh.element_by_place[side // 3], side % 3
    with when(env.cloth.mesh.marks[element] >> k & 1 != 0), when(_Ridge(env, element, k).searches):
        env.cloth.work.searching[env.plan.cloth_searching.update("add", (), 1)] = 4 * element + k


def _candidates(env: Env, query: Scalar) -> Iterator[Scalar]:
    edge = env.cloth.work.searching[query]
    own = _Ridge(env, edge // 4, edge % 4)
    return tree.elements_in(env, tree.swept(env, own.ends, own.radius + own.margin))


def _meet(env: Env, query: Scalar, other: Scalar) -> None:
    mesh, edge = env.cloth.mesh, env.cloth.work.searching[query]
    element, k, finder = edge // 4, edge % 4, Finder(env, edge, other)
    a, b = (mesh.corner[element, (k + step) % 3] for step in range(2))
    ends, crossed = mesh.corner[other], 0
    for j, (c, d) in enumerate(zip(ends, np.roll(ends, -1), strict=True)):
        is_apart = (a != c) & (a != d) & (b != c) & (b != d)
        crossed = crossed + where(is_apart & _closest(env, a, b, c, d)[0], 1 << j, 0)
    crossed = crossed & mesh.marks[other]
    with when(crossed != 0):
        own = _Ridge(env, element, k)
        for j in loop(3):
            with when(crossed >> j & 1 != 0):
                met = _Ridge(env, other, j)
                is_first = (element < other) | ~met.searches  # or the other finds this one
                with when(is_first & _may_meet(env, own, met, _closest(env, a, b, *met.ends)[1])):
                    finder.add(Kind.EDGES, [a, b, *met.ends])


class _Ridge:
    """Edge k of an element.

    Attributes:
        is_sharp: It is a segment, a hem, or folded by over a right angle.
        rise: From the vertex across it to its triangle's plane [m].
        searches: It might touch something before its ends do.
    """

    def __init__(self, env: Env, element: Scalar, k: Scalar) -> None:
        mesh, x = env.cloth.mesh, env.cloth.x
        a, b, tip = (mesh.corner[element, (k + step) % 3] for step in range(3))
        across, company = mesh.opposite[element, k], maximum(env.cloth.work.company[a], env.cloth.work.company[b])
        edge, beyond = x[b] - x[a], x[maximum(across, 0)] - x[a]
        normal = unit(cross(edge, x[tip] - x[a]))
        self.ends, self.radius, self.rise = [a, b], Piece(env, a).radius, normal * -(normal @ beyond)
        self.is_sharp = (across < 0) | (tip == a) | (tip == b) | (normal @ cross(edge, beyond) > 0)
        self.margin = tree.MARGIN * Piece(env, a).record.spacing
        self.is_busy = company == Company.BUSY
        least = where(company == Company.NONE, 2.0, _BULGE / 2) * self.radius
        self.searches = self.is_sharp | self.is_busy | (abs(normal @ beyond) > least)


def _closest(env: Env, a: Scalar, b: Scalar, c: Scalar, d: Scalar) -> tuple[Scalar, Array]:
    """Whether edge a b passes across edge c d; and the way from c d to it."""
    x = env.cloth.x
    apart, first, second = x[a] - x[c], x[b] - x[a], x[c] - x[d]
    s, t = nearest(apart, first, second)
    is_across = (first @ second) ** 2 < (1 - _PARALLEL) * (first @ first) * (second @ second)
    return is_across & every((part > -SEAM) & (part < 1 + SEAM) for part in (s, t)), apart + first * s + second * t


def _may_meet(env: Env, own: _Ridge, met: _Ridge, apart: Array) -> Scalar:
    motion, is_sharp = env.cloth.before.motion, own.is_sharp | met.is_sharp
    speed = largest(norm(motion[i][:3] - motion[j][:3]) for i, j in zip(own.ends, met.ends, strict=True))
    touching = own.radius + met.radius
    reach = touching + own.margin * where(is_sharp, 1.0, _BLUNT_MARGIN) + speed * env.substep()
    bulges = (met.rise - own.rise) @ unit(apart) > _BULGE * own.radius
    is_pressed = norm(apart) < PRESSED * touching
    return (norm(apart) < reach) & (is_sharp | own.is_busy | met.is_busy | bulges | is_pressed)
