"""MuJoCo's actuators. For the length ℓ = gear × the row's, its rate v, and the clamped control u:

    force = clamp((g₀ + g₁ ℓ + g₂ v) a + b₀ + b₁ ℓ + b₂ v)

Without dynamics a = u. Otherwise a is the activation, and ȧ = u for an integrator, or (u − a) / τ for a filter.
ℓ is that at the start of the substep, and v that at its end wherever it damps.
"""

from typing import Any

from pliant._trace import Scalar, Variable, loop, when
from pliant._trace.maths import clamp, exp, maximum, minimum, where
from pliant.solvers.model.environment import Env
from pliant.solvers.model.features import Features
from pliant.solvers.model.phases import Phase, Stage, only_if
from pliant.solvers.model.records import Failure, Mode
from pliant.solvers.model.row_records import Dynamics
from pliant.solvers.rigid.joint_forces import System, clamped
from pliant.solvers.rigid.rows import moments, muscles


def before_solve(features: Features) -> Stage:
    return only_if(features.actuated, Phase(_prepare, "actuators", waits=False), Phase(_share_range, "drives"))


def after_solve(features: Features) -> Stage:
    return only_if(features.actuated, Phase(_record_force, "actuators", waits=False))


def _prepare(env: Env, index: Scalar) -> None:
    """Leaves the force as a clamped damper: its value if the joints keep their velocity, its damping, its range."""
    actuator, h = env.record("actuators", index), env.substep()
    length, speed = (x * actuator.gear for x in moments.length_and_speed(env, actuator.row))
    is_live = _is_live(env, actuator)
    env.fail_if(~env.finite([actuator.ctrl]), Failure.NOT_FINITE)  # its range would clamp a NaN to a number
    signal = clamp(actuator.ctrl, *actuator.ctrl_range)
    if env.features.activations:
        act = env.before.act[index]
        env.after.act[index] = later = where(is_live, _activation_after(env, actuator, act, signal), act)
        signal = where(actuator.dynamics == Dynamics.NONE, signal, where(actuator.early != 0, later, act))

    (g0, g1, g2), (b0, b1, b2) = actuator.gain[:3], actuator.bias[:3]
    gain, bias = g0 + g1 * length + g2 * speed, b0 + b1 * length + b2 * speed
    if env.features.muscle_actuators:
        is_muscle, (pull, slope) = actuator.muscle_gain != 0, muscles.gain(actuator.gain, length, speed)
        gain, g1, g2 = where(is_muscle, pull, gain), where(is_muscle, 0.0, g1), where(is_muscle, slope, g2)
        is_muscle = actuator.muscle_bias != 0
        bias = where(is_muscle, muscles.bias(actuator.bias, length), bias)
        b1, b2 = where(is_muscle, 0.0, b1), where(is_muscle, 0.0, b2)
    kp, kv = -(g1 * signal + b1), maximum(-(g2 * signal + b2), 0.0)
    # As in a joint's servo, a spring that is too stiff to be explicit gets the damping that keeps it stable.
    inertia = 1 / maximum(env.scratch.row_mobility[actuator.row] * actuator.gear**2, 1e-12)
    damping = maximum(kv, (kp * h - inertia / h) / 2)
    servo = [gain * signal + bias - (damping - kv) * speed, damping, *actuator.force_range]
    env.scratch.servo[index] = [where(is_live, x, 0.0) for x in servo]


def _is_live(env: Env, actuator: Any) -> Scalar:
    commanded = Variable(False)
    for dof in moments.dofs(env, actuator.row):
        commanded.set(commanded.get() | (env.dof(dof).mode != Mode.NONE))
    return (actuator.on != 0) & ~(commanded.get() & (actuator.yields != 0))


def _activation_after(env: Env, actuator: Any, act: Scalar, ctrl: Scalar) -> Scalar:
    """A filter's Euler step stops at its control, however short τ is."""
    kind, h, tau = actuator.dynamics, env.substep(), actuator.times[0]
    if env.features.muscle_actuators:
        ctrl = where(kind == Dynamics.MUSCLE, clamp(ctrl, 0.0, 1.0), ctrl)
        tau = where(kind == Dynamics.MUSCLE, muscles.time_constant(actuator.times, act, ctrl - act), tau)
    share = where(kind == Dynamics.EXACT_FILTER, 1 - exp(-h / tau), minimum(h / tau, 1.0))
    step = where(kind == Dynamics.INTEGRATOR, h * ctrl, where(kind == Dynamics.NONE, 0.0, share * (ctrl - act)))
    return clamp(act + step, *actuator.act_range)


def _share_range(env: Env, index: Scalar) -> None:
    """A joint's range covers the actuators of tendons and sites too. They count with their force at the start."""
    drive, taken = env.record("drives", index), Variable(0.0)
    with when(drive.shared_dof >= 0):
        for other in loop(env.count("actuators")):
            actuator, (force, _, lowest, highest) = env.record("actuators", other), env.scratch.servo[other]
            with when(actuator.row != drive.row):
                arm = actuator.gear * env.scratch.moment[actuator.row, drive.shared_dof]
                taken.add(arm * clamp(force, lowest, highest))
    env.scratch.drive_range[index] = drive.force_range - taken.get()


def apply(env: Env, system: System, with_hessian: bool) -> None:
    for index in moments.acting(env, system, "drives"):
        drive, total, damping = env.record("drives", index), Variable(0.0), Variable(0.0)
        change = moments.speed_change(env, system.change, drive.row)
        for actuator in loop(drive.first, drive.first + drive.count):
            gear = env.record("actuators", actuator).gear
            force, kv = _force(env, actuator, gear * change)
            total.add(gear * force)
            damping.add(gear * gear * kv)
        limited, kv = clamped(total.get(), damping.get(), *env.scratch.drive_range[index])
        moments.pull(env, system, drive.row, limited, kv, with_hessian)


def _force(env: Env, index: Scalar, change: Scalar) -> tuple[Scalar, Scalar]:
    """An actuator's force if its speed changes so, and its damping."""
    force, kv, lowest, highest = env.scratch.servo[index]
    return clamped(force - kv * change, kv, lowest, highest)


def _record_force(env: Env, index: Scalar) -> None:
    actuator, change = env.record("actuators", index), Variable(0.0)
    for dof in moments.dofs(env, actuator.row):
        change.add(env.scratch.moment[actuator.row, dof] * env.scratch.change[dof])
    env.after.actuator_force[index] = _force(env, index, actuator.gear * change.get())[0]
