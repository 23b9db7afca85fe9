"""Kernels that draw spheres, triangles and planes for a batch, without GL.

Each primitive offers its pixels a key, its depth above its number, and the least key wins: so the result does not
depend on the order. Shading then runs once a pixel. A view's axes are right, down and forward.
"""

from collections.abc import Iterator
from types import SimpleNamespace
from typing import Any

import torch

from pliant._trace import Array, Memory, Scalar, Table, Variable, loop, when
from pliant._trace import maths as m
from pliant.solvers.rigid import spatial
from pliant.solvers.runtime.launch import each

FAR = 2.0**100
EMPTY = (127 + 100) << (23 + 32)  # the key of a pixel at depth FAR
_SKY = (0.94, 0.955, 0.975)


class _View:
    """One environment's camera. Its row is three axes, the position, and the focal length in pixels."""

    def __init__(self, views: Memory, env: Scalar, width: Scalar, height: Scalar) -> None:
        row = Table(views, (0, 13))[env]
        self.axes, self.position, self.focal = row[:9].reshape(3, 3), row[9:12], row[12]
        self.env, self.size = env, m.array([width, height])

    def local(self, point: Array) -> Array:
        return self.axes @ (point - self.position)

    def project(self, local: Array) -> Array:
        return local[:2] * (self.focal / m.maximum(local[2], 1e-9)) + self.size * 0.5

    def ray(self, x: Scalar, y: Scalar) -> Array:
        """Through a pixel's centre, with a depth of 1."""
        return m.array([*((m.array([x, y]) + 0.5 - self.size * 0.5) / self.focal), 1.0])

    def whole(self, place: Array) -> Array:
        """Within 0 and the size, even if `place` is NaN."""
        return m.clamp(m.to_int(m.clamp(place, 0.0, 1e6)), 0, self.size)

    def index(self, x: Scalar, y: Scalar) -> Scalar:
        return (self.env * self.size[1] + y) * self.size[0] + x

    def pixels(self, lower: Array, upper: Array) -> Iterator[tuple[Scalar, Array]]:
        """The index and ray of each pixel whose centre is in a rectangle."""
        first, end = self.whole(lower + 0.499), self.whole(upper + 0.501)
        for y in loop(first[1], end[1]):
            for x in loop(first[0], end[0]):
                yield self.index(x, y), self.ray(x, y)


def _offer(keys: Memory, pixel: Scalar, depth: Scalar, number: Scalar) -> None:
    key = (m.to_long(m.bits(depth, "int")) << 32) | m.to_long(number)
    with when((depth > 0) & (key < keys[pixel])):
        keys.but(atomic=True).update("min", pixel, key)


def _depth(key: Scalar) -> Scalar:
    return m.bits(m.to_int(key >> 32), "real")


def _face(a: Any, env: Scalar, index: Scalar) -> tuple[list[Array], list[Array], Array]:
    """Corners and normals in the world, and the colour. Planes follow the triangles."""
    row, pose = Table(a.faces, (0, 7, 3))[index], Table(a.poses, (0, 7))[env * a.n_links + a.face_links[index]]
    turn = spatial.matrix(pose[3:])
    return [turn @ corner + pose[:3] for corner in row[:3]], [turn @ normal for normal in row[3:6]], row[6]


def _weights(corners: list[Array], ray: Array) -> Array:
    """Of the point where a ray meets a triangle's plane. They hold for corners behind the camera too."""
    volumes = m.array([ray @ m.cross(corners[k - 2], corners[k - 1] - corners[k - 2]) for k in range(3)])
    return volumes / (m.sign(volumes.sum()) * m.maximum(abs(volumes.sum()), 1e-30))


def draw(dtype: torch.dtype, **arguments: Any) -> None:
    """Fills `keys` (E, height, width), which start EMPTY. `spheres` is (E, N, 4); a radius of 0 hides one."""
    a = SimpleNamespace(**arguments)
    for item in each(lambda: a.n_envs * a.n_spheres):
        view, sphere = _View(a.views, item // a.n_spheres, a.width, a.height), Table(a.spheres, (0, 4))[item]
        center = view.local(sphere[:3])
        radius = m.maximum(sphere[3], 0.71 * center[2] / view.focal)  # a distant one still covers a pixel
        with when((sphere[3] > 0) & (center[2] > 1.5 * radius)):
            middle, spread = (
                view.project(center),
                view.focal * radius * m.norm(center) / center[2] / (center[2] - radius),
            )
            for pixel, ray in view.pixels(middle - spread, middle + spread):
                nearest = (ray @ center) / (ray @ ray)
                miss = ray * nearest - center
                inside = radius * radius - miss @ miss
                with when(inside > 0):
                    _offer(a.keys, pixel, nearest - m.sqrt(inside / (ray @ ray)), item % a.n_spheres)
    for item in each(lambda: a.n_envs * a.n_triangles):
        view, index = _View(a.views, item // a.n_triangles, a.width, a.height), item % a.n_triangles
        corners = [view.local(corner) for corner in _face(a, view.env, index)[0]]
        depths, places = m.array([c[2] for c in corners]), [view.project(corner) for corner in corners]
        whole = m.smallest(depths) > 1e-9
        with when(m.largest(depths) > 0):
            lower, upper = m.where(whole, m.smallest(places), 0.0), m.where(whole, m.largest(places), 1e6)
            for pixel, ray in view.pixels(lower, upper):
                weights = _weights(corners, ray)
                with when((m.smallest(weights) >= -1e-4) & (weights.sum() > 0.5)):
                    _offer(a.keys, pixel, weights @ depths, a.n_spheres + index)


def shade(dtype: torch.dtype, shadows: bool, **arguments: Any) -> None:
    """From `keys` to `colors` (E, height, width, 3) and `depths`. `light_keys` are drawn from the `lights`' views."""
    a = SimpleNamespace(**arguments)
    for pixel in each(lambda: a.n_envs * a.height * a.width):
        view, key = _View(a.views, pixel // (a.height * a.width), a.width, a.height), a.keys[pixel]
        ray = view.ray(pixel % a.width, pixel // a.width % a.height) @ view.axes
        depth, normal, color, haze = (Variable(x, differentiable=False) for x in (_depth(key), -ray, m.zeros(3), 1.0))
        with when(_depth(key) < FAR):
            _solid(a, view, ray, key, normal, color)
            haze.set(0.0)
        for index in loop(a.n_triangles, a.n_triangles + a.n_planes):
            _plane(a, view, ray, index, depth, normal, color, haze)
        facing = m.unit(normal.get()) * -m.sign(normal.get() @ ray)
        light = _View(a.lights, view.env, a.light_size, a.light_size)
        sun = m.maximum(-(facing @ light.axes[2]), 0.0)
        if shadows:
            sun = sun * _lit(a, light, view.position + ray * m.minimum(depth.get(), 1e4 * a.scale), facing)
        glint = m.maximum(-(facing @ m.unit(light.axes[2] + m.unit(ray))), 0.0) ** 4
        ambient = 0.47 + 0.1 * facing[2] - 0.2 * (facing @ m.unit(ray))
        shaded = color.get() * (ambient + 0.44 * sun) + 0.16 * sun * (glint**4) ** 2
        Table(a.colors, (0, 3))[pixel] = m.clamp(shaded + (m.array(_SKY) - shaded) * haze.get(), 0.0, 1.0)
        a.depths[pixel] = depth.get()


def _solid(a: Any, view: _View, ray: Array, key: Scalar, normal: Variable, color: Variable) -> None:
    number = m.to_int(key - ((key >> 32) << 32))
    with when(number < a.n_spheres):
        item = view.env * a.n_spheres + number
        normal.set(view.position + ray * _depth(key) - Table(a.spheres, (0, 4))[item][:3])
        color.set(Table(a.sphere_colors, (0, 3))[item])
    with when(number >= a.n_spheres):
        corners, normals, own = _face(a, view.env, number - a.n_spheres)
        normal.set(_weights([corner - view.position for corner in corners], ray) @ m.array(normals))
        color.set(own)


def _plane(
    a: Any, view: _View, ray: Array, index: Scalar, depth: Variable, normal: Variable, color: Variable, haze: Variable
) -> None:
    """Chequered, fading into the distance, and seen only from outside."""
    corners, normals, own = _face(a, view.env, index)
    height, descent = (view.position - corners[0]) @ normals[0], -(ray @ normals[0])
    with when((height > 0) & (descent > 1e-6) & (height < depth.get() * descent)):
        offset = view.position + ray * (height / descent) - corners[0]
        tiles = sum(m.floor(offset @ m.unit(corners[k + 1] - corners[k]) / a.tile) for k in range(2))
        distance = height / descent / (6 * a.scale)
        depth.set(height / descent)
        normal.set(normals[0])
        color.set(own * (1 - 0.05 * (tiles - 2 * m.floor(tiles / 2))))
        haze.set(1 - m.exp(-distance * distance))


def _lit(a: Any, light: _View, point: Array, normal: Array) -> Scalar:
    """The share of nine texels round a point from which the light reaches it."""
    texel = light.local(point)[2] / light.focal
    local, total = light.local(point + normal * (2.5 * texel)), Variable(0.0)
    for k in loop(9):
        place = light.project(local) + m.array([k % 3 - 1, k // 3 - 1])
        x, y = m.minimum(light.whole(place), a.light_size - 1)
        outside = (m.smallest(place) < 0) | (m.largest(place) >= a.light_size)
        total.add(m.where(outside | (_depth(a.light_keys[light.index(x, y)]) > local[2] - texel), 1 / 9, 0.0))
    return total.get()
