"""How a team takes one chunk of particles through a phase, and the memory that it keeps to itself for that."""

from functools import partial

from pliant._trace import Memory, Scalar, frozen, shared_memory, when
from pliant.solvers.coupling import neighbourhood
from pliant.solvers.model.environment import Env
from pliant.solvers.model.features import Features
from pliant.solvers.model.layout import padded
from pliant.solvers.model.phases import Access, ParticlePhase
from pliant.solvers.mpm.g2p_window import G2PWindow
from pliant.solvers.mpm.p2g_window import P2GWindow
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
    has_window = features.soft and schedule.concurrent
    window = padded(Window.size(schedule.encoding(features), schedule.window_bytes)) if has_window else 0
    if not schedule.on_gpu:
        return 0, near + window
    return (window, near) if schedule.adjoint else (near + window, 0)


class ChunkWorker:
    """`counter` is an integer in a GPU's shared memory, where the team has an environment to itself."""

    def __init__(self, features: Features, schedule: Schedule, team: Team, teams_memory: Memory) -> None:
        self._team, self._schedule, encoding = team, schedule, schedule.encoding(features)
        shared_size, own_size = team_memory(features, schedule)
        own = teams_memory.at(team.index * own_size).but(atomic=schedule.on_gpu)
        fast = shared_memory(shared_size, encoding.kind) if schedule.on_gpu else own
        self._near = neighbourhood.Neighbourhood(team, own if own_size else fast)
        self.counter = self._near.spare if schedule.on_gpu and not schedule.chunked else None
        values = fast.at(0 if schedule.adjoint else _NEIGHBOURHOOD_SIZE)
        self._prefetches = schedule.on_gpu and (schedule.residents <= 2 or not schedule.sorted)  # else it only costs
        self._window_parts = encoding, schedule.window_bytes, team, values

    def run(self, env: Env, step: Pass, phase: ParticlePhase, index: Scalar) -> None:
        chunk = Chunk(env, index)

        def each(window: Window | None) -> None:
            for slot in chunk.active_slots(self._team):
                step.trace(partial(work, slot, window))

        def work(slot: Scalar, window: Window | None) -> None:
            body = SoftBody(env, chunk.body.index) if step.reverse else chunk.body  # to credit its parameters
            phase.run(env, body, slot, *{Access.NONE: (), Access.CHUNK: (chunk,)}.get(phase.access, (window,)))

        # An adjoint's chunks are not the sorted ones that the plan describes.
        with when((chunk.size > 0) & (self._schedule.adjoint or chunk.is_as_alert_as(phase.needs))):
            if self._prefetches and phase.access in (Access.P2G, Access.G2P):
                read_by_g2p = ["x", "v", "_residual"] if env.features.flip else ["x"]
                chunk.prefetch(self._team, read_by_g2p if phase.access is Access.G2P else None)
            if phase.access is Access.P2G and not step.reverse:
                sums = P2GWindow(*self._window_parts) if self._schedule.concurrent else None
                self._survey(env, phase, chunk, sums)
                each(sums)
                if sums:
                    self._team.sync()
                    sums.flush(env, chunk, is_alone=not self._schedule.chunked)
            elif phase.access is Access.G2P and self._schedule.concurrent:
                results = G2PWindow(*self._window_parts)
                results.fill(env, chunk)
                self._team.sync()
                each(results)
                self._team.sync()
                if step.reverse:
                    results.return_gradients(env, chunk)
            else:  # the adjoint of P2G only reads the grid, so it needs no window
                each(None)

    def _survey(self, env: Env, phase: ParticlePhase, chunk: Chunk, window: P2GWindow | None) -> None:
        """Finds the chunk's box and the shapes near it, lays an empty window on it, and searches for contacts."""
        team, near = self._team, self._near
        near.reset()
        team.sync()
        near.measure(env, chunk)
        team.sync()
        box = near.find_shapes(env, chunk)
        if window:
            window.cover(env, chunk, *box)
        team.sync()
        if phase.search:
            for slot in chunk.active_slots(team):
                with frozen():
                    phase.search(env, chunk.body, slot, near.shapes)
