"""Accelerometers and force-torque sensors, as MuJoCo defines them.

A step leaves the joints' mean acceleration q̈. A link then accelerates at a = J q̈ + J̇ q̇, and takes from its parent

    Σ (I (a − g) + V ×* I V − contact − external force − the pull of closed loops),

summed over itself and all that it carries. All is taken at the pose and the speed that the step itself used, or terms
that should cancel would not.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

from pliant._trace import Array, Scalar, Variable, loop, when
from pliant._trace.maths import cross, where, zeros
from pliant.solvers.model.environment import Env, State
from pliant.solvers.model.features import Features
from pliant.solvers.model.phases import Phase, Stage, only_if
from pliant.solvers.model.row_records import Measure
from pliant.solvers.rigid import dynamics, external, kinematics, spatial
from pliant.solvers.rigid.kinematics import link_twist
from pliant.solvers.rigid.rows import restraints
from pliant.solvers.rigid.rows.anchors import Placed


def opening(features: Features) -> Stage:
    """These follow the kinematics."""
    return [
        *only_if(features.inertial, Phase(_note_coordinate, "coordinates", waits=False)),
        *only_if(features.inertial and features.dofs, Phase(_note_speed, "dofs", waits=False)),
        *only_if(features.inertial and features.loops, Phase(_clear_pull, "restraints", waits=False)),
    ]


def after_solve(features: Features) -> Stage:
    return only_if(features.inertial and features.loops, Phase(_add_pull, "restraints"))


def closing(features: Features) -> Stage:
    accelerating = only_if(features.dofs, Phase(_store_acceleration, "dofs", waits=False))
    return only_if(features.inertial, *accelerating, Phase(_note_step, differentiable=False, waits=False))


def readout() -> Stage:
    """Fills `scratch.gauge_readings`."""
    phases = [*kinematics.phases(), Phase(dynamics.link_inertia_and_bias, "links"), Phase(_read_gauge, "gauges")]
    return [replace(phase, run=partial(_in_last_step, phase.run)) for phase in phases]


class _Entries:
    def __init__(self, entry: Callable[[Scalar], Scalar]) -> None:
        self._entry = entry

    def __getitem__(self, index: Scalar) -> Scalar:
        return self._entry(index)


class _LastStep:
    """A state with the q and the q̇ that its last step used, if there was one."""

    def __init__(self, state: State, dt: Scalar) -> None:
        self._state, has_stepped = state, state.has_stepped[()] > 0
        self.q = _Entries(lambda i: where(has_stepped, state.step_q[i], state.q[i]))
        self.qd = _Entries(lambda i: where(has_stepped, state.last_qd[i] - state.qdd[i] * dt, state.qd[i]))

    def __getattr__(self, array: str) -> Any:
        return getattr(self._state, array)


def _in_last_step(run: Callable[[Env, Scalar], None], env: Env, item: Scalar) -> None:
    state: Any = _LastStep(env.before, env.world.dt)
    run(replace(env, before=state, after=state), item)


def _note_coordinate(env: Env, index: Scalar) -> None:
    env.after.step_q[index] = env.after.q[index]


def _note_step(env: Env, _: Scalar) -> None:
    env.after.has_stepped[()] = 1.0


def _note_speed(env: Env, dof: Scalar) -> None:
    """A kinematic body accelerates only between steps, as it is given a new velocity."""
    is_driven = (env.link(env.dof(dof).link).movable == 0) & (env.before.has_stepped[()] > 0)
    env.after.last_qd[dof] = where(is_driven, env.before.last_qd[dof], env.before.qd[dof])


def _store_acceleration(env: Env, dof: Scalar) -> None:
    speed = env.before.qd[dof]
    env.after.qdd[dof] = (speed - env.before.last_qd[dof]) * (1 / env.world.dt)
    env.after.last_qd[dof] = speed


def _clear_pull(env: Env, index: Scalar) -> None:
    env.after.pull[index] = 0.0


def _add_pull(env: Env, index: Scalar) -> None:
    force = restraints.force_and_damping(env, index, env.scratch.change.__getitem__)[0]
    env.after.pull[index] = env.before.pull[index] + force * (env.substep() / env.world.dt)


def _read_gauge(env: Env, index: Scalar) -> None:
    gauge, poses = env.record("gauges", index), env.scratch.pose
    link = poses[gauge.link]
    pose = spatial.compose(link, spatial.join(gauge.position, gauge.orientation))
    point, arm, end = pose[:3], pose[:3] - link[:3], env.link(gauge.link).subtree_end

    twist, rate = dynamics.coasting(env, gauge.link)
    rate = rate + link_twist(env, gauge.link, env.before.qdd)
    acceleration = spatial.point_velocity(rate, arm) + cross(twist[3:], spatial.point_velocity(twist, arm))

    load = Variable(zeros(6))
    for carried in loop(gauge.link, end):
        load.add(spatial.moved(_unbalanced(env, carried), poses[carried][:3] - point))
    for restraint in loop(env.count("restraints")) if env.features.loops else ():
        row = env.record("rows", env.record("restraints", restraint).row)
        with when(row.kind == int(Measure.OFFSET)):
            reference, moved = Placed(env, row.first), Placed(env, row.second)
            inside = [
                where((anchor.link >= gauge.link) & (anchor.link < end), 1.0, 0.0) for anchor in (reference, moved)
            ]
            axis = spatial.join(reference.turned(row.gear[:3]), reference.turned(row.gear[3:]))
            load.add(
                spatial.moved(axis, moved.position - point) * (env.before.pull[restraint] * (inside[0] - inside[1]))
            )

    vectors = acceleration - env.world.gravity, load.get()[:3], load.get()[3:]
    env.scratch.gauge_readings[index] = spatial.join(*(spatial.rotate(spatial.conjugate(pose[3:]), v) for v in vectors))


def _unbalanced(env: Env, index: Scalar) -> Array:
    """What a link's neighbours must give it, about its origin. They bear its weight even if that is compensated."""
    compensated = spatial.join(env.world.gravity * (env.link(index).gravity_scale - 1), zeros(3))
    acceleration = link_twist(env, index, env.before.qdd) + compensated
    needed = spatial.unpack(env.scratch.inertia[index]) @ acceleration + env.scratch.link_bias[index]
    return needed - env.before.reaction[index] - external.wrench(env, index)
