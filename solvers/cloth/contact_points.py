"""Describes each contact that the search found: where it is, which way it faces, and how firm it is."""

from typing import Any

from pliant._trace import Array, Scalar, Variable, when
from pliant._trace.maths import array, clamp, constant, cross, maximum, minimum, norm, unit, where, zeros
from pliant.solvers.cloth.contact_law import DEEPEST, GRAVITY, softness
from pliant.solvers.cloth.contacts import Contact, Kind
from pliant.solvers.cloth.memory import Piece
from pliant.solvers.cloth.obstacles import LEAN, sought_slope
from pliant.solvers.cloth.proximity import nearest
from pliant.solvers.cloth.rods import director
from pliant.solvers.coupling.shapes import PlacedShape
from pliant.solvers.model.environment import Env
from pliant.solvers.model.records import Surface
from pliant.solvers.particles.soft_body import SoftBody
from pliant.solvers.rigid import spatial
from pliant.solvers.rigid.kinematics import chain

_UP = array([0.0, 0.0, 1.0])
_PIN_FIRMNESS = 30  # times the stiffness of the mesh about a vertex
_PIN_FREQUENCY = 1e4  # [1/s] of a lone vertex on its pin
_PIN_LOAD = 200  # times its link's mass, at most; or float32 would lose that mass beside it
_STICKY_FRICTION = 5.0
_PARTICLE_FIRMNESS = 0.3  # a particle's spring over m / h². It acts a substep late, and is stable below ½
_PARTICLE_RANGE = 4.0  # radii in which that spring stiffens by e


def describe(env: Env, index: Scalar) -> None:
    contact = Contact(env, index)
    kind = contact.kind
    if Surface.PIN in env.features.surfaces:
        with when(kind <= Kind.TWIST):
            _pin(env, contact)
    if env.features.forms:
        with when((kind == Kind.SHAPE) | (kind == Kind.EDGE_ON_SHAPE)):
            _on_shape(env, contact)
    with when((kind == Kind.POINT) | (kind == Kind.EDGES)):
        _on_cloth(env, contact)
    if env.features.soft:
        with when(kind == Kind.PARTICLE):
            _on_particle(env, contact)


def _pin(env: Env, contact: Contact) -> None:
    """A stiff spring, whose stretch is summed from the velocities: so a pin holds a vertex wherever it is put."""
    cloth, h, vertex, shape = env.cloth, env.substep(), contact.vertex[0], PlacedShape(env, contact.other)
    piece, x, slack = Piece(env, vertex), cloth.x[vertex], cloth.before.slack[vertex]
    spacing, fabric, spin = piece.record.spacing, piece.fabric, shape.spin()

    def of_cable() -> Scalar:
        axial, bending, _ = piece.rigidities()
        return (axial + 8 * bending / spacing**2) / spacing

    mesh_stiffness = piece.by_kind(
        lambda: fabric.stretch_stiffness + fabric.shear_stiffness + 20 * fabric.bending_stiffness / spacing**2,
        of_cable,
        0.0,
    )
    firmness = h * h * (_PIN_FIRMNESS * mesh_stiffness + piece.vertex_mass * _PIN_FREQUENCY**2)
    if env.features.movable:
        firmness = firmness / (1 + firmness * _lightness(env, shape.record.link, shape.arm(x)) / _PIN_LOAD)
    rows = {"normal": _UP, "depth": -slack[2], "offset": slack[:3] * (1 / h), "stick": firmness, "arm": shape.arm(x)}
    rows |= {"drift": shape.velocity(x) + cross(spin, cross(spin, shape.arm(x))) * (h / 2)}  # along the chord
    levers = zeros(2, 3)
    if env.features.cables:  # a point on the surface must not slide round the axis
        is_twist, t = contact.kind == Kind.TWIST, _tangent(env, vertex)
        outward = director(env, vertex, t)
        point, around = x + outward * piece.record.radius, cross(t, outward)
        twist = {"normal": around, "depth": -slack[3], "stick": 0.0, "arm": shape.arm(point)}
        rows |= {name: where(is_twist, row, rows[name]) for name, row in twist.items()}
        rows["drift"] = rows["drift"] + cross(spin, outward) * where(is_twist, piece.record.radius, 0.0)
        levers[0] = where(is_twist, around, 0.0)
    _store(env, contact, [1.0, 0.0, 0.0, 0.0], levers, scale=firmness / h, softness=1.0, **rows)


def _lightness(env: Env, link: Scalar, arm: Array) -> Scalar:
    """About one over the mass that a link has at a point [1/kg]; or 0 if forces do not move it."""
    scratch, total = env.scratch, Variable(0.0)
    with when(env.link(link).movable != 0):
        for dof in chain(env, link):
            velocity = spatial.point_velocity(scratch.jacobian[link, dof], arm)
            total.add(velocity @ velocity / scratch.mass_matrix[dof, dof])
    return total.get()


def _on_shape(env: Env, contact: Contact) -> None:
    positions, shape, (start, end, *_) = env.cloth.x, PlacedShape(env, contact.other), contact.vertex
    piece, is_edge = Piece(env, start), contact.kind == Kind.EDGE_ON_SHAPE
    edge = positions[where(is_edge, end, start)] - positions[start]
    place = Variable(array([0.0, 1.0]))
    with when(is_edge):
        place.set(_place_on_edge(contact, shape, positions[start], edge))
    along, share = place.get()
    point = positions[start] + edge * along
    distance, normal = shape.wall_seen_from(point, contact.detail)
    normal = unit(normal - edge * (normal @ edge / maximum(edge @ edge, 1e-20)))
    friction = where(shape.record.surface == Surface.STICKY, _STICKY_FRICTION, env.friction(shape.record))
    law = _law(env, piece.radius, distance, piece.record.spacing, piece.vertex_mass)
    law["scale"] = law["scale"] * share
    motion = {"drift": shape.velocity(point), "arm": shape.arm(point)}
    levers = [_lever(env, start, normal), zeros(3)]
    _store(env, contact, [1 - along, along, 0.0, 0.0], levers, normal=normal, friction=friction, **motion, **law)


def _place_on_edge(contact: Contact, shape: PlacedShape, start: Array, edge: Array) -> Array:
    """How far along it is; and its share of a contact, which fades towards a vertex and over a flat surface.

    One step of Newton's method, from where the search ended, gives the place its gradient.
    """
    found, compliance = constant(contact.along)
    first, last, slope = (shape.distance(start + edge * part)[1] @ edge for part in (0.0, 1.0, found))
    step = (sought_slope(edge, first, last) - slope) * compliance
    along = clamp(found + clamp(step, -1e-3, 1e-3), 0.0, 1.0)
    return array([along, 4 * along * (1 - along) * minimum((last - first) / (LEAN * norm(edge)), 1.0) + 1e-6])


def _on_cloth(env: Env, contact: Contact) -> None:
    own, _, other, _ = contact.vertex
    weights, apart = _closest(env, contact, env.cloth.x[own])
    a, b, normal = Piece(env, own), Piece(env, other), unit(apart)
    spacing, mass = minimum(a.record.spacing, b.record.spacing), minimum(a.vertex_mass, b.vertex_mass)
    law = _law(env, a.radius + b.radius, norm(apart), spacing, mass)
    levers, friction = [_lever(env, i, normal) for i in (own, other)], minimum(a.record.friction, b.record.friction)
    _store(env, contact, weights, levers, normal=normal, friction=friction, **law)


def _on_particle(env: Env, contact: Contact) -> None:
    """The particle keeps its velocity within the solve, so its spring is soft enough to be explicit."""
    body, slot, h, other = SoftBody(env, contact.detail), contact.other, env.substep(), contact.vertex[2]
    particle, piece = body.before(slot), Piece(env, other)
    weights, apart = _closest(env, contact, particle.x[()])
    normal, reach = unit(apart), _PARTICLE_RANGE * body.radius
    share = body.mass * _PARTICLE_FIRMNESS / env.cloth.work.particle_count[slot]
    rows = {
        "normal": normal,
        "depth": body.standoff + piece.radius - norm(apart),
        "drift": -(particle.v[()] + particle._pushed[()]),
        "offset": particle._drawn[()] * (0.5 / h),
        "friction": minimum(piece.record.friction, env.body(body.index).friction),
    }
    levers = [zeros(3), _lever(env, other, normal)]
    _store(env, contact, weights, levers, scale=share * reach / h, softness=reach, stick=2 * share, **rows)


def _closest(env: Env, contact: Contact, point: Array) -> tuple[list[Scalar], Array]:
    """The weights of the four places; and the way from the second side's nearest point to the first's."""
    positions, (_, second, base, last) = env.cloth.x, contact.vertex
    origin, are_edges = positions[base], contact.kind == Kind.EDGES
    second_point, last_point = (positions[where(vertex >= 0, vertex, base)] for vertex in (second, last))
    first_way, second_way = where(are_edges, second_point - point, origin - second_point), origin - last_point
    s, t = nearest(point - origin, first_way, second_way)
    weights = where(are_edges, array([1 - s, s, t - 1, -t]), array([1.0, -s, s + t - 1, -t]))
    return list(weights), point - origin + first_way * s + second_way * t


def _law(env: Env, touching: Scalar, distance: Scalar, spacing: Scalar, mass: Scalar) -> dict[str, Scalar]:
    """What starts too deep comes out over several substeps, and is not thrown."""
    length = softness(touching, spacing)
    depth = minimum(touching - distance, DEEPEST * length)
    return {"depth": depth, "softness": length, "scale": mass * GRAVITY * env.substep()}


def _tangent(env: Env, vertex: Scalar) -> Array:
    """Of the segment that begins at a vertex; or zero."""
    piece, positions = Piece(env, vertex), env.cloth.x
    return unit(positions[where(piece.is_cable & (vertex < piece.record.last), vertex + 1, vertex)] - positions[vertex])


def _lever(env: Env, vertex: Scalar, normal: Array) -> Array:
    """How a segment's spin moves its surface past the other side's."""
    return cross(normal, _tangent(env, vertex)) if env.features.cables else zeros(3)


def _store(env: Env, contact: Contact, weights: list[Scalar], levers: Any, **rows: Any) -> None:
    unused = dict.fromkeys(("drift", "offset", "arm", "friction", "stick"), 0.0)
    contact.write(weight=array(weights), **(unused | rows), **({"lever": array(levers)} if env.features.cables else {}))
