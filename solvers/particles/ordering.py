"""Orders particles so that those of a chunk are neighbours. Integer sums make results independent of the order."""

from typing import Any

import numpy as np
import torch

from pliant._trace import Memory, Scalar, loop, when
from pliant._trace.maths import minimum, to_int
from pliant.solvers.model.packing import Packing
from pliant.solvers.model.records import CHUNK, TILE
from pliant.solvers.runtime import launch
from pliant.solvers.runtime.device import free_bytes, runtime

_BLOCK = 4  # cells
_SIDE = 16  # cells; more than a window
_LOOK_EVERY = 4  # steps
# The share of particles that may miss their window. The first sort waits longer, as each step then copies the state.
_TOLERATED, _TOLERATED_LATER = 0.04, 0.015
_STALE_AFTER, _TOLERATED_STALE = 16, 0.001  # steps; by then even a few show that windows have grown
_AT_ONCE = 4  # of a particle's numbers, so that a GPU waits for memory less often


def block_keys(cells: torch.Tensor) -> torch.Tensor:
    """Numbers the blocks that hold `cells` (…, 3) along a path that snakes, so that the next one is always adjacent."""
    x, y, z = (cells // _BLOCK).clamp(0, 2**15 - 1).unbind(-1)
    z = torch.where((x + y) % 2 == 1, 2**15 - 1 - z, z)
    y = torch.where(x % 2 == 1, 2**15 - 1 - y, y)
    return (x << 30) | (y << 15) | z


def initial_order(cells: np.ndarray) -> np.ndarray:
    """An order for positions (N, 3), in cells, in which each chunk is a compact box.

    Within a chunk, a warp's particles lie in different cells, so that their atomic additions do not collide.
    """
    order, coordinates, pending = np.arange(len(cells)), np.array(cells.T, dtype=np.float32), [(0, len(cells))]
    while pending:  # a k-d tree whose cuts fall between chunks
        start, stop = pending.pop()
        if stop - start > CHUNK:
            part, cut = coordinates[:, start:stop], -(-(stop - start) // (2 * CHUNK)) * CHUNK
            moved = np.argpartition(part[np.ptp(part, axis=1).argmax()], cut)
            order[start:stop], part[:] = order[start:stop][moved], part[:, moved]
            pending += [(start, start + cut), (start + cut, stop)]
    chunk = np.arange(len(cells)) // CHUNK
    local = coordinates - np.minimum.reduceat(coordinates, np.arange(0, len(cells), CHUNK), axis=1)[:, chunk]
    cell = np.ravel_multi_index(tuple((local + 0.01).astype(int)), (_SIDE,) * 3, mode="clip")
    by_cell = np.argsort((chunk * _SIDE**3 + cell) * len(cells) + order)
    keys = (chunk * _SIDE**3 + cell)[by_cell]
    rank = np.arange(len(keys)) - np.searchsorted(keys, keys)
    return order[by_cell[np.argsort((chunk * CHUNK + rank) * _SIDE**3 + cell[by_cell])]]


class Sorter:
    """Sorts again when too many particles miss their windows. It never waits for the device to learn that.

    The state keeps its order. Kernels work on a sorted copy, where a chunk's particles are neighbours in memory too.
    """

    def __init__(self, packing: Packing) -> None:
        device = runtime().device
        self._packing, self._steps, self._sorted_at, self.has_sorted = packing, 0, 0, False
        self._share = torch.zeros((), dtype=torch.float32, device="cpu", pin_memory=device.type == "cuda")
        self._numbers = self._slots = torch.zeros(1, dtype=torch.int32, device=device)
        self._copy = self._tiles = torch.empty(0)  # made at the first sort, which most scenes never need

    @property
    def order(self) -> dict[str, Any]:
        """The arguments from which a kernel makes `Env.order`."""
        return {"number_of_slot": self._numbers, "slot_of_number": self._slots}

    @property
    def nbytes(self) -> int:
        return sum(tensor.nbytes for tensor in (self._numbers, self._slots, self._copy, self._tiles))

    def reset(self) -> None:
        self.has_sorted = False

    def sorted_copy(self, state: torch.Tensor) -> torch.Tensor:
        """It lasts until the next call."""
        return self._moved(state, self._copy, self._numbers)

    def unsort(self, copy: torch.Tensor, into: torch.Tensor) -> torch.Tensor:
        """Slots that were never used stay as `into` has them."""
        return self._moved(copy, into, self._slots)

    def after_step(self, state: torch.Tensor, stragglers: torch.Tensor, substeps: torch.Tensor) -> None:
        self._steps += 1
        if self._steps % _LOOK_EVERY == 1:
            used = self._packing.state.view(state, "used").sum(1)
            self._share.copy_((stragglers / (substeps * used).clamp(min=1)).mean(), non_blocking=True)
        is_due = self._steps % _LOOK_EVERY == 0 and self._share > self._tolerated()
        if is_due and (self._copy.numel() or free_bytes() > 2 * state.nbytes):  # unsorted, results are the same
            self.sort(state)

    def _tolerated(self) -> float:
        if not self.has_sorted:
            return _TOLERATED
        return _TOLERATED_LATER if self._steps - self._sorted_at < _STALE_AFTER else _TOLERATED_STALE

    def sort(self, state: torch.Tensor) -> None:
        packing, world = self._packing, self._packing.model.world
        in_order = torch.arange(packing.model.particle_slots, dtype=torch.int32, device=state.device)
        numbers = in_order.repeat(len(state), 1)
        for index, body in enumerate(packing.model.bodies):
            x = packing.tiles(state, index, "x").flatten(1, 2)
            cells = torch.stack([(x[..., a] - world.origin[a]) / world.cell_size + 0.5 for a in range(3)], -1).long()
            keys = block_keys(cells)
            if packing.features.particles_come_and_go:
                keys = torch.where(packing.tiles(state, index, "active").flatten(1) > 0, keys, 2**50)
            order = torch.argsort(keys[:, : body.capacity], stable=True)  # so slots not yet used stay at the end
            numbers[:, body.first : body.first + body.capacity] = order + body.first
        slots = torch.empty_like(numbers).scatter_(1, numbers.long(), in_order.expand_as(numbers))
        if not self._copy.numel():
            self._tiles, self._copy = numbers.new_tensor(_tiles(packing)), torch.zeros_like(state)
        self._numbers, self._slots, self._sorted_at, self.has_sorted = numbers, slots, self._steps, True

    def _moved(self, source: torch.Tensor, target: torch.Tensor, origins: torch.Tensor) -> torch.Tensor:
        for rest in slice(self._packing.particles_start), slice(self._packing.cloth_start, None):
            target[:, rest] = source[:, rest]
        sizes = {"n_envs": len(source), "slots": origins.shape[1], "row": source.shape[1]}
        launch.kernel(_move, source.dtype)(source=source, target=target, origins=origins, tiles=self._tiles, **sizes)
        return target


def _tiles(packing: Packing) -> np.ndarray:
    """For each tile: its start and size in the state, its body's first slot, and where that body's `used` is."""
    rows = []
    for body, used in zip(packing.model.bodies, packing.state.indices("used"), strict=True):
        starts = body.tile_origin + np.arange(body.first, body.first + body.capacity, TILE) // TILE * body.tile_size
        rows.append(np.stack(np.broadcast_arrays(starts, body.tile_size, body.first, used), 1))
    return np.concatenate(rows)


def _move(
    dtype: torch.dtype, source: Memory, target: Memory, origins: Memory, tiles: Memory, n_envs: Scalar, **sizes: Scalar
) -> None:
    """Each used slot of `target` takes the particle of `source` that `origins` names."""
    source, origins, table = source.but(constant=True), origins.but(constant=True), launch.rows(tiles, 4)
    for item in launch.each(n_envs * sizes["slots"], gpu_teams=2048):
        row, slot = item // sizes["slots"] * sizes["row"], item % sizes["slots"]
        _, size, first, used = table[slot // TILE]
        with when(slot - first < to_int(source[row + used])):
            to, start = (row + table[k // TILE, 0] + k % TILE for k in (slot, origins[item]))
            for done in loop(0, size, _AT_ONCE * TILE):
                offsets = [minimum(done + k * TILE, size - TILE) for k in range(_AT_ONCE)]
                for offset, number in [(offset, source[start + offset]) for offset in offsets]:
                    target[to + offset] = number
