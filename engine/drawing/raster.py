"""Kernels that find what each pixel of a batch sees, among spheres and triangles, without GL.

Each primitive offers its pixels a key, its depth above its number, and the least key wins: so the result does not
depend on the order. Spheres are numbered first, then rigid triangles, which all environments share, then soft ones.
A view's axes are right, down and forward.
"""

from collections.abc import Iterator
from types import SimpleNamespace
from typing import Any

import torch

from pliant._trace import Array, Memory, Scalar, Table, loop, when
from pliant._trace import maths as m
from pliant.engine.surfaces.grains import GRAINS, PATTERNS
from pliant.solvers.rigid import spatial
from pliant.solvers.runtime.launch import each

FAR = 2.0**100
EMPTY = (127 + 100) << (23 + 32)  # the key of a pixel at depth FAR
SWELL = 1.4  # particles are drawn this much larger than they are, to close the gaps between them
_GRAINY_RADIUS = 1.2  # pixels; a particle of sand that looks smaller is one sphere


class View:
    """One environment's camera. Its row is three axes, the position, and two focal lengths and a centre in pixels."""

    def __init__(self, views: Memory, env: Scalar, width: Scalar, height: Scalar) -> None:
        row = Table(views, (0, 16))[env]
        self.axes, self.position, self.focal, self.center = row[:9].reshape(3, 3), row[9:12], row[12:14], row[14:]
        self.env, self.size = env, m.array([width, height])

    def local(self, point: Array) -> Array:
        return self.axes @ (point - self.position)

    def project(self, local: Array) -> Array:
        return local[:2] * self.focal * (1 / m.maximum(local[2], 1e-9)) + self.center

    def ray(self, x: Scalar, y: Scalar) -> Array:
        """Through a pixel's centre, with a depth of 1."""
        return m.array([*((m.array([x, y]) + 0.5 - self.center) * (1 / self.focal)), 1.0])

    def whole(self, place: Array) -> Array:
        """Within 0 and the size, even if `place` is NaN."""
        return m.clamp(m.to_int(m.clamp(place, 0.0, 1e6)), 0, self.size)

    def index(self, x: Scalar, y: Scalar) -> Scalar:
        return (self.env * self.size[1] + y) * self.size[0] + x

    def pixels(self, lower: Array, upper: Array, row: Scalar = 0, rows: Scalar = 1) -> Iterator[tuple[Scalar, Array]]:
        """The index and ray of each pixel whose centre is in a rectangle: of one `row` in every so many `rows`."""
        first, end = self.whole(lower + 0.499), self.whole(upper + 0.501)
        with when(first[0] < end[0]):
            for y in loop(first[1] + row, end[1], rows):
                for x in loop(first[0], end[0]):
                    yield self.index(x, y), self.ray(x, y)


def depth_of(key: Scalar) -> Scalar:
    return m.bits(m.to_int(key >> 32), "real")


def number_of(key: Scalar) -> Scalar:
    return m.to_int(key - ((key >> 32) << 32))


def rigid_triangle(a: Any, env: Scalar, index: Scalar) -> tuple[Array, Array, Array]:
    """Its corners, their normals and their colours, each of shape (3, 3), in the world. Planes follow the triangles."""
    *corners, link, _ = Table(a.rigid_faces, (0, 5))[index]
    pose, rows = Table(a.poses, (0, 8))[env * a.n_links + link], Table(a.rigid_vertices, (0, 3, 3))
    turn, (points, normals, colors) = spatial.matrix(pose[3:7]), m.array([rows[k] for k in corners]).swapaxes(0, 1)
    return points @ (turn * pose[7]).T + pose[:3], normals @ turn.T, colors


def soft_triangle(a: Any, index: Scalar) -> tuple[Array, ...]:
    """Likewise."""
    corners = Table(a.soft_faces, (0, 3))[index]
    return tuple(
        m.array([Table(x, (0, 3))[k] for k in corners]) for x in (a.soft_points, a.soft_normals, a.soft_colors)
    )


def barycentric(corners: Array, ray: Array) -> Array:
    """Of the point where a ray from the origin meets a triangle's plane. It holds for corners behind the camera too."""
    volumes = m.array([ray @ m.cross(corners[k - 2], corners[k - 1] - corners[k - 2]) for k in range(3)])
    return volumes * (m.sign(volumes.sum()) / m.maximum(abs(volumes.sum()), 1e-30))


def spheres_of(a: Any, view: View, number: Scalar) -> Iterator[tuple[Array, Scalar, Scalar]]:
    """The centre in the view, the radius and the brightness of a particle, or of each of its grains."""
    sphere = Table(a.spheres, (0, 4))[view.env * a.n_spheres + number]
    center, size = view.local(sphere[:3]), sphere[3]
    is_grainy = (Table(a.sphere_tags, (0, 2))[number][1] > 0) & (size * view.focal[0] > _GRAINY_RADIUS * center[2])
    for k in loop(m.where(size > 0, m.where(is_grainy, GRAINS, 1), 0)):
        grain = Table(a.grains, (0, GRAINS, 5))[number % PATTERNS, k]
        offset, radius = view.axes @ grain[:3] * m.where(is_grainy, size, 0.0), m.where(is_grainy, grain[3], SWELL)
        radius = m.maximum(size * radius, 0.71 * center[2] / view.focal[0])  # a distant one still covers a pixel
        yield center + offset, radius, m.where(is_grainy, grain[4], 1.0)


def draw_spheres(dtype: torch.dtype, **arguments: Any) -> None:
    """Into `keys` (E, height, width), which start EMPTY. `spheres` is (E, N, 4); a radius of 0 hides one."""
    a = SimpleNamespace(**arguments)
    for item in each(lambda: a.n_envs * a.n_spheres):
        view = View(a.views, item // a.n_spheres, a.width, a.height)
        for center, radius, _ in spheres_of(a, view, item % a.n_spheres):
            with when(center[2] > 1.5 * radius):
                spread = view.focal * (radius * m.norm(center) / center[2] / (center[2] - radius))
                for pixel, ray in view.pixels(view.project(center) - spread, view.project(center) + spread):
                    nearest = (ray @ center) / (ray @ ray)
                    miss = ray * nearest - center
                    inside = radius * radius - miss @ miss
                    with when(inside > 0):
                        _offer(a.keys, pixel, nearest - m.sqrt(inside / (ray @ ray)), item % a.n_spheres)


def draw_rigid(dtype: torch.dtype, **arguments: Any) -> None:
    """So many threads as `strips` share each triangle, as one may fill a large picture."""
    a = SimpleNamespace(**arguments)
    for item in each(lambda: a.n_envs * a.n_rigid * a.strips):
        view, index = View(a.views, item // a.strips // a.n_rigid, a.width, a.height), item // a.strips % a.n_rigid
        _draw_triangle(a, view, rigid_triangle(a, view.env, index)[0], a.n_spheres + index, item % a.strips, a.strips)


def draw_soft(dtype: torch.dtype, **arguments: Any) -> None:
    """The `count` of them from `first` on."""
    a = SimpleNamespace(**arguments)
    for item in each(lambda: a.count):
        index = a.first + item
        view = View(a.views, a.soft_envs[a.soft_faces[3 * index]], a.width, a.height)
        _draw_triangle(a, view, soft_triangle(a, index)[0], a.n_spheres + a.n_rigid + index)


def _draw_triangle(a: Any, view: View, in_world: Array, number: Scalar, row: Scalar = 0, rows: Scalar = 1) -> None:
    corners = m.array([view.local(corner) for corner in in_world])
    depths, places = corners[:, 2], [view.project(corner) for corner in corners]
    scaled = [corner[:2] * view.focal + view.center * corner[2] for corner in corners]  # a place times its depth
    beyond = [own - view.size * depth for own, depth in zip(scaled, depths, strict=True)]
    in_front = m.smallest(depths) > 1e-9
    with when((m.largest(depths) > 0) & (m.smallest(m.largest(scaled)) > 0) & (m.largest(m.smallest(beyond)) < 0)):
        lower, upper = m.where(in_front, m.smallest(places), 0.0), m.where(in_front, m.largest(places), 1e6)
        for pixel, ray in view.pixels(lower, upper, row, rows):
            weights = barycentric(corners, ray)
            with when((m.smallest(weights) >= -1e-4) & (weights.sum() > 0.5)):
                _offer(a.keys, pixel, weights @ depths, number)


def _offer(keys: Memory, pixel: Scalar, depth: Scalar, number: Scalar) -> None:
    key = (m.to_long(m.bits(depth, "int")) << 32) | m.to_long(number)
    with when((depth > 0) & (key < keys[pixel])):
        keys.but(atomic=True).update("min", pixel, key)
