"""Signed distances to shapes, in the shape's own frame. Each function returns the distance, then the outward normal."""

from typing import Any

import numpy as np

from pliant._trace import Array, Scalar
from pliant._trace.maths import array, clamp, floor, largest, maximum, norm, sign, to_int, to_real, unit, where
from pliant.solvers.model.environment import Env, switch
from pliant.solvers.model.records import Form

_UP = array([0.0, 0.0, 1.0])


def signed_distance(env: Env, index: Scalar, point: Array) -> tuple[Scalar, Array]:
    """Distance [m], negative inside, and unit normal."""
    shape = env.shape(index)
    cases = {
        Form.PLANE: lambda: array([point[2], *_UP]),
        Form.BOX: lambda: _box(point, shape.size),
        Form.SPHERE: lambda: _ball(point, shape.size[0]),
        Form.CYLINDER: lambda: _cylinder(point, shape.size),
        Form.CAPSULE: lambda: _capsule(point, shape.size),
        Form.MESH: lambda: _voxels(env, shape, point),
    }
    result = switch(shape.form, cases, env.features.forms, array([0.0, *_UP]))
    return result[0], result[1:]


def _box(point: Array, half: Array) -> Array:
    """In any number of dimensions."""
    beyond = np.abs(point) - half
    deepest, outside = largest(beyond), maximum(beyond, 0.0)
    face, taken = [], False
    for x in beyond:
        face.append(where((x >= deepest) & (taken == 0), 1.0, 0.0))
        taken = taken | (x >= deepest)
    is_outside = deepest > 1e-9
    return array(
        [where(is_outside, norm(outside), deepest), *(where(is_outside, unit(outside), array(face)) * sign(point))]
    )


def _ball(point: Array, radius: Scalar) -> Array:
    return array([norm(point) - radius, *unit(point + _UP * 1e-10)])


def _cylinder(point: Array, half: Array) -> Array:
    distance, outward, along = _box(array([norm(point[:2]), point[2]]), half[1:])
    return array([distance, *(unit(point[:2] + array([1e-10, 0.0])) * outward), along])


def _capsule(point: Array, half: Array) -> Array:
    straight = half[2] - half[0]
    return _ball(point - _UP * clamp(point[2], -straight, straight), half[0])


def _voxels(env: Env, shape: Any, point: Array) -> Array:
    """Trilinear interpolation. Beyond the lattice, the way to its edge is added."""
    counts, size = shape.voxel_counts, shape.voxel_size
    place = point * (1 / size) + to_real(counts - 1) / 2
    within = clamp(place, 0.0, to_real(counts - 1))
    cell = clamp(to_int(floor(within)), 0, counts - 2)
    voxels, first = (
        env.constants.array("voxels"),
        shape.voxel_start + (cell[0] * counts[1] + cell[1]) * counts[2] + cell[2],
    )
    values = array([voxels[first + (i * counts[1] + j) * counts[2] + k] for i, j, k in np.ndindex(2, 2, 2)])
    values, slopes = values.reshape(2, 2, 2), list[Array]()
    for t in within - to_real(cell):
        slopes = [low + t * (high - low) for low, high in slopes] + [values[1] - values[0]]
        values = values[0] + t * (values[1] - values[0])
    return array([values * shape.scale + size * norm(place - within), *unit(array(slopes) * (1 / size) + _UP * 1e-9)])
