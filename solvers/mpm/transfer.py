"""Particle to grid, and grid to particle. The grid's sums count velocity in cells a substep."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from pliant._trace import Array, Scalar, Variable, when
from pliant._trace.maths import array, clamp, every, largest, side_by_side, zeros
from pliant.solvers.coupling import particles as contact
from pliant.solvers.grid.grid import MASS, Stencil, Steps
from pliant.solvers.model.environment import Env
from pliant.solvers.model.records import Failure
from pliant.solvers.mpm.window import Window
from pliant.solvers.particles.soft_body import SoftBody

_MIDDLE = (1, 1, 1)
_MAX_TRAVEL = 2.0  # cells a substep; the fixed-point sums hold a little more


def scatter(env: Env, body: SoftBody, slot: Scalar, window: Window | None) -> None:
    """Updates a particle's deformation, and spreads its mass, momentum and stress impulse over its stencil."""
    grid, world, particle = env.grid, env.world, env.before.particle(slot)
    x, v, C = particle.x[()], particle.v[()], particle.C[()]
    stress, J = body.respond(slot, keep=True, trial_is_stored=not env.features.optimisations.fuse_svd)
    stencil = Stencil(env, x)
    _check_particle(env, x, v, stencil, J)
    to_cells = body.h / world.cell_size
    mass = body.mass / grid.mass_unit(body.field)
    affine = C * (mass * body.h) - stress * (mass * 4 * to_cells * to_cells / body.density)
    base, across = grid.node(body.field, stencil.base), grid.across[slot] if env.features.thin_walls else 0
    momentum = v * (mass * to_cells)
    # Momentum and mass at the stencil's first node, and their change from node to node along each axis.
    rows = array([[*(momentum - affine @ stencil.fraction), mass], *([*column, 0.0] for column in affine.T)])
    first, *slopes = map(side_by_side, rows) if grid.storage.in_vectors else rows

    def spread(add: Callable[[Steps, list[Scalar]], None], unrolled: bool) -> None:
        rounded = grid.storage.fixed_point
        left_over = Variable(grid.encode_fairly(momentum, seed=x.sum() + v.sum()) if rounded else zeros(3))
        for i in stencil.steps(unrolled):
            along_x = first + slopes[0] * i
            for j in stencil.steps(unrolled):
                along_y, plane_weight = along_x + slopes[1] * j, stencil.weight(0, i) * stencil.weight(1, j)
                for k in stencil.steps(unrolled):
                    terms = list(along_y + slopes[2] * k)
                    if env.features.fields > 1:
                        terms += [-mass * stencil.arm(axis, step) for axis, step in enumerate((i, j, k))]
                    weight = plane_weight * stencil.weight(2, k)
                    values = [grid.encode(weight * term) for term in terms]
                    add((i, j, k), values)
                    if rounded:
                        left_over.add(-array(values[:3]))
        if rounded:  # without what rounding has left over, slow material would feel a drag
            add(_MIDDLE, list(left_over.get()))

    def add_to_grid(steps: Steps, values: Sequence[Scalar]) -> None:
        node = grid.stencil_node(base, steps, across)
        if not grid.storage.fixed_point or len(values) <= MASS:
            return grid.add(node, values)
        with when(grid.add_integers(node, values)):
            grid.list_node(node, grid.reserve(1))

    if window is None:
        spread(add_to_grid, unrolled=True)
    else:
        inside = window.holds(stencil.base) & (across == 0)
        with when(inside):
            spread(partial(window.add, window.place(stencil.base)), unrolled=True)
        with when(~inside):
            spread(add_to_grid, unrolled=False)
            with when(across == 0):
                env.plan.stragglers.add((), 1)
    if not grid.storage.fixed_point:
        grid.touch_stencil(base, across)


def gather(env: Env, body: SoftBody, slot: Scalar, window: Window | None) -> None:
    """Takes a particle's velocity and velocity gradient from its stencil, and moves it."""
    grid, world = env.grid, env.world
    x = env.before.particle(slot).x[()]
    stencil = Stencil(env, x)
    base, across = grid.node(body.field, stencil.base), grid.across[slot] if env.features.thin_walls else 0

    def from_grid(steps: Steps) -> Array:
        return grid.stored_results(grid.stencil_node(base, steps, across))

    def moments(read: Callable[[Steps], Array], unrolled: bool, steps: tuple[Scalar, ...] = ()) -> Array:
        """Σ w v, then Σ w v·arm for each axis not yet fixed by `steps`. Axis by axis is a third of the work."""
        axis = len(steps)
        if axis == 3:
            return array([grid.decode(read((steps[0], steps[1], steps[2])))])
        total = Variable(zeros(4 - axis, grid.storage.results))
        for step in stencil.steps(unrolled):
            inner, weight = moments(read, unrolled, (*steps, step)), stencil.weight(axis, step)
            total.add(array([inner[0] * weight, inner[0] * (weight * stencil.arm(axis, step)), *(inner[1:] * weight)]))
        return total.get()

    def unrolled_moments(read: Callable[[Steps], Array]) -> Array:
        sums = moments(read, unrolled=True)
        return array([side_by_side(row) for row in sums])[:, :3] if grid.storage.in_vectors else sums

    if window is None:
        sums = unrolled_moments(from_grid)
    else:
        result, inside = Variable(zeros(4, 3)), window.holds(stencil.base) & (across == 0)
        with when(inside):
            place = window.place(stencil.base)
            result.set(unrolled_moments(partial(window.read, place)))
        with when(~inside):
            result.set(moments(from_grid, unrolled=False)[:, :3])
        sums = result.get()

    v, particle = sums[0], env.after.particle(slot)
    env.fail_if(largest(np.abs(v)) * body.h > _MAX_TRAVEL * world.cell_size, Failure.TOO_FAST)
    moved = contact.keep_outside(env, body, slot, x, v)
    closest = contact.CLOSEST * body.radius
    particle.x[()] = clamp(moved, world.lower + closest, world.upper - closest)
    particle.v[()] = v
    particle.C[()] = sums[1:].T * (4 / world.cell_size)


def store_trial(env: Env, body: SoftBody, slot: Scalar) -> None:
    """The first half of an unfused deformation update."""

    def store(material: Any) -> float:
        env.after.particle(slot).F[()] = body.trial(material, env.before.particle(slot))
        return 0.0

    body.by_law(store, 0.0)


def _check_particle(env: Env, x: Array, v: Array, stencil: Stencil, J: Scalar) -> None:
    finite = env.finite([x.sum() + v.sum() + J])
    in_reach = every(abs(f - 1) < 0.51 for f in stencil.fraction)
    with when(~finite | ~in_reach | (J < -0.01)):
        env.fail_if(~finite, Failure.NOT_FINITE)
        env.fail_if(~in_reach, Failure.ESCAPED)
        env.fail_if(True, Failure.INVERTED)
