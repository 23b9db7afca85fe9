"""The box around a chunk of particles, and the few shapes that are near it."""

from collections.abc import Iterator

from pliant._trace import Array, Memory, Scalar, Variable, loop, when
from pliant._trace.maths import array, maximum, minimum, to_int, to_real
from pliant.solvers.coupling.shapes import MAX_LOOKAHEAD, PlacedShape
from pliant.solvers.grid.grid import Stencil
from pliant.solvers.model.environment import Env
from pliant.solvers.model.features import GRID_MARGIN, Features
from pliant.solvers.model.layout import Layout
from pliant.solvers.particles.soft_body import Chunk
from pliant.solvers.runtime.team import Team

_EMPTY = array([[2**30] * 3, [0] * 3])


class Neighbourhood:
    """Lives in integers that a team shares. The team must sync between `reset`, `measure`, `find_shapes` and use."""

    def __init__(self, features: Features, team: Team, memory: Memory) -> None:
        self._team, self._notes = team, self.layout(features).bind(memory)

    @staticmethod
    def layout(features: Features) -> Layout:
        return Layout(box=(2, 3), count=(), shapes=(features.shapes,))

    def reset(self) -> None:
        with when(self._team.lane == 0):
            self._notes.box[()], self._notes.count[()] = _EMPTY, 0

    def measure(self, env: Env, chunk: Chunk) -> None:
        own = Variable(_EMPTY)
        for item in self._team.each(chunk.size):
            particle = env.before.particle(chunk.slot(item))
            with when(chunk.body.is_active(particle)):
                base, (lower, upper) = Stencil(env, particle.x[()]).base, own.get()
                own.set(array([minimum(lower, base), maximum(upper, base + 2)]))
        box = self._notes.box
        for axis, (lower, upper) in enumerate(own.get().T):
            with when(lower < box[0, axis]):
                box.update("min", (0, axis), lower)
            with when(upper > box[1, axis]):
                box.update("max", (1, axis), upper)

    def find_shapes(self, env: Env, chunk: Chunk) -> tuple[Array, Array]:
        """Returns the first and last node of the chunk's stencils."""
        first, last = to_int(self._notes.box[()])
        world = env.world
        reach = (
            chunk.body.radius + (MAX_LOOKAHEAD - 0.49) * world.cell_size
        )  # a particle is half a cell inside its stencil
        lower, upper = (world.origin + to_real(node - GRID_MARGIN) * world.cell_size for node in (first, last))
        for index in self._team.each(env.features.shapes):
            with when(PlacedShape(env, index).may_touch(lower - reach, upper + reach)):
                self._notes.shapes[to_int(self._notes.count.update("add", (), 1))] = index
        return first, last

    def shapes(self) -> Iterator[Scalar]:
        for index in loop(to_int(self._notes.count[()])):
            yield to_int(self._notes.shapes[index])
