"""A sparse grid: only the blocks of nodes that particles reach have memory, which is a page from a pool.

Pages are handed out before each P2G and taken back after G2P, so they hold nothing between substeps. A table says which
page a block has. The host enlarges a pool that runs out, and takes the step again: see `stepping.stepper`.
"""

from collections.abc import Callable
from typing import Any

from pliant._trace import Array, Scalar, loop, when
from pliant._trace.maths import array, minimum, smallest
from pliant.solvers.grid.stencil import Stencil, Steps
from pliant.solvers.model.environment import Env
from pliant.solvers.model.layout import Tables
from pliant.solvers.model.records import BLOCK

_NODES = BLOCK**3
# Page 0 stays empty, and is what a block without a page reads. Page 1 takes all that the pool has no room for.
_SPARE, _FIRST = 1, 2


def blocks(env: Env) -> Array:
    """How many the domain has along each axis."""
    return (env.world.nodes + (BLOCK - 1)) // BLOCK


class PagedStorage:
    """Nodes are numbered through slabs, then pages, then x, y and z.

    Each velocity field has pages of its own, and a slab is a side of thin walls. But a liquid's cell has one place in
    all fields, so with a liquid they share their pages, and each layer is a slab.
    """

    def __init__(self, env: Env, notes: Tables) -> None:
        self._env, self._notes, self._is_by_field = env, notes, env.features.pages_by_field

    def capacity(self, layers: Scalar) -> Scalar:
        return layers // self._owners() * self._slab()

    def node(self, layer: Scalar, cell: Array) -> Scalar:
        return self.around(layer, cell)((0, 0, 0))

    def around(self, layer: Scalar, cell: Array) -> Callable[[Steps], Scalar]:
        first, owner = (0, layer) if self._is_by_field else (layer * self._slab(), 0)

        def node(steps: Steps) -> Scalar:
            x, y, z = place = cell + array(steps)
            within = first + x % BLOCK * BLOCK**2 + y % BLOCK * BLOCK + z % BLOCK
            return within + self._notes.page_of_block[self._key(owner, place // BLOCK)] * _NODES

        return node

    def shifted(self, node: Scalar, layers: Scalar) -> Scalar:
        if not self._is_by_field:
            return node + layers * self._slab()
        return node + (self._notes.page_of_block[self._key_of(node) + layers] - self._page(node)) * _NODES

    def side_stride(self, fields: Scalar) -> Scalar:
        return self._slab() * (1 if self._is_by_field else fields)

    def layer(self, node: Scalar) -> Scalar:
        return node // self._slab() * self._owners() + self._key_of(node) % self._owners()

    def cell(self, node: Scalar) -> Array:
        (_, wide, high), block = blocks(self._env), self._key_of(node) // self._owners()
        corner = array([block // high // wide, block // high % wide, block % high]) * BLOCK
        return corner + array([node // BLOCK**2, node // BLOCK, node]) % BLOCK

    def reserve(self, field: Scalar, stencil: Stencil) -> None:
        """Gives a page to each block that a stencil reaches."""
        notes = self._notes

        def key_at(corner: Scalar) -> Scalar:
            steps = array([corner >> 1 & 2, corner & 2, corner << 1 & 2])
            return self._key(field if self._is_by_field else 0, (stencil.base + steps) // BLOCK)

        with when(smallest(notes.page_of_block[key_at(corner)] for corner in range(8)) == 0):
            for key in map(key_at, loop(8)):
                with when(notes.page_of_block.update("max", key, _SPARE) == 0):
                    page = _FIRST + notes.pages_used.update("add", (), 1)
                    self._env.plan.pages_needed.update("max", (), page + 1)
                    with when(page < self._env.count("pages")):
                        notes.page_of_block[key], notes.block_of_page[page] = page, key

    def used(self) -> Scalar:
        return minimum(self._notes.pages_used[()], self._env.count("pages") - _FIRST)

    def release(self, item: Scalar) -> None:
        """One of those that are `used`. Its nodes are cleared by the dirty list."""
        self._notes.page_of_block[self._notes.block_of_page[_FIRST + item]] = 0

    def forget(self) -> None:
        self._notes.pages_used[()] = 0

    def _owners(self) -> Scalar:
        return self._env.count("fields") if self._is_by_field else 1

    def _slab(self) -> Scalar:
        return self._env.count("pages") * _NODES

    def _key(self, owner: Scalar, block: Array) -> Scalar:
        (_, wide, high), step = blocks(self._env), self._owners()
        return owner + block[0] * (wide * high * step) + block[1] * (high * step) + block[2] * step

    def _page(self, node: Scalar) -> Scalar:
        return (node % self._slab() if self._env.features.thin_walls or not self._is_by_field else node) // _NODES

    def _key_of(self, node: Scalar) -> Scalar:
        return self._notes.block_of_page[self._page(node)]


def reserve(env: Env, body: Any, slot: Scalar) -> None:
    env.grid.storage.reserve(body.field, Stencil(env, body.before(slot).x[()]))


def release(env: Env, item: Scalar) -> None:
    env.grid.storage.release(item)


def used(env: Env) -> Scalar:
    return env.grid.storage.used()
