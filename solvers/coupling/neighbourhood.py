"""The box around a chunk of particles, and the few shapes that are near it."""

from collections.abc import Iterator

from pliant._trace import Array, Memory, Scalar, Variable, loop, when
from pliant._trace.maths import array, maximum, minimum, to_int, where
from pliant.solvers.coupling.shapes import MAX_LOOKAHEAD, PlacedShape
from pliant.solvers.grid.stencil import Stencil, cell_position
from pliant.solvers.model.environment import Env
from pliant.solvers.model.layout import Layout, Tables
from pliant.solvers.particles.chunk import Chunk
from pliant.solvers.runtime.warp import Warp

_LISTED = 119  # shapes; with more nearby, particles look at all that the scene has


def layout(chunks: int) -> Layout:
    each = {"box": (2, 3), "sides": (), "count": (), "shapes": (_LISTED,)}
    return Layout("neighbourhood", {"spare": (), **{name: (chunks, *shape) for name, shape in each.items()}})


class Neighbourhood:
    """Those of a few `chunks`, each by its rank, in integers that a team shares. The team must sync after `survey`."""

    def __init__(self, memory: Memory, chunks: int) -> None:
        self._notes = Tables(layout(chunks), memory)
        self.spare = self._notes.spare

    def survey(self, env: Env, chunk: Chunk, rank: Scalar, warp: Warp) -> None:
        notes, (first, last) = self._notes, _box(env, chunk, warp)
        with warp.alone():
            notes.box[rank], notes.sides[rank], notes.count[rank] = array([first, last]), 1, 0
        warp.sync()
        lookahead = MAX_LOOKAHEAD - 0.49  # a particle is half a cell inside its stencil
        reach = chunk.body.radius + lookahead * env.world.cell_size
        lower, upper = cell_position(env, first), cell_position(env, last)
        for index in warp.each(0, env.count("shapes")):
            with when((shape := PlacedShape(env, index)).may_touch(lower - reach, upper + reach)):
                place = to_int(notes.count.update("add", rank, 1))
                notes.shapes[rank, minimum(place, _LISTED - 1)] = index
                with when(env.features.thin_walls and shape.record.wall > 0):
                    notes.sides[rank] = 2
        warp.sync()

    def box(self, env: Env, rank: Scalar) -> tuple[Array, Array, Scalar]:
        """The first and last node of a chunk's stencils; and 2 if they may reach across a thin wall, or else 1."""
        first, last = to_int(self._notes.box[rank])
        return first, last, to_int(self._notes.sides[rank]) if env.features.thin_walls else 1

    def shapes(self, env: Env, rank: Scalar) -> Iterator[Scalar]:
        """A run-time loop over the shapes that a chunk may touch."""
        count = to_int(self._notes.count[rank])
        for place in loop(where(count > _LISTED, env.count("shapes"), count)):
            yield where(count > _LISTED, place, to_int(self._notes.shapes[rank, minimum(place, _LISTED - 1)]))


def _box(env: Env, chunk: Chunk, warp: Warp) -> tuple[Array, Array]:
    bounds = Variable(array([env.world.upper, env.world.lower]))
    for slot in chunk.at_once(warp.lane, warp.lanes):
        x, (lower, upper) = chunk.body.before(slot).x[()], bounds.get()
        bounds.set(where(chunk.body.is_active(slot), array([minimum(lower, x), maximum(upper, x)]), bounds.get()))
    signs = array([[-1], [1]])
    lower, upper = warp.greatest(bounds.get() * signs) * signs
    return Stencil(env, lower).base, Stencil(env, upper).base + 2
