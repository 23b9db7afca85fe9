"""The CFL condition, which sets an environment's substeps in this step; and the units of its fixed-point sums.

A substep h must let no wave cross a cell (`Material.stable_substep`), and nothing travel far: h |v| ≤ 0.35 Δx.
"""

from pliant._trace import Array, Scalar, Variable, loop, when
from pliant._trace.maths import array, clamp, every, largest, maximum, minimum, norm, sqrt, to_int, where, zeros
from pliant.materials import Liquid, Material
from pliant.solvers.cloth import substeps as cloth
from pliant.solvers.model.environment import Env
from pliant.solvers.model.records import MAX_SUBSTEPS, UNLIMITED, Failure, Form
from pliant.solvers.particles.soft_body import SoftBody
from pliant.solvers.rigid import spatial
from pliant.solvers.rigid.kinematics import link_twist

MARGIN = 0.8  # automatic substeps stay at this part of the stable limit
_DEFORMED_MARGIN = 0.9  # and at this part of what deformed material allows
_MAX_STIFFENING = 400.0
_TRAVEL = 0.35  # and move nothing further than this many cells
_RUNAWAY_SPEED = 50.0  # m/s; a runaway is faster than this, crosses the domain in a step,
_RUNAWAY_COST = 8  # and needs this many times the substeps that the materials do
_CROWDING = 32  # fixed-point sums allow for material packed this many times as densely as at rest


def begin(env: Env, _: Scalar) -> None:
    """Sets the count from the materials alone; or to zero, which skips the step, if the environment has failed."""
    features, world = env.features, env.world
    shortest = Variable(UNLIMITED)
    if features.soft:
        for index in loop(env.count("bodies")):
            limit = SoftBody(env, index).by_material(lambda material: material.stable_substep(world.cell_size), 0.0)
            env.fail_if(~env.finite([limit]) | (limit <= 0), Failure.TOO_STIFF)
            shortest.set(minimum(shortest.get(), limit))
        _choose_mass_units(env)
    if features.liquids:
        _note_liquids(env)
    needed = world.dt / shortest.get()
    count = _round_up(needed / MARGIN) if features.automatic_substeps else world.substeps
    if features.cloth and features.automatic_substeps:
        count = maximum(count, _round_up(world.dt / cloth.longest(env)))
    env.fail_if(needed > 1.0001 * count, Failure.TOO_STIFF)
    env.plan.stiff_substeps[()], env.plan.stragglers[()] = count, 0
    env.plan.substeps[()] = where(env.after.failure[()] == 0, count, 0)


def allow_for_particle(env: Env, body: SoftBody, slot: Scalar) -> None:
    _allow_for(env, norm(body.before(slot).v[()]))

    def needed(material: Material, stiffening: Scalar) -> Scalar:
        return env.world.dt * sqrt(minimum(stiffening, _MAX_STIFFENING)) / material.stable_substep(env.world.cell_size)

    _at_least(env, body.stiffening(slot, needed) / _DEFORMED_MARGIN)


def allow_for_shape(env: Env, index: Scalar) -> None:
    shape, world = env.shape(index), env.world
    pose, twist = env.scratch.pose[shape.link], link_twist(env, shape.link, env.before.qd)
    arm = spatial.rotate(pose[3:], shape.position)
    middle, is_plane = (world.lower + world.upper) / 2, shape.form == Form.PLANE
    radius = where(is_plane, norm(pose[:3] + arm - middle) + norm(world.upper - middle), norm(shape.size))
    speed = spatial.greatest_speed(twist, arm, radius)
    reach = world.upper - middle + radius + speed * world.dt
    with when(every(abs(x) < limit for x, limit in zip(pose[:3] + arm - middle, reach, strict=True))):
        _allow_for(env, speed)


def allow_for_emitter(env: Env, index: Scalar) -> None:
    emitter = env.record("emitters", index)
    with when(emitter.emitting > 0):
        _allow_for(env, emitter.speed)


def allow_for_vertex(env: Env, vertex: Scalar) -> None:
    _at_least(env, cloth.for_vertex(env, vertex))


def allow_for_shape_on_cloth(env: Env, index: Scalar) -> None:
    _at_least(env, cloth.for_shape(env, index))


def _allow_for(env: Env, speed: Scalar) -> None:
    """A runaway fails instead, because the whole batch would wait for its thousands of substeps."""
    world = env.world
    travel, stride = (speed + norm(world.gravity) * world.dt) * world.dt, _TRAVEL * world.cell_size
    affordable = _RUNAWAY_COST * stride * env.plan.stiff_substeps[()]
    runs_away = travel > largest([norm(world.upper - world.lower), _RUNAWAY_SPEED * world.dt, affordable])
    env.fail_if(runs_away & env.finite([travel]), Failure.RUNAWAY)
    _at_least(env, where(runs_away, 0.0, travel / stride))


def _at_least(env: Env, needed: Scalar) -> None:
    count = _round_up(needed)
    with when(env.finite([needed]) & (count > env.plan.substeps[()])):
        env.plan.substeps.update("max", (), count)


def _round_up(x: Scalar) -> Scalar:
    return clamp(to_int(minimum(x, MAX_SUBSTEPS) + 0.9999), 1, MAX_SUBSTEPS)


def _note_liquids(env: Env) -> None:
    """Which parts of the liquids' solve this environment needs."""

    def needs(material: Material) -> Array:
        if not (isinstance(material, Liquid) and material.is_projected()):
            return zeros(2)
        viscosity = material.shear_viscosity() - material.explicit_viscosity(env.world.cell_size)
        return array([viscosity, material.surface_tension])

    total = Variable(zeros(2))
    for index in loop(env.count("bodies")):
        total.add(SoftBody(env, index).by_material(needs, zeros(2)))
    env.plan.viscous[()], env.plan.capillary[()] = (where(amount > 0, 1, 0) for amount in total.get())


def _choose_mass_units(env: Env) -> None:
    """One unit for each field, as fine as its heaviest particle and node allow; and one for the links."""
    if not env.grid.encoding.fixed_point:
        return
    heaviest = Variable(0.0)
    for field in loop(env.count("fields")):
        reference = Variable(0.0)
        for index in loop(env.count("bodies")):
            body = SoftBody(env, index)
            crowded = _CROWDING * env.world.cell_size**3 / 2**8
            with when(body.field == field):
                reference.set(largest([reference.get(), body.mass, body.density * crowded]))
        env.scratch.mass_unit[field] = reference.get() * 2.0**-env.grid.encoding.fraction_bits
        heaviest.set(maximum(heaviest.get(), reference.get()))
    env.scratch.link_mass_unit[()] = heaviest.get() * 2.0**-36
