"""Contact between velocity fields, which is how soft bodies meet each other."""

from collections.abc import Callable

from pliant._trace import Array, Scalar, Variable, loop, when
from pliant._trace.maths import maximum, minimum, norm, unit, where, zeros
from pliant.solvers.model.environment import Env

# Two bodies that just touch have their centres of mass at a node about this far apart, in cells.
_TOUCHING = 0.9
_SEEPING_TIME = 0.02  # [s] in which a liquid and the grains that it is mixed with come to one velocity


def is_liquid(env: Env, field: Scalar) -> Scalar:
    """Whether the pressure's solve holds a field up. Each such liquid has a field of its own."""
    if not env.features.soft_in_liquid:
        return env.features.liquids
    return env.constants.array("field_is_liquid")[field] != 0


def _flows(env: Env, field: Scalar) -> Scalar:
    """All that flows but is no liquid has one field, so two fields can mix only in a scene with liquid."""
    if not env.features.soft_in_liquid:
        return env.features.liquids
    return env.constants.array("field_flows")[field] != 0


def free_motion(env: Env, node: Scalar) -> tuple[Scalar, Array]:
    """A node's mass, and its velocity after gravity and the push of other fields. That leaves out `push_across`."""
    mass, velocity, _ = env.grid.read(node)
    if env.features.several_fields:
        velocity = velocity + _push(env, node, velocity, lambda other: env.grid.read(other)[1], across=False)
    return mass, velocity + env.world.gravity * env.substep()


def push_across(env: Env, node: Scalar, velocity: Array, velocity_of: Callable[[Scalar], Array]) -> Array:
    """Between a liquid and other material. It follows the pressure's solve, and so acts only where that falls short."""
    return _push(env, node, velocity, velocity_of, across=True)


def _push(env: Env, node: Scalar, velocity: Array, velocity_of: Callable[[Scalar], Array], across: bool) -> Array:
    """Fields that touch and approach share their normal velocity, with Coulomb friction (Bardenhagen et al. 2001).

    Each side of a pair computes the same impulse, so momentum is conserved. Two liquids share all their velocity,
    and a liquid drags on grains as it seeps between them.
    """
    grid, own = env.grid, env.grid.field(node)
    mass, _, center = grid.read(node)
    total, first, end = Variable(0.0), Variable(own), Variable(0)
    for field in loop(env.count("fields")):
        other = grid.storage.shifted(node, field - own)
        with when(grid.has_mass(other)):
            total.add(grid.read(other)[0])
            first.set(minimum(first.get(), field))
            end.set(field + 1)
    total_mass, change = total.get(), Variable(zeros(3))
    for field in loop(first.get(), end.get()):
        other = grid.storage.shifted(node, field - own)
        is_partner = (field != own) & ((is_liquid(env, own) != is_liquid(env, field)) == across)
        with when(is_partner & grid.has_mass(other)):
            other_mass, _, other_center = grid.read(other)
            normal = unit((other_center * other_mass - center * mass) * (1 / total_mass))
            gap = maximum((other_center - center) @ normal - _TOUCHING, 0.0) * env.world.cell_size
            relative = velocity - velocity_of(other)
            approach = relative @ normal - gap / env.substep()
            mixes = _flows(env, own) & _flows(env, field)
            shared = minimum(env.substep() * (1 / _SEEPING_TIME), 1.0) if across else 1.0
            change.add(relative * where(mixes, -shared * other_mass / total_mass, 0.0))
            with when((approach > 0) & (mixes == 0)):
                sliding = relative - normal * (relative @ normal)
                friction = env.constants.array("field_friction")
                grip = minimum(minimum(friction[own], friction[field]) * approach / norm(sliding), 1.0)
                change.add((normal * approach + sliding * grip) * (-other_mass / total_mass))
    return change.get()
