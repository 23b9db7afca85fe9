"""Casts rays at rigid shapes, particles, cables and cloth. Each kernel shortens `distances` (E, R) to what it hits.

`rays` (E, R, 6) holds an origin [m] and a unit direction, in the world. No gradient passes here.
"""

from collections.abc import Callable
from functools import partial

import torch

from pliant._trace import Array, Memory, Scalar, Table, Variable, loop, repeat, stop_if, when
from pliant._trace.maths import array, cross, largest, maximum, minimum, norm, sign, smallest, sqrt, unit, where, zeros
from pliant.solvers.model.environment import switch
from pliant.solvers.model.records import CHUNK, Form
from pliant.solvers.rigid import spatial
from pliant.solvers.runtime.launch import each

DISC = 2.1  # a particle's radii within which a ray meets it, so that stretched material has no gap
_FLAT = 1.5  # of those, the ones that are flat; at √2 they cover a lattice
_FAR = 1e9  # m
_NEVER = array([_FAR, -_FAR])
_SEAM = 1e-5  # of a triangle, by which it overlaps its neighbours


def at_shapes(
    dtype: torch.dtype,
    *,
    n_envs: Scalar,
    n_rays: Scalar,
    rays: Memory,
    distances: Memory,
    n_links: Scalar,
    poses: Memory,
    n_shapes: Scalar,
    shape_reals: Memory,
    shape_integers: Memory,
    boxes: Memory,
    triangles: Memory,
) -> None:
    """A ray that starts inside a shape meets it on its way out.

    Args:
        poses: (E, links, 8): a position, a quaternion and the scale of the link's shapes.
        shape_reals: (shapes, 10): its pose in its link's frame, and half its extents.
        shape_integers: (shapes, 4): its link and form; and a mesh's first triangle, and how many it has.
        boxes, triangles: As `geometry.facets` has them, one mesh after another.
    """
    for item in each(n_envs * n_rays):
        ray, nearest = Table(rays, (0, 6))[item], Variable(distances[item])
        for index in loop(n_shapes):
            reals, (link, form, first, leaves) = (
                Table(shape_reals, (0, 10))[index],
                Table(shape_integers, (0, 4))[index],
            )
            frame = Table(poses, (0, 8))[item // n_rays * n_links + link]
            scale, size = frame[7], reals[7:]
            pose = spatial.compose(frame[:7], spatial.join(reals[:3] * scale, reals[3:7]))
            back = spatial.conjugate(pose[3:])
            origin, way = spatial.rotate(back, ray[:3] - pose[:3]) * (1 / scale), spatial.rotate(back, ray[3:])
            bounds, reach = _through_box(origin, way, size * 1.001), nearest.get() / scale
            with when((form == Form.PLANE) | _is_met(bounds, reach)):
                mesh = Table(boxes.at(12 * first), (0, 2, 3)), Table(triangles.at(9 * first), (0, 3, 3)), leaves
                spans = {form: partial(through, origin, way, size) for form, through in _THROUGH.items()}
                spans[Form.MESH] = partial(_through_mesh, origin, way, *mesh, reach)
                entry, leaving = switch(form, spans, spans, _NEVER)
                with when((entry <= leaving) & (leaving >= 0)):
                    nearest.set(minimum(nearest.get(), where(entry >= 0, entry, leaving) * scale))
        distances[item] = nearest.get()


def at_elements(
    dtype: torch.dtype,
    corners: int,
    *,
    n_envs: Scalar,
    n_rays: Scalar,
    rays: Memory,
    distances: Memory,
    n_chunks: Scalar,
    elements: Memory,
    boxes: Memory,
) -> None:
    """Particles, a cable's segments or a cloth's triangles, which have 1, 2 and 3 `corners`.

    Args:
        elements: (E, chunks, CHUNK, corners, 4): a point, and the element's radius. That is 0 for an idle particle.
        boxes: (E, chunks, 2, 3): the centre and half the extents of each chunk.
    """
    for item in each(n_envs * n_rays):
        ray, nearest, first = Table(rays, (0, 6))[item], Variable(distances[item]), item // n_rays * n_chunks
        for chunk in loop(first, first + n_chunks):
            center, size = Table(boxes, (0, 2, 3))[chunk]
            with when(_is_met(_through_box(ray[:3] - center, ray[3:], size), nearest.get())):
                for index in loop(chunk * CHUNK, chunk * CHUNK + CHUNK):
                    element = Table(elements, (0, corners, 4))[index]
                    meet = (_meet_particle, _meet_segment, _meet_triangle)[corners - 1]
                    meet(nearest, ray[3:], element[:, :3] - ray[:3], element[0, 3])
        distances[item] = nearest.get()


# Each of these shortens a ray that starts from the origin.


def _meet_particle(nearest: Variable, way: Array, points: Array, radius: Scalar) -> None:
    """It is a disc that faces the ray, one radius before its centre. Its rim curves away."""
    along = points[0] @ way
    aside = points[0] - way * along
    with when((along > 0) & (aside @ aside < (DISC * radius) ** 2)):
        rim = 2 * maximum(norm(aside) - _FLAT * radius, 0.0)
        nearest.set(minimum(nearest.get(), maximum(along - radius + rim, 0.0)))


def _meet_segment(nearest: Variable, way: Array, points: Array, radius: Scalar) -> None:
    middle, half = (points[0] + points[1]) / 2, (points[1] - points[0]) / 2
    aside, reach = middle - way * (middle @ way), norm(half) + radius
    with when(aside @ aside < reach * reach):
        axes = spatial.frame_along(unit(half))
        entry, leaving = _through_capsule(-middle @ axes, way @ axes, array([radius, radius, reach]))
        nearest.set(minimum(nearest.get(), where((entry <= leaving) & (leaving >= 0), maximum(entry, 0.0), _FAR)))


def _meet_triangle(nearest: Variable, way: Array, points: Array, radius: Scalar) -> None:
    nearest.set(minimum(nearest.get(), maximum(_to_triangle(zeros(3), way, points) - radius, 0.0)))


def _is_met(span: Array, reach: Scalar) -> Scalar:
    return maximum(span[0], 0.0) <= minimum(span[1], reach)


# Each of these gives the distances at which a line enters and leaves a shape. If it misses, the first is the greater.


def _through_box(origin: Array, way: Array, size: Array) -> Array:
    rate = 1 / maximum(abs(way), 1e-12)
    middle = -origin * sign(way)
    return array([largest((middle - size) * rate), smallest((middle + size) * rate)])


def _through_ball(origin: Array, way: Array, size: Array) -> Array:
    """In two dimensions or three."""
    square = maximum(way @ way, 1e-12)
    middle = -(origin @ way) / square
    closest = origin + way * middle
    room = size[0] * size[0] - closest @ closest
    half = sqrt(maximum(room, 0.0) / square)
    return where(room > 0, array([middle - half, middle + half]), _NEVER)


def _through_cylinder(origin: Array, way: Array, size: Array) -> Array:
    tube, slab = _through_ball(origin[:2], way[:2], size), _through_box(origin[2:], way[2:], size[2:])
    entry, leaving = maximum(tube[0], slab[0]), minimum(tube[1], slab[1])
    return where(entry <= leaving, array([entry, leaving]), _NEVER)


def _through_capsule(origin: Array, way: Array, size: Array) -> Array:
    end = array([0.0, 0.0, size[2] - size[0]])
    caps = [_through_ball(origin + end * side, way, size) for side in (-1, 1)]
    entries, exits = array([*caps, _through_cylinder(origin, way, array([*size[:2], end[2]]))]).T
    return array([smallest(entries), largest(exits)])


def _through_plane(origin: Array, way: Array, size: Array) -> Array:
    """It is seen only from above."""
    return where(way[2] < -1e-9, array([origin[2] / maximum(-way[2], 1e-9)] * 2), _NEVER)


def _through_mesh(origin: Array, way: Array, boxes: Table, triangles: Table, leaves: Scalar, reach: Scalar) -> Array:
    """Only the first crossing ahead, twice."""
    node, nearest = Variable(1), Variable(_FAR)
    for _ in repeat(2 * leaves):
        at = node.get()
        center, size = boxes[at]
        span = _through_box(origin - center, way, size + _SEAM * largest(abs(size) + abs(center)))
        is_met = _is_met(span, minimum(nearest.get(), reach))
        with when(is_met & (at >= leaves)):
            nearest.set(minimum(nearest.get(), _to_triangle(origin, way, triangles[at - leaves])))
        onward = at + 1  # and up, while that is a first child
        node.set(where(is_met & (at < leaves), 2 * at, onward // (onward & -onward)))
        stop_if(node.get() == 1)
    return where(nearest.get() < _FAR, array([nearest.get()] * 2), _NEVER)


def _to_triangle(origin: Array, way: Array, corners: Array) -> Scalar:
    """From either side (Möller and Trumbore 1997)."""
    first, second, offset = corners[1] - corners[0], corners[2] - corners[0], origin - corners[0]
    p, q = cross(way, second), cross(offset, first)
    area = first @ p
    u, v, distance = array([offset @ p, way @ q, second @ q]) * (sign(area) / maximum(abs(area), 1e-18))
    is_met = (abs(area) > 1e-18) & (u >= -_SEAM) & (v >= -_SEAM) & (u + v <= 1 + _SEAM) & (distance >= 0)
    return where(is_met, distance, _FAR)


_THROUGH: dict[Form, Callable[[Array, Array, Array], Array]] = {
    Form.PLANE: _through_plane,
    Form.BOX: _through_box,
    Form.SPHERE: _through_ball,
    Form.CYLINDER: _through_cylinder,
    Form.CAPSULE: _through_capsule,
}
