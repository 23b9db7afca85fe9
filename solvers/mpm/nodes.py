"""The grid's update: gravity, contact between velocity fields, and contact with shapes."""

from pliant._trace import Array, Scalar, Variable, loop, when
from pliant._trace.maths import maximum, minimum, norm, some, unit, zeros
from pliant.solvers.coupling import nodes as contact
from pliant.solvers.grid.grid import MASS
from pliant.solvers.model.environment import Env
from pliant.solvers.model.records import Failure

# Two bodies that just touch have their centres of mass at a node about this far apart, in cells.
_TOUCHING = 0.9


def measure_contact(env: Env, index: Scalar) -> None:
    """Tells the links what touches them, before they move."""
    node = env.grid.touched(index)
    with when(some(key != 0 for key in env.grid.marks[node][:3])), when(env.grid.has_mass(node)):
        contact.resolve(env, node, *_free_motion(env, node), tell_links=True, links_moved=False)


def update(env: Env, index: Scalar) -> None:
    """Turns a node's sums into its velocity at the end of the substep."""
    grid, movable = env.grid, env.features.movable
    node = grid.touched(index)
    results = Variable(zeros(3))
    with when(grid.has_mass(node)):
        mass, free = _free_motion(env, node)
        results.set(contact.resolve(env, node, mass, free, tell_links=not movable, links_moved=movable))
    if grid.storage.fixed_point:  # a node this heavy may have overflowed its momentum
        stored = grid.values[node, MASS]
        env.fail_if((stored < 0) | (stored >> (grid.storage.fraction_bits + 8) != 0), Failure.OVERFLOW)
    grid.set_results(node, results.get())


def clear(env: Env, index: Scalar) -> None:
    env.grid.clear(env.grid.touched(index))


def _free_motion(env: Env, node: Scalar) -> tuple[Scalar, Array]:
    mass, velocity, center = env.grid.read(node)
    if env.features.fields > 1:
        velocity = velocity + _push_of_other_fields(env, node, mass, velocity, center)
    return mass, velocity + env.settings.gravity[()] * env.substep()


def _push_of_other_fields(env: Env, node: Scalar, mass: Scalar, velocity: Array, center: Array) -> Array:
    """Fields that touch and approach share their normal velocity, with Coulomb friction (Bardenhagen et al. 2001).

    Each side of a pair computes the same impulse, so momentum is conserved.
    """
    grid, own = env.grid, env.grid.field(node)
    first = node - own * grid.layer_size
    total = Variable(0.0)
    for field in loop(env.features.fields):
        with when(grid.has_mass(first + field * grid.layer_size)):
            total.add(grid.read(first + field * grid.layer_size)[0])
    total_mass, change = total.get(), Variable(zeros(3))
    for field in loop(env.features.fields):
        other = first + field * grid.layer_size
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
