"""Enforces the contacts that particles claimed at a node, with Coulomb friction.

A contact makes the node follow the shape along the normal, and by a fraction `grip` across it. That is linear in the
link's velocity. So the link takes the node's mass as added inertia, moves, and the node then follows its change:
momentum is conserved exactly, and nothing is stiff, however light the link.
"""

from functools import partial

import numpy as np

from pliant._trace import Array, Scalar, Variable, when
from pliant._trace.maths import IDENTITY, clamp, maximum, minimum, norm, some, where, zeros
from pliant.materials import Material
from pliant.solvers.coupling.particles import allowed_speed, read_key
from pliant.solvers.coupling.shapes import SAME_WALL, PlacedShape
from pliant.solvers.model.environment import Env
from pliant.solvers.model.records import Form, Surface
from pliant.solvers.particles.soft_body import SoftBody

_OVERHANG = 0.5  # cells by which a node in contact may lie past an edge
_BURIED = 0.25  # cells under the surface at which that is measured, so that a curve is not taken for an edge
_WETTED = 0.25  # cells from a wall within which a node is stopped, even where a liquid's pressure holds it up
_CLING = 16  # the shear across the last sliver of a cell, relative to that across a whole one


def resolve(
    env: Env, node: Scalar, keys: Array, mass: Scalar, velocity: Array, share: Scalar, links_moved: bool
) -> Array:
    """The node's velocity after contact.

    Args:
        keys: Its claims.
        share: The part of a contact that is enforced here. A liquid's pressure sees to the rest.
        links_moved: Includes the links' change of velocity in this substep. Otherwise it adds the impulse and inertia
            to each link's sums.
    """
    grid, features = env.grid, env.features
    followed = Variable(zeros(3))
    for key in keys:
        change = Variable(zeros(3))
        with when(key != 0):
            slot, body, index, probe = read_key(env, key)
            shape, point = PlacedShape(env, index), grid.position(node)
            particle = env.before.tiles(env.body(body))(slot).x[()]
            distance, normal = shape.wall_seen_from(particle, probe)
            height = distance + normal @ (point - particle)
            allowed = allowed_speed(env, SoftBody(env, body), distance, height)
            normal, faces_it = _look_from_node(env, shape, particle, distance, normal, point, probe)
            relative = velocity - shape.velocity(point)
            approach = -(relative @ normal) - allowed
            glued = shape.record.surface != Surface.SOLID if features.surfaces - {Surface.SOLID} else False
            with when(glued | ((approach > 0) & faces_it)):
                sliding = relative - normal * (relative @ normal)
                grip = minimum(env.friction(shape.record) * approach / norm(sliding), 1.0)
                if any(law.kind.volume_only for law in features.laws):
                    grip = SoftBody(env, body).by_material(partial(_grip, env, shape, grip), 0.0)
                grip = where(glued, 1.0, grip)
                difference = where(glued, -relative, (normal * approach - sliding * grip) * share)
                change.set(difference)
                following = (IDENTITY * grip + np.outer(normal, normal) * (1 - grip)) * where(glued, 1.0, share)
                gained = following @ shape.kick(point) if links_moved else zeros(3)
                followed.add(gained)
                lost = -mass * SoftBody(env, body).substeps_taken(slot)
                if links_moved or not features.movable:
                    shape.tell_pads(point, lost * (difference + gained), env.world.cell_size, particle)
                if features.links and not links_moved:
                    shape.tell_link(point, lost * difference, mass * following)
            if features.liquids and (links_moved or not features.movable):
                inside = clamp(1 - height * (1 / (_WETTED * env.world.cell_size)), 0.0, 1.0) * (1 - share)
                excess = maximum(approach + shape.kick(point) @ normal, 0.0)
                change.add(normal * where(faces_it & (glued == 0), inside * excess, 0.0))
        velocity = velocity + change.get()
    return velocity + followed.get()


def any_link(env: Env, keys: Array) -> Scalar:
    """Whether one of a node's claims is for a shape that is not the world's."""
    return some((key != 0) & (env.shape(read_key(env, key)[2]).link != 0) for key in keys)


def _look_from_node(
    env: Env, shape: PlacedShape, particle: Array, distance: Scalar, normal: Array, node: Array, probe: Scalar
) -> tuple[Array, Scalar]:
    """The normal beside the node rather than the particle, and whether the node faces the shape.

    On a curved wall, pressure would push the node along the particle's normal. And a node past the edge would make
    the shape a cell wider than it is.
    """
    if env.features.forms <= {Form.PLANE}:
        return normal, True
    probed, is_mesh, dx = node + shape.probe_offset(probe), shape.record.form == Form.MESH, env.world.cell_size
    below = where(is_mesh, 0.0, distance + _BURIED * dx)  # a mesh may be too thin to look inside
    beside, own = shape.distance(probed - normal * (normal @ (probed - particle) + below))
    faces_it = is_mesh | (beside < _OVERHANG * dx)
    return where((shape.record.form > Form.BOX) & (own @ normal > SAME_WALL), own, normal), faces_it


def _grip(env: Env, shape: PlacedShape, coulomb: Scalar, material: Material) -> Scalar:
    """A liquid knows no dry friction. It clings to any surface with friction as firmly as its viscosity allows."""
    if not material.volume_only:
        return coulomb
    viscous = _CLING * material.shear_viscosity() * env.substep() / (material.density * env.world.cell_size**2)
    return where(env.friction(shape.record) > 0, minimum(viscous, 1.0), 0.0)
