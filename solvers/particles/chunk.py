"""A chunk: up to `CHUNK` neighbouring particles of one body, which a team handles together."""

from collections.abc import Iterable, Iterator
from copy import copy

from pliant._trace import Scalar, Variable, loop, when
from pliant._trace.maths import maximum, minimum, to_int, where
from pliant.solvers.model.environment import Env
from pliant.solvers.model.phases import Alertness
from pliant.solvers.model.records import CHUNK, TILE
from pliant.solvers.model.tables import particle_layout
from pliant.solvers.particles.soft_body import SoftBody
from pliant.solvers.runtime.team import Team


class Chunk:
    """Or a span, which is several in a row that share a window.

    Attributes:
        remaining: Its body's chunks, from this one on.
    """

    def __init__(self, env: Env, index: Scalar) -> None:
        place = Variable(index)
        for first_idle, idle in _idle_chunks(env):
            place.add(where(place.get() >= first_idle, idle, 0))
        self.place = place.get()  # among all chunks
        body, self._start = env.constants.array("chunks", 2)[self.place]
        self._env, self.index, self.body = env, index, SoftBody(env, body)
        self._used = self.body.used()
        self.size = minimum(self._used - self._start, CHUNK)
        self.remaining = (maximum(self._used - self._start, 0) + (CHUNK - 1)) // CHUNK

    @staticmethod
    def count(env: Env) -> Scalar:
        """Those that an emitter has not yet begun to fill are not counted, and have no index."""
        total = Variable(env.count("chunks"))
        for _, idle in _idle_chunks(env):
            total.add(-idle)
        return total.get()

    def span(self, skipped: Scalar, count: Scalar) -> "Chunk":
        """`count` of those `remaining`, after so many are `skipped`."""
        span = copy(self)
        span.index, span.place, span.remaining = self.index + skipped, self.place + skipped, self.remaining - skipped
        span._start = self._start + skipped * CHUNK
        span.size = minimum(self._used - span._start, count * CHUNK)
        return span

    def is_as_alert_as(self, least: Alertness) -> Scalar:
        env = self._env
        if not (env.features.sleep and least):
            return True
        return (env.before.skipping[()] == 0) | (env.plan.alertness[self.place] >= int(least))

    def slot(self, item: Scalar) -> Scalar:
        return (self.body.first + self._start) // TILE * TILE + item  # which shows a CPU that its loads are in runs

    def active_items(self, team: Team) -> Iterator[Scalar]:
        """A run-time loop that shares the particles out among the lanes."""
        for item in team.each_alike(self.size):
            with when(self.body.is_active(self.slot(item))):
                yield item

    def at_once(self, lane: Scalar, lanes: int) -> Iterator[Scalar]:
        """A lane's slots of one chunk, idle ones too. A GPU's loop is unrolled, so that it waits for memory once."""
        if lanes == 1:
            return map(self.slot, loop(self.size))
        return (self.slot(minimum(first + lane, self.size - 1)) for first in range(0, CHUNK, lanes))

    def prefetch(self, team: Team, fields: Iterable[str] | None = None) -> None:
        """Starts some fields of its particles, or all, on their way to a GPU's cache."""
        tiles, features, slots = self.body.before, self._env.features, list(self.at_once(team.lane, team.lanes))
        if fields is not None:
            for particle in map(tiles, slots):
                for name in fields:
                    getattr(particle, name).prefetch()
            return
        ends = sorted({particle_layout(features, law).fixed_size for law in features.laws})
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
