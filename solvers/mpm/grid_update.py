"""The grid update: gravity, contact between velocity fields, and contact with shapes."""

from pliant._trace import Array, Scalar, Variable, loop, when
from pliant._trace.maths import maximum, minimum, norm, some, unit, zeros
from pliant.solvers.coupling import nodes as contact
from pliant.solvers.model.environment import Env
from pliant.solvers.mpm import validity

# Two bodies that just touch have their centres of mass at a node about this far apart, in cells.
_TOUCHING = 0.9


def measure_contact(env: Env, index: Scalar) -> None:
    """Tells the links what touches them, before they move."""
    node = env.grid.dirty.node(index)
    with when(some(key != 0 for key in env.grid.claims[node])), when(env.grid.has_mass(node)):
        contact.resolve(env, node, *_free_motion(env, node), tell_links=True, links_moved=False)


def update(env: Env, index: Scalar) -> None:
    """vᵢ ← (m v)ᵢ / mᵢ + h g, and then whatever contact makes of that."""
    grid, movable = env.grid, env.features.movable
    node = grid.dirty.node(index)
    results = Variable(zeros(3))
    with when(grid.has_mass(node)):
        mass, free = _free_motion(env, node)
        results.set(contact.resolve(env, node, mass, free, tell_links=not movable, links_moved=movable))
    validity.check_node(env, node)
    grid.set_velocity(node, results.get())


def reset(env: Env, index: Scalar) -> None:
    """Zeroes a node of the dirty list, for the next substep."""
    env.grid.clear(env.grid.dirty.node(index))


def _free_motion(env: Env, node: Scalar) -> tuple[Scalar, Array]:
    mass, velocity, center = env.grid.read(node)
    if env.features.several_fields:
        velocity = velocity + _push_of_other_fields(env, node, mass, velocity, center)
    return mass, velocity + env.world.gravity * env.substep()


def _push_of_other_fields(env: Env, node: Scalar, mass: Scalar, velocity: Array, center: Array) -> Array:
    """Fields that touch and approach share their normal velocity, with Coulomb friction (Bardenhagen et al. 2001).

    Each side of a pair computes the same impulse, so momentum is conserved.
    """
    grid, own = env.grid, env.grid.field(node)
    total = Variable(0.0)
    for field in loop(env.count("fields")):
        other = grid.storage.shifted(node, field - own)
        with when(grid.has_mass(other)):
            total.add(grid.read(other)[0])
    total_mass, change = total.get(), Variable(zeros(3))
    for field in loop(env.count("fields")):
        other = grid.storage.shifted(node, field - own)
        with when((field != own) & grid.has_mass(other)):
            other_mass, other_velocity, other_center = grid.read(other)
            normal = unit((other_center * other_mass - center * mass) * (1 / total_mass))
            gap = maximum((other_center - center) @ normal - _TOUCHING, 0.0) * env.world.cell_size
            relative = velocity - other_velocity
            approach = relative @ normal - gap / env.substep()
            with when(approach > 0):
                sliding = relative - normal * (relative @ normal)
                friction = env.constants.array("field_friction")
                grip = minimum(minimum(friction[own], friction[field]) * approach / norm(sliding), 1.0)
                change.add((normal * approach + sliding * grip) * (-other_mass / total_mass))
    return change.get()
