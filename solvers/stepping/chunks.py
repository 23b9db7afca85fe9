"""How a team takes one chunk of particles through a phase, and the memory that it keeps to itself for that."""

from collections.abc import Iterator
from functools import partial

from pliant._trace import Memory, Scalar, frozen, shared_memory, when
from pliant.solvers.coupling.neighbourhood import Neighbourhood
from pliant.solvers.model.environment import Env
from pliant.solvers.model.features import Features
from pliant.solvers.model.layout import padded
from pliant.solvers.mpm.window import Window
from pliant.solvers.particles.soft_body import Chunk, SoftBody
from pliant.solvers.runtime.team import Team
from pliant.solvers.stepping.schedule import Schedule
from pliant.solvers.stepping.stages import Access, ParticlePhase, trace


def team_memory(features: Features, schedule: Schedule) -> tuple[int, int]:
    """The numbers that a team keeps in a GPU's shared memory, and in its part of the argument `team`.

    It can have only one shared array, because Taichi's names for those of different loops may clash. So the
    neighbourhood's integers stay out of it where the window's sums are floats.
    """
    notes = padded(Neighbourhood.layout(features).size) if features.bodies else 0
    window = padded(Window.size(schedule.storage(features))) if features.bodies and schedule.concurrent else 0
    if not schedule.on_gpu:
        return 0, notes + window
    return (window, notes) if schedule.adjoint else (notes + window, 0)


class ChunkWorker:
    def __init__(self, features: Features, schedule: Schedule, team: Team, teams_memory: Memory) -> None:
        self._team, self._schedule, storage = team, schedule, schedule.storage(features)
        shared_size, own_size = team_memory(features, schedule)
        own = teams_memory.at(team.index * own_size).but(atomic=schedule.on_gpu)
        fast = shared_memory(shared_size, storage.kind) if schedule.on_gpu else own
        self._near = Neighbourhood(features, team, own if own_size else fast)
        notes = 0 if schedule.adjoint else padded(Neighbourhood.layout(features).size)
        self._window = Window(storage, team, fast.at(notes)) if schedule.concurrent else None

    def run(self, env: Env, phase: ParticlePhase, index: Scalar, reverse: bool) -> None:
        chunk = Chunk(env, index)
        with when(chunk.size > 0):
            if self._schedule.on_gpu and self._schedule.chunked:
                chunk.prefetch(env, self._team, positions_only=phase.access is not Access.SCATTER)
            if phase.access is Access.SCATTER and not reverse:
                self._scatter(env, phase, chunk)
            elif phase.access is Access.GATHER and self._window:
                self._gather(env, phase, chunk, self._window, reverse)
            else:  # the adjoint of a scatter only reads the grid, so it needs no window
                self._each(env, phase, chunk, None, reverse)

    def _scatter(self, env: Env, phase: ParticlePhase, chunk: Chunk) -> None:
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
            for slot in self._active(env, chunk):
                with frozen():
                    phase.search(env, chunk.body, slot, near.shapes)
        self._each(env, phase, chunk, window, reverse=False)
        if window:
            team.sync()
            window.flush(env, chunk)

    def _gather(self, env: Env, phase: ParticlePhase, chunk: Chunk, window: Window, reverse: bool) -> None:
        window.fill(env, chunk)
        self._team.sync()
        self._each(env, phase, chunk, window, reverse)
        self._team.sync()
        if reverse:
            window.return_gradients(env, chunk)

    def _each(self, env: Env, phase: ParticlePhase, chunk: Chunk, window: Window | None, reverse: bool) -> None:
        def run(slot: Scalar) -> None:
            # The adjoint must see the parameters loaded, to credit them.
            body = SoftBody(env, chunk.body.index) if reverse else chunk.body
            phase.run(env, body, slot, *(() if phase.access is Access.NONE else (window,)))

        for slot in self._active(env, chunk):
            trace(phase, partial(run, slot), reverse)

    def _active(self, env: Env, chunk: Chunk) -> Iterator[Scalar]:
        for item in self._team.each(chunk.size):
            slot = chunk.slot(item)
            with when(chunk.body.is_active(env.before.particle(slot))):
                yield slot
