# mypy: disable-error-code="no-untyped-def, untyped-decorator, no-untyped-call"
"""The neighbour search of all molecular solvers: a hashed cell list, on the device, in float64.

Bins are hashed rather than laid out in a grid, so empty space costs nothing and the cost is linear in the atoms.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import taichi as ti
import torch
from numpy.typing import NDArray
from torch import Tensor

from pliant._errors import InputError
from pliant.solvers.runtime.arrays import MAX_ELEMENTS, Array, as_points, as_real, check_finite, check_memory
from pliant.solvers.runtime.launch import guarded

__all__ = ["Neighbors", "find_neighbors"]

if TYPE_CHECKING:
    Arr = Any
    Template = Any
    Double = Any
else:
    Arr, Template, Double = ti.types.ndarray(), ti.template(), ti.f64

MAX_PAIRS = MAX_ELEMENTS // 3
_MAX_BIN = 2**29  # bins and whole-cell shifts stay well inside int32
_BUCKETS_AN_ATOM = 2


@dataclass(frozen=True)
class Neighbors:
    """Every ordered pair within the cutoff, grouped by its first atom. All tensors are on the device.

    Row p joins atom `i[p]` to the point `mate(xyz[j[p]], symop[p]) + shift[p] @ cell`, with `xyz` as it was given.
    An atom's own images are listed; the atom itself is not. The same input always gives the same order.
    """

    start: Tensor  # (N + 1,) int32; atom a owns rows start[a] to start[a + 1]
    j: Tensor  # (P,) int32, counted over all frames
    shift: Tensor  # (P, 3) int32, in whole cells
    vector: Tensor  # (P, 3) float64, from atom i to its neighbour [Å]
    symop: Tensor | None  # (P,) int32, if operators were given

    @property
    def i(self) -> Tensor:
        """The first atom of each row, (P,) int32, ascending."""
        return torch.repeat_interleave(self.start.diff(), output_size=len(self.j))


def find_neighbors(
    xyz: Array,
    cutoff: float,
    *,
    cell: Array | None = None,
    pbc: Array = True,
    frame_sizes: Sequence[int] | None = None,
    rotations: Array | None = None,
    translations: Array | None = None,
) -> Neighbors:
    """Finds all pairs strictly closer than `cutoff`, through any number of periodic images.

    Args:
        xyz: Positions [Å], (N, 3), frame after frame. They may lie outside the cell.
        cutoff: [Å]; may exceed the cell, and may be infinite where nothing is periodic.
        cell: Lattice vectors as rows [Å], (3, 3) or (F, 3, 3). Rows that are not periodic are ignored.
        pbc: Which lattice vectors are periodic: a truth value, (3,) or (F, 3). Ignored without a cell.
        frame_sizes: The atoms in each of F independent frames. Default: one frame.
        rotations, translations: Symmetry operators on fractional coordinates, (S, 3, 3) and (S, 3), with the
            identity first. They need one frame and a full cell.
    """
    atoms = as_points(xyz, "xyz", torch.float64).detach().contiguous()
    n, device = len(atoms), atoms.device
    sizes = np.array([n] if frame_sizes is None else frame_sizes, dtype=np.int64)
    if sizes.sum() != n or (sizes < 0).any():
        raise InputError(f"frame_sizes add up to {sizes.sum()}, but xyz has {n} atoms.")
    if not cutoff > 0:
        raise InputError(f"cutoff is {cutoff}. Give a distance above 0.")
    lattice, periodic = _lattices(cell, pbc, len(sizes))
    basis, grid = _bins(lattice, periodic, cutoff, sizes)
    start = torch.zeros(n + 1, dtype=torch.int32, device=device)
    if n == 0:
        empty = start[:0]
        return Neighbors(start, empty, empty.reshape(0, 3), atoms, None if rotations is None else empty)

    points = atoms if rotations is None else _mates(atoms, lattice, rotations, translations)
    copies = len(points) // n
    if not float(points.abs().max()) * np.abs(basis[:, 3:]).sum(axis=1).max() < _MAX_BIN:
        check_finite(atoms, "xyz")
        raise InputError(
            f"xyz reaches {float(atoms.abs().max()):.3g}, too far for a cutoff of {cutoff:g}. Check units."
        )
    buckets = sizes * copies * _BUCKETS_AN_ATOM
    grid = np.column_stack([grid, np.cumsum(buckets) - buckets, buckets])
    frame = np.repeat(np.arange(len(sizes), dtype=np.int32), sizes * copies)
    frames = tuple(torch.from_numpy(a).to(device) for a in (frame, basis, np.ascontiguousarray(grid, np.int32)))

    wrapped = torch.empty_like(points)
    home = torch.empty((len(points), 7), dtype=torch.int32, device=device)
    bucket = torch.empty(len(points), dtype=torch.int32, device=device)
    first = torch.zeros(int(buckets.sum()) + 1, dtype=torch.int32, device=device)
    _place(points, *frames, wrapped, home, bucket, first)
    _check_pairs(int(first.long().square().sum()) // (16 * copies), cutoff)  # a crowded bin: refuse before counting
    order = bucket.sort(stable=True).indices
    table = (first.cumsum(0, dtype=torch.int32), order.int(), wrapped[order], home[:, 6][order])

    def scan(fill: bool, j: Tensor, shift: Tensor, vector: Tensor) -> None:
        _scan(*frames, wrapped, home, *table, squared_limit(cutoff), start, j, shift, vector, fill)

    scan(False, start, home, wrapped)  # only counts, so any arrays of the right types will do
    n_pairs = int(start.sum())
    _check_pairs(n_pairs, cutoff)
    start = start.cumsum(0, dtype=torch.int32)
    j, shift, vector = start.new_empty(n_pairs), start.new_empty((n_pairs, 3)), atoms.new_empty((n_pairs, 3))
    if n_pairs:
        scan(True, j, shift, vector)
    if rotations is None:
        return Neighbors(start, j, shift, vector, None)
    return Neighbors(start, j % n, shift, vector, j // n)


def squared_limit(cutoff: float) -> float:
    """The number t for which r² < t exactly when sqrt(r²) < cutoff; cutoff² can be one rounding off, on lattices."""
    limit = min(float(cutoff), 1e150) ** 2
    while limit > 0 and math.sqrt(math.nextafter(limit, 0)) >= cutoff:
        limit = math.nextafter(limit, 0)
    return limit


def _check_pairs(count: float, cutoff: float) -> None:
    what, fix = f"A cutoff of {cutoff:g} joins {count:,.0f} pairs or more, which", "Lower it, or check the units."
    if count > MAX_PAIRS:
        raise InputError(f"{what} is past the limit of {MAX_PAIRS:,}. {fix}")
    check_memory(48 * count, what, fix)


def _lattices(cell: Array | None, pbc: Array, n_frames: int) -> tuple[NDArray[np.float64], NDArray[np.bool_]]:
    """Cells (F, 3, 3) whose open directions are unit vectors normal to the periodic ones, and which are periodic."""
    if cell is None:
        return np.tile(np.eye(3), (n_frames, 1, 1)), np.zeros((n_frames, 3), dtype=bool)
    cells = as_real(cell, "cell", torch.float64).detach().cpu().numpy()
    flags = np.asarray(pbc.cpu() if isinstance(pbc, Tensor) else pbc, dtype=bool)
    if cells.shape not in ((3, 3), (n_frames, 3, 3)) or flags.shape not in ((), (3,), (n_frames, 3)):
        raise InputError(f"cell has shape {cells.shape} and pbc {flags.shape}. Give (3, 3) and (3,), or one a frame.")
    periodic = np.broadcast_to(flags, (n_frames, 3))
    lattice = np.where(periodic[:, :, None], cells, 0.0)
    if not np.isfinite(lattice).all():
        raise InputError("cell holds NaN or infinity. Give finite lattice vectors.")
    _, spans, directions = np.linalg.svd(lattice)
    flat = (spans > 1e-9 * spans[:, :1]).sum(axis=1) < periodic.sum(axis=1)
    if flat.any():
        raise InputError(f"The cell of frame {flat.argmax()} has no volume along its periodic directions. Check it.")
    lattice[~periodic] = directions[np.arange(3) >= periodic.sum(axis=1, keepdims=True)]
    return lattice, periodic


def _bins(
    lattice: NDArray[np.float64], periodic: NDArray[np.bool_], cutoff: float, sizes: NDArray[np.int64]
) -> tuple[NDArray[np.float64], NDArray[np.int64]]:
    """For each frame: the cell over the map from a position to bins (6, 3); bins a cell, 0 if open, and reach (6,)."""
    inverse = np.linalg.inv(lattice)
    width = min(cutoff, 1e30) * (1 + 1e-7) * np.linalg.norm(inverse, axis=1)  # in cells; rounding must lose no pair
    count = np.where(periodic, np.clip(np.floor(1 / width), 1, 2**20), 0)
    reach = np.where(periodic, np.ceil(width * count), 1)
    _check_pairs(float(np.where(reach > 1, reach, 1).prod(axis=1) @ sizes), cutoff)
    to_bins = inverse * np.where(periodic, count, 1 / width)[:, None, :]
    return np.concatenate([lattice, to_bins], axis=1), np.concatenate([count, reach], axis=1).astype(np.int64)


def _mates(atoms: Tensor, lattice: NDArray[np.float64], rotations: Array, translations: Array) -> Tensor:
    """The atoms under each operator in turn, (S N, 3)."""
    if len(lattice) != 1:
        raise InputError("Symmetry operators need a single frame.")
    turns, moves = as_real(rotations, "rotations", torch.float64), as_real(translations, "translations", torch.float64)
    what = f"{len(atoms):,} atoms under {len(turns)} symmetry operators"
    if 7 * len(atoms) * len(turns) > MAX_ELEMENTS:
        raise InputError(f"{what} are past the limit of {MAX_ELEMENTS // 7:,} mates. Search without symmetry.")
    check_memory(160 * len(atoms) * len(turns), f"Searching {what}", "Search without symmetry.")
    cell = torch.from_numpy(lattice[0]).to(atoms.device)
    mates: Tensor = (atoms @ cell.inverse() @ turns.mT + moves[:, None]) @ cell
    mates[0] = atoms  # exactly
    return mates.reshape(-1, 3)


@ti.func
def _row(array: Template, i, first: Template):
    return ti.Vector([array[i, first], array[i, first + 1], array[i, first + 2]])


@ti.func
def _matrix(basis: Template, f, first: Template):
    """Three rows of a frame's basis, transposed to act on columns."""
    return ti.Matrix([[basis[f, first + b, a] for b in range(3)] for a in range(3)])


@ti.func
def _locate(grid: Template, f, at):
    """Folds bin `at` into the cell. Returns the cells it moved, its bucket, and a tag that tells nearby bins apart."""
    cells, folded = ti.Vector([0, 0, 0]), at
    for a in ti.static(range(3)):
        if grid[f, a] > 0 and (at[a] < 0 or at[a] >= grid[f, a]):
            cells[a] = at[a] // grid[f, a]
            folded[a] -= cells[a] * grid[f, a]
    u = ti.cast(folded, ti.u32)
    mixed = u[0] * ti.u32(0x8DA6B343) + u[1] * ti.u32(0xD8163841) + u[2] * ti.u32(0x9E3779B1)
    bucket = grid[f, 6] + ti.cast((ti.cast(mixed, ti.i64) * grid[f, 7]) >> 32, ti.i32)
    return cells, bucket, (folded[0] & 1023) << 20 | (folded[1] & 1023) << 10 | folded[2] & 1023


@guarded
@ti.kernel
def _place(points: Arr, frame: Arr, basis: Arr, grid: Arr, wrapped: Arr, home: Arr, bucket: Arr, first: Arr):
    """Wraps each point into its cell. `home` gets its bin, the cells it moved, and the bin's tag."""
    ti.loop_config(block_dim=256)
    for p in range(points.shape[0]):
        f = frame[p]
        at = ti.floor(_matrix(basis, f, 3) @ _row(points, p, 0), ti.i32)
        cells, b, tag = _locate(grid, f, at)
        inside = _row(points, p, 0) - _matrix(basis, f, 0) @ cells
        for a in ti.static(range(3)):
            wrapped[p, a] = inside[a]
            home[p, a] = at[a] - cells[a] * grid[f, a]
            home[p, 3 + a] = cells[a]
        home[p, 6], bucket[p] = tag, b
        first[b + 1] += 1


@guarded
@ti.kernel
def _scan(
    frame: Arr, basis: Arr, grid: Arr, wrapped: Arr, home: Arr,
    first: Arr, order: Arr, sorted_xyz: Arr, sorted_tag: Arr,
    limit: Double, start: Arr, j: Arr, shift: Arr, vector: Arr, fill: int,
):  # fmt: skip
    """Visits the bins around each atom, and either counts its neighbours into `start` or writes their rows."""
    ti.loop_config(block_dim=64)
    for i in range(start.shape[0] - 1):
        f = frame[i]
        x, at, moved, reach = _row(wrapped, i, 0), _row(home, i, 0), _row(home, i, 3), _row(grid, f, 3)
        cell = _matrix(basis, f, 0)
        row = start[i] if fill else 0
        for a in range(-reach[0], reach[0] + 1):
            for b in range(-reach[1], reach[1] + 1):
                for c in range(-reach[2], reach[2] + 1):
                    cells, bucket, tag = _locate(grid, f, at + ti.Vector([a, b, c]))
                    centre = x - cell @ cells
                    itself = -1 if cells.any() else i
                    for s in range(first[bucket], first[bucket + 1]):
                        d = _row(sorted_xyz, s, 0) - centre
                        near = ti.i32(d.norm_sqr() < limit) & ti.i32(sorted_tag[s] == tag) & ti.i32(order[s] != itself)
                        if fill and near:
                            j[row] = order[s]
                            for k in ti.static(range(3)):
                                shift[row, k] = cells[k] + moved[k] - home[order[s], 3 + k]
                                vector[row, k] = d[k]
                        row += near
        if not fill:
            start[i + 1] = row
