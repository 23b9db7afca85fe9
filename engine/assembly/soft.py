"""A scene's soft bodies and emitters: planned as it is loaded, and filled with particles as it is built."""

import math
from contextlib import suppress
from dataclasses import replace

import numpy as np

from pliant.engine.assembly.assembly import Assembly, PlannedBody, Sample, Start, placed
from pliant.engine.assembly.pins import pin_regions
from pliant.engine.description import entities
from pliant.engine.geometry.meshes import MeshSolid
from pliant.engine.geometry.scans import Scan
from pliant.engine.geometry.shapes import Plane, Solid, fill, lattice_counts
from pliant.engine.mechanisms.parts import Collider, rotation
from pliant.materials import Liquid, Material, evaluate
from pliant.materials import Muscle as MuscleLaw
from pliant.materials.material import law_of
from pliant.solvers.model.model import Model
from pliant.solvers.model.records import (
    GRID_MARGIN,
    MAX_BIRTHS,
    Body,
    Emitter,
    Form,
    Muscle,
    Shape,
    Surface,
    Variant,
    World,
)
from pliant.solvers.particles.ordering import initial_order

MAX_PARTICLES = 64_000_000  # in one environment
MAX_BODIES = 256
_QUICK_POINTS = 100_000  # a larger body is not sampled until it is built
_DISORDERED_STANDOFF = 0.5  # an emitter's particles land in no order; a whole radius would leave a void along walls
_WIDEST_SPACING = 1.5  # cells
_SLEEP_FROM = 80  # cells
_SHEARED = [[1.02, 0.03, 0.0], [-0.01, 0.99, 0.02], [0.01, 0.0, 1.0]]


def plan_bodies(assembly: Assembly) -> None:
    scene, model = assembly.scene, assembly.model
    softs = {name: e for name, e in scene.entities.items() if isinstance(e, entities.Soft | entities.Emitter)}
    if not softs:
        return
    if len(softs) > MAX_BODIES:
        raise assembly.error(("entities",), f"have {len(softs)} soft bodies, past the limit of {MAX_BODIES}.")
    assert scene.domain is not None
    lay_grid(model.world, scene.domain)
    model.laws = sorted({law_of(entity.material) for entity in softs.values()}, key=lambda law: law.key)
    if scene.domain.sleep and not any(_can_sleep(law.kind) for law in model.laws):
        message = "is true, but liquids, and laws that carry fields of their own, never sleep. Remove it."
        raise assembly.error(("domain", "sleep"), message)
    width, cell = max(len(law.kind.parameters()) for law in model.laws), model.world.cell_size
    fields: dict[str | None, int] = {}
    for index, (name, entity) in enumerate(softs.items()):
        material, spacing = entity.material, entity.spacing or cell / 2
        if spacing > _WIDEST_SPACING * cell:
            message = f"is so wide that the body would fall apart. Use at most the cell size, {cell:g} m."
            raise assembly.error(("entities", name, "spacing"), message)
        field = fields.setdefault(None if material.flows and not material.is_projected() else name, len(fields))
        friction = 0.0 if isinstance(material, Liquid) else entity.friction
        values = [getattr(material, key) for key in material.parameters()]
        parameters = np.pad(values, (0, width - len(values)))
        record = Body(0, 0, model.laws.index(law_of(material)), field, 0.0, spacing / 2, friction, parameters)
        assembly.bodies[name] = plan = PlannedBody(index, record, spacing)
        if isinstance(entity, entities.Soft) and entity.variants:
            plan.variants = [PlannedBody(index, record, spacing) for _ in entity.variants]
            for number, (shape, own) in enumerate(zip(entity.variants, plan.variants, strict=True)):
                _plan_soft(assembly, name, entity, own, _solid(assembly, shape, "entities", name, "variants", number))
                # Each is stored with as many particles as the largest.
                _check_count(assembly, own.count * len(entity.variants), "entities", name, "variants")
            plan.collider, plan.count = plan.variants[0].collider, max(own.count for own in plan.variants)
        elif isinstance(entity, entities.Soft):
            _plan_soft(assembly, name, entity, plan, _solid(assembly, entity.shape, "entities", name, "shape"))
        else:
            _plan_emitter(assembly, name, entity, plan)


def add_particles(assembly: Assembly, model: Model, start: Start) -> None:
    for name, plan in assembly.bodies.items():
        entity = assembly.scene.entities[name]
        body = replace(plan.record, first=model.particle_slots, first_muscle=len(model.muscles))
        model.bodies.append(body)
        _try_law(entity.material)  # type: ignore[attr-defined]
        if isinstance(entity, entities.Soft):
            local = _add_soft(assembly, name, entity, model, start)
        else:
            assert isinstance(entity, entities.Emitter)
            local = np.broadcast_to(np.zeros(3), (body.capacity, 3))
            start.particles.append({"x": np.clip(entity.position, model.world.lower, model.world.upper), "active": 0.0})
            start.state["used"].append(0)
        _add_muscles(model, entity, plan.index, local)
    if model.bodies:
        _allow_sleep(assembly, model, start)


def _can_sleep(kind: type[Material]) -> bool:
    """Fields that a law carries may change with time alone."""
    return not (kind.volume_only or kind.carries)


def _allow_sleep(assembly: Assembly, model: Model, start: Start) -> None:
    """Left to itself, only in a bed of sand or snow so wide that much of it can be far from all that moves."""
    assert assembly.scene.domain is not None
    wanted, kinds = assembly.scene.domain.sleep, [model.laws[body.law].kind for body in model.bodies]
    solids = [k for k, kind in enumerate(kinds) if _can_sleep(kind) and (wanted or kind.flows)]
    if wanted is None:
        places = [start.particles[k]["x"][:, :2] for k in solids if start.state["used"][k]]
        wanted = bool(places) and np.ptp(np.concatenate(places), axis=0).max() > _SLEEP_FROM * model.world.cell_size
    for k in solids:
        model.bodies[k].sleeps = bool(wanted)


def _add_soft(assembly: Assembly, name: str, soft: entities.Soft, model: Model, start: Start) -> np.ndarray:
    """Returns where its particles are in its own frame, shape (variants, N, 3). Those that a variant lacks are idle."""
    plan, body, spin = assembly.bodies[name], model.bodies[-1], np.cross(np.eye(3), soft.angular_velocity)
    plans = plan.variants or [plan]
    samples = [own.sample or _sample(assembly, name, soft, own) for own in plans]
    counts = np.array([len(sample.local) for sample in samples])
    volumes, radii = [own.collider.geometry.volume() for own in plans] / counts, [sample.step / 2 for sample in samples]
    body.capacity, body.volume, body.radius = int(counts.max()), float(volumes.max()), min(radii)

    def stacked(arrays: list[np.ndarray]) -> np.ndarray:
        return np.stack([np.resize(array, (body.capacity, *array.shape[1:])) for array in arrays])

    local = stacked([sample.local for sample in samples])
    fields = {"x": placed(soft, local)}
    fields["v"] = soft.velocity + (fields["x"] - soft.position) @ spin.T
    if plan.variants:
        fields["active"] = (np.arange(body.capacity) < counts[:, None]).astype(float)
        fields["v"] *= fields["active"][..., None]
        body.first_variant, body.variants, start.variants[plan.index] = len(model.variants), len(plans), fields
        model.variants += map(Variant, volumes, radii)
    start.particles.append({key: rows[0] for key, rows in fields.items()} | {"C": spin})
    start.state["used"].append(body.capacity)
    model.likely_particles += body.capacity
    for index, (link, _) in enumerate(samples[0].pins):
        held = stacked([sample.pins[index][1] for sample in samples])
        model.pin_of.setdefault(plan.index, np.full(held.shape, -1))[held] = len(model.shapes)
        model.shapes.append(Shape(link, Form.PLANE, surface=Surface.PIN))
    return local


def _try_law(material: Material) -> None:
    """Warns of a user's law whose stress is not symmetric. Any other fault is for the kernel's trace to report."""
    if not type(material).__module__.startswith("pliant."):
        with suppress(Exception):
            evaluate(material, _SHEARED)


def lay_grid(world: World, domain: entities.Domain) -> None:
    """A sticky face holds most exactly with nodes on it. So the grid starts from the upper face if only that sticks.

    There are enough nodes for the stencil of a particle on any face.
    """
    world.lower, world.upper, world.cell_size = lower, upper, cell = (
        np.array(domain.lower),
        np.array(domain.upper),
        domain.cell_size,
    )
    from_upper = np.array([domain.is_sticky(f"{axis}+") and not domain.is_sticky(f"{axis}-") for axis in "xyz"])
    whole_sides = np.ceil((upper - lower) / cell - 1e-6) * cell
    world.origin = np.where(from_upper, np.minimum(upper - whole_sides, lower), lower)
    world.nodes = np.floor((upper - world.origin) / cell + GRID_MARGIN - 0.499).astype(np.int64) + 3


def _check_count(assembly: Assembly, count: float, *place: str) -> None:
    if count + assembly.particles > MAX_PARTICLES:
        message = f"asks for about {count:,.0f} particles, past the limit of {MAX_PARTICLES:,} in all. Use fewer."
        raise assembly.error(place, message)


def _solid(assembly: Assembly, shape: object, *place: str | int) -> Collider:
    collider = assembly.collider(shape, *place)
    if isinstance(collider.geometry, Plane):
        raise assembly.error(place, "a plane has no finite inside to fill. Use a box.")
    if isinstance(collider.geometry, MeshSolid) and not collider.geometry.closed:
        raise assembly.error(place, "the mesh is open or flat, so it has no inside to fill. Close its large holes.")
    return collider


def _plan_soft(assembly: Assembly, name: str, soft: entities.Soft, plan: PlannedBody, collider: Collider) -> None:
    plan.collider = collider
    solid, spacing = plan.collider.geometry, plan.spacing
    _check_inside(assembly, name, soft, solid, plan.collider.position)
    count = lattice_counts(solid, spacing).prod()
    _check_count(assembly, count, "entities", name, "spacing")
    if count <= _QUICK_POINTS or _keeps_points(assembly, soft, solid):
        plan.sample = _sample(assembly, name, soft, plan)
        plan.count = len(plan.sample.local)
        return
    while (coarse := lattice_counts(solid, spacing).prod()) > _QUICK_POINTS:
        spacing *= 1.1
    plan.count = round(len(_fill(assembly, name, solid, spacing)[0]) * count / coarse)
    pin_regions(assembly, name, soft.pins)


def _check_inside(assembly: Assembly, name: str, soft: entities.Soft, solid: Solid, center: np.ndarray) -> None:
    axes, middle = rotation(soft.orientation).as_matrix(), placed(soft, center)
    is_file = isinstance(solid, MeshSolid | Scan)
    check_span(assembly, name, middle - solid.reach(-axes), middle + solid.reach(axes), is_file)


def check_span(assembly: Assembly, name: str, lower: np.ndarray, upper: np.ndarray, is_mesh: bool) -> None:
    domain = assembly.scene.domain
    assert domain is not None
    excess = np.maximum(domain.lower - lower, upper - domain.upper)
    if excess.max() > 1e-4 * domain.cell_size:
        axis = int(excess.argmax())
        in_mm = is_mesh and (upper - lower).max() > 20 * np.subtract(domain.upper, domain.lower).max()
        raise assembly.error(
            ("entities", name, "position"),
            f"the body spans {lower[axis]:.4g} to {upper[axis]:.4g} m along {'xyz'[axis]}, outside the domain's "
            f"{domain.lower[axis]:g} to {domain.upper[axis]:g}. "
            + (
                "The mesh is probably in millimetres: use `scale: 0.001`." if in_mm else "Move it, or widen the domain."
            ),
        )


def _fill(assembly: Assembly, name: str, solid: Solid, spacing: float) -> tuple[np.ndarray, float]:
    local, step = fill(solid, spacing)
    if not len(local):
        raise assembly.error(("entities", name, "spacing"), "is so wide that no particle fits inside. Use a finer one.")
    return local, step


def _keeps_points(assembly: Assembly, soft: entities.Soft, solid: Solid) -> bool:
    """A scan's points become the particles, if they fill it about as densely as the grid needs."""
    cell = assembly.model.world.cell_size
    return isinstance(solid, Scan) and solid.fills and not soft.spacing and cell / 6 < solid.step < 1.05 * cell


def _sample(assembly: Assembly, name: str, soft: entities.Soft, plan: PlannedBody) -> Sample:
    solid = plan.collider.geometry
    keeps_points = _keeps_points(assembly, soft, solid)
    local, step = (solid.points, solid.step) if keeps_points else _fill(assembly, name, solid, plan.spacing)
    order = slice(None) if keeps_points else initial_order(placed(soft, local) / assembly.model.world.cell_size)
    local = local[order] + plan.collider.position
    regions = pin_regions(assembly, name, soft.pins)
    return Sample(local, step, [(region.link, region.check_holds(placed(soft, local))) for region in regions])


def _add_muscles(model: Model, entity: entities.Soft | entities.Emitter, body: int, local: np.ndarray) -> None:
    material, first = entity.material, len(model.muscles)
    if not isinstance(material, MuscleLaw):
        return
    model.muscle_of[body] = muscle_of = np.full(local.shape[:-1], -1 if material.groups else first)
    for index, group in enumerate(material.groups):
        muscle_of[((local >= group.lower) & (local <= group.upper)).all(-1)] = first + index
    for fibre in [group.fibre or material.fibre for group in material.groups] or [material.fibre]:
        model.muscles.append(Muscle(rotation(entity.orientation).apply(fibre)))


def _plan_emitter(assembly: Assembly, name: str, emitter: entities.Emitter, plan: PlannedBody) -> None:
    model, world, body, radius = assembly.model, assembly.model.world, plan.record, emitter.diameter / 2
    link = assembly.part(emitter.attach, "entities", name, "attach").index if emitter.attach else 0
    if not emitter.attach and ((emitter.position < world.lower) | (emitter.position > world.upper)).any():
        raise assembly.error(("entities", name, "position"), "is outside the domain. Move it, or widen the domain.")
    _check_count(assembly, emitter.capacity, "entities", name, "capacity")
    area = math.pi * radius**2
    layer = max(round(area / plan.spacing**2), 1)
    plan.count, body.capacity, body.volume = emitter.capacity, emitter.capacity, area * plan.spacing / layer
    body.standoff = _DISORDERED_STANDOFF
    if layer * world.cell_size / plan.spacing > MAX_BIRTHS:
        message = f"is {layer:,} particles in section, too many for one emitter. Use several, or a wider spacing."
        raise assembly.error(("entities", name, "diameter"), message)
    nozzle = np.array(emitter.position), rotation(emitter.orientation).apply(emitter.direction), emitter.speed
    model.emitters.append(Emitter(plan.index, link, radius, layer, float(emitter.emitting), *nozzle))
    model.likely_particles += min(body.capacity, area * emitter.speed * assembly.scene.duration / body.volume)
