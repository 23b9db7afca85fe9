"""Quaternions, poses (position then quaternion) and six-vectors (linear then angular), for traced code."""

import numpy as np

from pliant._trace import Array, Scalar
from pliant._trace.maths import IDENTITY, array, atan2, cos, cross, cross_matrix, norm, sign, sin, unit, where, zeros

NO_POSE = array([0.0, 0.0, 0.0, 1.0, 0.0, 0.0, 0.0])
_UPPER = np.triu_indices(6)


def join(*parts: Array) -> Array:
    return array([x for part in parts for x in part])


def multiply(a: Array, b: Array) -> Array:
    return join([a[0] * b[0] - a[1:] @ b[1:]], a[0] * b[1:] + b[0] * a[1:] + cross(a[1:], b[1:]))


def conjugate(q: Array) -> Array:
    return join([q[0]], -q[1:])


def rotate(q: Array, v: Array) -> Array:
    t = 2 * cross(q[1:], v)
    return v + q[0] * t + cross(q[1:], t)


def matrix(q: Array) -> Array:
    k = cross_matrix(q[1:])
    return IDENTITY + 2 * (q[0] * k + k @ k)


def frame_along(direction: Array) -> Array:
    """A rotation whose third column is `direction`."""
    side = unit(cross(direction, where(abs(direction[0]) < 0.8, IDENTITY[0], IDENTITY[1])))
    return array([side, cross(direction, side), direction]).T


def from_rotation_vector(v: Array) -> Array:
    angle = norm(v)
    small = angle < 1e-3  # where the series is exact to rounding, and has a well-behaved gradient
    square = v @ v
    scale = where(small, 0.5 - square / 48, sin(angle / 2) / where(small, 1.0, angle))
    return join([where(small, 1 - square / 8 + square * square / 384, cos(angle / 2))], v * scale)


def to_rotation_vector(q: Array) -> Array:
    length = norm(q[1:])
    return q[1:] * (2 * sign(q[0]) * atan2(length, abs(q[0])) / length)


def compose(a: Array, b: Array) -> Array:
    """Pose b, given in frame a, in a's own reference frame."""
    return join(a[:3] + rotate(a[3:], b[:3]), multiply(a[3:], b[3:]))


def cross_motion(a: Array, b: Array) -> Array:
    return join(cross(a[3:], b[:3]) + cross(a[:3], b[3:]), cross(a[3:], b[3:]))


def cross_force(motion: Array, force: Array) -> Array:
    return join(cross(motion[3:], force[:3]), cross(motion[3:], force[3:]) + cross(motion[:3], force[:3]))


def point_velocity(twist: Array, arm: Array) -> Array:
    return twist[:3] + cross(twist[3:], arm)


def greatest_speed(twist: Array, arm: Array, radius: Scalar) -> Scalar:
    """A bound for every point of a ball whose centre is at `arm`."""
    return norm(point_velocity(twist, arm)) + norm(twist[3:]) * radius


def wrench(force: Array, arm: Array) -> Array:
    return join(force, cross(arm, force))


def moved(load: Array, arm: Array) -> Array:
    """A wrench about the point at `arm`, about the origin."""
    return join(load[:3], load[3:] + cross(arm, load[:3]))


def point_inertia(mass: Array, arm: Array) -> Array:
    """The 6 × 6 inertia of a point at `arm` whose mass, shape (3, 3), may depend on direction."""
    to_point = np.hstack([IDENTITY, -cross_matrix(arm)])
    return to_point.T @ mass @ to_point


def pack(symmetric: Array) -> Array:
    """The 21 distinct entries of a symmetric 6 × 6 matrix."""
    return symmetric[_UPPER]


def unpack(entries: Array) -> Array:
    full = zeros(6, 6)
    full[_UPPER] = full.T[_UPPER] = entries
    return full
