"""The kernels of a simulation. Each compiles on first use, and is shared by every scene with the same features."""

from collections.abc import Callable
from functools import partial
from typing import Any

from pliant._trace import Kernel, Scalar, frozen, loop, parallel, when
from pliant._trace.maths import array, minimum, where
from pliant.solvers.model.environment import Env
from pliant.solvers.rigid import inverse_kinematics
from pliant.solvers.rigid.geared_joints import GearedUnknowns
from pliant.solvers.rigid.inverse_kinematics import Unknowns
from pliant.solvers.runtime.team import Team
from pliant.solvers.stepping import stages
from pliant.solvers.stepping.binding import Program
from pliant.solvers.stepping.launches import Launches, kernel_of
from pliant.solvers.stepping.passes import forward, reverse
from pliant.solvers.stepping.threads import Threads

_cache: dict[tuple[Program, str], Kernel | Launches] = {}


def kernel(program: Program, name: str) -> Kernel | Launches:
    if (program, name) not in _cache:
        whole = kernel_of(program, (name,), partial(_trace, program, name))
        _cache[program, name] = _substep(program) if name == "substep" else whole
    return _cache[program, name]


def compiled_count() -> int:
    return sum(kernel.is_compiled for kernel in _cache.values())


def _trace(program: Program, name: str, /, **arguments: Any) -> None:
    _BODIES[name](Threads(program, arguments))


def _substep(program: Program) -> Launches:
    """The one numbered `first`, on a chunked schedule or in reverse."""
    stage, reset = stages.substep(program.features), stages.grid_reset(program.features)
    if program.schedule.adjoint:
        return Launches(
            program, ("substep",), _is_due, forward(stages.until_g2p(stage)), reverse(stage), forward(reset)
        )
    return Launches(program, ("substep",), _is_due, forward([*stage, *reset]))


def _is_due(arguments: dict[str, Any], env: Env) -> Scalar:
    return arguments["first"] < env.plan.substeps[()]


def _always(env: Env) -> Scalar:
    return True


def _running(env: Env) -> Scalar:
    return env.plan.substeps[()] > 0


def _advance(threads: Threads) -> None:
    """A step in one launch; or its stages from `first` to before `last`, where 0 is the opening and 1 a first substep.

    For an adjoint it `keeps` the step's scratch, and in `output` the batch's state after each stage.
    """
    features, arguments = threads.features, threads.arguments
    first, last, keeps = arguments["first"], arguments["last"], arguments["keeps"] != 0
    for env, team in threads.each_environment(fast_scratch=True, keeps_scratch=keeps):
        with when(first == 0):
            threads.run_in_team(env, team, forward([stages.BEGIN]))
            team.sync()
            with when(_running(env)):
                threads.run_in_team(env, team, forward(stages.opening(features)))
            team.sync()
        substeps = env.plan.substeps[()]
        for stage in loop(first, where(keeps, last, minimum(last, substeps + 1))):
            with when((stage > 0) & (stage <= substeps)):
                threads.run_in_team(env, team, forward([*stages.substep(features), *stages.grid_reset(features)]))
            with when(keeps):
                _keep_state(env, team, arguments, stage - first)
        with when((arguments["closes"] != 0) & _running(env)):
            threads.run_in_team(env, team, forward(stages.closing(features)))


def _keep_state(env: Env, team: Team, arguments: dict[str, Any], frame: Scalar) -> None:
    state, size = env.before.memory, env.count("state_size")
    kept = arguments["output"].at(frame * arguments["n_envs"] * size + state.offset)
    team.sync()
    for place in team.each_alike(size):
        kept[place] = state[place]
    team.sync()


def _opening(threads: Threads) -> None:
    threads.run(_always, forward([stages.BEGIN]))
    threads.run(_running, forward(stages.opening(threads.features)))


def _closing(threads: Threads) -> None:
    threads.run(_running, (reverse if threads.schedule.adjoint else forward)(stages.closing(threads.features)))


def _opening_adjoint(threads: Threads) -> None:
    threads.run(_running, reverse(stages.opening(threads.features)))


def _readout(name: str, threads: Threads) -> None:
    stage = stages.readout(name)
    threads.run(_always, forward(stage), reverse(stage if threads.schedule.adjoint else ()))


def _inverse_kinematics(threads: Threads) -> None:
    schedule, arguments = threads.schedule, threads.arguments
    path = arguments["path"].but(constant=True)
    for index in parallel(arguments["n_envs"], schedule.teams, min(schedule.lanes, 32)):
        with frozen():
            target = array([arguments["targets"][index * arguments["target_stride"] + k] for k in range(7)])
            env = threads.binding.env(index, grid=0)
            link, room, is_geared = path[path[0]], 2 * env.count("coordinates"), "unknowns" in arguments
            result = arguments["output"].at(index * (room + 6 * arguments.get("unknowns", 0)))
            unknowns = GearedUnknowns(env, link, arguments, result.at(room)) if is_geared else Unknowns(env, link)
            inverse_kinematics.solve(unknowns, path, target, arguments["turning"], result)


_BODIES: dict[str, Callable[[Threads], None]] = {
    "advance": _advance,
    "opening": _opening,
    "closing": _closing,
    "opening_adjoint": _opening_adjoint,
    "inverse_kinematics": _inverse_kinematics,
    "geared_inverse_kinematics": _inverse_kinematics,
    **{name: partial(_readout, name) for name in ("kinematics", "dynamics", "gauges", "stress")},
}
