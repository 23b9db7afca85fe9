"""Touch by rigid shapes. The solver has up to four points for a pair, whose forces a pad feels between them.

Those points are the corners of a patch x(u, v), bilinear on the unit square. The pressure is that of an elastic bed:
along u, and along v, it is linear, or falls to 0 within the patch if the load is outside its middle third. Shear
follows pressure, with a swirl for friction's torque. The force and the centre of pressure are those of the points.
"""

from pliant._trace import Array, Scalar, loop, when
from pliant._trace.maths import array, clamp, constant, cross, maximum, norm, to_int, to_real, where, zeros
from pliant.solvers.model.environment import Env
from pliant.solvers.model.features import Features
from pliant.solvers.model.phases import Phase, Stage, only_if
from pliant.solvers.model.records import POINTS, Form
from pliant.solvers.rigid.contact.convex import hull
from pliant.solvers.rigid.contact.forces import Pair
from pliant.solvers.rigid.islands import touching
from pliant.solvers.sensors.touch import PlacedPad, frame_of, pads_of

_MOST_SAMPLES = 32  # along each side of a patch
_SAMPLES_PER_TAXEL = 1.47  # no round number, so that round sizes do not sit where the count changes
_LEAST_LOAD = 1e-9  # N


def opening(features: Features) -> Stage:
    return only_if(_are_needed(features), Phase(_clear, "contacts", waits=False))


def after_solve(features: Features) -> Stage:
    return only_if(_are_needed(features), Phase(_add_forces, touching))


def closing(features: Features) -> Stage:
    return only_if(_are_needed(features), Phase(_spread_row, lambda env: touching(env) * _MOST_SAMPLES))


def _are_needed(features: Features) -> bool:
    return features.touch and features.rigid_contact


def _clear(env: Env, slot: Scalar) -> None:
    env.scratch.contact_force[slot] = 0.0


def _add_forces(env: Env, slot: Scalar) -> None:
    pair = Pair(env, slot)
    with when(sum(env.link(link).pads for link in pair.links) > 0):
        for point in pair.points(pair.twist(env.scratch.change)):
            env.scratch.contact_force.add(point.place, point.wrench()[:3] * (env.substep() / env.world.dt))


def _spread_row(env: Env, item: Scalar) -> None:
    slot, row, scratch = item // _MOST_SAMPLES, item % _MOST_SAMPLES, env.scratch
    first, second, _ = env.constants.array("hull_pairs", 3)[env.plan.contact_pair[slot]]
    for side in loop(2):
        index, sign = where(side == 0, first, second), where(side == 0, -1.0, 1.0)
        own = hull(env, index)
        for number in pads_of(env, own.link):
            frame = frame_of(env, number, scratch.pose[env.record("pads", number).link])
            pad = PlacedPad(env, number, frame, scratch.hull_frame[index], own.size, own.form == Form.PLANE)
            patch, origin = _Patch(env, slot, maximum(*pad.density)), constant(scratch.hull_frame[second, 3])
            with when((patch.load > _LEAST_LOAD) & (row < patch.u.count)):
                sides = array([patch.along_u * patch.u.step, patch.along_v * patch.v.step]) @ pad.axes
                width = array([norm(sides[:, axis]) for axis in range(2)])
                for column in loop(patch.v.count):
                    arm, force = patch.sample(row, column)
                    pad.press(origin + arm, patch.normal * -sign, force * sign, width)


class _Samples:
    """Evenly spaced points of [0, 1], with weights that are linear, sum to 1 and have a given mean."""

    def __init__(self, mean: Scalar, taxels: Scalar) -> None:
        span = clamp(1.5 - 3 * abs(mean - 0.5), 0.0, 1.0)
        self.count = to_int(clamp(taxels * _SAMPLES_PER_TAXEL + 1, 2.0, float(_MOST_SAMPLES)))
        self.step, self._lean = span / to_real(self.count), clamp(mean - 0.5, -1 / 6, 1 / 6)
        self._middle, self._span = mean - self._lean * span, span
        self._evenness = 1 - 1 / to_real(self.count * self.count)
        self.variance = (self._evenness / 12 - self._lean * self._lean) * span * span

    def __getitem__(self, index: Scalar) -> tuple[Scalar, Scalar]:
        """A point and its weight."""
        count = to_real(self.count)
        t = (to_real(index) + 0.5) / count - 0.5
        return self._middle + t * self._span, (1 + 12 * self._lean * t / self._evenness) / count


class _Patch:
    """Forces are those on the pair's second shape, and points are measured from that one's centre."""

    def __init__(self, env: Env, slot: Scalar, density: Scalar) -> None:
        scratch, count = env.scratch, env.plan.contact_points[slot]
        self.normal, order = scratch.contact_normal[slot], _going_round(env, slot)
        self._corners = corners = array([scratch.contact_arm[slot, k] for k in order])
        forces = array([where(place < count, scratch.contact_force[slot, k], 0.0) for place, k in enumerate(order)])
        self._force = forces.sum(0)
        self.load = self._force @ self.normal
        shares = forces @ self.normal * (1 / maximum(self.load, _LEAST_LOAD))
        self._center = shares @ corners
        # A triangle's third corner is both of the far ones.
        u = where(count == 3, shares[1] / maximum(shares[0] + shares[1], 1e-6), shares[1] + shares[2])
        v = shares[2] + shares[3]
        self._shift = self._center - self._at(u, v)
        self.along_u, self.along_v = self._at(1.0, v) - self._at(0.0, v), self._at(u, 1.0) - self._at(u, 0.0)
        self.u, self.v = (_Samples(t, norm(side) * density) for t, side in ((u, self.along_u), (v, self.along_v)))
        torque = sum((cross(corner - self._center, f) for corner, f in zip(corners, forces, strict=True)), zeros(3))
        spread = self.u.variance * (self.along_u @ self.along_u) + self.v.variance * (self.along_v @ self.along_v)
        self._swirl = self.normal * (torque @ self.normal / (spread + (0.01 / density) ** 2))

    def sample(self, row: Scalar, column: Scalar) -> tuple[Array, Array]:
        """A point and its force."""
        (u, row_weight), (v, weight) = self.u[row], self.v[column]
        arm = self._at(u, v) + self._shift
        return arm, (self._force + cross(self._swirl, arm - self._center)) * (row_weight * weight)

    def _at(self, u: Scalar, v: Scalar) -> Array:
        return array([(1 - u) * (1 - v), u * (1 - v), u * v, (1 - u) * v]) @ self._corners


def _going_round(env: Env, slot: Scalar) -> Array:
    """The points at the corners (0, 0), (1, 0), (1, 1) and (0, 1). With fewer than four, the last ones repeat."""
    count, normal = env.plan.contact_points[slot], constant(env.scratch.contact_normal[slot])
    first, *others = (constant(env.scratch.contact_arm[slot, k]) for k in range(POINTS))

    def is_diagonal(k: int) -> Scalar:
        across = cross(normal, others[k - 1] - first)
        return ((others[k % 3] - first) @ across) * ((others[(k + 1) % 3] - first) @ across) < 0

    four = where(is_diagonal(1), array([0, 2, 1, 3]), where(is_diagonal(2), array([0, 1, 2, 3]), array([0, 1, 3, 2])))
    fewer = where(count == 3, array([0, 1, 2, 2]), where(count == 2, array([0, 1, 1, 0]), 0))
    return where(count == POINTS, four, fewer)
