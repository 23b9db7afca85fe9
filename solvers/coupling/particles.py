"""Particles find contacts, because they know where the material ends, and on which side of a wall it is.

A particle that touches a shape claims the nodes of its stencil that lie at or behind the surface. Each node keeps the
closest claim for each axis, so it can serve a corner. `coupling.nodes` then enforces the claims.
A solid's particle first meets a shape through `coupling.springs`, and claims nodes only if it is pressed to its core.
"""

from collections.abc import Callable, Iterator

import numpy as np

from pliant._trace import Array, Scalar, Variable, frozen, when
from pliant._trace.maths import array, clamp, maximum, minimum, sign, to_int, to_long, to_real, where, zeros
from pliant.solvers.coupling.shapes import MAX_LOOKAHEAD, STICKY_REACH, WALL_REACH, PlacedShape, main_axis
from pliant.solvers.coupling.springs import Touches
from pliant.solvers.grid.stencil import Stencil, Steps, stencil_index
from pliant.solvers.model.environment import Env
from pliant.solvers.model.records import UNLIMITED, Form, Surface
from pliant.solvers.particles.soft_body import SoftBody

CLOSEST = 0.4  # of its core: a particle's centre is never let nearer to a surface
_CORE = 0.25  # of a solid particle's radius
_SLOT_BITS = 27
_SKIN = 0.1  # cells within which a particle at rest counts as touching
_CLAIMED = 0.78  # cells in front of a surface; this centres the error in where the grid feels it
_DENTED = 0.75  # radii from a surface at which a particle counts as pressed in
_STENCIL_REACH = 2.5  # cells
_CLOSING = 10  # substeps over which a gap within the skin closes
_LEAST_WEIGHT = 1e-4  # of a node that is claimed; above rounding, so that every schedule claims the same ones
_STUCK, _SUNK = -2, -3  # in place of the nearest shape
_Wall = tuple[Scalar, PlacedShape, Scalar, Scalar, Array]  # the shape's index, it, the probe, distance, normal


def find_contacts(env: Env, body: SoftBody, slot: Scalar, shapes: Callable[[Env], Iterator[Scalar]]) -> None:
    """Claims nodes for each shape that the particle touches, and fills the grid's notes `nearest` and `across`.

    `shapes` opens a loop over the shapes that it may touch.
    """
    features, grid, dx = env.features, env.grid, env.world.cell_size
    particle = body.before(slot)
    x, v = particle.x[()], particle.v[()]
    reach = body.radius + minimum(_SKIN * dx + 2 * body.h * np.abs(v).sum(), MAX_LOOKAHEAD * dx)

    def nearby(wanted: Callable[[Scalar], Scalar] = lambda _: True) -> Iterator[_Wall]:
        for index in shapes(env):
            shape = PlacedShape(env, index)
            with when(wanted(index)), when(shape.may_touch(x - reach, x + reach)):
                for wall in shape.walls(x):
                    yield index, shape, *wall

    nearest, touches = Variable(array([UNLIMITED, -1])), Touches()
    across, claimed = Variable(0), Variable(0)  # bits for nodes; and for shapes, round and round

    def claim(key: Scalar, axis: Scalar, normal: Array, depth: Scalar) -> None:
        """The nodes that lie less than `depth` [cells] from the particle along `normal`."""
        stencil = Stencil(env, x)
        nodes = grid.stencil_nodes(body.field, stencil, across.get())
        least_weight = maximum(_LEAST_WEIGHT, grid.negligible_weight(body.mass, body.field))
        for steps, arm in _stencil_nodes(stencil, unrolled=False):
            weight = stencil.weight(0, steps[0]) * stencil.weight(1, steps[1]) * stencil.weight(2, steps[2])
            with when((normal @ arm < depth) & (weight > least_weight)):
                grid.claims.update("max", (nodes(steps), axis), key)

    def meet(index: Scalar, shape: PlacedShape, probe: Scalar, distance: Scalar, normal: Array, now: bool) -> None:
        """Claims nodes if the particle is close enough; or, unless `now`, notes that it may have to."""
        surface, (radius, skin) = shape.record.surface, core(env, body, shape.record.surface)
        gap = distance - radius
        approach = maximum((shape.velocity(x) - v) @ normal * body.h, 0.0)
        margin = minimum(skin + 2 * approach, MAX_LOOKAHEAD * dx)
        margin = where(surface == Surface.STICKY, maximum(margin, STICKY_REACH * dx), margin)
        with when((gap < margin) & (surface != Surface.SINK)):
            if not now:
                return claimed.set(claimed.get() | 1 << index % 32)
            lead = where(surface == Surface.STICKY, approach, minimum(_CLOSING * approach, skin + approach))
            depth = (_claimed_height(env, radius, distance - lead) - distance) / dx
            key = _key(env, 0.5 - gap / (4 * dx), env.number_of(slot), body.index, index, probe)
            claim(key, main_axis(normal), normal, depth)
            best, best_index = nearest.get()
            closer = (distance < best) | ((distance == best) & (index < best_index))
            with when(closer & (shape.record.owner != 0)):  # the domain's own walls are a plain clamp
                nearest.set(array([distance, index]))

    for index, shape, probe, distance, normal in nearby():
        surface, (radius, _) = shape.record.surface, core(env, body, shape.record.surface)
        if features.solids:
            with when((distance < body.standoff) & (radius < body.radius)):
                has_dofs = features.movable and env.link(shape.record.link).depth > 0
                touches.add(main_axis(normal), distance, index, probe, has_dofs)
        if Surface.SINK in features.surfaces:
            with when((surface == Surface.SINK) & (distance < 0)):
                nearest.set(array([-UNLIMITED, _SUNK]))
        if features.grains_stick:
            with when((surface == Surface.STICKY) & (distance < radius) & body.has(lambda law: law.granular)):
                nearest.set(array([-UNLIMITED, minimum(nearest.get()[1], _STUCK)]))
        if features.thin_walls:
            with when((shape.record.wall > 0) & (distance < WALL_REACH * dx)):
                across.set(across.get() | _nodes_across_wall(env, x, shape, distance, normal))
        meet(index, shape, probe, distance, normal, now=not features.thin_walls)
    if features.thin_walls:  # only now is it known which nodes are the particle's
        with when(claimed.get() != 0):
            for wall in nearby(lambda index: claimed.get() >> index % 32 & 1):
                meet(*wall, now=True)
    if Surface.PIN in features.surfaces:
        pin = env.of_particle("pin_of", body.index, slot)
        with when(pin >= 0):
            claim(_key(env, 1.0, env.number_of(slot), body.index, pin, 0), 2, zeros(3), 1.0)
    if features.solids:
        touches.note(env, slot)
    if features.obstacles or features.grains_stick:
        grid.notes.nearest[slot] = nearest.get()[1]
    if features.thin_walls:
        grid.notes.across[slot] = across.get()


def core(env: Env, body: SoftBody, surface: Scalar = Surface.SOLID) -> tuple[Scalar, Scalar]:
    """The distance from a surface at which nodes stop a particle, and the skin over which they slow it [m]."""
    share = where(body.has(lambda law: not law.volume_only) & (surface == Surface.SOLID), _CORE, 1.0)
    return body.radius * share, _SKIN * share * share * env.world.cell_size


def _claimed_height(env: Env, radius: Scalar, distance: Scalar) -> Scalar:
    """The nearer a particle comes to a surface, the further in front of it are nodes claimed [m]; in the end, all."""
    pressed = clamp((_DENTED - distance / radius) / (_DENTED - CLOSEST), 0.0, 1.0)
    return maximum(_CLAIMED * env.world.cell_size, radius) + pressed * _STENCIL_REACH * env.world.cell_size


def allowed_speed(env: Env, body: SoftBody, distance: Scalar, height: Scalar) -> Scalar:
    """How fast a node at `height` may near a surface, if the particle that claimed it is at `distance`.

    It slows to a stop as the particle comes to where it must be claimed. A sudden stop would lose energy according to
    its timing within the substep, and that ripple would swamp a gradient.
    """
    dx, (radius, skin) = env.world.cell_size, core(env, body)
    pressed = (height - _claimed_height(env, radius, radius)) / (_STENCIL_REACH * dx)
    gap = distance - radius * where(pressed < 0, 1.0, _DENTED - minimum(pressed, 1.0) * (_DENTED - CLOSEST))
    return (clamp(gap, 0.0, skin) / _CLOSING + maximum(gap - skin, 0.0)) / env.substep()


def keep_outside(env: Env, body: SoftBody, slot: Scalar, nearest: Scalar, x: Array, v: Array) -> Array:
    """The particle's next position. A last guard stops it short of a surface, however thin; a sink takes it.

    A grain that touches a sticky wall stays, though nodes further out move: it has no cohesion to hold those back.
    """
    moved = x + body.h * v
    if env.features.grains_stick:
        moved = where(nearest == _STUCK, x, moved)
    if not env.features.obstacles:
        return moved
    push = Variable(zeros(3))
    with when(nearest >= 0):
        shape = PlacedShape(env, nearest)
        distance, normal = shape.distance(x)
        expected = distance + body.h * ((v - shape.velocity(x) - shape.kick(x)) @ normal)
        radius = core(env, body)[0]
        wanted = minimum(CLOSEST * radius, distance + 0.25 * radius)
        push.set(normal * maximum(0.0, wanted - expected))
    if Surface.SINK in env.features.surfaces:
        with frozen(), when(nearest == _SUNK):
            body.after(slot).active[()] = 0.0
            env.plan.sunk.update("add", body.index, 1)
    return moved + push.get()


def _stencil_nodes(stencil: Stencil, unrolled: bool) -> Iterator[tuple[Steps, Array]]:
    for i in stencil.steps(unrolled):
        for j in range(3):
            for k in range(3):
                yield (i, j, k), array([stencil.arm(axis, step) for axis, step in enumerate((i, j, k))])


def _nodes_across_wall(env: Env, position: Array, shape: PlacedShape, distance: Scalar, normal: Array) -> Scalar:
    """As in CPIC (Hu et al. 2018). But such a node is swapped for a copy, not dropped, so no mass or stress is lost."""
    # A node in the wall's very middle must go to one side only.
    middle = (distance + shape.record.wall) / env.world.cell_size + 0.01 * sign(normal @ array([1.0, 0.71, 0.43]))
    nodes = _stencil_nodes(Stencil(env, position), unrolled=True)
    return sum(where(normal @ arm + middle < 0, 1 << stencil_index(steps), 0) for steps, arm in nodes)


def _widths(env: Env) -> list[Scalar]:
    """The bits of a key that name the particle, the body, the shape and the probe."""
    return [_SLOT_BITS, env.count("body_bits"), env.count("shape_bits"), 3 * (Form.MESH in env.features.forms)]


def _key(env: Env, closeness: Scalar, *names: Scalar) -> Scalar:
    """A positive integer that grows with `closeness` (0 to 1), so that an atomic maximum picks the closest claim."""
    scale = to_real(2**61 >> sum(_widths(env)))
    key = to_long(clamp(closeness, 0.0, 1.0) * scale) + 1
    for name, width in zip(names, _widths(env), strict=True):
        key = key << width | name
    return key


def read_key(env: Env, key: Scalar) -> list[Scalar]:
    """The particle's slot and body, the shape, and the probe that saw it."""
    widths = _widths(env)
    number, *rest = (to_int(key >> sum(widths[k + 1 :])) & ((1 << width) - 1) for k, width in enumerate(widths))
    return [env.slot_of(number), *rest]
