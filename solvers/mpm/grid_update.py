"""The grid update: gravity, contact between velocity fields, and contact with shapes."""

from functools import partial

from pliant._trace import Array, Scalar, Variable, when
from pliant._trace.maths import array, zeros
from pliant.solvers.coupling import nodes as contact
from pliant.solvers.coupling.fields import free_motion, push_across
from pliant.solvers.liquid import transfer as liquid
from pliant.solvers.model.environment import Env
from pliant.solvers.mpm import flip, validity


def measure_contact(env: Env, index: Scalar) -> None:
    """Tells the links what touches them, before they move."""
    node = env.grid.dirty.node(index)
    keys = env.grid.claims[node]
    with when(contact.any_link(env, keys)), when(env.grid.has_mass(node)):
        share = liquid.dryness(env, node) if env.features.liquids else 1.0
        contact.resolve(env, node, keys, *free_motion(env, node), share, links_moved=False)


def update(env: Env, index: Scalar) -> None:
    """vᵢ ← (m v)ᵢ / mᵢ + h g, and then whatever a liquid's pressure and contact make of that."""
    grid, movable = env.grid, env.features.movable
    node = grid.dirty.node(index)
    results, keys = Variable(zeros(grid.encoding.meaningful)), grid.claims[node]
    with when(grid.has_mass(node)):
        mass, free = free_motion(env, node)
        change, squeeze, share = liquid.node_change(env, node) if env.features.liquids else (0.0, 0.0, 1.0)
        if env.features.soft_in_liquid:
            change = change + push_across(env, node, free + change, partial(_after_pressure, env))
        velocity = contact.resolve(env, node, keys, mass, free + change, share, links_moved=movable)
        results.set(array([*[*velocity, squeeze][: grid.encoding.first_flip_result], *flip.node_results(env, node)]))
    validity.check_node(env, node)
    grid.set_results(node, results.get())
    grid.drop_claims(node, keys)


def _after_pressure(env: Env, node: Scalar) -> Array:
    return free_motion(env, node)[1] + liquid.node_change(env, node)[0]


def reset(env: Env, index: Scalar) -> None:
    """Zeroes a node of the dirty list, for the next substep."""
    env.grid.clear(env.grid.dirty.node(index))
