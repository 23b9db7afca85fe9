"""The kernel that turns each pixel's key into its colour, depth and label."""

import math
from collections.abc import Iterator
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch

from pliant._trace import Array, Scalar, Table, Variable, loop, when
from pliant._trace import maths as m
from pliant.engine.drawing import raster
from pliant.engine.drawing.raster import FAR, View, depth_of
from pliant.solvers.runtime.launch import each

_SKY = (0.94, 0.955, 0.975)
_GOLDEN_ANGLE = math.pi * (3 - math.sqrt(5))
_TAPS = 24


class _Hit:
    """What a pixel's `ray`, which is in the world's axes, meets first."""

    def __init__(self, view: View, ray: Array, key: Scalar) -> None:
        self.view, self.ray, self.label = view, ray, Variable(-1)
        self.depth, self.normal, self.color, self.haze, self.gloss = (
            Variable(x, differentiable=False) for x in (depth_of(key), -ray, m.zeros(3), 1.0, 1.0)
        )

    def on_triangle(self, corners: Array, normals: Array, colors: Array) -> None:
        """Both sides are lit alike."""
        weights = raster.barycentric(corners - self.view.position, self.ray)
        normal, flat = weights @ normals, m.cross(corners[1] - corners[0], corners[2] - corners[0])
        self.normal.set(normal * -(m.sign(flat @ self.ray) * m.sign(flat @ normal)))
        self.color.set(weights @ colors)


def shade(dtype: torch.dtype, **arguments: Any) -> None:
    """From `keys` to `colors` (E, height, width, 3), `depths` and `labels`.

    `light_keys` are drawn from the `lights`' views. In a second pass, with `clear` set, the keys have gained liquids,
    which are laid over what the first pass left.
    """
    a = SimpleNamespace(**arguments)
    for pixel in each(lambda: a.n_envs * a.height * a.width):
        with when((a.clear == 0) | (depth_of(a.keys[pixel]) < a.depths[pixel])):
            view, x, y = (
                View(a.views, pixel // (a.height * a.width), a.width, a.height),
                pixel % a.width,
                pixel // a.width % a.height,
            )
            hit = _Hit(view, view.ray(x, y) @ view.axes, a.keys[pixel])
            with when(hit.depth.get() < FAR):
                _solid(a, hit, raster.number_of(a.keys[pixel]))
            for index in loop(a.n_rigid, a.n_rigid + a.n_planes):
                _plane(a, hit, index)
            Table(a.colors, (0, 3))[pixel] = m.clamp(_color(a, hit, pixel, x, y), 0.0, 1.0)
            a.depths[pixel], a.labels[pixel] = hit.depth.get(), hit.label.get()


def _color(a: Any, hit: _Hit, pixel: Scalar, x: Scalar, y: Scalar) -> Array:
    normal, towards = m.unit(hit.normal.get()), m.unit(hit.ray)
    light, depth = View(a.lights, hit.view.env, a.light_size, a.light_size), m.minimum(hit.depth.get(), 1e4 * a.scale)
    sun, openness = Variable(m.maximum(-(normal @ light.axes[2]), 0.0)), Variable(1.0)
    with when((a.shadows > 0) & (hit.haze.get() < 0.99)):
        hit.color.set(m.maximum(hit.color.get(), 0.12 + 0.3 * hit.color.get()))  # or what is black would have no shape
        with when(sun.get() > 0):
            sun.set(sun.get() * _lit(a, light, hit.view.position + hit.ray * depth, normal, x, y))
        openness.set(_openness(a, hit.view, x, y, depth, hit.view.axes @ normal))
    glint = (m.maximum(-(normal @ m.unit(light.axes[2] + towards)), 0.0) ** 4) ** 4
    ambient = (0.47 + 0.1 * normal[2] + 0.2 * abs(normal @ towards)) * openness.get()
    shaded = hit.color.get() * (ambient + 0.44 * sun.get()) + 0.16 * hit.gloss.get() * sun.get() * glint**2
    color = Variable(shaded + (m.array(_SKY) - shaded) * hit.haze.get())
    with when(a.clear > 0):
        behind, thickness = Table(a.colors, (0, 3))[pixel], m.minimum(a.depths[pixel] - depth, a.scale)
        seen = behind * (0.35 + 0.65 * hit.color.get())
        body = shaded + (seen - shaded) * (0.6 * m.exp(-thickness / (0.08 * a.scale)))
        mirrored = 0.04 + 0.5 * (1 - abs(normal @ towards)) ** 4  # after Schlick's form of Fresnel's law
        wet = body + (m.array(_SKY) - body) * mirrored + 0.6 * sun.get() * (glint**4) ** 2
        color.set(
            behind + (wet - behind) * m.minimum(thickness / a.film, 1.0) ** 2
        )  # or a bulge would show through a wall
    return color.get()


def _solid(a: Any, hit: _Hit, number: Scalar) -> None:
    view, face = hit.view, number - a.n_spheres
    hit.haze.set(0.0)
    with when(face < 0):
        point, least, (label, grainy) = (
            view.axes @ hit.ray * hit.depth.get(),
            Variable(FAR),
            Table(a.sphere_tags, (0, 2))[number],
        )
        for center, radius, brightness in raster.spheres_of(a, view, number):
            with when((miss := abs(m.norm(point - center) - radius)) < least.get()):
                least.set(miss)
                hit.normal.set((point - center) @ view.axes)
                hit.color.set(Table(a.sphere_colors, (0, 3))[view.env * a.n_spheres + number] * brightness)
        hit.label.set(label)
        with when(grainy > 0):  # a heap scatters light, so its grains are lit more evenly than spheres are
            hit.normal.set(m.unit(hit.normal.get()) + m.array([0.0, 0.0, 0.6]))
            hit.gloss.set(0.0)
    with when((face >= 0) & (face < a.n_rigid)):
        hit.on_triangle(*raster.rigid_triangle(a, view.env, face))
        hit.label.set(Table(a.rigid_faces, (0, 5))[face][4])
    with when(face >= a.n_rigid):
        hit.on_triangle(*raster.soft_triangle(a, face - a.n_rigid))
        hit.label.set(a.soft_labels[face - a.n_rigid])


def _plane(a: Any, hit: _Hit, index: Scalar) -> None:
    """Chequered, fading into the distance, and seen only from outside."""
    corners, normals, colors = raster.rigid_triangle(a, hit.view.env, index)
    height, descent = (hit.view.position - corners[0]) @ normals[0], -(hit.ray @ normals[0])
    with when((height > 0) & (descent > 1e-6) & (height < hit.depth.get() * descent)):
        offset = hit.view.position + hit.ray * (height / descent) - corners[0]
        tiles = sum(m.floor(offset @ m.unit(corners[k + 1] - corners[k]) / a.tile) for k in range(2))
        distance = height / descent / (6 * a.scale)
        hit.depth.set(height / descent)
        hit.normal.set(normals[0])
        hit.color.set(colors[0] * (1 - 0.05 * (tiles - 2 * m.floor(tiles / 2))))
        hit.haze.set(1 - m.exp(-distance * distance))
        hit.gloss.set(1.0)
        hit.label.set(Table(a.rigid_faces, (0, 5))[index][4])


def spiral() -> np.ndarray:
    """Points spread evenly over the unit disc, shape (_TAPS, 2)."""
    k = np.arange(_TAPS)
    return np.stack([np.cos(k * _GOLDEN_ANGLE), np.sin(k * _GOLDEN_ANGLE)], 1) * np.sqrt((k[:, None] + 0.5) / _TAPS)


def _taps(a: Any, x: Scalar, y: Scalar) -> Iterator[tuple[Array, Scalar]]:
    """Some of the spiral's points, and their weight. Four rays that will be averaged share them out."""
    step = m.where(a.dither > 0, 4, 2)
    for k in loop(a.dither * (x % 2 + 2 * (y % 2)), _TAPS, step):
        yield Table(a.spiral, (0, 2))[k], step / _TAPS


def _lit(a: Any, light: View, point: Array, normal: Array, x: Scalar, y: Scalar) -> Scalar:
    """The share of texels round a point from which the light reaches it."""
    texel, blur = light.local(point)[2] / light.focal[0], m.maximum(a.light_size / 400, 1.5)
    local, total = light.local(point + normal * ((blur + 1) * texel)), Variable(0.0)
    middle = light.project(local)
    for offset, weight in _taps(a, x, y):
        there = m.minimum(light.whole(place := middle + offset * blur), a.light_size - 1)
        outside = (m.smallest(place) < 0) | (m.largest(place) >= a.light_size)
        total.add(m.where(outside | (depth_of(a.light_keys[light.index(*there)]) > local[2] - texel), weight, 0.0))
    return total.get()


def _openness(a: Any, view: View, x: Scalar, y: Scalar, depth: Scalar, normal: Array) -> Scalar:
    """Ambient occlusion: less than 1 where what nearby pixels see rises above a point's tangent plane."""
    point, reach, total = view.ray(x, y) * depth, 0.03 * view.size[1] * depth / view.focal[1], Variable(0.0)
    for offset, weight in _taps(a, x, y):
        there = m.clamp(m.array([x, y]) + m.to_int(offset * (0.03 * view.size[1])), 0, view.size - 1)
        with when(abs((seen := depth_of(a.keys[view.index(*there)])) - depth) < 3 * reach):
            arm = view.ray(*there) * seen - point
            rise = (arm @ normal) / (m.norm(arm) + 0.1 * reach)
            total.add(weight * m.maximum(rise - 0.1, 0.0) * m.clamp(1.5 - m.norm(arm) / (2 * reach), 0.0, 1.0))
    return m.maximum(1 - 1.1 * total.get(), 0.4)
