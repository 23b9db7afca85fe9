"""P2G, the transfer from particles to the grid, of MLS-MPM with APIC (Hu et al. 2018; Jiang et al. 2015)."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from pliant._trace import Array, Scalar, Variable, when
from pliant._trace.maths import IDENTITY, array, side_by_side, where
from pliant.solvers.coupling.springs import Springs
from pliant.solvers.grid.encoding import Encoding
from pliant.solvers.grid.stencil import Stencil, Steps
from pliant.solvers.model.environment import Env
from pliant.solvers.mpm import flip, validity
from pliant.solvers.mpm.p2g_window import P2GWindow
from pliant.solvers.particles.soft_body import SoftBody

_MIDDLE = (1, 1, 1)
_Row = Iterator[tuple[Steps, list[Scalar]]]  # three nodes of a stencil, each with its terms


def p2g(env: Env, body: SoftBody, slot: Scalar, window: P2GWindow | None) -> None:
    """Updates a particle's F, and adds its mass and momentum, with the impulse of its stress τ, to its stencil:

        mᵢ += wᵢ m,    (m v)ᵢ += wᵢ m (v + (C − 4 h τ / (ρ Δx²)) (xᵢ − x)).

    The grid's sums count velocity in cells a substep.
    """
    grid, world, particle = env.grid, env.world, body.before(slot)
    x, v, C, encoding = particle.x[()], particle.v[()], particle.C[()], grid.encoding
    residual, springs = flip.residual(env, body, slot), Springs(env, body, slot)  # all reads precede the first store
    from_cloth = particle._pushed[()] if env.features.cloth else 0.0
    stress, J, looseness = body.respond(slot, keep=True)
    pushed = springs.push() + from_cloth
    stencil = Stencil(env, x)
    validity.check_particle(env, x, v, stencil, J)
    to_cells = body.h / world.cell_size
    mass = body.mass / grid.mass_unit(body.field)
    stressed = stress * (mass * -4 * to_cells * to_cells / body.density)
    affine, v = C * (mass * body.h) + stressed, v + pushed + residual
    across = grid.across(slot)
    nodes, momentum = grid.stencil_nodes(body.field, stencil, across), v * (mass * to_cells)
    columns = [_ramp(encoding, stencil, momentum, affine, mass)]
    if encoding.moments:
        columns.append(array([stencil.fraction * mass, *(IDENTITY * -mass)]))
    if encoding.squeeze:
        columns.append(array([[mass * body.squeeze(slot)], [0.0], [0.0], [0.0]]))
    if encoding.flip:
        columns.append(_ramp(encoding, stencil, pushed * (mass * to_cells), stressed, mass * looseness))
    ramp = np.hstack(columns)[:, : encoding.sums]
    # A node without mass is never listed. So it gets no moment either, or that would count or not as windows fall.
    least_weight = grid.negligible_weight(body.mass, body.field) if encoding.fixed_point and encoding.moments else None
    rows = partial(_rows, encoding, stencil, least_weight)
    if window is None:
        for row in rows(ramp, looped=0):
            for steps, terms in row:
                grid.add(nodes(steps), terms)
        return grid.list_stencil(nodes, across)

    # What rounding leaves of the momentum goes to the middle node, or slow material would feel a drag.
    whole = encoding.fair_terms(momentum, seed=x.sum() + v.sum())
    is_held = window.holds(stencil.base, across)
    with when(~is_held):
        owed = Variable(whole) if encoding.fixed_point else None
        for row in rows(ramp, looped=2, owed=owed):
            grid.add_and_list((nodes(steps), terms) for steps, terms in row)
        if owed:
            grid.add(nodes(_MIDDLE), owed.get())
        with when(~window.encloses(stencil.base)):
            env.plan.stragglers.add((), 1)
    with when(is_held):
        turn = window.turn(stencil.base, across)
        owed = Variable(turn.of(array([*whole, whole[0]]))) if encoding.fixed_point else None
        turned = array([turn.of(numbers) for numbers in ramp])
        for row in rows(turned, looped=0 if encoding.in_vectors else 1, owed=owed):
            for steps, terms in row:
                turn.add(steps, terms)
        if owed:
            turn.add(_MIDDLE, where(turn.of(array([1, 1, 1, 0])), owed.get(), 0))


def _ramp(encoding: Encoding, stencil: Stencil, vector: Array, gradient: Array, scalar: Scalar) -> Array:
    """A vector and a scalar at the stencil's first node, and then their change from node to node along each axis."""
    rows = array([[*(vector - gradient @ stencil.fraction), scalar], *([*column, 0.0] for column in gradient.T)])
    return array([side_by_side(row) for row in rows]) if encoding.in_vectors else rows


def _rows(
    encoding: Encoding, stencil: Stencil, least_weight: Scalar, ramp: Array, looped: int, owed: Variable | None = None
) -> Iterator[_Row]:
    """The terms for each node of a stencil. The first few of each are taken from `owed`.

    Args:
        least_weight: If given, nodes with no more than this get nothing.
        looped: How many of x and y are run-time loops. Given a whole stencil, a GPU's compiler runs out of registers.
    """

    def row(i: Scalar, j: Scalar, first: Array) -> _Row:
        for k in range(3):
            weight = stencil.weight(0, i) * stencil.weight(1, j) * stencil.weight(2, k)
            weight = weight if least_weight is None else where(weight > least_weight, weight, 0.0)
            terms = [encoding.term(weight * amount) for amount in first + ramp[3] * k]
            yield (i, j, k), terms
            if owed:
                owed.add(-array(terms[: len(owed.get())]))

    for i in stencil.steps(unrolled=looped < 1):
        along_x = ramp[0] + ramp[1] * i
        for j in stencil.steps(unrolled=looped < 2):
            yield row(i, j, along_x + ramp[2] * j)
