"""A closed surface round particles in any order, which holds their volume.

Lengths here are in steps of a lattice, with one particle's volume to a cell. With the quadratic B-spline w,

    ρ(x) = Σ w(x − xₚ)        c(x) = Σ w(x − xₚ) / max(ρ(xₚ), 0.2)

so c is near 1 in the bulk and in a lone drop alike. Marching cubes finds c = 0.55. That surface is smoothed, and then
moved along its normals until it encloses the particles' volume. Only blocks of 4³ nodes near particles are stored.
"""

from collections.abc import Iterator
from functools import cache
from itertools import product
from types import SimpleNamespace
from typing import Any

import torch

from pliant._errors import InputError
from pliant._trace import Array, Scalar, Table, Variable, loop, when
from pliant._trace import maths as m
from pliant.engine.surfaces import cubes
from pliant.engine.surfaces.meshes import Meshes, Rings, join
from pliant.solvers.runtime.autograd import outlasting_inference
from pliant.solvers.runtime.launch import each, kernel

_ONE = 2.0**16  # sums are integers, so that their order does not matter
_LEVEL = int(0.55 * _ONE)
_LEAST_DENSITY = 0.2  # about a lone particle's
_ATTEMPTS, _TOLERANCE = 6, 0.03
_SMOOTHINGS = 3
_MOST_BLOCKS = 2**28  # in the boxes round the environments' particles


def isosurface(
    positions: torch.Tensor, active: torch.Tensor, colors: torch.Tensor, envs: torch.Tensor, step: float
) -> Meshes:
    """Of the `active` (E, N) among finite `positions` (E, N, 3) in `envs` (E,), each with the volume `step`³.

    `colors` is (E, N, 3), or (3,) for all.
    """
    places = positions / step
    lower = places.where(active[..., None], torch.inf).amin(1).nan_to_num(posinf=0)
    origins = ((lower - 2) / 4).floor() * 4
    places = (places - origins[:, None]).where(active[..., None], -1).float().contiguous()
    sizes = [int(most + 3) // 4 + 2 for most in places.amax((0, 1)).tolist()]
    if len(envs) * sizes[0] * sizes[1] * sizes[2] > _MOST_BLOCKS:
        if len(envs) == 1:
            raise InputError("The particles are spread too far to have a surface. Give the camera `draw: particles`.")
        halves = slice(len(envs) // 2), slice(len(envs) // 2, None)
        parts = [(positions[h], active[h], colors if colors.dim() == 1 else colors[h], envs[h]) for h in halves]
        return join([isosurface(*part, step) for part in parts])
    floors, counts = places.new_full((len(envs),), _LEAST_DENSITY), active.sum(1)
    for attempt in range(_ATTEMPTS):  # a mist that is taken for a pool has too much volume, and must break into drops
        points, shades, rows, faces = _march(places, colors, floors, sizes)
        points, normals, volumes = _finished(points, rows, faces, counts)
        excess = (volumes - counts).sign() * ((volumes - counts).abs() > _TOLERANCE * counts)
        if not (changes := excess * ((excess > 0) | (floors > _LEAST_DENSITY))).any():
            break
        floors = floors + changes.float() * (0.4 / 2**attempt)
    return Meshes(((points + origins[rows]) * step).float(), normals, shades, envs.int()[rows], faces)


def _march(
    places: torch.Tensor, colors: torch.Tensor, floors: torch.Tensor, sizes: list[int]
) -> tuple[torch.Tensor, ...]:
    """Points, their colours and their rows of the batch; and faces."""
    device, is_colored = places.device, colors.dim() > 1
    tables = _tables(device)

    def integers(*shape: int) -> torch.Tensor:
        return torch.zeros(shape, dtype=torch.int32, device=device)

    a: dict[str, Any] = dict(zip(("nx", "ny", "nz"), sizes, strict=True)) | tables
    a |= {
        "places": places,
        "floors": floors,
        "n_particles": places.shape[1],
        "count": places.shape[0] * places.shape[1],
    }
    a |= {"slots": integers(len(places), *sizes).flatten(), "colors": colors.contiguous(), "colored": int(is_colored)}
    kernel(_mark, torch.float32)(**a)
    blocks = a["slots"].nonzero()[:, 0]
    a["slots"][blocks] = torch.arange(1, len(blocks) + 1, dtype=torch.int32, device=device)  # slot 0 stays empty
    nodes = 64 * (len(blocks) + 1)
    a |= {key: integers(nodes) for key in ("density", "field", "cases", "first_points")}
    a |= {"blocks": blocks.int(), "n_blocks": len(blocks), "color_sums": integers(nodes if is_colored else 1, 3)}
    kernel(_sample, torch.float32)(**a)
    cells = a["cases"].nonzero()[:, 0]
    cases = a["cases"][cells]
    counts = tables["ranks"][cases, 3], tables["triangle_counts"][cases]
    ends = [count.cumsum(0, dtype=torch.int32) for count in counts]
    n_points, n_faces = torch.stack([end[-1] for end in ends]).tolist() if len(cells) else (0, 0)
    a["first_points"][cells] = ends[0] - counts[0]
    points, rows, faces = places.new_empty(n_points, 3), integers(n_points), integers(n_faces, 3)
    shades = torch.empty_like(points) if is_colored else colors.expand(n_points, 3)
    a |= {"cells": cells.int(), "n_cells": len(cells), "first_faces": ends[1] - counts[1]}
    kernel(_emit, torch.float32)(**a, points=points, shades=shades if is_colored else points, rows=rows, faces=faces)
    return points, shades, rows, faces


def _finished(points: torch.Tensor, rows: torch.Tensor, faces: torch.Tensor, volumes: torch.Tensor) -> Any:
    """Points, normals, and the volumes reached. A drop is moved less than a flat, or it would turn inside out."""
    rings = Rings(faces, len(points))
    normals = rings.normals(points)
    for _ in range(_SMOOTHINGS):
        points, normals = rings.smoothed(points, normals)
    units = torch.nn.functional.normalize(normals)
    points, reached = rings.inflated(points, normals.lerp(units, 0.5), rows, volumes)
    return points, units, reached


@cache
@outlasting_inference
def _tables(device: torch.device) -> dict[str, torch.Tensor]:
    arrays = zip(("triangles", "triangle_counts", "ranks"), (*cubes.triangles(), cubes.ranks()), strict=True)
    return {name: torch.tensor(array, device=device) for name, array in arrays}


def _block(a: Any, row: Scalar, node: Array) -> Scalar:
    return ((row * a.nx + (node[0] >> 2)) * a.ny + (node[1] >> 2)) * a.nz + (node[2] >> 2)


def _index(a: Any, row: Scalar, node: Array) -> Scalar:
    return a.slots[_block(a, row, node)] * 64 + (node[0] & 3) * 16 + (node[1] & 3) * 4 + (node[2] & 3)


def _node(a: Any, index: Scalar) -> tuple[Scalar, Array]:
    """The inverse of `_index`."""
    block = a.blocks[(index >> 6) - 1]
    corner = m.array([block // (a.ny * a.nz) % a.nx, block // a.nz % a.ny, block % a.nz]) * 4
    return block // (a.nx * a.ny * a.nz), corner + m.array([index >> 4 & 3, index >> 2 & 3, index & 3])


def _corner(number: Scalar) -> Array:
    return m.array([number & 1, number >> 1 & 1, number >> 2])


def _particles(a: Any) -> Iterator[tuple[Scalar, Scalar, Array]]:
    """Each active one's number, row and place."""
    for item in each(lambda: a.count):
        place = Table(a.places, (0, 3))[item]
        with when(place[0] > 0):
            yield item, item // a.n_particles, place


def _stencil(a: Any, row: Scalar, place: Array) -> Iterator[tuple[Scalar, Scalar]]:
    """The index and weight of 27 nodes."""
    for k in loop(9):
        for z in range(3):
            node = m.to_int(place - 0.5) + m.array([k // 3, k % 3, z])
            splines = [m.where(d < 0.5, 0.75 - d * d, 0.5 * (1.5 - d) ** 2) for d in abs(place - node)]
            yield _index(a, row, node), splines[0] * splines[1] * splines[2]


def _mark(dtype: torch.dtype, **arguments: Any) -> None:
    """The blocks of all cells that have a node of a particle's stencil."""
    a = SimpleNamespace(**arguments)
    for _, row, place in _particles(a):
        for offset in product((-1, 2), repeat=3):
            a.slots[_block(a, row, m.to_int(place - 0.5) + m.array(offset))] = 1


def _sample(dtype: torch.dtype, **arguments: Any) -> None:
    """Finds ρ, then c, then each cell's case. One that the surface does not cross gets 0."""
    a = SimpleNamespace(**arguments)
    for _, row, place in _particles(a):
        for index, weight in _stencil(a, row, place):
            a.density.but(atomic=True).add(index, m.to_int(weight * _ONE))
    for item, row, place in _particles(a):
        density = Variable(0.0)
        for index, weight in _stencil(a, row, place):
            density.add(weight * a.density[index] / _ONE)
        share = _ONE / m.maximum(density.get(), a.floors[row])
        for index, weight in _stencil(a, row, place):
            a.field.but(atomic=True).add(index, m.to_int(weight * share))
            with when(a.colored > 0):
                color = Table(a.colors, (0, 3))[item]
                Table(a.color_sums, (0, 3)).but(atomic=True).add(index, m.to_int(color * (weight * share)))
    for item in each(lambda: a.n_blocks * 64):
        row, node = _node(a, item + 64)
        case = sum(m.where(a.field[_index(a, row, node + _corner(k))] > _LEVEL, 1 << k, 0) for k in range(8))
        a.cases[item + 64] = m.where(case == 255, 0, case)


def _emit(dtype: torch.dtype, **arguments: Any) -> None:
    """A cell makes the points on the three edges from its first corner, and its own triangles."""
    a = SimpleNamespace(**arguments)
    ranks, sums = Table(a.ranks, (0, 4)), Table(a.color_sums, (0, 3))
    for item in each(lambda: a.n_cells):
        own = a.cells[item]
        case, (row, node) = a.cases[own], _node(a, own)
        for axis in loop(3):
            with when(ranks[case, axis + 1] > ranks[case, axis]):
                point, other = a.first_points[own] + ranks[case, axis], _index(a, row, node + _corner(1 << axis))
                here, there = m.to_real(a.field[own]), m.to_real(a.field[other])
                t = m.clamp((_LEVEL - here) / (there - here), 0.02, 0.98)  # so that no two points meet
                Table(a.points, (0, 3))[point], a.rows[point] = node + _corner(1 << axis) * t, row
                with when(a.colored > 0):
                    color = (sums[own] * (1 - t) + sums[other] * t) / (here * (1 - t) + there * t)
                    Table(a.shades, (0, 3))[point] = m.minimum(color, 1.0)
        for k in loop(3 * a.triangle_counts[case]):
            edge = a.triangles[case * (3 * cubes.MOST_TRIANGLES) + k]
            owner = _index(a, row, node + _corner(edge // 3))
            a.faces[3 * a.first_faces[item] + k] = a.first_points[owner] + ranks[a.cases[owner], edge % 3]
