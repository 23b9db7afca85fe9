"""Holds solids and grains off shapes, by a damped spring at each particle that touches one.

The force goes to the grid with the particle's own weights, so a shape acts at its true surface, wherever that lies in a
cell. A particle of mass m is pressed in by q along the normal n, and drawn by s along the surface. For its velocity u
relative to the shape, and the spring's frequency ω:

    fₙ = m ω² (q − n·u / 4ω),    fₜ = −¼ m ω² (s + uₜ / 4ω),    0 ≤ fₙ ≤ 2 m ω² q,    |fₜ| ≤ μ fₙ.

q is summed from the motion, and the overlap only bounds it: so a body that is placed too close to a shape is not
thrown off. A link takes the spring implicitly, as added inertia, and the particle then follows the link's change of
velocity. Momentum is conserved, and a light link stays stable.
"""

from collections.abc import Callable
from functools import partial

import numpy as np

from pliant._trace import Array, Scalar, Variable, loop, when
from pliant._trace.maths import IDENTITY, array, clamp, maximum, minimum, norm, sqrt, unit, where, zeros
from pliant.materials import Material
from pliant.solvers.coupling.shapes import PlacedShape
from pliant.solvers.model.environment import Env
from pliant.solvers.model.records import UNLIMITED
from pliant.solvers.particles.soft_body import SoftBody

_DAMPING = 0.25  # the dashpot's time constant, in 1 / ω
_FASTEST = 1.6  # ω, times the material's stable substep; at 2 a lone particle would be unstable
_SHEAR = 0.25  # the stiffness along a surface, over that along its normal
_WEDGE = 2.0  # the tangent by which the thinnest edge tilts the normal
_PROBES = 8
_MAY_MOVE = 4  # is added to a particle's count of walls, if joints may move one of them
# Takes the shape, the particle's position, the change of its velocity, and the inertia that it adds for each kg.
_Term = Callable[[PlacedShape, Array, Array, Array], Array]


class Touches:
    """Collects the closest wall for each axis, so that a particle can lie in a corner."""

    def __init__(self) -> None:
        self._distances, self._names = Variable(array([UNLIMITED] * 3)), Variable(array([-1] * 3))
        self._may_move = Variable(False)

    def add(self, axis: Scalar, distance: Scalar, index: Scalar, probe: Scalar, has_dofs: Scalar) -> None:
        self._may_move.set(self._may_move.get() | has_dofs)
        name, distances, names = index * _PROBES + probe, self._distances.get(), self._names.get()
        closer = [
            (axis == a) & ((distance < distances[a]) | ((distance == distances[a]) & (name < names[a])))
            for a in range(3)
        ]
        self._distances.set(array([where(closer[a], distance, distances[a]) for a in range(3)]))
        self._names.set(array([where(closer[a], name, names[a]) for a in range(3)]))

    def note(self, env: Env, slot: Scalar) -> None:
        """Lists them with the closest first."""
        walls = [list(wall) for wall in zip(self._distances.get(), self._names.get(), strict=True)]
        count = sum(where(name >= 0, 1, 0) for _, name in walls)
        env.grid.notes.touch_count[slot] = count + where(self._may_move.get(), _MAY_MOVE, 0)
        with when(count > 0):
            for a, b in ((0, 1), (1, 2), (0, 1)):
                swap = walls[b][0] < walls[a][0]
                pairs = list(zip(walls[a], walls[b], strict=True))
                walls[a], walls[b] = [where(swap, y, x) for x, y in pairs], [where(swap, x, y) for x, y in pairs]
            env.grid.notes.touches[slot] = array([name for _, name in walls])


class Springs:
    """Those of one particle. Making this reads whether it has any, so that the reads can go with the particle's own."""

    def __init__(self, env: Env, body: SoftBody, slot: Scalar) -> None:
        self._env, self._body, self._slot = env, body, slot
        if env.features.solids:
            noted, self._was_pressed = env.grid.notes.touch_count[slot], body.before(slot)._spring[3]
            self._count, self._follows = noted % _MAY_MOVE, env.features.movable and noted >= _MAY_MOVE

    def push(self) -> Array:
        """For P2G: what the springs add to the particle's velocity in this substep. Links are told."""
        env, body = self._env, self._body
        if not env.features.solids:
            return zeros(3)

        def tell(shape: PlacedShape, x: Array, change: Array, inertia: Array) -> Array:
            if env.features.links:
                shape.tell_link(x, self._impulse(change), inertia * body.mass)
            with when(self._follows == 0):
                self._tell_pads(shape, x, change)
            return change

        with when((self._count == 0) & (self._was_pressed != 0)):
            body.after(self._slot)._spring[()] = 0.0
        keep = (self._follows == 0) & body.moves(self._slot)
        return _sum_over_walls(env, body, self._slot, self._count, tell, keep, moves=True)

    def follow(self) -> Array:
        """For G2P, before x and v are written: what the particle's velocity gains, as links have changed theirs."""
        if not (self._env.features.movable and self._env.features.solids):
            return zeros(3)

        def gain(shape: PlacedShape, x: Array, change: Array, inertia: Array) -> Array:
            followed = inertia @ shape.kick(x)
            self._tell_pads(shape, x, change + followed)
            return followed

        count = where(self._follows, self._count, 0)
        return _sum_over_walls(self._env, self._body, self._slot, count, gain, keep=True, moves=False)

    def _tell_pads(self, shape: PlacedShape, x: Array, change: Array) -> None:
        shape.tell_pads(x, self._impulse(change), 2 * self._body.radius, x)

    def _impulse(self, change: Array) -> Array:
        """On the shape [N·s], as the particle's velocity changes."""
        return change * (-self._body.mass * self._body.substeps_taken(self._slot))


def _sum_over_walls(
    env: Env, body: SoftBody, slot: Scalar, count: Scalar, term: _Term, keep: Scalar, moves: bool
) -> Array:
    """With `keep`, the particle's field `_spring` is brought up to date. It holds s, and then the closest wall's q.

    `moves` says whether the terms move the particle in this substep.
    """
    particle, total = body.before(slot), Variable(zeros(3))
    with when(count > 0):
        x, v, stored, h = particle.x[()], particle.v[()], particle._spring[()], body.h
        rate = body.by_material(partial(_frequency, env, body), 1.0)
        lag, stiffness = _DAMPING / rate, h * rate * rate
        modulus = body.mass * rate * rate / (2 * body.radius) ** 2  # [Pa/m]

        def wall(name: Scalar) -> Array:
            """The overlap, the normal, and the particle's velocity past it."""
            shape = PlacedShape(env, name // _PROBES)
            distance, normal = shape.wall_seen_from(x, name % _PROBES)
            normal = _off_the_edge(shape, body, x, distance, normal) if env.features.thin_walls else normal
            return array([body.standoff - distance, *normal, *(v - shape.velocity(x))])

        closest = wall(env.grid.notes.touches[slot, 0])
        deepest, closest_normal, relative = closest[0], closest[1:4], closest[4:]
        most_pressed = clamp(stored[3] - body.elapsed * (relative @ closest_normal), 0.0, maximum(deepest, 0.0))
        drawn, terms = Variable(zeros(4)), Variable(zeros(3))
        for place in loop(count):
            name, found = env.grid.notes.touches[slot, place], Variable(closest)
            with when(place > 0):
                found.set(wall(name))
            shape, own = PlacedShape(env, name // _PROBES), found.get()
            overlap, normal, relative = own[0], own[1:4], own[4:]
            pressed = maximum(most_pressed + overlap - deepest, 0.0)
            load = clamp(pressed - lag * (relative @ normal), 0.0, 2 * pressed)
            limit = body.by_material(partial(_friction, env.friction(shape.record), load, modulus), 0.0)
            along = IDENTITY - np.outer(normal, normal)
            stretch = along @ (stored[:3] + relative * body.elapsed)
            pull = (stretch + along @ relative * lag) * _SHEAR
            grip = minimum(limit / norm(pull), 1.0)
            drawn.add(array([*(stretch * minimum(limit / (_SHEAR * norm(stretch)), 1.0)), 1.0]) * limit)
            with when(load > 0):
                inertia = (IDENTITY - along * (1 - _SHEAR * grip)) * (stiffness * (h + lag))
                terms.add(term(shape, x, (normal * load - pull * grip) * stiffness, inertia))
        total.set(terms.get())
        with when(keep):  # walls share s, each by the friction that it can give
            sums = drawn.get()
            # What `follow` adds to v does not move the particle. Summed into q and s, it would be a negative damping.
            unmoved = zeros(3) if moves else terms.get() * h
            drawn_by = sums[:3] / (sums[3] + 1e-12) - unmoved
            body.after(slot)._spring[()] = array([*drawn_by, most_pressed + unmoved @ closest_normal])
    return total.get()


def _off_the_edge(shape: PlacedShape, body: SoftBody, x: Array, distance: Scalar, normal: Array) -> Array:
    """An edge that is thinner than a particle is a wedge to it. Or a blade would punch, and a grain sit on a rim."""
    result, wall = Variable(normal), shape.record.wall
    with when((wall > 0) & (wall < body.radius)):
        face = shape.distance(x - normal * (distance + 2 * wall))[1]
        cosine = face @ normal
        aside = (face - normal * cosine) * where(cosine < -0.05, -1.0, 1.0)
        result.set(unit(normal + aside * (_WEDGE * (1 - wall / body.radius))))
    return result.get()


def _frequency(env: Env, body: SoftBody, material: Material) -> Scalar:
    """ω [1/s]. A spring is as stiff as the material between a particle's centre and its surface, if that is stable."""
    natural = sqrt(material.indentation_modulus() / (2 * material.density)) / body.radius
    return minimum(natural, _FASTEST / material.stable_substep(env.world.cell_size))


def _friction(coefficient: Scalar, load: Scalar, modulus: Scalar, material: Material) -> Scalar:
    """The most friction that a wall gives. It and the load are lengths [m], by which a spring would be pressed."""
    return material.wall_friction(coefficient, load * modulus) / modulus
