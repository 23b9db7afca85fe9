"""G2P, the transfer from the grid to particles."""

from collections.abc import Callable
from functools import partial

import numpy as np

from pliant._trace import Array, Scalar, Variable, when
from pliant._trace.maths import array, clamp, side_by_side, where, zeros
from pliant.solvers.cloth import particles as cloth
from pliant.solvers.coupling import particles as contact
from pliant.solvers.coupling.springs import Springs
from pliant.solvers.grid.encoding import Encoding
from pliant.solvers.grid.stencil import Stencil, Steps
from pliant.solvers.liquid.transfer import kept_squeeze
from pliant.solvers.model.environment import Env
from pliant.solvers.mpm import flip, sleep, validity
from pliant.solvers.mpm.g2p_window import G2PWindow
from pliant.solvers.particles.soft_body import SoftBody

_Read = Callable[[Steps], Array]  # a node's results, as they are stored


def g2p(env: Env, body: SoftBody, slot: Scalar, window: G2PWindow | None) -> None:
    """v ← Σ wᵢ vᵢ,    C ← 4 / Δx² Σ wᵢ vᵢ (xᵢ − x)ᵀ,    x ← x + h v."""
    with when(body.moves(slot)):
        _gather(env, body, slot, window)


def _gather(env: Env, body: SoftBody, slot: Scalar, window: G2PWindow | None) -> None:
    grid, world, count = env.grid, env.world, env.grid.encoding.meaningful
    before = body.before(slot)  # read at once, or a GPU would wait for memory again after each branch and store
    x, given, springs = before.x[()], before.v[()] + flip.residual(env, body, slot), Springs(env, body, slot)
    stencil, across, nearest = Stencil(env, x), grid.across(slot), grid.notes.nearest[slot]
    nodes = grid.stencil_nodes(body.field, stencil, across)

    def from_grid(steps: Steps) -> Array:
        return grid.results[nodes(steps)]

    def unrolled_moments(read: _Read) -> Array:
        sums = _moments(grid.encoding, stencil, read, unrolled=True)
        if grid.encoding.in_vectors:
            sums = array([[*side_by_side(row[:4]), *row[4:]] for row in sums])
            sums[0, 4:] = side_by_side(sums[0, 4:]) if grid.encoding.flip else ()
        return _needed(sums[:, :count])

    if window is None:
        sums = unrolled_moments(from_grid)
    else:
        result, inside = Variable(zeros(4, count)), window.holds(stencil.base, across)
        with when(inside):
            result.set(unrolled_moments(partial(window.read, window.place(stencil.base), across)))
        with when(~inside):
            result.set(_needed(_moments(grid.encoding, stencil, from_grid, unrolled=False)[:, :count]))
        sums = result.get()
    sums[1:, :3] -= np.outer(stencil.fraction - 1, sums[0, :3])

    if env.features.liquids and env.features.automatic_substeps:
        sums[:, :3] *= where(
            body.has(lambda law: law.is_projected()), validity.jet_limit(env, sums[0, :3], body.h), 1.0
        )
    v, particle = sums[0, :3], body.after(slot)
    validity.check_travel(env, v, body.h)
    moved = contact.keep_outside(env, body, slot, nearest, x, v)
    if env.features.cloth:
        moved = moved + cloth.meet(env, body, slot, moved - x)
    closest = contact.CLOSEST * contact.core(env, body)[0]
    followed = springs.follow()
    v = sleep.damped(env, body, slot, v)
    flip.gather(env, body, slot, given, sums[0, grid.encoding.first_flip_result :])
    particle.x[()] = clamp(moved, world.lower + closest, world.upper - closest)
    particle.v[()] = v + followed
    particle.C[()] = sums[1:, :3].T * (4 / world.cell_size)
    if env.features.liquids:
        body.set_squeeze(slot, kept_squeeze(env), sums[0, 3])


def _needed(sums: Array) -> Array:
    """Only the velocity's moments are, and the rest are then never computed."""
    return array([sums[0], *([*row[:3], *zeros(len(row) - 3)] for row in sums[1:])])


def _moments(encoding: Encoding, stencil: Stencil, read: _Read, unrolled: bool, *steps: Scalar) -> Array:
    """Σ w v, then its moment about the middle node along each axis not yet fixed by `steps`.

    Axis by axis is a third of the work; and with arms of −1, 0 and 1, a moment shares the products of the sum.
    """
    axis = len(steps)
    if axis == 3:
        return array([encoding.decoded(read((steps[0], steps[1], steps[2])))])
    total = Variable(zeros(4 - axis, encoding.results))
    for step in stencil.steps(unrolled or axis == 2):
        inner, weight = _moments(encoding, stencil, read, unrolled, *steps, step), stencil.weight(axis, step)
        total.add(array([inner[0] * weight, inner[0] * (weight * (step - 1)), *(inner[1:] * weight)]))
    return total.get()
