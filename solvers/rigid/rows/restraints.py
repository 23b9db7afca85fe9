"""Passive forces along rows: equalities and limits, springs, dampers and dry friction.

They are those of a joint (`joint_forces`), with the row's length for its position and 1 / mobility for its inertia.
"""

from collections.abc import Callable

from pliant._trace import Scalar
from pliant._trace.maths import clamp, maximum, where
from pliant.solvers.model.environment import Env
from pliant.solvers.rigid.joint_forces import RECOVERY, RIGIDITY, System, clamped
from pliant.solvers.rigid.rows import loops, moments


def prepare(env: Env, index: Scalar) -> None:
    restraint, h = env.record("restraints", index), env.substep()
    length, speed = moments.length_and_speed(env, restraint.row)
    if env.features.loops:
        bent, bending = loops.corrections(env, index)
        length, speed = length + bent, speed + bending
    inertia, (shortest, longest) = 1 / env.scratch.row_mobility[restraint.row], restraint.slack
    stretch = length - where(shortest < longest, clamp(length, shortest, longest), shortest)
    stiffness = where((shortest < longest) & (stretch == 0), 0.0, restraint.stiffness)
    # The spring is explicit. One too stiff for that is damped enough that it gains no energy as it comes taut.
    damping = maximum(restraint.damping, stiffness * h - inertia / h)
    lower, upper = restraint.limits
    below, above = (
        where((room > 0) & (lower < upper), room, RECOVERY * room) / h for room in (length - lower, upper - length)
    )
    spring = [-stiffness * stretch - damping * speed, damping]
    env.scratch.restraint[index] = [*spring, RIGIDITY * inertia / h, -below - speed, above - speed, -speed]


def apply(env: Env, system: System, with_hessian: bool) -> None:
    for index in moments.acting(env, system, "restraints"):
        row = env.record("restraints", index).row
        moments.pull(env, system, row, *force_and_damping(env, index, system.change), with_hessian)


def force_and_damping(env: Env, index: Scalar, change_of: Callable[[Scalar], Scalar]) -> tuple[Scalar, Scalar]:
    """Along its row, if each dof's velocity changes so."""
    restraint = env.record("restraints", index)
    drive, damping, rigid, least_change, most_change, halting_change = env.scratch.restraint[index]
    change, is_held = moments.speed_change(env, change_of, restraint.row), restraint.limits[0] >= restraint.limits[1]
    beyond = change - where(is_held, least_change, clamp(change, least_change, most_change))
    friction, sticking = clamped(rigid * (halting_change - change), rigid, -restraint.friction, restraint.friction)
    force = drive - damping * change - rigid * beyond + where(restraint.friction > 0, friction, 0.0)
    return force, damping + where(is_held | (beyond != 0), rigid, 0.0) + sticking
