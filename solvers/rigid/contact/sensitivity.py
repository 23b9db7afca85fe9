"""How a pair's normal, points and gaps change as its links move or grow: the gradient of what the frozen search found.

Changes are first-order, and built on `tangent`, so they are zero in value and are only ever reversed.
"""

import numpy as np

from pliant._trace import Array, Scalar, loop
from pliant._trace.maths import IDENTITY, array, constant, cross, maximum, norm, tangent, unit, where, zeros
from pliant.solvers.model.environment import Env
from pliant.solvers.model.records import Form
from pliant.solvers.rigid import spatial
from pliant.solvers.rigid.contact.convex import hull
from pliant.solvers.rigid.contact.manifold import UPRIGHT, Kind


class _Side:
    """One shape of a pair. `curvature` [m] takes a change of its outward normal to the move of its furthest point."""

    def __init__(self, env: Env, index: Scalar, origin: Array, normal: Array) -> None:
        self.record = record = hull(env, index)
        pose = env.scratch.pose[record.link]
        self._lever, self._shift = origin - constant(pose[:3]), tangent(pose[:3])
        self._turn = 2 * spatial.multiply(tangent(pose[3:]), spatial.conjugate(constant(pose[3:])))[1:]
        self._growth = tangent(record.scale) / constant(record.scale)
        self.carried_normal = cross(self._turn, normal)
        self.curvature = (IDENTITY - np.outer(normal, normal)) * record.radius
        self._axis, self._center, self._spin = zeros(3), zeros(3), zeros(3)
        if env.features.cylinders:
            frame = constant(env.scratch.hull_frame[index])
            self._axis, self._center = frame[:3, 2], frame[3] - origin
            across = cross(self._axis, normal)
            tilt = norm(across)
            spin = unit(across) * where(record.form == Form.CYLINDER, 1 / maximum(tilt, 1e-3), 0.0)
            self.curvature = self.curvature + np.outer(spin, unit(across)) * record.size[0]
            self._spin = where(tilt > UPRIGHT, spin, 0.0)

    def rolled(self, arm: Array, swing: Array, side: int) -> Array:
        """The move over its own surface of the point at `arm`, as the normal swings. `side` makes that outward."""
        change = swing - self.carried_normal
        return change * (side * self.record.radius) + cross(self._axis, arm - self._center) * (self._spin @ change)

    def carried(self, arm: Array) -> Array:
        """The move of the material point at `arm`."""
        return self._shift + cross(self._turn, self._lever + arm) + (self._lever + arm) * self._growth


def attach(env: Env, slot: Scalar) -> None:
    scratch, plan = env.scratch, env.plan
    # What is stored back has the value that was read.
    normals, arms, gaps = (getattr(scratch, f"contact_{name}").but(settled=True) for name in ("normal", "arm", "gap"))
    first, second, _ = env.constants.array("hull_pairs", 3)[plan.contact_pair[slot]]
    normal, origin = constant(normals[slot]), constant(scratch.hull_frame[second, 3])
    a, b = _Side(env, first, origin, normal), _Side(env, second, origin, normal)
    first_point = constant(arms[slot, 0]), constant(gaps[slot, 0])
    face, rolled = plan.contact_face[slot], _rolled_normal(env, slot, a, b, normal, *first_point)
    swing = where(face == 0, a.carried_normal, where(face == 1, b.carried_normal, rolled))
    normals[slot] = normal + swing

    for index in loop(plan.contact_points[slot]):
        place, kind = (slot, index), plan.contact_kind[slot, index]
        arm, gap = constant(arms[place]), constant(gaps[place])
        u, v = constant(scratch.contact_guides[place])
        on_a = arm - normal * gap
        move_b = b.carried(arm) + b.rolled(arm, swing, -1)
        mismatch = move_b - a.carried(on_a) - a.rolled(on_a, swing, 1) - swing * gap
        # The two points slide over their features until they face each other along the normal again.
        plane = where(kind == Kind.EDGES, cross(u, v), u)
        inverse = 1 / (plane @ normal)
        widening = mismatch @ plane * inverse
        along_edge = v * (cross(mismatch, u) @ normal * inverse)
        slide = where(
            kind == Kind.EDGES, along_edge, where(kind == Kind.SECOND_FACE, normal * widening - mismatch, 0.0)
        )
        arms[place], gaps[place] = arm + move_b + slide, gap + widening


def _rolled_normal(env: Env, slot: Scalar, a: _Side, b: _Side, normal: Array, arm: Array, gap: Scalar) -> Array:
    """The change of a normal that no face fixes. It keeps the nearest points of two curved surfaces in line."""
    scratch, size = env.scratch, b.record.bound
    pull = b.carried(arm) - a.carried(arm - normal * gap)
    total = zeros(3, 3)
    for side, edge in zip((a, b), constant(scratch.contact_edges[slot]), strict=True):
        edge = edge - normal * (edge @ normal)
        curvature = side.curvature + np.outer(edge, edge) * (size / env.features.epsilon**0.5)  # all but straight
        total, pull = total + curvature, pull + curvature @ side.carried_normal
    u = unit(cross(normal, where(abs(normal[0]) < 0.7, array([1.0, 0, 0]), array([0, 1.0, 0]))))
    v = cross(normal, u)
    uu, uv, vv = u @ total @ u, u @ total @ v, v @ total @ v
    sharpest = (uu * vv - uv * uv) / (uu + vv + 1e-6 * size)
    spacing = maximum(gap, 1e-3 * size - sharpest / 2)  # between sharp corners that touch, the normal would jump
    uu, vv = uu + spacing, vv + spacing
    return (u * (pull @ (u * vv - v * uv)) + v * (pull @ (v * uu - u * uv))) * (1 / (uu * vv - uv * uv))
