"""Where each shape is during a substep, and what its link felt."""

from collections.abc import Iterator

import numpy as np

from pliant._trace import Array, Scalar, Variable, loop, repeat, stop_if, when
from pliant._trace.maths import array, cross, every, less, maximum, minimum, norm, to_int, where, zeros
from pliant.solvers.coupling.distance import signed_distance
from pliant.solvers.model.environment import Env
from pliant.solvers.model.records import UNLIMITED, Form, Surface
from pliant.solvers.rigid import spatial
from pliant.solvers.rigid.kinematics import link_twist, pose_within_step
from pliant.solvers.sensors.touch import PlacedPad, pads_of

WALL_REACH = 2.0  # cells from a thin wall within which a stencil may cross it
SAME_WALL = 0.8  # the cosine between two normals
STICKY_REACH = 0.5
MAX_LOOKAHEAD = 1.1  # cells


class PlacedShape:
    """A shape as `place` left it."""

    def __init__(self, env: Env, index: Scalar) -> None:
        self._env, self._index, self.record = env, index, env.shape(index)

    def distance(self, point: Array) -> tuple[Scalar, Array]:
        """Signed distance and outward normal, in the world."""
        frame = self._env.scratch.shape_frame[self._index]
        distance, normal = signed_distance(self._env, self._index, (point - frame[3]) @ frame[:3])
        return distance, frame[:3] @ normal

    def local(self, point: Array) -> Array:
        """In the shape's own frame."""
        frame = self._env.scratch.shape_frame[self._index]
        return (point - frame[3]) @ frame[:3]

    def probe_offset(self, probe: Scalar) -> Array:
        """Probe 0 is the point itself. Probes 1 to 6 lie along -x, +x, -y, +y, -z and +z."""
        if Form.MESH not in self._env.features.forms:
            return zeros(3)
        length = WALL_REACH * self._env.world.cell_size
        return array([where(probe == 2 * a + 1, -length, where(probe == 2 * a + 2, length, 0.0)) for a in range(3)])

    def wall_seen_from(self, point: Array, probe: Scalar) -> tuple[Scalar, Array]:
        """As `distance`, but to the plane of the surface that is nearest to a probe."""
        offset = self.probe_offset(probe)
        distance, normal = self.distance(point + offset)
        return distance - normal @ offset, normal

    def walls(self, point: Array) -> Iterator[tuple[Scalar, Scalar, Array]]:
        """A loop that gives (probe, distance, normal): once, or twice in a mesh's concave corner.

        A distance field shows only the nearest wall, so liquid would drain into the corner of a cup. A step away from
        that wall shows the other.
        """
        distance, normal = self.distance(point)
        if Form.MESH not in self._env.features.forms:
            yield 0, distance, normal
            return
        found, count = Variable(array([[0.0, distance, *normal]] * 2)), Variable(1)
        with when((self.record.form == Form.MESH) & (distance < WALL_REACH * self._env.world.cell_size)):
            for round_ in repeat(2):  # the second round looks back, because a normal in the very corner is a blend
                latest = found.get()[0]
                axis = main_axis(latest[2:])
                probe = 2 * axis + where(where(axis == 0, latest[2], where(axis == 1, latest[3], latest[4])) > 0, 2, 1)
                other_distance, other = self.wall_seen_from(point, probe)
                further = (other_distance - distance) / self.record.voxel_size
                # In a narrow cup a probe finds the wall further round, which must not take the nearest one's place.
                stop_if((other @ latest[2:] > SAME_WALL) | (further < -1) | ((round_ > 0) & (further > 1)))
                found.set(array([[probe, other_distance, *other], latest]))
                count.set(2)
        for index in loop(count.get()):
            wall = where(index == 0, *found.get())
            yield to_int(wall[0]), wall[1], wall[2:]

    def arm(self, point: Array) -> Array:
        """From the link's origin."""
        return point - self._env.scratch.shape_motion[self._index, 0]

    def pressure_wrench(self, force: Array, point: Array) -> Array:
        """Of a force that stands for pressure about a point. It cannot spin a round shape about an axis of symmetry."""
        wrench, form = spatial.wrench(force, self.arm(point)), self.record.form
        if self._env.features.forms & {Form.SPHERE, Form.CYLINDER, Form.CAPSULE}:
            axes, is_ball = self._env.scratch.shape_frame[self._index][:3], form == Form.SPHERE
            is_round = array([is_ball, is_ball, is_ball | (form == Form.CYLINDER) | (form == Form.CAPSULE)])
            wrench[3:] -= axes @ where(is_round, cross(self.local(point), force @ axes), 0.0)
        return wrench

    def velocity(self, point: Array) -> Array:
        """At the start of the substep."""
        return spatial.point_velocity(self._env.scratch.shape_motion[self._index][1:].ravel(), self.arm(point))

    def spin(self) -> Array:
        """Its angular velocity, at the start of the substep."""
        return self._env.scratch.shape_motion[self._index, 2]

    def kick(self, point: Array) -> Array:
        """The change of velocity in this substep, once the joints have been advanced."""
        if not self._env.features.movable:
            return zeros(3)
        return spatial.point_velocity(self._env.scratch.shape_kick[self._index], self.arm(point))

    def tell_link(self, point: Array, impulse: Array, mass: Array) -> None:
        """Adds an impulse [N·s] at a point, and a 3 × 3 mass [kg] that follows the link there, to the link's sums."""
        env, link, arm = self._env, self.record.link, self.arm(point)
        with when(link != 0):
            env.grid.link_sums.add(link, 0, spatial.wrench(impulse, arm))
            if env.features.movable:
                with when(env.link(link).movable != 0):
                    env.grid.link_sums.add(link, 6, spatial.pack(spatial.point_inertia(mass, arm)))

    def tell_pads(self, point: Array, impulse: Array, width: Scalar, seen_from: Array) -> None:
        """Gives its link's touch pads the whole of an impulse [N·s], once that is known.

        It acts over a `width` [m] about `point`, on the surface that is nearest to `seen_from`.
        """
        env, record = self._env, self.record
        for index in pads_of(env, record.link) if env.features.touch else ():
            with when(record.surface != Surface.PIN):
                frames = env.scratch.pad_frame[index], env.scratch.shape_frame[self._index]
                pad = PlacedPad(env, index, *frames, record.size, record.form == Form.PLANE)
                distance, normal = self.distance(seen_from)
                on_surface = point - normal * (distance + normal @ (point - seen_from))
                pad.press(on_surface, normal, impulse * (1 / env.world.dt), array([width, width]))

    def may_touch(self, lower: Array, upper: Array) -> Scalar:
        bounds = self._env.scratch.shape_bounds[self._index]
        return every([*less(bounds[0], upper), *less(lower, bounds[1])])


def main_axis(normal: Array) -> Scalar:
    size = np.abs(normal)
    return where(size[2] >= maximum(size[0], size[1]), 2, where(size[1] >= size[0], 1, 0))


def place(env: Env, index: Scalar) -> None:
    shape, scratch, dx = env.shape(index), env.scratch, env.world.cell_size
    link, twist = pose_within_step(env, shape.link, env.before.offset), link_twist(env, shape.link, env.before.qd)
    pose = spatial.compose(link, spatial.join(shape.position, shape.orientation))
    rotation, center = spatial.matrix(pose[3:]), pose[:3]
    scratch.shape_frame[index] = array([*rotation, center])
    scratch.shape_motion[index] = array([link[:3], twist[:3], twist[3:]])

    is_plane = shape.form == Form.PLANE
    spin_radius = where(is_plane, 1e6, norm(center - link[:3]) + norm(shape.size))
    travel = minimum(2 * env.substep() * (norm(twist[:3]) + norm(twist[3:]) * spin_radius), MAX_LOOKAHEAD * dx)
    reach = travel + dx * where(shape.wall > 0, WALL_REACH, where(shape.surface == Surface.STICKY, STICKY_REACH, 0.0))
    below = above = np.abs(rotation) @ shape.size
    normal = rotation[:, 2]
    aligned = less(np.abs(normal).sum() - np.abs(normal), 1e-6)
    below = where(is_plane, where(aligned & less(normal, 0), 0.0, UNLIMITED), below)
    above = where(is_plane, where(aligned & less(0, normal), 0.0, UNLIMITED), above)
    bounds = array([center - below - reach, center + above + reach])
    scratch.shape_bounds[index] = where(shape.surface == Surface.PIN, UNLIMITED, bounds)


def store_kick(env: Env, index: Scalar) -> None:
    env.scratch.shape_kick[index] = link_twist(env, env.shape(index).link, env.scratch.change)


def record_reaction(env: Env, link: Scalar) -> None:
    """The impulse that the link received is exactly what the nodes and the cloth lost."""
    features, sums = env.features, env.scratch.link_sums[link]
    impulse = (sums[:6] if features.soft else 0.0) + (env.scratch.liquid_wrench[link] if features.liquids else 0.0)
    impulse = impulse + (env.scratch.cloth_wrench[link] if features.cloth else 0.0)
    if features.movable and features.soft:
        impulse = impulse - spatial.unpack(sums[6:]) @ link_twist(env, link, env.scratch.change)
    env.after.reaction[link] = env.before.reaction[link] + impulse * (1 / env.world.dt)
