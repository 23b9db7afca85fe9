"""The neighbour search of all molecular solvers: a hashed cell list, on the device, in float64.

Bins are hashed rather than laid out in a grid, so empty space costs nothing and the cost is linear in the atoms.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from pliant._errors import InputError
from pliant.solvers.molecular import _cell_list
from pliant.solvers.runtime.arrays import MAX_ELEMENTS, Array, as_points, as_real, check_finite, check_memory
from pliant.solvers.runtime.launch import kernel

__all__ = ["Neighbors", "find_neighbors"]

MAX_PAIRS = MAX_ELEMENTS // 3  # which leaves room for the spare rows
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
    search = Search(xyz, cutoff, cell, pbc, frame_sizes, rotations, translations)
    start, count, n = search.start, search.n_pairs, len(search.start) - 1
    room = count + _cell_list.spare_rows()
    j, shift, vector = start.new_empty(room), start.new_empty(room, 3), start.new_empty(count, 3, dtype=torch.float64)
    search.fill(packed=False, j=j, shift=shift, vector=vector)
    if rotations is None:
        return Neighbors(start, j[:count], shift[:count], vector, None)
    return Neighbors(start, j[:count] % n, shift[:count], vector, j[:count] // n)


class Search:
    """Sorts the points into bins and counts the pairs. The arguments are those of `find_neighbors`."""

    def __init__(
        self,
        xyz: Array,
        cutoff: float,
        cell: Array | None,
        pbc: Array,
        frame_sizes: Sequence[int] | None,
        rotations: Array | None = None,
        translations: Array | None = None,
    ) -> None:
        atoms = as_points(xyz, "xyz", torch.float64).detach().contiguous()
        n, device = len(atoms), atoms.device
        sizes = np.array([n] if frame_sizes is None else frame_sizes, dtype=np.int64)
        if sizes.sum() != n or (sizes < 0).any():
            raise InputError(f"frame_sizes add up to {sizes.sum()}, but xyz has {n} atoms.")
        if not cutoff > 0:
            raise InputError(f"cutoff is {cutoff}. Give a distance above 0.")
        lattice, periodic = _lattices(cell, pbc, len(sizes))
        basis, grid = _bins(lattice, periodic, cutoff, sizes)
        self.start, self.n_pairs = torch.zeros(n + 1, dtype=torch.int32, device=device), 0
        if n == 0:
            return

        points = atoms if rotations is None else _mates(atoms, lattice, rotations, translations)
        copies = len(points) // n
        if not float(points.abs().max()) * np.abs(basis[:, 3:]).sum(axis=1).max() < _MAX_BIN:
            check_finite(atoms, "xyz")
            raise InputError(
                f"xyz reaches {float(atoms.abs().max()):.3g}, too far for a cutoff of {cutoff:g}. Check units."
            )
        self._arguments = _sorted_into_bins(points, copies, sizes, basis, grid, cutoff)
        order = self._arguments["order"]
        self._arguments |= {"n": n, "centres": order if copies == 1 else order[order < n]}
        kernel(_cell_list.count, torch.float64, ieee=True)(start=self.start, **self._arguments)
        self.n_pairs = int(self.start.sum())
        _check_pairs(self.n_pairs, cutoff)
        self.start = self.start.cumsum(0, dtype=torch.int32)

    def packed(self, inner_cutoff: float) -> tuple[Tensor, Tensor]:
        """Rows (P + 1, 4) of j and the shift, then one of zeros; and 1 for each pair within `inner_cutoff`, else 0."""
        count = self.n_pairs
        rows, inner = self.start.new_empty(count + _cell_list.spare_rows(), 4), self.start.new_empty(count)
        self.fill(packed=True, j=rows, inner=inner, inner_limit=float(inner_cutoff) ** 2)
        rows[count] = 0
        return rows[: count + 1], inner

    def fill(self, packed: bool, **outputs: Any) -> None:
        if self.n_pairs:
            kernel(_cell_list.fill, torch.float64, packed, ieee=True)(start=self.start, **outputs, **self._arguments)


def _sorted_into_bins(
    points: Tensor,
    copies: int,
    sizes: NDArray[np.int64],
    basis: NDArray[np.float64],
    grid: NDArray[np.int64],
    cutoff: float,
) -> dict[str, Any]:
    """The arguments that describe the cell list to its kernels."""
    buckets, device = sizes * copies * _BUCKETS_AN_ATOM, points.device
    frames = {
        "frame": np.repeat(np.arange(len(sizes), dtype=np.int32), sizes * copies),
        "basis": basis,
        "grid": np.column_stack([grid, np.cumsum(buckets) - buckets, buckets]).astype(np.int32),
    }
    given: dict[str, Any] = {
        name: torch.from_numpy(np.ascontiguousarray(array)).to(device) for name, array in frames.items()
    }
    first = torch.zeros(int(buckets.sum()) + 1, dtype=torch.int32, device=device)
    wrapped, home, bucket = torch.empty_like(points), first.new_empty(len(points), 7), first.new_empty(len(points))
    given |= {"wrapped": wrapped, "home": home, "n_points": len(points)}
    place = kernel(_cell_list.place, torch.float64, ieee=True)
    place(points=points, count=len(points), bucket=bucket, first=first, **given)
    _check_pairs(int(first.long().square().sum()) // (16 * copies), cutoff)  # a crowded bin: refuse before counting
    order = bucket.sort(stable=True).indices
    given |= {
        "sorted_xyz": wrapped.index_select(0, order).T.contiguous(),
        "sorted_tags": home[:, 6].index_select(0, order),
    }
    return given | {"first": first.cumsum(0, dtype=torch.int32), "order": order.int(), "limit": squared_limit(cutoff)}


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
