"""Hands the items of each phase to threads. Nothing here knows any physics."""

import operator
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import partial, reduce
from itertools import groupby
from typing import Any

from pliant._trace import (
    Memory,
    Scalar,
    Variable,
    frozen,
    loop,
    repeat,
    shared_memory,
    stop_if,
    teams,
    when,
)
from pliant._trace.maths import maximum, minimum
from pliant.solvers.model.environment import Env
from pliant.solvers.model.phases import Loop, ParticlePhase, Phase, Reduction, WarpPhase, count_of
from pliant.solvers.model.tables import REDUCTION_LANES
from pliant.solvers.particles.chunk import Chunk
from pliant.solvers.runtime.team import Team
from pliant.solvers.runtime.warp import WARP
from pliant.solvers.stepping.binding import Binding, Program
from pliant.solvers.stepping.chunks import ChunkWorker
from pliant.solvers.stepping.fast_scratch import cloth_in_shared_memory
from pliant.solvers.stepping.passes import Pass, without_gradient
from pliant.solvers.stepping.schedule import Schedule

Gate = Callable[[Env], Scalar]  # whether an environment takes part


class Threads:
    """Traces passes for one kernel, whose arguments it is given."""

    def __init__(self, program: Program, arguments: dict[str, Any]) -> None:
        self.features, self.schedule, self.arguments = program.features, program.schedule, arguments
        self.binding = Binding(program, arguments)
        self._worker: ChunkWorker  # of the top-level loop that is being traced

    def run(self, gate: Gate, *parts: Iterable[Pass]) -> None:
        """Makes the passes of each part, as the schedule says."""
        if not self.schedule.chunked:
            return self._run_by_environment(gate, [step for part in parts for step in part])
        for part in parts:  # a large pass gets a top-level loop of its own, and so does a run of small ones
            for is_large, steps in groupby(part, lambda step: step.is_large):
                if is_large:
                    for step in steps:
                        self._spread(gate, step)
                else:
                    self._run_by_environment(gate, steps)

    def each_environment(self, fast_scratch: bool = False, keeps_scratch: Scalar = False) -> Iterator[tuple[Env, Team]]:
        """A top-level loop that gives each environment to one team. Fast scratch is lost unless it `keeps_scratch`."""
        schedule = self.schedule.by_environment
        for team in self._teams(schedule):
            fast = self._fast_scratch(team) if fast_scratch and self.schedule.fast_size else None
            fast_cloth = cloth_in_shared_memory(self.features, self.schedule) if fast_scratch else {}
            for index in loop(team.index, self.arguments["n_envs"], schedule.teams):
                grid = index if self.schedule.chunked else team.index
                env = self.binding.env(index, grid, team.lane, fast, fast_cloth)
                if self.features.soft and self._worker.counter:
                    env.grid.dirty.count_in(self._worker.counter)
                self._copy_scratch(keeps_scratch, team, index, fast, inward=True)
                yield env, team
                self._copy_scratch(keeps_scratch, team, index, fast, inward=False)

    def run_in_team(self, env: Env, team: Team, steps: Iterable[Pass]) -> None:
        """Phases that need not wait begin on other warps than the one before, so that they do run at once."""
        first_lane = 0
        for step in steps:
            phase = step.phase
            if isinstance(phase, Phase) and not (phase.waits or step.reverse):
                first_lane += WARP
            elif not isinstance(phase, Loop):
                team.sync()
                first_lane = 0
            if isinstance(phase, ParticlePhase):
                self._worker.run(env, step, phase, loop(chunks := Chunk.count(env)), chunks)
            elif isinstance(phase, Phase):
                count = count_of(phase.items, env)
                for item in (team.each_alike if phase.alike else team.each)(count, first_lane):
                    if phase.prefetch and team.lanes > 1:
                        phase.prefetch(env, minimum(item + team.lanes, count - 1))
                    step.trace(partial(phase.run, env, item))
            elif isinstance(phase, WarpPhase):
                with when(team.lanes <= WARP or team.lane < WARP):
                    step.trace(partial(phase.run, env, team.warp(self.features.double)))
            elif isinstance(phase, Reduction):
                with frozen():
                    _reduce(env, team, phase)
            else:
                self._loop(env, team, phase)

    def _loop(self, env: Env, team: Team, phase: Loop) -> None:
        first, *rest = without_gradient(phase.phases)
        if isinstance(first.phase, Phase):  # or it might change what another lane has yet to read in `done`
            first = Pass(replace(first.phase, waits=True))
        if callable(phase.limit):
            team.sync()
        with frozen():
            for round_ in repeat(count_of(phase.limit, env)):
                inner = replace(env, round=round_)
                self.run_in_team(inner, team, [first, *rest])
                if phase.done or phase.flag:
                    team.sync()
                    stop_if(phase.is_over(inner))
        if not (phase.done or phase.flag):
            team.sync()

    def _run_by_environment(self, gate: Gate, steps: Iterable[Pass]) -> None:
        for env, team in self.each_environment():
            with when(gate(env)):
                self.run_in_team(env, team, steps)

    def _spread(self, gate: Gate, step: Pass) -> None:
        n_envs, count, phase, sleeps = self.arguments["n_envs"], self.schedule.teams, step.phase, self.features.sleep
        for team in self._teams(self.schedule):
            parts = (count + n_envs - 1) // n_envs
            for job in _team_share(n_envs * parts, team, team.index, count):
                # A GPU begins with the first parts, as the last may be empty.
                index, part = (job % n_envs, job // n_envs) if team.lanes > 1 else (job // parts, job % parts)
                env = self.binding.env(index, index, team.lane)
                with when(gate(env)):
                    if isinstance(phase, ParticlePhase):
                        start, stop = _run_of(chunks := Chunk.count(env), part, parts)
                        # Those that are awake lie together, so they are dealt in turns.
                        indices = loop(part, chunks, parts) if sleeps else loop(start, stop)
                        self._worker.run(env, step, phase, indices, stop)
                    elif isinstance(phase, Phase):
                        for item in _lane_share(count_of(phase.items, env), team, part, parts):
                            step.trace(partial(phase.run, env, item))

    def _teams(self, schedule: Schedule) -> Iterator[Team]:
        for index, lane in teams(schedule.teams, schedule.lanes, schedule.together):
            team = Team(index, lane, schedule.lanes)
            if self.features.soft:
                self._worker = ChunkWorker(self.features, self.schedule, team, self.arguments["team"])
            yield team

    def _copy_scratch(self, wanted: Scalar, team: Team, index: Scalar, fast: Memory | None, inward: bool) -> None:
        if fast is None:
            return
        with when(wanted):
            team.sync()
            for near, far, length in self.binding.fast_groups(index, fast):
                source, target = (far, near) if inward else (near, far)
                for place in team.each(length):
                    target[place] = source[place]
            team.sync()

    def _fast_scratch(self, team: Team) -> Memory:
        size, together = self.schedule.fast_size, self.schedule.together
        memory = shared_memory(size * together, "real").but(atomic=False)
        if together > 1:
            memory = memory.at(team.index // (self.schedule.teams // together) * size)
        for index in team.each(self.binding.constants["fast.size"]):
            memory[index] = 0.0
        return memory


def _reduce(env: Env, team: Team, phase: Reduction) -> None:
    """One warp takes the items in turns, and its first lane then combines what the lanes have."""
    combine = maximum if phase.combine == "max" else operator.add
    count, lanes, result = (
        count_of(phase.items, env),
        min(team.lanes, REDUCTION_LANES),
        getattr(env.scratch, phase.into),
    )

    def total(start: Scalar, stop: Scalar, step: int, term: Callable[[Scalar], Scalar]) -> Scalar:
        running = Variable(0.0)
        for item in loop(start, stop, step):
            running.set(combine(running.get(), term(item)))
        return running.get()

    if phase.wide and team.lanes > lanes:
        share, warp = Variable(0.0), team.warp(env.features.double)
        for item in team.each(count):
            share.set(combine(share.get(), phase.term(env, item)))
        of_warp = (warp.greatest if phase.combine == "max" else warp.total)(share.get())
        with when(warp.lane == 0):
            env.scratch.partial_results[team.lane // WARP] = of_warp
        team.sync()
        with when(team.lane == 0):
            result[()] = reduce(combine, env.scratch.partial_results[()][: team.lanes // WARP])
        return
    with when(team.lane < lanes):
        own = total(team.lane, count, lanes, partial(phase.term, env))
        if lanes == 1:
            result[()] = own
            return
        env.scratch.partial_results[team.lane] = own
    team.sync()
    with when(team.lane == 0):
        result[()] = total(0, minimum(count, lanes), 1, env.scratch.partial_results.__getitem__)


def _lane_share(count: Scalar, team: Team, part: Scalar, parts: Scalar) -> Iterator[Scalar]:
    """One part of `count` items, each for one lane."""
    if team.lanes > 1:
        return team.in_rounds(part * team.lanes, count, parts * team.lanes)
    return _team_share(count, team, part, parts)


def _team_share(count: Scalar, team: Team, part: Scalar, parts: Scalar) -> Iterator[Scalar]:
    """One part of `count` items, each for the whole team: interleaved on a GPU, and in one run on a CPU."""
    return loop(part, count, parts) if team.lanes > 1 else loop(*_run_of(count, part, parts))


def _run_of(count: Scalar, part: Scalar, parts: Scalar) -> tuple[Scalar, Scalar]:
    """Where one part of `count` items starts and stops. The first parts may have one more than the rest."""
    start, stop = (k * (count // parts) + minimum(k, count % parts) for k in (part, part + 1))
    return start, stop
