"""The faces of a cell: how much liquid each carries, how fast, and what else the pressure pushes there.

A face has an open part A, the aperture. The part θ of the way between its two nodes is under the free surface, so that
its mass is ρ A θ Δx³ (the ghost-fluid method; Gibou et al. 2002). Both its cells work it out, alike.
"""

from pliant._trace import Array, Scalar, Variable, loop, when
from pliant._trace.maths import array, clamp, maximum, minimum, to_int, where, zeros
from pliant.solvers.coupling.shapes import PlacedShape
from pliant.solvers.liquid import surface, walls
from pliant.solvers.liquid.cells import FACES, face_normal, is_on, outward
from pliant.solvers.liquid.contents import soft_at
from pliant.solvers.model.environment import Env
from pliant.solvers.model.layout import Tables

_LEAST_WET = 0.01  # θ, in a mass
_LEAST_MASS = 1e-4  # A θ


def build(env: Env, index: Scalar) -> None:
    cell = env.cells(index)
    place = env.grid.storage.cell(cell.node[()])
    own_soft, solid, soft_outflow = soft_at(env, place), [], 0.0
    for face in FACES:
        other = env.cells(cell.neighbours[face])
        beyond = clamp(place + to_int(face_normal(face)), 0, env.world.nodes - 1)
        soft_volume, soft_mass, soft_momentum = (a + b for a, b in zip(own_soft, soft_at(env, beyond), strict=True))
        gap = where(cell.neighbours[face] > 0, minimum(cell.gap[face], other.gap[face ^ 1]), cell.gap[face])
        soft = minimum(soft_volume / 2, gap)
        aperture = _aperture(env, cell, face, gap - soft)
        conductance = _carry_liquid(env, cell, face, aperture)
        if env.features.soft_in_liquid:
            soft = (1 - aperture) * soft / (soft + (1 - gap) + 1e-6)
            response = soft * env.world.cell_size**3 / (soft_mass + 1e-12)
            cell.soft_response[face], conductance = response, conductance + 2 * soft * response
            soft_outflow += soft * outward(face) * soft_momentum[face // 2] / (soft_mass + 1e-12)
        cell.conductance[face] = conductance
        solid.append(1 - aperture - soft)
    cell.soft_outflow[()] = soft_outflow
    cell.wetness[()] = cell.room[()] * clamp(surface.depth(cell) * 5, 0.0, 1.0)
    with when(cell.shape_count[()] > 0):
        _share_among_shapes(env, cell, array(solid))


def viscous_number(env: Env, viscosity: Scalar, density: Scalar) -> Scalar:
    """The cells² across which momentum diffuses in a step."""
    return viscosity * env.world.dt / (density * env.world.cell_size**2)


def _aperture(env: Env, cell: Tables, face: int, gap: Scalar) -> Scalar:
    """A narrow gap with no liquid beyond it leads into a solid rather than to the air, and so is shut."""
    both = minimum(surface.presence(cell), surface.presence(env.cells(cell.neighbours[face])))
    aperture = gap * maximum(both, clamp(5 * gap - 1.5, 0.0, 1.0))
    if not env.features.thin_walls:
        return aperture
    return where((cell.seen[face] != 0) & (cell.neighbours[face] == 0), 0.0, aperture)


def _carry_liquid(env: Env, cell: Tables, face: int, aperture: Scalar) -> Scalar:
    """Stores what moves through a face. Returns the outflow for a unit difference of the pressure's unknown."""
    other, axis = env.cells(cell.neighbours[face]), face // 2
    shares = array([surface.presence(cell) + 1e-9, surface.presence(other)])
    shares = shares * (1 / shares.sum())

    def mean(name: str, *index: int) -> Scalar:
        return shares @ array([getattr(each, name)[index] for each in (cell, other)])

    density, depths = mean("density"), array([surface.depth(cell), surface.depth(other)])
    under, span = maximum(depths, 0.0).sum(), abs(depths).sum()
    # Viscous stress must bear the true weight of a face that lies along the surface, half in it.
    number = viscous_number(env, mean("viscosity"), density)
    viscous, by_volume = number / (number + 0.05), clamp(0.5 + depths.sum() * (0.25 / surface.DRY + 0.25), 0.0, 1.0)
    wet = (1 - viscous) * under / (span + 1e-9) + viscous * by_volume
    mass = aperture * maximum(wet, _LEAST_WET)
    inverse_mass = where((wet > 0) & (aperture > 0), 1 / (density * maximum(mass, _LEAST_MASS)), 0.0)

    pull = Variable(0.0)
    with when((is_on(env, "capillary") != 0) & ((depths[0] > 0) != (depths[1] > 0))):
        curvature = cell.curvature[()] * abs(depths[1]) * shares[0] + other.curvature[()] * abs(depths[0]) * shares[1]
        curvature = curvature / (abs(depths[1]) * shares[0] + abs(depths[0]) * shares[1] + 1e-9)
        jump = mean("surface_tension") * curvature * env.substep() / env.world.cell_size**2
        pull.set(aperture * inverse_mass * jump * where(depths[0] > 0, -1.0, 1.0) * outward(face))
    cell.aperture[face], cell.inverse_mass[face] = aperture, inverse_mass
    cell.weight[face] = aperture * ((1 - viscous) * under / (span + 0.1) + viscous * by_volume)
    cell.speed[face], cell.capillary_change[face] = mean("velocity", axis) + pull.get(), pull.get()
    return aperture * aperture * inverse_mass


def _share_among_shapes(env: Env, cell: Tables, solid: Array) -> None:
    """Each shape takes the solid part of a face as it covers it, and the nearest takes what none covers."""
    count, center = cell.shape_count[()], env.grid.position(cell.node[()])

    def cover(slot: Scalar) -> Array:
        return walls.on_faces(cell.cover[slot]) + where(slot == 0, 1e-4, 0.0)

    total = Variable(zeros(6))
    for slot in loop(count):
        total.add(cover(slot))
    scale = solid / total.get()
    for slot in loop(count):
        parts = cover(slot) * scale
        cell.push[slot] = PlacedShape(env, cell.shapes[slot]).pressure_wrench(parts[1::2] - parts[::2], center)
