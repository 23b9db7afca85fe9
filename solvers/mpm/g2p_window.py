"""The window from which G2P reads the results of a span's nodes."""

from functools import cached_property, partial

from pliant._trace import Array, Memory, Scalar, backward, when
from pliant._trace.maths import array
from pliant.solvers.grid.stencil import Steps
from pliant.solvers.model.environment import Env
from pliant.solvers.mpm.window import Window
from pliant.solvers.particles.chunk import Chunk


class G2PWindow(Window):
    _PADDING = (0, 2), (12, 16)

    @cached_property
    def _results(self) -> Memory:
        """Only adjoints sum floats in windows. They keep a gradient beside each of a node's results."""
        gradients = self._values.at(self._encoding.meaningful * self._places)
        return self._values if self._encoding.fixed_point else self._values.but(adjoint=gradients)

    def _index(self, place: Scalar, channel: int) -> Scalar:
        """Channels lie apart on a GPU, to spread over banks; and together on a CPU, to share a vector register."""
        return place * self._channels + channel if self._team.lanes == 1 else place + channel * self._places

    def cover(self, env: Env, first: Chunk) -> Scalar:
        """Lays it where P2G's was, for the span that begins at `first`. Returns how many chunks that has."""
        *box, sides, count = env.grid.notes.window[first.index]
        self._lay(array(box[:3]), array(box[3:]), sides if env.features.thin_walls else 1)
        return count

    def fill(self, env: Env, chunk: Chunk) -> None:
        """Copies in the results of its nodes."""
        count = self._encoding.meaningful
        for batch in self._batches(env, chunk):
            for exists, place, results in [(exists, place, env.grid.results[node]) for exists, place, node in batch]:
                with when(exists):
                    self._keep(place, results)
                    for channel in range(count) if self._results.adjoint else ():
                        self._values[self._index(place, count + channel)] = 0.0

    def read(self, place: Scalar, across: Scalar, steps: Steps) -> Array:
        place = place + self._offset(steps, across)
        return array([self._results[self._index(place, channel)] for channel in range(self._encoding.results)])

    def return_gradients(self, env: Env, chunk: Chunk) -> None:
        """The adjoint of `fill`."""
        for place, node in self._nodes(env, chunk):
            with when(env.grid.has_mass(node)):  # any other is not listed, and so would never be cleared
                backward(partial(self._copy, env, place, node))
        self._team.sync()

    def _copy(self, env: Env, place: Scalar, node: Scalar) -> None:
        self._keep(place, env.grid.results[node])

    def _keep(self, place: Scalar, results: Array) -> None:
        for channel, value in enumerate(results):
            # A fourth may be an integer mass. As a float that is about subnormal, and slow to multiply on some CPUs.
            self._results[self._index(place, channel)] = value if channel < self._encoding.meaningful else 0
