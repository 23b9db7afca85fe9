"""Forces that depend on the joints' velocity at the end of a substep: motors, limits, dry friction and couplings.

Each is a damper clamped to a range, so together they are the gradient of a convex cost.
"""

from collections.abc import Iterator
from typing import Protocol

from pliant._trace import Scalar, when
from pliant._trace.maths import clamp, maximum, minimum, where
from pliant.solvers.model.environment import Env
from pliant.solvers.model.records import Failure, Mode

RIGIDITY = 1e3  # a constraint's damper, as a multiple of the inertia that it acts on, over the substep
RECOVERY = 0.2  # the part of a constraint's error that one substep removes


class System(Protocol):
    """Where the forces on one island are gathered."""

    def dofs(self) -> Iterator[Scalar]:
        """A run-time loop over this lane's share of the island's dofs. It may add to their rows alone."""

    def terms(self, count: Scalar) -> Iterator[Scalar]:
        """A run-time loop over this lane's share of some forces, of any island. It may add to any row."""

    def has(self, dof: Scalar) -> Scalar:
        """Whether a dof is of the island."""

    def change(self, dof: Scalar) -> Scalar:
        """The change of velocity being tried."""

    def push(self, dof: Scalar, force: Scalar) -> None: ...

    def stiffen(self, i: Scalar, j: Scalar, damping: Scalar) -> None:
        """Notes −d(force on i)/d(velocity of j), for i ≥ j."""


def position(env: Env, dof: Scalar) -> Scalar:
    """A hinge's or slide's position at the start of the substep."""
    return env.before.q[env.dof(dof).coordinate] + env.before.offset[dof]


def prepare_joint(env: Env, index: Scalar) -> None:
    """Works out, for all joints at once, what stays the same while one thread searches for their velocities."""
    dof, h = env.dof(index), env.substep()
    q, v, inertia = position(env, index), env.before.qd[index], env.scratch.mass_matrix[index, index]
    mode, command = dof.mode, dof.command
    kp = where(mode == Mode.POSITION, dof.kp, 0.0)
    # The spring is explicit, as in MuJoCo. One that is too stiff for that gets the damping that keeps it stable.
    kv = where(mode <= Mode.FORCE, 0.0, maximum(dof.kv, (kp * h - inertia / h) / 2))
    drive = where(mode <= Mode.FORCE, command, where(mode == Mode.VELOCITY, kv * command, kp * (command - q)))
    env.fail_if(~env.finite([drive]), Failure.NOT_FINITE)  # the force limit would clamp a NaN to a number
    lower, upper = (where(room > 0, room, RECOVERY * room) / h for room in (q - dof.lower, dof.upper - q))
    env.scratch.motor[index] = [drive - kv * v, kv, *dof.force_range]
    env.scratch.stops[index] = [RIGIDITY * inertia / h, -lower - v, upper - v, -v]


def prepare_coupling(env: Env, index: Scalar) -> None:
    coupling, h = env.record("couplings", index), env.substep()
    a, b = coupling.follower, coupling.leader
    follower, leader = (position(env, dof) - env.link(env.dof(dof).link).reference for dof in (a, b))
    target, ratio = 0.0, 0.0
    for coefficient in coupling.polynomial[::-1]:
        target, ratio = target * leader + coefficient, ratio * leader + target
    mass = env.scratch.mass_matrix
    damping = RIGIDITY / (h * (1 / mass[a, a] + ratio * ratio / mass[b, b]))
    error = env.before.qd[a] - ratio * env.before.qd[b] + RECOVERY * (follower - target) / h
    env.scratch.gears[index] = [damping, ratio, error]


def on_joint(env: Env, index: Scalar, change: Scalar) -> tuple[Scalar, Scalar]:
    """The force of a joint's motor, limits and dry friction if its velocity changes so, and their damping."""
    drive, kv, lowest, highest = env.scratch.motor[index]
    rigid, least_change, most_change, halting_change = env.scratch.stops[index]
    beyond = change - clamp(change, least_change, most_change)
    parts = [clamped(drive - kv * change, kv, lowest, highest), (-rigid * beyond, where(beyond != 0, rigid, 0.0))]
    if env.features.dry_friction:
        friction = env.dof(index).friction
        grip = where(friction > 0, rigid, 0.0)  # or a joint at rest would stick, to its gradient
        parts.append(clamped(grip * (halting_change - change), grip, -friction, friction))
    return sum(force for force, _ in parts), sum(damping for _, damping in parts)


def apply_couplings(env: Env, system: System) -> None:
    for index in system.terms(env.count("couplings")):
        coupling, (damping, ratio, error) = env.record("couplings", index), env.scratch.gears[index]
        a, b = coupling.follower, coupling.leader
        with when(system.has(a)):
            force = -damping * (error + system.change(a) - ratio * system.change(b))
            system.push(a, force)
            system.push(b, -ratio * force)
            system.stiffen(a, a, damping)
            system.stiffen(b, b, ratio * ratio * damping)
            system.stiffen(maximum(a, b), minimum(a, b), -ratio * damping)


def clamped(force: Scalar, damping: Scalar, lower: Scalar, upper: Scalar) -> tuple[Scalar, Scalar]:
    """A force at its limit no longer damps."""
    return clamp(force, lower, upper), where((force > lower) & (force < upper), damping, 0.0)
