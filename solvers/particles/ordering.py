"""Orders particles so that those of a chunk are neighbours. Integer sums make results independent of the order."""

import numpy as np
import torch

from pliant.solvers.model.packing import Packing
from pliant.solvers.model.records import CHUNK

_BLOCK = 4  # cells
_SIDE = 16  # cells; more than a window
_LOOK_EVERY = 8  # steps
_TOLERATED = 0.04  # the share of particles that may miss their window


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
    """Sorts again when too many particles miss their windows. It never waits for the device to learn that."""

    def __init__(self, packing: Packing, order: torch.Tensor, n_envs: int) -> None:
        self._packing, self._order = packing, order.view(n_envs, -1)
        self._share = torch.zeros((), dtype=torch.float32, device="cpu", pin_memory=order.is_cuda)
        self._steps = 0
        self.reset()

    def reset(self) -> None:
        self._order[:] = torch.arange(self._order.shape[1], device=self._order.device)
        self.has_sorted = False

    def after_step(self, state: torch.Tensor, stragglers: torch.Tensor, substeps: torch.Tensor) -> None:
        self._steps += 1
        if self._steps % _LOOK_EVERY == 1:
            used = self._packing.state.view(state, "used").sum(1)
            self._share.copy_((stragglers / (substeps * used).clamp(min=1)).mean(), non_blocking=True)
        elif self._steps % _LOOK_EVERY == 0 and self._share > _TOLERATED:
            self.sort(state)

    def sort(self, state: torch.Tensor) -> None:
        packing, world = self._packing, self._packing.model.world
        self.has_sorted = True
        for index, body in enumerate(packing.model.bodies):
            x = packing.tiles(state, index, "x").flatten(1, 2)
            cells = torch.stack([(x[..., a] - world.origin[a]) / world.cell_size + 0.5 for a in range(3)], -1).long()
            keys = block_keys(cells)
            if packing.features.particles_come_and_go:
                keys = torch.where(packing.tiles(state, index, "active").flatten(1) > 0, keys, 2**50)
            order = torch.argsort(keys[:, : body.capacity], stable=True)  # so slots not yet used stay at the end
            self._order[:, body.first : body.first + body.capacity] = order + body.first
