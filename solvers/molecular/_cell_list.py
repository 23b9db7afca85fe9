"""The kernels of the neighbour search, over hashed bins. Both passes must see the same pairs, so fast math is off.

Their arguments:
    frame: Each point's.
    basis: For each frame, (6, 3): the cell [Å], and the map from a position to bins.
    grid: For each frame, (8,): bins a cell, 0 if open; the bins to search each way; its first bucket, and how many.
    wrapped: The points, moved into their cell [Å], (M, 3).
    home: For each point, (7,): its bin, the cells that it moved, and the bin's tag, which tells apart nearby bins that
        share a bucket.
    first: Where each bucket starts among the points, once they are sorted by bucket.
    order, sorted_xyz, sorted_tags: Those `n_points`; their coordinates are (3, M), for a CPU's vectors.
    centres: The n atoms whose neighbours are wanted, in that order too, so that those of a bin search together.
    limit: The squared cutoff [Å²].
"""

from collections.abc import Iterator
from typing import Any

import torch

from pliant._trace import Array, Memory, Scalar, Table, Variable, independent, loop, when
from pliant._trace.maths import array, every, floor, maximum, to_int, to_long, where
from pliant.solvers.runtime.device import runtime
from pliant.solvers.runtime.launch import each, each_in_team, rows, workers

_GPU_TEAMS = 4096
_HASH = (0x8DA6B343, 0xD8163841, 0x9E3779B1)
_SPARE_ROWS = 16  # a cache line or more


def spare_rows() -> int:
    """That `fill` needs after the pairs."""
    return 1 if runtime().on_gpu else 1 + _SPARE_ROWS * (1 + workers(_GPU_TEAMS)[0])


def place(_: torch.dtype, points: Memory, count: Scalar, bucket: Memory, first: Memory, **given: Any) -> None:
    """Writes `wrapped`, `home` and each point's `bucket`, and counts the points of bucket b into `first[b + 1]`."""
    for point in each(count):
        frame, x = _Frame(point, given), rows(points, 3)[point]
        cells, bins = zip(*map(frame.fold, range(3), to_int(floor(x @ frame.to_bins))), strict=True)
        Table(given["wrapped"], (0, 3))[point] = x - array(cells) @ frame.cell
        Table(given["home"], (0, 7))[point] = array([*bins, *cells, _tag(bins)])
        bucket[point] = frame.bucket(bins)
        first.but(atomic=True).add(frame.bucket(bins) + 1, 1)


def count(_: torch.dtype, n: Scalar, start: Memory, **given: Any) -> None:
    """Writes the count of atom i's neighbours to `start[i + 1]`."""
    for index in each(n, _GPU_TEAMS):
        i, found = given["centres"][index], Variable(0)
        for _other, _cells, near in _candidates(i, given):
            found.add(where(near, 1, 0))
        start[i + 1] = found.get()


def fill(_: torch.dtype, packed: bool, n: Scalar, start: Memory, j: Memory, **given: Any) -> None:
    """Writes each pair's `j`, `shift` and `vector`.

    If `packed`, the shift follows in a row of four of `j`, and `inner` says whether the pair is within `inner_limit`.
    """
    wrapped, home = rows(given["wrapped"], 3), rows(given["home"], 7)
    others = Table(j, (0, 4 if packed else 1))
    shifts = Table(j.at(1), (0, 4)) if packed else Table(given["shift"], (0, 3))

    def write(row: Scalar, other: Scalar, shift: Array) -> None:
        others[row, 0] = other
        for axis in range(3):
            shifts[row, axis] = shift[axis]

    for team, index in each_in_team(n, _GPU_TEAMS):
        i = given["centres"][index]
        next_row, spare = Variable(start[i]), start[n] + _SPARE_ROWS * (team + 1)
        for other, cells, near in _candidates(i, given):
            if runtime().on_gpu:
                with when(near):
                    write(next_row.get(), other, cells)
            else:  # a CPU could not foresee that branch, so the others go to a spare row
                write(where(near, next_row.get(), spare), other, cells)
            next_row.add(where(near, 1, 0))
        cell, x, moved = _Frame(i, given).cell, wrapped[i], home[i][3:6]
        for row in loop(start[i], start[i + 1]):
            other, cells = others[row, 0], shifts[row][:3]
            vector = wrapped[other] - (x - cells @ cell)
            write(row, other, cells + moved - home[other][3:6])
            if packed:
                given["inner"][row] = vector @ vector < given["inner_limit"]
            else:
                Table(given["vector"], (0, 3))[row] = vector


def _candidates(i: Scalar, given: dict[str, Any]) -> Iterator[tuple[Scalar, Array, Scalar]]:
    """A loop over the points in the bins around atom i: each with the cells to its image, and whether that is near."""
    frame, at = _Frame(i, given), rows(given["home"], 7)[i][:3]
    first, order, tags = (given[name].but(constant=True) for name in ("first", "order", "sorted_tags"))

    def bins_along(axis: int, centre: Array) -> Iterator[tuple[Scalar, Scalar, Array]]:
        for unfolded in loop(at[axis] - frame.reach[axis], at[axis] + frame.reach[axis] + 1):
            cells, folded = frame.fold(axis, unfolded)
            yield cells, folded, centre - frame.cell[axis] * cells

    for cells_a, a, in_plane in bins_along(0, rows(given["wrapped"], 3)[i]):
        for cells_b, b, in_line in bins_along(1, in_plane):
            for cells_c, c, centre in bins_along(2, in_line):
                cells, bucket, tag = array([cells_a, cells_b, cells_c]), frame.bucket((a, b, c)), _tag((a, b, c))
                itself = where((cells_a | cells_b | cells_c) == 0, i, -1)
                for item in independent(first[bucket + 1] - first[bucket]):
                    slot = first[bucket] + item
                    d = array([rows(given["sorted_xyz"], given["n_points"])[axis, slot] for axis in range(3)]) - centre
                    yield order[slot], cells, every([d @ d < given["limit"], tags[slot] == tag, order[slot] != itself])


class _Frame:
    """The lattice and the bins of a point's frame."""

    def __init__(self, point: Scalar, given: dict[str, Any]) -> None:
        index = given["frame"][point]
        self.cell, self.to_bins = rows(given["basis"], 18)[index].reshape(2, 3, 3)
        grid = rows(given["grid"], 8)[index]
        self._bins, self.reach, (self._first_bucket, self._buckets) = grid[:3], grid[3:6], grid[6:]
        self._cells_a_bin = [where(bins > 0, 1 / maximum(bins, 1), 0.0) for bins in self._bins]

    def fold(self, axis: int, at: Scalar) -> tuple[Scalar, Scalar]:
        """The cells by which a bin lies outside the lattice's cell, and its image within. The half absorbs rounding."""
        cells = to_int(floor((at + 0.5) * self._cells_a_bin[axis]))
        return cells, at - cells * self._bins[axis]

    def bucket(self, bins: tuple[Scalar, ...]) -> Scalar:
        mixed = sum(to_long(at) * factor for at, factor in zip(bins, _HASH, strict=True)) & 0xFFFFFFFF
        return self._first_bucket + to_int((mixed * self._buckets) >> 32)


def _tag(bins: tuple[Scalar, ...]) -> Scalar:
    return (bins[0] & 1023) << 20 | (bins[1] & 1023) << 10 | bins[2] & 1023
