"""The kernels of a simulation. Each compiles on first use, and is shared by every scene with the same features."""

from collections.abc import Callable
from functools import partial
from typing import Any

from pliant._trace import Kernel, Scalar, frozen, loop, parallel, when
from pliant._trace.maths import array, minimum
from pliant.solvers.model.environment import Env
from pliant.solvers.rigid import inverse_kinematics
from pliant.solvers.stepping import stages
from pliant.solvers.stepping.binding import Program, bind
from pliant.solvers.stepping.threads import Threads

_cache: dict[tuple[Any, ...], Kernel] = {}


def kernel(program: Program, name: str) -> Kernel:
    key = (name, program.features, program.constants.signature, program.schedule)
    if key not in _cache:
        light = Program(program.features, program.constants.without_values(), program.schedule)
        _cache[key] = Kernel(name, lambda **arguments: _BODIES[name](Threads(light, arguments), light, arguments))
    return _cache[key]


def compiled_count() -> int:
    return sum(kernel.is_compiled for kernel in _cache.values())


def _always(env: Env) -> Scalar:
    return True


def _running(env: Env) -> Scalar:
    return env.plan.substeps[()] > 0


def _advance(threads: Threads, program: Program, arguments: dict[str, Any]) -> None:
    """Any run of a step's stages in one launch: the opening if `opens`, substeps `first` to `last`, and the closing."""
    features = program.features
    for env, team in threads.each_environment(program.schedule.fast_scratch):
        with when(arguments["opens"]):
            threads.run_in_team(env, team, [stages.BEGIN])
            team.sync()
            with when(_running(env)):
                threads.run_in_team(env, team, stages.opening(features))
            team.sync()
        for _ in loop(arguments["first"], minimum(arguments["last"], env.plan.substeps[()])):
            threads.run_in_team(env, team, stages.substep(features) + stages.clearing(features))
        with when((arguments["closes"] != 0) & _running(env)):
            threads.run_in_team(env, team, stages.closing(features))


def _opening(threads: Threads, program: Program, arguments: dict[str, Any]) -> None:
    threads.run([([stages.BEGIN], False)], _always)
    threads.run([(stages.opening(program.features), False)], _running)


def _substep(threads: Threads, program: Program, arguments: dict[str, Any]) -> None:
    features, adjoint = program.features, program.schedule.adjoint
    stage, clearing = stages.substep(features, adjoint), stages.clearing(features)
    parts = (
        [(stages.until_gather(stage), False), (stage, True), (clearing, False)]
        if adjoint
        else [(stage + clearing, False)]
    )
    threads.run(parts, lambda env: arguments["first"] < env.plan.substeps[()])


def _closing(threads: Threads, program: Program, arguments: dict[str, Any]) -> None:
    threads.run([(stages.closing(program.features), program.schedule.adjoint)], _running)


def _opening_adjoint(threads: Threads, program: Program, arguments: dict[str, Any]) -> None:
    threads.run([(stages.opening(program.features), True)], _running)


def _readout(name: str, threads: Threads, program: Program, arguments: dict[str, Any]) -> None:
    stage = stages.readout(program.features, name)
    threads.run([(stage, False), *([(stage, True)] if program.schedule.adjoint else [])], _always)


def _inverse_kinematics(threads: Threads, program: Program, arguments: dict[str, Any]) -> None:
    schedule, path = program.schedule, arguments["path"].but(constant=True)
    for index in parallel(arguments["n_envs"], schedule.teams, min(schedule.lanes, 32)):
        with frozen():
            target = array([arguments["targets"][index * arguments["target_stride"] + k] for k in range(7)])
            result = arguments["output"].at(index * 2 * program.features.coordinates)
            env = bind(program, arguments, index, grid=0)
            inverse_kinematics.solve(env, path[path[0]], path, target, arguments["turning"], result)


_BODIES: dict[str, Callable[[Threads, Program, dict[str, Any]], None]] = {
    "advance": _advance,
    "opening": _opening,
    "substep": _substep,
    "closing": _closing,
    "opening_adjoint": _opening_adjoint,
    "inverse_kinematics": _inverse_kinematics,
    **{name: partial(_readout, name) for name in ("kinematics", "dynamics", "stress")},
}
