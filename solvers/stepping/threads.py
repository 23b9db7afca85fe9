"""Hands the items of each phase to threads. Nothing here knows any physics."""

import math
from collections.abc import Callable, Iterator
from functools import partial
from itertools import groupby
from typing import Any

from pliant._trace import Scalar, loop, shared_memory, teams, when
from pliant._trace.maths import minimum
from pliant.solvers.model.environment import Env, Phase
from pliant.solvers.model.layout import Layout, Table
from pliant.solvers.particles.soft_body import Chunk
from pliant.solvers.runtime.team import Team
from pliant.solvers.stepping.binding import Program, bind
from pliant.solvers.stepping.chunks import ChunkWorker, team_memory
from pliant.solvers.stepping.stages import ParticlePhase, Stage, trace

_SHARED_BYTES = 47 * 1024
Gate = Callable[[Env], Scalar]  # whether an environment takes part


class Threads:
    """Traces stages for one kernel, whose arguments it is given."""

    def __init__(self, program: Program, arguments: dict[str, Any]) -> None:
        self._features, self._schedule, self._arguments = program.features, program.schedule, arguments
        self._bind = partial(bind, program, arguments)
        self._worker: ChunkWorker  # of the top-level loop that is being traced

    def run(self, parts: list[tuple[Stage, bool]], gate: Gate) -> None:
        """Runs stages, each forward or in reverse, as the schedule says."""
        if self._schedule.chunked:
            for stage, reverse in parts:
                self._run_everywhere(stage, gate, reverse)
            return
        for env, team in self.each_environment():
            with when(gate(env)):
                for stage, reverse in parts:
                    self.run_in_team(env, team, stage, reverse)

    def each_environment(self, fast_scratch: bool = False) -> Iterator[tuple[Env, Team]]:
        """A top-level loop that gives each environment to one team."""
        for team in self._teams():
            fast = self._shared_scratch(team) if fast_scratch else {}
            for index in loop(team.index, self._arguments["n_envs"], self._schedule.teams):
                env = self._bind(index, index if self._schedule.chunked else team.index, team.lane)
                vars(env.scratch).update(fast)
                yield env, team

    def run_in_team(self, env: Env, team: Team, stage: Stage, reverse: bool = False) -> None:
        for phase in _in_order(stage, reverse):
            if isinstance(phase, ParticlePhase):
                team.sync()
                for chunk in loop(Chunk.count(env)):
                    self._worker.run(env, phase, chunk, reverse)
                continue
            if phase.waits or reverse:
                team.sync()
            for item in team.each(phase.count(env)):
                trace(phase, partial(phase.run, env, item), reverse)

    def _run_everywhere(self, stage: Stage, gate: Gate, reverse: bool) -> None:
        """Gives each large phase a top-level loop of its own, and each run of small ones a team an environment."""
        for large, group in groupby(_in_order(stage, reverse), lambda p: isinstance(p, ParticlePhase) or p.many):
            phases = list(group)
            if large:
                for phase in phases:
                    self._spread(phase, gate, reverse)
                continue
            for env, team in self.each_environment():
                with when(gate(env)):
                    self.run_in_team(env, team, _in_order(phases, reverse), reverse)

    def _spread(self, phase: Phase | ParticlePhase, gate: Gate, reverse: bool) -> None:
        n_envs, count = self._arguments["n_envs"], self._schedule.teams
        for team in self._teams():
            parts = (count + n_envs - 1) // n_envs
            for job in _team_share(n_envs * parts, team, team.index, count):
                env = self._bind(job // parts, job // parts, team.lane)
                with when(gate(env)):
                    if isinstance(phase, ParticlePhase):
                        for chunk in _team_share(Chunk.count(env), team, job % parts, parts):
                            self._worker.run(env, phase, chunk, reverse)
                    else:
                        for item in _lane_share(phase.count(env), team, job % parts, parts):
                            trace(phase, partial(phase.run, env, item), reverse)

    def _teams(self) -> Iterator[Team]:
        for index, lane in teams(self._schedule.teams, self._schedule.lanes):
            team = Team(index, lane, self._schedule.lanes)
            if self._features.bodies:
                self._worker = ChunkWorker(self._features, self._schedule, team, self._arguments["team"])
            yield team

    def _shared_scratch(self, team: Team) -> dict[str, Table]:
        """The smallest tables, as many as fit. One thread's chain of dependent accesses is far quicker there."""
        features = self._features
        room = _SHARED_BYTES // (8 if features.double else 4) - team_memory(features, self._schedule)[0]
        shapes: dict[str, tuple[int, ...]] = {}
        for name, shape in sorted(features.scratch.shapes.items(), key=lambda item: math.prod(item[1])):
            if name != "inverse" and Layout(**shapes).size + math.prod(shape) <= room:
                shapes[name] = shape
        layout = Layout(**shapes)
        memory = shared_memory(layout.size, "real").but(atomic=False)
        for index in team.each(layout.size):
            memory[index] = 0.0
        return vars(layout.bind(memory))


def _in_order(stage: Stage, reverse: bool) -> Stage:
    return [phase for phase in stage[::-1] if phase.differentiable] if reverse else stage


def _lane_share(count: Scalar, team: Team, part: Scalar, parts: Scalar) -> Iterator[Scalar]:
    """One part of `count` items, each for one lane."""
    if team.lanes > 1:
        return team.in_rounds(part * team.lanes, count, parts * team.lanes)
    return _team_share(count, team, part, parts)


def _team_share(count: Scalar, team: Team, part: Scalar, parts: Scalar) -> Iterator[Scalar]:
    """One part of `count` items, each for the whole team: interleaved on a GPU, and in one run on a CPU."""
    if team.lanes > 1:
        yield from loop(part, count, parts)
    else:
        length = (count + parts - 1) // parts
        yield from loop(part * length, minimum(part * length + length, count))
