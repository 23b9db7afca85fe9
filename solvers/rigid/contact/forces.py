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
    array,
    constant,
    cross,
    cross_matrix,
    maximum,
    norm,
    sqrt,
    symmetric,
    tangent,
    to_int,
    where,
    zeros,
)
from pliant.solvers.model.environment import Env
from pliant.solvers.model.features import Features
from pliant.solvers.model.phases import Phase
from pliant.solvers.model.records import BY_SHAPE
from pliant.solvers.rigid import spatial
from pliant.solvers.rigid.contact.convex import hull
from pliant.solvers.rigid.islands import touching
from pliant.solvers.runtime.warp import Warp

# A damper is the mass that it acts on, over one of these times [s]. A load of a × mass gives way at a × time.
NORMAL_TIME = 4e-6
FRICTION_TIME = 1e-6
RECOVERY_TIME = 0.01  # s, to undo an overlap
RECOVERY_SPEED = 0.2  # m/s at most, so that shapes that start inside each other part gently
_LONGEST_SUBSTEP = 5e-3  # s; past it the times above grow in proportion, or float32 could not factor the system
_RESTING_SPEED = 1e-3  # m/s
_FIRM_GRIP = 1e15  # N
_SIGNS = (-1.0, 1.0)  # of the first shape's part in a relative twist, and of the second's


def before_solve(features: Features) -> list[Phase]:
    return [Phase(_prepare, touching, waits=False)] if features.rigid_contact else []


def after_solve(features: Features) -> list[Phase]:
    recording = [Phase(_store_wrench, touching, waits=False), Phase(_record_reaction, "links")]
    return recording if features.rigid_contact else []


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
    """Two shapes in contact. Twists and wrenches are about `origin`, and are the second's relative to the first's.

    Its dofs are those that move one shape but not the other; with `only_movable`, less those of a kinematic body.
    """

    def __init__(self, env: Env, slot: Scalar, only_movable: bool = False) -> None:
        first, second, shared = env.constants.array("hull_pairs", 3)[env.plan.contact_pair[slot]]
        self.env, self.slot, self.links = env, slot, tuple(env.plan.contact_links[slot])
        self.origin, self.normal = constant(env.scratch.hull_frame[second, 3]), env.scratch.contact_normal[slot]
        self.friction = _friction(env, env.plan.contact_pair[slot], hull(env, first), hull(env, second))
        # A thread runs through the columns many times, so all that they share is loaded here.
        self._chains, self._jacobian = env.constants.array("chains", 2), env.scratch.jacobian
        records = [env.link(link) for link in self.links]
        self._depths = [where(only_movable and link.movable == 0, 0, link.depth - shared) for link in records]
        self._starts = [link.chain + shared for link in records]
        self._levers = [self.origin - env.scratch.pose[link][:3] for link in self.links]

    def columns(self) -> Iterator[tuple[Scalar, Array]]:
        """A run-time loop over its dofs, with the twist that each gives."""
        for k in loop(sum(self._depths)):
            yield self._column(k)

    def two_columns(self, warp: Warp) -> Iterator[tuple[Scalar, Array, Scalar, Array]]:
        """Likewise over this lane's share of all pairs of its dofs, each with itself too."""
        count = sum(self._depths)
        for item in warp.each(0, count * (count + 1) // 2):
            row = to_int(sqrt(2 * item + 1.0) - 0.5)
            yield *self._column(row), *self._column(item - row * (row + 1) // 2)

    def _column(self, k: Scalar) -> tuple[Scalar, Array]:
        is_first = k < self._depths[0]
        dof = self._chains[k + where(is_first, self._starts[0], self._starts[1] - self._depths[0]), 1]
        twist = self._jacobian[where(is_first, *self.links), dof]
        return dof, _shifted(twist, where(is_first, *self._levers)) * where(is_first, -1.0, 1.0)

    def on_dofs(self, wrench: Array, last: Scalar = None) -> Iterator[tuple[Scalar, Scalar]]:
        """Run-time loops over its dofs up to `last`, with the force that a wrench puts on each."""
        for side, sign in enumerate(_SIGNS):
            load = spatial.moved(wrench, self._levers[side]) * sign
            for dof, column in self._chain(side):
                with when(last is None or dof <= last):
                    yield dof, column @ load

    def twist(self, speeds: Any, held: bool = False) -> Array:
        """From a vector over dofs, which passes no gradient if it is `held`."""
        return self.twists(speeds, held=held)[0]

    def twists(self, *vectors: Any, held: bool = False) -> Array:
        """Likewise from several at once: shape (vectors, 6)."""
        result = zeros(len(vectors), 6)
        for side, sign in enumerate(_SIGNS):
            total = Variable(zeros(len(vectors), 6))
            for dof, column in self._chain(side):
                speeds = array([vector[dof] for vector in vectors])
                total.add(np.outer(constant(speeds) if held else speeds, column))
            result = result + array([_shifted(twist, self._levers[side]) for twist in total.get()]) * sign
        return result

    def _chain(self, side: int) -> Iterator[tuple[Scalar, Array]]:
        """One shape's dofs, with the twists about its link's origin."""
        for entry in loop(self._starts[side], self._starts[side] + self._depths[side]):
            dof = self._chains[entry, 1]
            yield dof, self._jacobian[self.links[side], dof]

    def places(self) -> Iterator[tuple[Scalar, Scalar]]:
        for index in loop(self.env.plan.contact_points[self.slot]):
            yield self.slot, index

    def points(self, change: Array) -> Iterator["Point"]:
        for place in self.places():
            yield Point(self, place, change)


class Point:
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

    def force(self) -> Array:
        return self._pair.normal * self.load - self._sliding * self._drag

    def wrench(self) -> Array:
        return spatial.wrench(self.force(), self.arm)

    def damping(self) -> Array:
        """−d(force)/d(velocity) with the grip held, shape (3, 3)."""
        normal = self._pair.normal
        # A slip that is mere rounding may lie along the normal. Subtracting it there would make the damping negative.
        along, sideways = np.outer(normal, normal), cross(normal, self._slip_direction())
        across = where(self._slips, np.outer(sideways, sideways), IDENTITY - along)
        return symmetric(along * self._normal_damping + across * self._drag)

    def grip_damping(self) -> Array:
        """What the grip's following the load adds to −d(wrench)/d(twist), shape (6, 6). It is not symmetric."""
        to_point = np.hstack([IDENTITY, -cross_matrix(self.arm)])
        drag = self._slip_direction() * (-self._pair.friction * self._normal_damping)
        return np.outer(drag @ to_point, self._pair.normal @ to_point)

    def _slip_direction(self) -> Array:
        return self._sliding * where(self._slips, 1 / self._speed, 0.0)


def _shifted(twist: Array, lever: Array) -> Array:
    return spatial.join(spatial.point_velocity(twist, lever), twist[3:])


def _slowing(env: Env) -> Scalar:
    return maximum(env.substep() / _LONGEST_SUBSTEP, 1.0)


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
    twist, moved = pair.twists(env.before.qd, env.before.offset)
    for place in pair.places():
        arm, normal = scratch.contact_arm[place], pair.normal
        gap = scratch.contact_gap[place] + spatial.point_velocity(moved, arm) @ normal
        allowed = where(gap > 0, gap / h, maximum(gap / (RECOVERY_TIME * _slowing(env)), -RECOVERY_SPEED))
        velocity = spatial.point_velocity(twist, arm)
        approach, sliding = -(velocity @ normal) - allowed, velocity - normal * (velocity @ normal)
        scratch.contact_approach[place], scratch.contact_sliding[place] = approach, sliding
        resting = (approach > -_RESTING_SPEED) & (sliding @ sliding < _RESTING_SPEED**2)
        scratch.contact_grip[place] = where(resting, _FIRM_GRIP, 0.0)  # the first guess: what rests goes on resting


def _store_wrench(env: Env, slot: Scalar) -> None:
    pair, wrench = Pair(env, slot), Variable(zeros(6))
    for point in pair.points(pair.twist(env.scratch.change)):
        wrench.add(point.wrench())
    env.scratch.contact_wrench[slot] = wrench.get()


def _record_reaction(env: Env, link: Scalar) -> None:
    for slot in loop(touching(env)):
        first, second = env.plan.contact_links[slot]
        with when((first == link) | (second == link)):
            total = env.scratch.contact_wrench[slot] * (where(second == link, 1.0, -1.0) * env.substep() / env.world.dt)
            env.after.reaction.add(link, spatial.moved(total, Pair(env, slot).origin - env.scratch.pose[link][:3]))
