"""The triangles of one body in every environment, and the kernels that find and smooth their normals."""

from collections.abc import Iterator
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any

import torch

from pliant._trace import Array, Scalar, Table, Variable, loop
from pliant._trace import maths as m
from pliant.solvers.runtime.launch import each, kernel

_ONE = 2.0**16  # sums are integers, so that their order does not matter
_MOST_SHIFT = 0.5  # spacings


@dataclass
class Meshes:
    """Float32 and int32, on the device.

    Attributes:
        points, normals, colors: Shape (V, 3). Points are in the world [m]; colours are from 0 to 1.
        envs: Each point's environment, shape (V,).
        faces: Shape (F, 3), anticlockwise from outside.
    """

    points: torch.Tensor
    normals: torch.Tensor
    colors: torch.Tensor
    envs: torch.Tensor
    faces: torch.Tensor


def join(parts: list[Meshes]) -> Meshes:
    if len(parts) == 1:
        return parts[0]
    faces, start = [], 0
    for part in parts:
        faces.append(part.faces + start)
        start += len(part.points)
    rest = {key: torch.cat([getattr(part, key) for part in parts]) for key in ("points", "normals", "colors", "envs")}
    return Meshes(faces=torch.cat(faces), **rest)


def copies(points: torch.Tensor, colors: torch.Tensor, faces: torch.Tensor, envs: torch.Tensor) -> Meshes:
    """The same `faces` (F, 3) on the `points` and `colors` (E, V, 3) of each of `envs` (E,)."""
    size, faces, points = points.shape[1], repeated(faces, *points.shape[:2]), points.flatten(0, 1).contiguous()
    normals = Rings(faces, len(points)).normals(points)
    return Meshes(points, normals, colors.reshape(-1, 3), envs.int().repeat_interleave(size), faces)


def repeated(faces: torch.Tensor, count: int, size: int) -> torch.Tensor:
    """For `count` copies of a mesh of `size` vertices, end to end."""
    return (faces + torch.arange(count, dtype=torch.int32, device=faces.device)[:, None, None] * size).flatten(0, 1)


class Rings:
    """The faces round each vertex. Sums over them have a fixed order, so pictures repeat to the bit."""

    def __init__(self, faces: torch.Tensor, count: int) -> None:
        vertices, corners = faces.flatten().sort(stable=True)
        numbers = torch.arange(count + 1, dtype=torch.int32, device=faces.device)
        starts = torch.searchsorted(vertices, numbers, out_int32=True)
        others = faces.new_empty(len(corners), 2)
        kernel(_list_others, torch.float32)(faces=faces, corners=corners, others=others, count=len(corners))
        self._rings: dict[str, Any] = {"others": others, "starts": starts, "count": count}

    def normals(self, points: torch.Tensor) -> torch.Tensor:
        """Of unit length, with each face counting by its area."""
        normals = torch.empty_like(points)
        kernel(_normals, torch.float32)(**self._rings, points=points, normals=normals)
        return normals

    def smoothed(self, points: torch.Tensor, normals: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        """Each moves towards the mean of its neighbours. Where normals spread, as on a drop, points stay.

        A normal comes back shorter than 1 by that spread.
        """
        new = {"new_points": torch.empty_like(points), "new_normals": torch.empty_like(normals)}
        kernel(_smooth, torch.float32)(**self._rings, points=points, normals=normals, **new)
        return new["new_points"], new["new_normals"]

    def inflated(
        self, points: torch.Tensor, directions: torch.Tensor, rows: torch.Tensor, volumes: torch.Tensor
    ) -> tuple[torch.Tensor, torch.Tensor]:
        """Moves closed surfaces along `directions` to enclose `volumes`, by Newton's method. Also gives those reached.

        `rows` (V,) rises, and says to which surface each point belongs. Lengths are in spacings of the particles.
        """
        ends = torch.searchsorted(rows, torch.arange(len(volumes) + 1, dtype=rows.dtype, device=rows.device))
        ends, shares = torch.stack([ends, ends + len(points)]), ends.new_zeros(2 * len(points) + 1, dtype=torch.long)
        shifts, moved = points.new_zeros(len(volumes)), points
        for rounds_left in (2, 1, 0):
            kernel(_volume_shares, torch.float32)(**self._rings, points=moved, directions=directions, shares=shares)
            reached, slopes = shares.cumsum(0)[ends].diff().float() / _ONE
            if rounds_left:
                shifts = (shifts + (volumes - reached) / slopes.clamp(min=1)).clamp(-_MOST_SHIFT, _MOST_SHIFT)
                moved = torch.addcmul(points, directions, shifts[rows, None])
        return moved, reached


def _list_others(dtype: torch.dtype, **arguments: Any) -> None:
    a = SimpleNamespace(**arguments)
    for place in each(lambda: a.count):
        corner = m.to_int(a.corners[place])
        Table(a.others, (0, 2))[place] = [a.faces[corner - corner % 3 + (corner + k) % 3] for k in (1, 2)]


def _ring(a: Any, vertex: Scalar) -> Iterator[Array]:
    """The other two corners of each of a vertex's faces."""
    for place in loop(a.starts[vertex], a.starts[vertex + 1]):
        yield Table(a.others, (0, 2))[place]


def _area(a: Any, vertex: Scalar) -> Array:
    """A third of the vector area of its faces, which is the gradient of the volume that they enclose."""
    points, total = Table(a.points, (0, 3)), Variable(m.zeros(3))
    own = points[vertex]
    for second, third in _ring(a, vertex):
        total.add(m.cross(points[second] - own, points[third] - own))
    return total.get() / 6


def _normals(dtype: torch.dtype, **arguments: Any) -> None:
    a = SimpleNamespace(**arguments)
    for vertex in each(lambda: a.count):
        Table(a.normals, (0, 3))[vertex] = m.unit(_area(a, vertex) * 1e6)  # or a fine mesh's would count as zero


def _volume_shares(dtype: torch.dtype, **arguments: Any) -> None:
    """After a 0: each vertex's share of the volume, and then each one's share of its growth along `directions`."""
    a = SimpleNamespace(**arguments)
    for vertex in each(lambda: a.count):
        area = _area(a, vertex) * _ONE
        a.shares[1 + vertex] = m.to_long(m.floor(Table(a.points, (0, 3))[vertex] @ area / 3 + 0.5))
        a.shares[1 + a.count + vertex] = m.to_long(Table(a.directions, (0, 3))[vertex] @ area)


def _smooth(dtype: torch.dtype, **arguments: Any) -> None:
    a = SimpleNamespace(**arguments)
    points, normals = Table(a.points, (0, 3)), Table(a.normals, (0, 3))
    for vertex in each(lambda: a.count):
        own, share = points[vertex], 1 / (a.starts[vertex + 1] - a.starts[vertex] + 1)
        shift, normal = Variable(m.zeros(3)), Variable(normals[vertex])
        for neighbour, _ in _ring(a, vertex):
            shift.add(points[neighbour] - own)
            normal.add(normals[neighbour])
        flatness = m.clamp((m.norm(normal.get()) * share - 0.7) / 0.2, 0.0, 1.0)
        Table(a.new_points, (0, 3))[vertex] = own + shift.get() * (share * flatness)
        Table(a.new_normals, (0, 3))[vertex] = normal.get() * share
