"""The box around a chunk of particles, and the few shapes that are near it."""

from collections.abc import Iterator

from pliant._trace import Array, Memory, Scalar, Variable, loop, when
from pliant._trace.maths import array, maximum, minimum, to_int, where
from pliant.solvers.coupling.shapes import MAX_LOOKAHEAD, PlacedShape
from pliant.solvers.grid.stencil import Stencil, cell_position
from pliant.solvers.model.environment import Env
from pliant.solvers.model.layout import Layout, Tables
from pliant.solvers.particles.chunk import Chunk
from pliant.solvers.runtime.team import Team

_LISTED = 120  # shapes; with more nearby, particles look at all that the scene has
LAYOUT = Layout("neighbourhood", {"box": (2, 3), "count": (), "spare": (), "shapes": (_LISTED,)})
_EMPTY = array([[2**30] * 3, [0] * 3])


class Neighbourhood:
    """Lives in integers that a team shares. The team must sync between `reset`, `measure`, `find_shapes` and use."""

    def __init__(self, team: Team, memory: Memory) -> None:
        self._team, self._notes = team, Tables(LAYOUT, memory)
        self.spare = self._notes.spare

    def reset(self) -> None:
        with when(self._team.lane == 0):
            self._notes.box[()], self._notes.count[()] = _EMPTY, 0

    def measure(self, env: Env, chunk: Chunk) -> None:
        own = Variable(_EMPTY)
        for slot in chunk.at_once(self._team):
            base, (lower, upper) = Stencil(env, chunk.body.before(slot).x[()]).base, own.get()
            widened = array([minimum(lower, base), maximum(upper, base + 2)])
            own.set(where(chunk.body.is_active(slot), widened, own.get()))
        box = self._notes.box
        for axis, (lower, upper) in enumerate(own.get().T):
            with when(lower < box[0, axis]):
                box.update("min", (0, axis), lower)
            with when(upper > box[1, axis]):
                box.update("max", (1, axis), upper)

    def find_shapes(self, env: Env, chunk: Chunk) -> tuple[Array, Array]:
        """Returns the first and last node of the chunk's stencils."""
        first, last = to_int(self._notes.box[()])
        lookahead = MAX_LOOKAHEAD - 0.49  # a particle is half a cell inside its stencil
        reach = chunk.body.radius + lookahead * env.world.cell_size
        lower, upper = cell_position(env, first), cell_position(env, last)
        for index in self._team.each(env.count("shapes")):
            with when(PlacedShape(env, index).may_touch(lower - reach, upper + reach)):
                place = to_int(self._notes.count.update("add", (), 1))
                self._notes.shapes[minimum(place, _LISTED - 1)] = index
        return first, last

    def shapes(self, env: Env) -> Iterator[Scalar]:
        """A run-time loop over the shapes that the chunk may touch."""
        count = to_int(self._notes.count[()])
        for place in loop(where(count > _LISTED, env.count("shapes"), count)):
            yield where(count > _LISTED, place, to_int(self._notes.shapes[minimum(place, _LISTED - 1)]))
