"""Contact forces, as functions of the joints' change of velocity in a substep.

The normal force is a stiff damper that only pushes. Friction is a stiff damper clamped to a disc, whose radius is the
point's grip. With the grips held, the forces are the gradient of a convex cost, like those of the joints. The grips
are then set to friction × normal force and the solve is repeated until they agree, which is Coulomb's law.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np

from pliant._trace import Array, Scalar, Variable, loop, when
from pliant._trace.maths import (
    IDENTITY,
    clamp,
    constant,
    cross,
    cross_matrix,
    maximum,
    minimum,
    norm,
    symmetric,
    tangent,
    where,
    zeros,
)
from pliant.solvers.model.environment import Env
from pliant.solvers.model.features import Features
from pliant.solvers.model.phases import Loop, Phase, Reduction, Stage
from pliant.solvers.model.records import BY_SHAPE
from pliant.solvers.rigid import spatial
from pliant.solvers.rigid.contact.convex import hull
from pliant.solvers.rigid.joint_forces import System

# A damper is the mass that it acts on, over one of these times [s]. A load of a × mass gives way at a × time.
NORMAL_TIME = 4e-6
FRICTION_TIME = 1e-6
RECOVERY_TIME = 0.01  # s, to undo an overlap
RECOVERY_SPEED = 0.2  # m/s at most, so that shapes that start inside each other part gently
_LONGEST_SUBSTEP = 5e-3  # s; past it the times above grow in proportion, or float32 could not factor the system
_RESTING_SPEED = 1e-3  # m/s
_FIRM_GRIP = 1e15  # N
_MAX_GRIP_ROUNDS = 40


def touching(env: Env) -> Scalar:
    """How many pairs have contact points in this step."""
    return minimum(env.plan.found[()], env.count("contacts"))


def before_solve(features: Features) -> list[Phase]:
    return [Phase(_prepare, touching, waits=False)] if features.rigid_contact else []


def after_solve(features: Features) -> list[Phase]:
    return [Phase(_record_reaction, "links", waits=False)] if features.rigid_contact else []


def _friction(env: Env, pair: Scalar, a: Any, b: Any) -> Scalar:
    """As in MuJoCo. A file's priorities and pairs hold for as long as its shapes' own friction does."""
    first, second = env.friction(a), env.friction(b)
    if not env.features.friction_by_shape:
        return maximum(first, second)
    from_file = [env.record("owners", each.owner).friction == BY_SHAPE for each in (a, b)]
    lead = where(from_file[0], a.priority, 0) - where(from_file[1], b.priority, 0)
    mixed = where(lead > 0, first, where(lead < 0, second, maximum(first, second)))
    stated = env.constants.array("hull_pair_friction")[pair]
    return where((stated != BY_SHAPE) & from_file[0], stated, mixed)


class Pair:
    """Two shapes in contact. Twists and wrenches are about `origin`, and are the second's relative to the first's."""

    def __init__(self, env: Env, slot: Scalar) -> None:
        first, second, shared = env.constants.array("hull_pairs", 3)[env.plan.contact_pair[slot]]
        a, b = hull(env, first), hull(env, second)
        self.env, self.slot, self.links = env, slot, (a.link, b.link)
        self.origin, self.normal = constant(env.scratch.hull_frame[second, 3]), env.scratch.contact_normal[slot]
        self.friction = _friction(env, env.plan.contact_pair[slot], a, b)
        # One thread runs through the columns many times, so all that they share is loaded here.
        self._chains, self._jacobian = env.constants.array("chains", 2), env.scratch.jacobian
        self._depths = [env.link(link).depth - shared for link in self.links]
        self._starts = [env.link(link).chain + shared for link in self.links]
        self._levers = [self.origin - env.scratch.pose[link][:3] for link in self.links]

    def columns(self, last: Scalar = None) -> Iterator[tuple[Scalar, Array]]:
        """A run-time loop over the dofs that move one shape but not the other, with the twist that each gives.

        It leaves out those after the dof `last`.
        """
        first, second = self._depths
        for k in loop(first + second):
            is_first = k < first
            dof = self._chains[k + where(is_first, self._starts[0], self._starts[1] - first), 1]
            with when(last is None or dof <= last):
                twist = self._jacobian[where(is_first, *self.links), dof]
                linear = spatial.point_velocity(twist, where(is_first, *self._levers))
                yield dof, spatial.join(linear, twist[3:]) * where(is_first, -1.0, 1.0)

    def twist(self, speeds: Any, held: bool = False) -> Array:
        """From a vector over dofs, which passes no gradient if it is `held`."""
        total = Variable(zeros(6))
        for dof, column in self.columns():
            total.add(column * (constant(speeds[dof]) if held else speeds[dof]))
        return total.get()

    def places(self) -> Iterator[tuple[Scalar, Scalar]]:
        for index in loop(self.env.plan.contact_points[self.slot]):
            yield self.slot, index

    def points(self, change: Array) -> Iterator["_Point"]:
        for place in self.places():
            yield _Point(self, place, change)


class _Point:
    """The force on the second shape at one point, if the pair's twist changes by `change`."""

    def __init__(self, pair: Pair, place: tuple[Scalar, Scalar], change: Array) -> None:
        scratch, normal = pair.env.scratch, pair.normal
        self.place, self.arm, self._pair = place, scratch.contact_arm[place], pair
        # The change is kept apart from the velocity before it, whose rounding the dampers would magnify.
        velocity = spatial.point_velocity(change, self.arm)
        approach = scratch.contact_approach[place] - velocity @ normal
        self._sliding = scratch.contact_sliding[place] + velocity - normal * (velocity @ normal)
        mass = scratch.contact_mass[place] / _slowing(pair.env)
        self._normal_damping = where(approach >= 0, mass / NORMAL_TIME, 0.0)
        self.load = self._normal_damping * approach
        self._speed = norm(self._sliding)
        self.needed_grip = mass / FRICTION_TIME * self._speed
        self.grip = constant(scratch.contact_grip[place]) + tangent(pair.friction * self.load)
        self._slips = self.needed_grip > self.grip
        self._drag = where(self._slips, self.grip / self._speed, mass / FRICTION_TIME)

    def wrench(self) -> Array:
        return spatial.wrench(self._pair.normal * self.load - self._sliding * self._drag, self.arm)

    def damping(self) -> Array:
        """−d(wrench)/d(twist) with the grip held, shape (6, 6)."""
        normal = self._pair.normal
        # A slip that is mere rounding may lie along the normal. Subtracting it there would make the damping negative.
        along, sideways = np.outer(normal, normal), cross(normal, self._slip_direction())
        across = where(self._slips, np.outer(sideways, sideways), IDENTITY - along)
        damping = along * self._normal_damping + across * self._drag
        return spatial.point_inertia(symmetric(damping), self.arm)

    def grip_damping(self) -> Array:
        """What the grip's following the load adds to `damping`. It is not symmetric."""
        to_point = np.hstack([IDENTITY, -cross_matrix(self.arm)])
        drag = self._slip_direction() * (-self._pair.friction * self._normal_damping)
        return np.outer(drag @ to_point, self._pair.normal @ to_point)

    def _slip_direction(self) -> Array:
        return self._sliding * where(self._slips, 1 / self._speed, 0.0)


def _slowing(env: Env) -> Scalar:
    return maximum(env.substep() / _LONGEST_SUBSTEP, 1.0)


def _pairs(env: Env) -> Iterator[Pair]:
    for slot in loop(touching(env)):
        yield Pair(env, slot)


def weigh(env: Env, slot: Scalar) -> None:
    """Estimates the mass felt at each point. One that no joint can move along its normal gets none, and no force."""
    pair, scratch = Pair(env, slot), env.scratch
    for place in pair.places():
        mobility = Variable(zeros(2))
        for dof, column in pair.columns():
            velocity = spatial.point_velocity(column, scratch.contact_arm[place])
            inverse = 1 / scratch.mass_matrix[dof, dof]
            mobility.add(spatial.join([velocity @ velocity, (velocity @ pair.normal) ** 2]) * inverse)
        overall, along_normal = mobility.get()
        movable = (along_normal > 1e-8 * overall) & (overall > 1e-12)
        scratch.contact_mass[place] = where(movable, 3 / maximum(overall, 1e-12), 0.0)


def _prepare(env: Env, slot: Scalar) -> None:
    """A gap may close within the substep, but no further."""
    pair, scratch, h = Pair(env, slot), env.scratch, env.substep()
    twist, moved = pair.twist(env.before.qd), pair.twist(env.before.offset)
    for place in pair.places():
        arm, normal = scratch.contact_arm[place], pair.normal
        gap = scratch.contact_gap[place] + spatial.point_velocity(moved, arm) @ normal
        allowed = where(gap > 0, gap / h, maximum(gap / (RECOVERY_TIME * _slowing(env)), -RECOVERY_SPEED))
        velocity = spatial.point_velocity(twist, arm)
        approach, sliding = -(velocity @ normal) - allowed, velocity - normal * (velocity @ normal)
        scratch.contact_approach[place], scratch.contact_sliding[place] = approach, sliding
        resting = (approach > -_RESTING_SPEED) & (sliding @ sliding < _RESTING_SPEED**2)
        scratch.contact_grip[place] = where(resting, _FIRM_GRIP, 0.0)  # the first guess: what rests goes on resting


def apply(env: Env, system: System, with_hessian: bool) -> None:
    """Adds the forces at Δ = `scratch.change`."""
    for pair in _pairs(env):
        wrench, packed = Variable(zeros(6)), Variable(zeros(21))
        for point in pair.points(pair.twist(env.scratch.change, held=True)):
            wrench.add(point.wrench())
            if with_hessian:
                packed.add(spatial.pack(point.damping()))
        total, damping = wrench.get(), spatial.unpack(packed.get())
        for i, column in pair.columns():
            system.push(i, column @ total)
            if with_hessian:
                response = damping @ column
                for j, other in pair.columns(last=i):
                    system.stiffen(i, j, other @ response)


def until_grips_settle(features: Features, solve: Phase) -> Stage:
    """Repeats a solve until the grips agree with the normal forces. Without contact, it runs once."""
    if not features.rigid_contact:
        return [solve]
    adjust = Reduction(_adjust_grips, touching, into="grips_unsettled", combine="max")
    rounds = _MAX_GRIP_ROUNDS * (5 if features.double else 1)
    return [Loop([solve, adjust], rounds, done=lambda env: env.scratch.grips_unsettled[()] == 0)]


def _adjust_grips(env: Env, slot: Scalar) -> Scalar:
    """Returns 1 if a pair's grips were still off, and else 0."""
    pair, error, total = Pair(env, slot), Variable(0.0), Variable(0.0)
    for point in pair.points(pair.twist(env.scratch.change)):
        grip = pair.friction * point.load
        error.add(abs(minimum(grip, point.needed_grip) - minimum(point.grip, point.needed_grip)))
        total.add(grip)
        _adjust_grip(env, point, grip)
    return where(error.get() > 3 * env.features.epsilon**0.5 * total.get(), 1.0, 0.0)


def _adjust_grip(env: Env, point: _Point, wanted: Scalar) -> None:
    """Friction that unloads its own point makes the grip swing. Aitken's rule shortens the steps until it settles."""
    error, (last_error, last_part) = wanted - point.grip, env.scratch.contact_relaxation[point.place]
    shrinking = (env.round > 1) & (last_error * (last_error - error) > 0)
    part = where(shrinking, clamp(last_part * last_error / where(shrinking, last_error - error, 1.0), 0.1, 1.0), 1.0)
    env.scratch.contact_relaxation[point.place] = [error, part]
    env.scratch.contact_grip[point.place] = wanted - (1 - part) * error


def complete_derivative(env: Env, matrix: Any) -> None:
    """Turns the lower triangle of the Hessian into the transposed derivative of the residual, in which grips vary."""
    for i in loop(env.count("dofs")):
        for j in loop(i):
            matrix[j, i] = matrix[i, j]
    for pair in _pairs(env):
        total = Variable(zeros(6, 6))
        for point in pair.points(pair.twist(env.scratch.change)):
            total.add(point.grip_damping())
        damping = total.get() * env.substep()
        for i, column in pair.columns():
            response = column @ damping
            for j, other in pair.columns():
                matrix.add((j, i), response @ other)


def _record_reaction(env: Env, link: Scalar) -> None:
    for pair in _pairs(env):
        with when((pair.links[0] == link) | (pair.links[1] == link)):
            wrench = Variable(zeros(6))
            for point in pair.points(pair.twist(env.scratch.change)):
                wrench.add(point.wrench())
            total = wrench.get() * (where(pair.links[1] == link, 1.0, -1.0) * env.substep() / env.world.dt)
            env.after.reaction.add(link, spatial.moved(total, pair.origin - env.scratch.pose[link][:3]))
