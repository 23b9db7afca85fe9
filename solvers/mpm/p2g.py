"""P2G, the transfer from particles to the grid, of MLS-MPM with APIC (Hu et al. 2018; Jiang et al. 2015)."""

from collections.abc import Callable, Sequence
from functools import partial

from pliant._trace import Array, Scalar, Variable, when
from pliant._trace.maths import array, side_by_side, zeros
from pliant.solvers.coupling.springs import Springs
from pliant.solvers.grid.encoding import MASS, Encoding
from pliant.solvers.grid.stencil import Stencil, Steps
from pliant.solvers.model.environment import Env
from pliant.solvers.mpm import flip, validity
from pliant.solvers.mpm.window import Window
from pliant.solvers.particles.soft_body import SoftBody

_MIDDLE = (1, 1, 1)


def p2g(env: Env, body: SoftBody, slot: Scalar, window: Window | None) -> None:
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
    first, *slopes = _ramp(encoding, stencil, momentum, affine, mass)
    if encoding.flip:
        more = _ramp(encoding, stencil, pushed * (mass * to_cells), stressed, mass * looseness)
        first, *slopes = (array([*row, *extra]) for row, extra in zip((first, *slopes), more, strict=True))
    squeeze = [mass * body.squeeze(slot)] if encoding.squeeze else []

    def spread(add: Callable[[Steps, list[Scalar]], None], unrolled: bool) -> None:
        rounded = encoding.fixed_point
        left_over = Variable(encoding.fair_terms(momentum, seed=x.sum() + v.sum()) if rounded else zeros(3))
        for i in stencil.steps(unrolled):
            along_x = first + slopes[0] * i
            for j in stencil.steps(unrolled):
                along_y, plane_weight = along_x + slopes[1] * j, stencil.weight(0, i) * stencil.weight(1, j)
                for k in stencil.steps(unrolled):
                    ramped = list(along_y + slopes[2] * k)
                    amounts = ramped[:4]
                    if encoding.moments:
                        amounts += [-mass * stencil.arm(axis, step) for axis, step in enumerate((i, j, k))]
                    amounts += squeeze + ramped[4 : 7 + encoding.looseness]
                    weight = plane_weight * stencil.weight(2, k)
                    terms = [encoding.term(weight * amount) for amount in amounts]
                    add((i, j, k), terms)
                    if rounded:
                        left_over.add(-array(terms[:3]))
        if rounded:  # without what rounding has left over, slow material would feel a drag
            add(_MIDDLE, list(left_over.get()))

    def add_to_grid(steps: Steps, terms: Sequence[Scalar]) -> None:
        node = nodes(steps)
        if not encoding.fixed_point or len(terms) <= MASS:
            return grid.add(node, terms)
        with when(grid.add_integers(node, terms)):
            grid.dirty.append(node)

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
    if not encoding.fixed_point:
        grid.list_stencil(nodes, across)


def _ramp(encoding: Encoding, stencil: Stencil, vector: Array, gradient: Array, scalar: Scalar) -> list[Array]:
    """A vector and a scalar at the stencil's first node, and their change from node to node along each axis."""
    rows = array([[*(vector - gradient @ stencil.fraction), scalar], *([*column, 0.0] for column in gradient.T)])
    return [side_by_side(row) if encoding.in_vectors else row for row in rows]
