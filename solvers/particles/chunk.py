"""A chunk: up to `CHUNK` neighbouring particles of one body, which a team handles together."""

from collections.abc import Iterator

from pliant._trace import Scalar, Variable, independent, loop, when
from pliant._trace.maths import minimum, to_int, where
from pliant.solvers.model.environment import Env
from pliant.solvers.model.records import CHUNK, TILE
from pliant.solvers.model.tables import particle_layout
from pliant.solvers.particles.soft_body import SoftBody
from pliant.solvers.runtime.team import Team


class Chunk:
    def __init__(self, env: Env, index: Scalar) -> None:
        place = Variable(index)
        for first_idle, idle in _idle_chunks(env):
            place.add(where(place.get() >= first_idle, idle, 0))
        body, self._start = env.constants.array("chunks", 2)[place.get()]
        self.index, self.body, self._order = index, SoftBody(env, body), env.order
        self.size = minimum(self.body.used() - self._start, CHUNK)

    @staticmethod
    def count(env: Env) -> Scalar:
        """Those that an emitter has not yet begun to fill are not counted, and have no index."""
        total = Variable(env.count("chunks"))
        for _, idle in _idle_chunks(env):
            total.add(-idle)
        return total.get()

    def slot(self, item: Scalar) -> Scalar:
        place = (self.body.first + self._start) // TILE * TILE + item  # which shows a CPU that its loads are in runs
        return place if self._order is None else self._order[place]

    def active_slots(self, team: Team) -> Iterator[Scalar]:
        """A run-time loop that shares the particles out among the lanes."""
        for item in team.each(self.size) if team.lanes > 1 else independent(self.size):
            slot = self.slot(item)
            with when(self.body.is_active(slot)):
                yield slot

    def prefetch(self, env: Env, team: Team, positions_only: bool) -> None:
        """Asks for all its particles at once, so that a GPU team waits for memory once rather than in each round."""
        tiles, sizes = self.body.before, [particle_layout(env.features, law).fixed_size for law in env.features.laws]
        slots = [self.slot(minimum(first + team.lane, self.size - 1)) for first in range(0, CHUNK, team.lanes)]
        ends = [3] if positions_only else sorted(set(sizes))
        for start, end in zip([0, *ends], ends, strict=False):
            with when(tiles.size >= end * TILE if start else True):
                for first in map(tiles.start, slots):
                    for channel in range(start, end):
                        first.prefetch(channel * TILE)


def _idle_chunks(env: Env) -> Iterator[tuple[Scalar, Scalar]]:
    """A run-time loop over the emitters: the first chunk that each has never used, and how many there are."""
    for index in loop(env.count("emitters")) if env.features.emitters else ():
        body, first_chunk = env.record("emitters", index).body, env.constants.array("first_chunk")
        first_idle = first_chunk[body] + (to_int(env.before.used[body]) + (CHUNK - 1)) // CHUNK
        yield first_idle, first_chunk[body + 1] - first_idle
