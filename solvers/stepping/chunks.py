"""How a team takes chunks of particles through a phase, and the memory that it keeps to itself for that."""

from collections.abc import Iterator
from functools import partial

from pliant._trace import Memory, Scalar, Variable, frozen, shared_memory, when
from pliant._trace.maths import minimum
from pliant.solvers.coupling import neighbourhood
from pliant.solvers.model.environment import Env
from pliant.solvers.model.features import Features
from pliant.solvers.model.layout import padded
from pliant.solvers.model.phases import Access, ParticlePhase
from pliant.solvers.model.records import CHUNK
from pliant.solvers.mpm.g2p_window import G2PWindow
from pliant.solvers.mpm.p2g_window import P2GWindow
from pliant.solvers.mpm.window import Window
from pliant.solvers.particles.chunk import Chunk
from pliant.solvers.particles.soft_body import SoftBody
from pliant.solvers.runtime.team import Team
from pliant.solvers.stepping.passes import Pass
from pliant.solvers.stepping.schedule import Schedule


def team_memory(features: Features, schedule: Schedule) -> tuple[int, int]:
    """The numbers that a team keeps in a GPU's shared memory, and in its part of the argument `team`.

    It can have only one shared array, because Taichi's names for those of different loops may clash. So the
    neighbourhood's integers stay out of it where the window's sums are floats.
    """
    near = _neighbourhood_size(schedule) * features.soft
    has_window = features.soft and schedule.concurrent
    window = padded(Window.size(schedule.encoding(features), schedule.window_bytes)) if has_window else 0
    if not schedule.on_gpu:
        return 0, near + window
    return (window, near) if schedule.adjoint else (near + window, 0)


def _neighbourhood_size(schedule: Schedule) -> int:
    return padded(neighbourhood.layout(schedule.span).fixed_size)


class ChunkWorker:
    """`counter` is an integer in a GPU's shared memory, where the team has an environment to itself."""

    def __init__(self, features: Features, schedule: Schedule, team: Team, teams_memory: Memory) -> None:
        self._team, self._schedule, encoding = team, schedule, schedule.encoding(features)
        shared_size, own_size = team_memory(features, schedule)
        own = teams_memory.at(team.index * own_size).but(atomic=schedule.on_gpu)
        fast = shared_memory(shared_size, encoding.kind) if schedule.on_gpu else own
        self._near = neighbourhood.Neighbourhood(own if own_size else fast, schedule.span)
        self.counter = self._near.spare if schedule.on_gpu and not schedule.chunked else None
        values = fast.at(0 if schedule.adjoint else _neighbourhood_size(schedule))
        self._prefetches = schedule.on_gpu and not schedule.sorted  # with many chunks, it gains nothing
        self._window_parts = encoding, schedule.window_bytes, team, values

    def run(self, env: Env, step: Pass, phase: ParticlePhase, indices: Iterator[Scalar], stop: Scalar) -> None:
        """Takes the chunks of a run-time loop, which end before `stop`.

        With spans they must be consecutive, and G2P must be given the same ones as P2G.
        """
        schedule, done = self._schedule, Variable(0)
        assert schedule.span == 1 or not env.features.sleep, "a span's chunks may differ in alertness"
        for index in indices:
            with when(schedule.span == 1 or index >= done.get()):
                first = Chunk(env, index)
                # An adjoint's chunks are not the sorted ones that the plan describes.
                with when((first.size > 0) & (schedule.adjoint or first.is_as_alert_as(phase.needs))):
                    if phase.access is Access.P2G and not step.reverse:
                        done.set(index + self._scatter(env, step, phase, first, stop - index))
                    elif phase.access is Access.G2P and schedule.concurrent:
                        done.set(index + self._gather(env, step, phase, first))
                    else:  # the adjoint of P2G only reads the grid, so it needs no window
                        self._prefetch(env, phase, first)
                        self._each(env, step, phase, first, None)

    def _scatter(self, env: Env, step: Pass, phase: ParticlePhase, first: Chunk, left: Scalar) -> Scalar:
        """Takes one span through P2G, and returns its number of chunks. Each warp surveys a chunk that it may have."""
        team, schedule = self._team, self._schedule
        most = minimum(minimum(left, first.remaining), schedule.span) if schedule.span > 1 else 1
        self._prefetch(env, phase, first)
        with frozen(), when((rank := team.warp_index) < most):
            rank = rank if schedule.span > 1 else 0
            self._near.survey(env, first.span(rank, 1), rank, team.warp(env.features.double))
        team.sync()
        window = P2GWindow(*self._window_parts) if schedule.concurrent else None
        count = window.cover(env, first, partial(self._near.box, env), most) if window else 1
        span = first.span(0, count)
        team.sync()
        if phase.search:
            for item in span.active_items(team):
                shapes = partial(self._near.shapes, rank=item // CHUNK if schedule.span > 1 else 0)
                with frozen():
                    phase.search(env, span.body, span.slot(item), shapes)
        self._each(env, step, phase, span, window)
        if window:
            team.sync()
            window.flush(env, span, is_alone=not schedule.chunked)
        return count

    def _gather(self, env: Env, step: Pass, phase: ParticlePhase, first: Chunk) -> Scalar:
        """Takes the same span through G2P."""
        window = G2PWindow(*self._window_parts)
        self._prefetch(env, phase, first)
        count = window.cover(env, first)
        span = first.span(0, count if self._schedule.span > 1 else 1)
        window.fill(env, span)
        self._team.sync()
        self._each(env, step, phase, span, window)
        self._team.sync()
        if step.reverse:
            window.return_gradients(env, span)
        return count

    def _each(self, env: Env, step: Pass, phase: ParticlePhase, span: Chunk, window: Window | None) -> None:
        def work(slot: Scalar) -> None:
            body = SoftBody(env, span.body.index) if step.reverse else span.body  # to credit its parameters
            phase.run(env, body, slot, *{Access.NONE: (), Access.CHUNK: (span,)}.get(phase.access, (window,)))

        for item in span.active_items(self._team):
            step.trace(partial(work, span.slot(item)))

    def _prefetch(self, env: Env, phase: ParticlePhase, chunk: Chunk) -> None:
        if self._prefetches and phase.access in (Access.P2G, Access.G2P):
            read_by_g2p = ["x", "v", "_residual"] if env.features.flip else ["x"]
            chunk.prefetch(self._team, read_by_g2p if phase.access is Access.G2P else None)
