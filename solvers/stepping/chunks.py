"""How a team takes one chunk of particles through a phase, and the memory that it keeps to itself for that."""

from functools import partial

from pliant._trace import Memory, Scalar, frozen, shared_memory, when
from pliant.solvers.coupling import neighbourhood
from pliant.solvers.model.environment import Env
from pliant.solvers.model.features import Features
from pliant.solvers.model.layout import padded
from pliant.solvers.model.phases import Access, ParticlePhase
from pliant.solvers.mpm.window import Window
from pliant.solvers.particles.chunk import Chunk
from pliant.solvers.particles.soft_body import SoftBody
from pliant.solvers.runtime.team import Team
from pliant.solvers.stepping.passes import Pass
from pliant.solvers.stepping.schedule import Schedule

_NEIGHBOURHOOD_SIZE = padded(neighbourhood.LAYOUT.fixed_size)


def team_memory(features: Features, schedule: Schedule) -> tuple[int, int]:
    """The numbers that a team keeps in a GPU's shared memory, and in its part of the argument `team`.

    It can have only one shared array, because Taichi's names for those of different loops may clash. So the
    neighbourhood's integers stay out of it where the window's sums are floats.
    """
    near = _NEIGHBOURHOOD_SIZE * features.soft
    window = padded(Window.size(schedule.encoding(features))) if features.soft and schedule.concurrent else 0
    if not schedule.on_gpu:
        return 0, near + window
    return (window, near) if schedule.adjoint else (near + window, 0)


class ChunkWorker:
    def __init__(self, features: Features, schedule: Schedule, team: Team, teams_memory: Memory) -> None:
        self._team, self._schedule, encoding = team, schedule, schedule.encoding(features)
        shared_size, own_size = team_memory(features, schedule)
        own = teams_memory.at(team.index * own_size).but(atomic=schedule.on_gpu)
        fast = shared_memory(shared_size, encoding.kind) if schedule.on_gpu else own
        self._near = neighbourhood.Neighbourhood(team, own if own_size else fast)
        values = fast.at(0 if schedule.adjoint else _NEIGHBOURHOOD_SIZE)
        self._window = Window(encoding, team, values) if schedule.concurrent else None

    def run(self, env: Env, step: Pass, phase: ParticlePhase, index: Scalar) -> None:
        chunk = Chunk(env, index)

        def each(window: Window | None) -> None:
            for slot in chunk.active_slots(self._team):
                step.trace(partial(work, slot, window))

        def work(slot: Scalar, window: Window | None) -> None:
            body = SoftBody(env, chunk.body.index) if step.reverse else chunk.body  # to credit its parameters
            phase.run(env, body, slot, *(() if phase.access is Access.NONE else (window,)))

        with when(chunk.size > 0):
            window = self._window
            if self._schedule.on_gpu and self._schedule.chunked:
                chunk.prefetch(env, self._team, positions_only=phase.access is not Access.P2G)
            if phase.access is Access.P2G and not step.reverse:
                self._survey(env, phase, chunk)
                each(window)
                if window:
                    self._team.sync()
                    window.flush(env, chunk)
            elif phase.access is Access.G2P and window:
                window.fill(env, chunk)
                self._team.sync()
                each(window)
                self._team.sync()
                if step.reverse:
                    window.return_gradients(env, chunk)
            else:  # the adjoint of P2G only reads the grid, so it needs no window
                each(None)

    def _survey(self, env: Env, phase: ParticlePhase, chunk: Chunk) -> None:
        """Finds the chunk's box and the shapes near it, lays an empty window on it, and searches for contacts."""
        team, near, window = self._team, self._near, self._window
        near.reset()
        team.sync()
        near.measure(env, chunk)
        if window:
            window.clear()
        team.sync()
        box = near.find_shapes(env, chunk)
        if window:
            window.cover(env, chunk, *box)
        team.sync()
        if phase.search:
            for slot in chunk.active_slots(team):
                with frozen():
                    phase.search(env, chunk.body, slot, near.shapes)
