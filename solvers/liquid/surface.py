"""The free surface: where liquid fills half of the room that solids leave."""

from collections.abc import Callable

from pliant._trace import Array, Scalar
from pliant._trace.maths import array, clamp, maximum, minimum, sqrt, where
from pliant.solvers.liquid import walls
from pliant.solvers.liquid.cells import FACES, LEAST_VOLUME
from pliant.solvers.liquid.contents import soft_at
from pliant.solvers.model.environment import Env
from pliant.solvers.model.layout import Tables

DRY = 11 / 12  # cells above the surface at which a node seems to be, if it has no liquid
_CRAMPED = 0.4  # with less room than this, a cell's own particles say too little
_LEAST_ROOM = 0.03


def presence(cell: Tables) -> Scalar:
    """0 for a cell that is about to be dropped from the list, so that nothing jumps when it is."""
    return clamp(cell.volume[()] * (1 / LEAST_VOLUME) - 1, 0.0, 1.0)


def depth(cell: Tables) -> Scalar:
    """Of the node under the surface [cells]. It levels off a cell away."""
    return cell.level[()] - DRY


def measure_room(env: Env, index: Scalar) -> None:
    cell = env.cells(index)
    gaps, room = walls.openings(env, index)
    room = maximum(room - soft_at(env, env.grid.storage.cell(cell.node[()]))[0], 0.0)
    cell.gap[()], cell.room[()] = gaps, room
    cell.fill[()] = minimum(cell.volume[()] * presence(cell) / maximum(room, _LEAST_ROOM), 1.2)


def measure_level(env: Env, index: Scalar) -> None:
    """Inverts the B-spline's integral, by a cubic. A cell that is mostly solid heeds its neighbours."""
    cell = env.cells(index)
    room, others = maximum(cell.room[()], _LEAST_ROOM), [env.cells(cell.neighbours[face]) for face in FACES]
    rooms = [where(cell.neighbours[face] > 0, others[face].room[()], _room_beyond(cell, face)) for face in FACES]
    weights = array(rooms) * maximum(0.5 - room * (0.5 / _CRAMPED), 0.0)
    fill = (cell.fill[()] * room + weights @ array([other.fill[()] for other in others])) / (room + weights.sum())
    excess = minimum(fill, 1.0) - 0.5
    cell.level[()] = excess * (4 / 3 + 2 * excess * excess) + DRY


def _room_beyond(cell: Tables, face: int) -> Scalar:
    """Where there is no cell, what is open is air. But a small gap may lead only to the inside of a wall."""
    return minimum(cell.gap[face] * cell.gap[face], 2 * cell.room[()])


def measure_normal(env: Env, index: Scalar) -> None:
    """Outward. Towards a wall the fill counts as level, so the contact angle is 90°."""
    cell = env.cells(index)
    slope = _slopes(env, cell, lambda other: other.fill[()], zero_in_air=True)
    cell.surface_normal[()] = slope * (-1 / sqrt(slope @ slope + 1e-4))


def measure_curvature(env: Env, index: Scalar) -> None:
    """κ Δx = (I − n nᵀ) : ∇n, which is 2 Δx / R for a drop."""
    cell = env.cells(index)
    normal = cell.surface_normal[()]
    slopes = _slopes(env, cell, lambda other: other.surface_normal[()], zero_in_air=False)
    cell.curvature[()] = clamp(slopes.trace() - normal @ slopes @ normal, -2.0, 2.0)


def _slopes(env: Env, cell: Tables, value: Callable[[Tables], Array], zero_in_air: bool) -> Array:
    """Central differences by axis [1/cell]. Unless the value is `zero_in_air`, they are one-sided beside the air."""
    own, slopes = value(cell), []
    for axis in range(3):
        steps, weights = [], []
        for face in (2 * axis, 2 * axis + 1):
            other = env.cells(cell.neighbours[face])
            steps.append(value(other) - own)
            weights.append(clamp(2 * cell.gap[face] - 0.5, 0.0, 1.0) if zero_in_air else presence(other))
        span = 2.0 if zero_in_air else maximum(weights[0] + weights[1], 1.0)
        slopes.append((steps[1] * weights[1] - steps[0] * weights[0]) * (1 / span))
    return array(slopes)
