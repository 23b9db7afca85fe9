"""Adds a scene's soft bodies and emitters to an `Assembly`."""

import math

import numpy as np

from pliant.engine.assembly.assembly import Assembly, Particles, placed
from pliant.engine.description import entities
from pliant.engine.geometry.meshes import MeshSolid
from pliant.engine.geometry.shapes import Plane, Solid, fill, lattice_counts
from pliant.engine.mechanisms.parts import rotation
from pliant.materials import Liquid
from pliant.materials import Muscle as MuscleLaw
from pliant.solvers.model.features import MAX_BIRTHS
from pliant.solvers.model.records import Body, Domain, Emitter, Form, Muscle, Shape, Surface
from pliant.solvers.particles.ordering import initial_order

MAX_PARTICLES = 64_000_000  # in one environment
MAX_BODIES = 256
_OUTLINE_POINTS = 100_000
_WIDEST_SPACING = 1.5  # cells


def add_bodies(assembly: Assembly, outline_only: bool) -> None:
    scene, model = assembly.scene, assembly.model
    softs = {name: e for name, e in scene.entities.items() if isinstance(e, entities.Soft | entities.Emitter)}
    if not softs:
        return
    if len(softs) > MAX_BODIES:
        raise assembly.error(("entities",), f"have {len(softs)} soft bodies, past the limit of {MAX_BODIES}.")
    assert scene.domain is not None
    model.domain = domain = _domain(scene.domain)
    model.laws = sorted({type(entity.material) for entity in softs.values()}, key=lambda law: law.__qualname__)
    width = max(len(law.parameters()) for law in model.laws)
    fields: dict[str | None, int] = {}
    for name, entity in softs.items():
        material, spacing = entity.material, entity.spacing or domain.cell_size / 2
        if spacing > _WIDEST_SPACING * domain.cell_size:
            message = f"is so wide that the body would fall apart. Use at most the cell size, {domain.cell_size:g} m."
            raise assembly.error(("entities", name, "spacing"), message)
        field = fields.setdefault(None if material.flows else name, len(fields))
        friction = 0.0 if isinstance(material, Liquid) else entity.friction
        body = Body(model.particle_slots, 0, model.laws.index(type(material)), field, 0.0, spacing / 2, friction)
        assembly.bodies[name] = len(model.bodies)
        model.bodies.append(body)
        values = [getattr(material, key) for key in material.parameters()]
        assembly.add_settings(material=values + [0.0] * (width - len(values)))
        if isinstance(entity, entities.Soft):
            _add_soft(assembly, name, entity, body, spacing, outline_only)
        else:
            _add_emitter(assembly, name, entity, body, spacing)


def _domain(given: entities.Domain) -> Domain:
    """A sticky face holds most exactly with nodes on it. So the grid starts from the upper face if only that sticks."""
    lower, upper, cell = np.array(given.lower), np.array(given.upper), given.cell_size
    from_upper = np.array([given.is_sticky(f"{axis}+") and not given.is_sticky(f"{axis}-") for axis in "xyz"])
    whole_sides = np.ceil((upper - lower) / cell - 1e-6) * cell
    return Domain(lower, upper, cell, np.where(from_upper, np.minimum(upper - whole_sides, lower), lower))


def _check_count(assembly: Assembly, count: float, *place: str) -> None:
    if count + assembly.model.particle_slots > MAX_PARTICLES:
        message = f"asks for about {count:,.0f} particles, past the limit of {MAX_PARTICLES:,} in all. Use fewer."
        raise assembly.error(place, message)


def _solid(assembly: Assembly, shape: object, *place: str | int) -> tuple[Solid, np.ndarray]:
    collider = assembly.collider(shape, *place)
    if isinstance(collider.geometry, Plane):
        raise assembly.error(place, "a plane has no finite inside to fill. Use a box.")
    if isinstance(collider.geometry, MeshSolid) and not collider.geometry.closed:
        raise assembly.error(place, "the mesh is open or flat, so it has no inside to fill. Close its large holes.")
    return collider.geometry, collider.position


def _add_soft(
    assembly: Assembly, name: str, soft: entities.Soft, body: Body, spacing: float, outline_only: bool
) -> None:
    domain = assembly.model.domain
    assert domain is not None
    solid, center = _solid(assembly, soft.shape, "entities", name, "shape")
    axes, middle = rotation(soft.orientation).as_matrix(), placed(soft, center)
    lower, upper = middle - solid.reach(-axes), middle + solid.reach(axes)
    excess = np.maximum(domain.lower - lower, upper - domain.upper)
    if excess.max() > 1e-4 * domain.cell_size:
        axis = int(excess.argmax())
        in_mm = isinstance(solid, MeshSolid) and (upper - lower).max() > 20 * (domain.upper - domain.lower).max()
        raise assembly.error(
            ("entities", name, "position"),
            f"the body spans {lower[axis]:.4g} to {upper[axis]:.4g} m along {'xyz'[axis]}, outside the domain's "
            f"{domain.lower[axis]:g} to {domain.upper[axis]:g}. "
            + (
                "The mesh is probably in millimetres: use `scale: 0.001`." if in_mm else "Move it, or widen the domain."
            ),
        )
    count = lattice_counts(solid, spacing).prod()
    _check_count(assembly, count, "entities", name, "spacing")
    thinning = 1.0
    if outline_only and count > _OUTLINE_POINTS:  # every check below holds for a coarser body too
        while (coarse := lattice_counts(solid, spacing).prod()) > _OUTLINE_POINTS:
            spacing *= 1.1
        thinning = count / coarse
        soft = soft.model_copy(update={"pins": [pin.model_copy(update={"shape": None}) for pin in soft.pins]})
    local, step = fill(solid, spacing)
    if not len(local):
        raise assembly.error(("entities", name, "spacing"), "is so wide that no particle fits inside. Use a finer one.")
    local = local[initial_order(placed(soft, local) / domain.cell_size)] + center
    positions = placed(soft, local)
    body.capacity, body.volume, body.radius = round(len(local) * thinning), solid.volume() / len(local), step / 2
    spin = np.cross(np.eye(3), soft.angular_velocity)
    assembly.particles.append(Particles(positions, soft.velocity + (positions - soft.position) @ spin.T, spin, True))
    assembly.state["used"].append(body.capacity)
    assembly.model.likely_particles += body.capacity
    _add_muscles(assembly, name, soft, body, local)
    _add_pins(assembly, name, soft, positions)


def _add_muscles(
    assembly: Assembly, name: str, entity: entities.Soft | entities.Emitter, body: Body, local: np.ndarray
) -> None:
    model, material = assembly.model, entity.material
    body.first_muscle = len(model.muscles)
    if not isinstance(material, MuscleLaw):
        return
    muscle_of = np.full(len(local), -1 if material.groups else body.first_muscle)
    for index, group in enumerate(material.groups):
        muscle_of[((local >= group.lower) & (local <= group.upper)).all(1)] = body.first_muscle + index
    model.muscle_of[assembly.bodies[name]] = muscle_of
    for fibre in [group.fibre or material.fibre for group in material.groups] or [material.fibre]:
        model.muscles.append(Muscle(rotation(entity.orientation).apply(fibre)))


def _add_pins(assembly: Assembly, name: str, soft: entities.Soft, positions: np.ndarray) -> None:
    model = assembly.model
    for index, pin in enumerate(soft.pins):
        place = ("entities", name, "pins", index)
        link = assembly.part(pin.to, *place, "to").index if pin.to else 0
        if pin.shape is None:
            continue
        solid, _ = _solid(assembly, pin.shape, *place, "shape")
        if isinstance(solid, MeshSolid):
            raise assembly.error((*place, "shape"), "should be a box, sphere, cylinder or capsule.")
        held = solid.contains((positions - pin.position) @ rotation(pin.orientation).as_matrix())
        if not held.any():
            raise assembly.error(place, "holds no particle. Its position is in the world; move or enlarge it.")
        model.pin_of.setdefault(assembly.bodies[name], np.full(len(positions), -1))[held] = len(model.shapes)
        model.shapes.append(Shape(link, Form.PLANE, surface=Surface.PIN))


def _add_emitter(assembly: Assembly, name: str, emitter: entities.Emitter, body: Body, spacing: float) -> None:
    model, radius = assembly.model, emitter.diameter / 2
    assert model.domain is not None
    link = assembly.part(emitter.attach, "entities", name, "attach").index if emitter.attach else 0
    if not emitter.attach and ((emitter.position < model.domain.lower) | (emitter.position > model.domain.upper)).any():
        raise assembly.error(("entities", name, "position"), "is outside the domain. Move it, or widen the domain.")
    _check_count(assembly, emitter.capacity, "entities", name, "capacity")
    area = math.pi * radius**2
    layer = max(round(area / spacing**2), 1)
    body.capacity, body.volume = emitter.capacity, area * spacing / layer
    if layer * model.domain.cell_size / spacing > MAX_BIRTHS:
        message = f"is {layer:,} particles in section, too many for one emitter. Use several, or a wider spacing."
        raise assembly.error(("entities", name, "diameter"), message)
    model.emitters.append(Emitter(assembly.bodies[name], link, radius, layer))
    assembly.add_settings(
        emitting=float(emitter.emitting),
        nozzle_position=emitter.position,
        nozzle_direction=rotation(emitter.orientation).apply(emitter.direction),
        nozzle_speed=emitter.speed,
    )
    waiting = np.broadcast_to(np.clip(emitter.position, model.domain.lower, model.domain.upper), (body.capacity, 3))
    assembly.particles.append(Particles(waiting, np.zeros(3), np.zeros((3, 3)), False))
    assembly.state["used"].append(0)
    model.likely_particles += min(body.capacity, area * emitter.speed * assembly.scene.duration / body.volume)
    _add_muscles(assembly, name, emitter, body, np.broadcast_to(np.zeros(3), (body.capacity, 3)))
