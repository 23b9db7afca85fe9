"""The linear system of a substep: (C + D M⁻¹ Dᵀ) y = b (Larionov, Batty and Bridson 2017).

A row of D takes a rate of strain from the speeds of faces and shapes. Its unknown y is the stress that opposes it, as
an impulse: y = p h / Δx [kg/(m² s)]. M holds the masses, and the diagonal C the compliances. A cell's rows are:

| Row | Takes | Compliance |
| --- | --- | --- |
| Pressure | Its outflow | Δx² / (K h²) |
| Normal stress | ∂uₐ/∂xₐ, across it | Δx² / (2 η h) |
| Shear stress | ∂uₐ/∂x_b + ∂u_b/∂xₐ, about an upper edge | Δx² / (η h) |
| Drag | An upper face's speed past a wall that is s cells off | Δx² / (η h (1/s − s)) |
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

from pliant._trace import Array, Scalar, Table, Variable, frozen, loop, when
from pliant._trace.maths import IDENTITY, array, clamp, constant, largest, maximum, minimum, smallest, where, zeros
from pliant.solvers.coupling.shapes import PlacedShape
from pliant.solvers.liquid import surface, walls
from pliant.solvers.liquid.cells import DRAG, FACES, NORMAL, PRESSURE, ROWS, SHEAR, outward
from pliant.solvers.liquid.faces import viscous_number
from pliant.solvers.model.environment import Env
from pliant.solvers.model.layout import Tables
from pliant.solvers.model.records import Surface
from pliant.solvers.rigid import spatial

_PLANES = ((1, 2), (0, 2), (0, 1))  # of the shear rows
_RESTORING_TIME = 0.1  # [s] in which the particles' density returns to what it should be
_NEAREST_WALL = 0.1  # cells, for drag
_AT_WALL = 0.7  # the room of a cell that may come away from a wall
_LEAST_STRENGTH = 1e-12

Speed = Callable[[Tables, int], Scalar]  # of a cell's upper face along an axis
Twist = Callable[[Scalar], Array]  # of a shape's link


@dataclass(frozen=True)
class Vector:
    """A number for each row, with the names of the arrays that hold what it does to faces and to shapes.

    Attributes:
        held: It passes no gradient.
    """

    table: Callable[[Tables], Table]
    change: str = "trial_change"
    kick: str = "trial_kick"
    held: bool = False

    def __call__(self, cell: Tables, row: int) -> Scalar:
        value = self.table(cell)[row]
        return constant(value) if self.held else value


def build_pressure(env: Env, index: Scalar) -> None:
    """The outflow makes up for the change of pressure, and for density that has drifted (Kugelstadt et al. 2019)."""
    cell, h, dx = env.cells(index), env.substep(), env.world.cell_size
    outflow = sum(outward(face) * cell.aperture[face] * cell.speed[face] for face in FACES) + cell.soft_outflow[()]
    outflow += _outflow_of_shapes(cell, _twist_before(env))
    room, squeeze = maximum(cell.room[()], 0.05), cell.squeeze[()]
    excess = clamp(cell.volume[()] * (1 - squeeze) - cell.room[()], -0.5, 2.0)
    # Near the surface, too little liquid is no fault.
    gaps = clamp(2 * cell.aperture[()], 0.0, 1.0)
    shallowest = smallest(1 - gaps[f] * (1 - surface.depth(env.cells(cell.neighbours[f]))) for f in FACES)
    excess = maximum(excess, excess * clamp(shallowest * 3.5, 0.0, 1.0))
    time = maximum(_RESTORING_TIME * (1 + viscous_number(env, cell.viscosity[()], cell.density[()])), 2 * h)
    cell.right_side[PRESSURE] = dx * (excess / time + room * squeeze / h) - outflow
    cell.compliance[PRESSURE] = compliance = room * cell.softness[()] * (dx / h) ** 2
    with frozen():
        conductance = cell.conductance[()].sum()
        inverse = where((surface.depth(cell) > 0) & (conductance > 0), 1 / (compliance + conductance), 0.0)
        cell.preconditioner[PRESSURE] = cell.free_preconditioner[()] = inverse
        cell.solution[PRESSURE] = where(inverse > 0, squeeze * h / (dx * cell.softness[()]), 0.0)


def note_walls(env: Env, index: Scalar) -> None:
    """Liquid clings to the nearest shape that has friction. It may come away, unless it is thick or the wall sticks."""
    cell, clings_to, sticks = env.cells(index), Variable(-1), Variable(False)
    for slot in loop(cell.shape_count[()]):
        shape = env.shape(cell.shapes[slot])
        is_sticky = shape.surface == Surface.STICKY
        sticks.set(sticks.get() | is_sticky)
        with when((clings_to.get() < 0) & (is_sticky | (env.friction(shape) > 0))):
            clings_to.set(slot)
    is_thick = (clings_to.get() >= 0) & (viscous_number(env, cell.viscosity[()], cell.density[()]) > 0.1)
    cell.clings_to[()] = clings_to.get()
    cell.may_part[()] = where((cell.room[()] < _AT_WALL) & ~sticks.get() & ~is_thick, 1, 0)


def build_viscous(env: Env, index: Scalar) -> None:
    """A row counts as far as all its faces carry liquid, so a free surface and a wall that slips bear no shear."""
    cell, dx = env.cells(index), env.world.cell_size

    def share(faces: list[tuple[Tables, int, int]]) -> Scalar:
        """A cut between the faces leaves the row whole. One through them all, as beside a wall, takes its part."""
        weights = [owner.weight[2 * axis + 1] for owner, axis, _ in faces]
        return minimum(2 * smallest(weights), largest(weights))

    def inverse_mass(owner: Tables, axis: int) -> Scalar:
        return owner.inverse_mass[2 * axis + 1]

    terms = _viscous_terms(env, cell)
    factors = [share(row) for row in terms[:6]]
    drag = Variable(zeros(3))
    with when(cell.clings_to[()] >= 0):
        slot = cell.clings_to[()]
        cover = walls.on_faces(cell.cover[slot])[1::2]
        height, wet = clamp(1 - 2 * cover, _NEAREST_WALL, 1.0), cell.weight[()][1::2] / maximum(1 - cover, 0.1)
        drag.set((1 / height - height) * wet)
        cell.drag_arm[()] = PlacedShape(env, cell.shapes[slot]).arm(env.grid.position(cell.node[()]))
    factors = array([*(2 * array(factors[:3])), *factors[3:], *drag.get()])
    strengths = factors * (cell.viscosity[()] * env.substep() / (dx * dx))
    rates = _rates(env, cell, lambda owner, axis: owner.speed[2 * axis + 1], _twist_before(env))
    for row, strength, rate, own in zip(range(1, ROWS), strengths, rates, terms, strict=True):
        cell.right_side[row] = -rate
        cell.compliance[row] = compliance = 1 / maximum(strength, _LEAST_STRENGTH)
        with frozen():
            diagonal = compliance + sum(inverse_mass(owner, axis) for owner, axis, _ in own)
            cell.preconditioner[row], cell.solution[row] = where(strength > _LEAST_STRENGTH, 1 / diagonal, 0.0), 0.0


def pressure_change(env: Env, cell: Tables, y: Vector, face: int) -> Scalar:
    """Of a face's speed along its axis."""
    difference = y(cell, PRESSURE) - y(env.cells(cell.neighbours[face]), PRESSURE)
    return cell.aperture[face] * cell.inverse_mass[face] * difference * outward(face)


def viscous_change(env: Env, cell: Tables, y: Vector, face: int) -> Scalar:
    owner = cell if face % 2 else env.cells(cell.neighbours[face])
    return getattr(owner, y.change)[0, face // 2]


def store_changes(y: Vector, env: Env, index: Scalar) -> None:
    """M⁻¹ Dᵀ y, on the upper faces. Only viscous rows need it stored."""
    cell = env.cells(index)
    for axis in range(3):
        upper = 2 * axis + 1
        force = y(cell, NORMAL + axis) - y(env.cells(cell.neighbours[upper]), NORMAL + axis) + y(cell, DRAG + axis)
        for row, plane in enumerate(_PLANES, SHEAR):
            if axis in plane:
                force += y(env.cells(cell.neighbours[2 * (sum(plane) - axis)]), row) - y(cell, row)
        change, table = force * cell.inverse_mass[upper], getattr(cell, y.change)
        table[0, axis], table[1, axis] = change, change + pressure_change(env, cell, y, upper)


def products(env: Env, cell: Tables, y: Vector) -> Iterator[tuple[int, Scalar]]:
    """Each row, with its entry of (C + D M⁻¹ Dᵀ) y. The viscous ones come in a block of their own."""
    yield PRESSURE, pressure_product(env, cell, y)
    with when(env.plan.viscous[()] != 0):
        rates = _rates(env, cell, lambda owner, axis: getattr(owner, y.change)[1, axis], _kick(env, y))
        for row, rate in enumerate(rates, 1):
            yield row, rate + cell.compliance[row] * y(cell, row)


def pressure_product(env: Env, cell: Tables, y: Vector) -> Scalar:
    own, more = y(cell, PRESSURE), Variable(_outflow_of_shapes(cell, _kick(env, y)) if env.features.movable else 0.0)
    outflow = sum(cell.conductance[f] * (own - y(env.cells(cell.neighbours[f]), PRESSURE)) for f in FACES)
    with when(env.plan.viscous[()] != 0):
        more.add(sum(outward(f) * cell.aperture[f] * viscous_change(env, cell, y, f) for f in FACES))
    return outflow + more.get() + cell.compliance[PRESSURE] * own


def push_links(y: Vector, unit: Callable[[Env], Scalar], env: Env, index: Scalar) -> None:
    """Dᵀ y on the links, which is their impulse over Δx³."""
    cell = env.cells(index)
    for slot in loop(cell.shape_count[()]):
        link = env.shape(cell.shapes[slot]).link
        with when(link != 0):
            env.cells.sums.add_wrench(link, _wrench_on(env, cell, slot, y), unit(env))


def press_pads(y: Vector, env: Env, index: Scalar) -> None:
    cell, dx = env.cells(index), env.world.cell_size
    for slot in loop(cell.shape_count[()]):
        shape, center = PlacedShape(env, cell.shapes[slot]), env.grid.position(cell.node[()])
        with when(env.link(shape.record.link).pads > 0):
            shape.tell_pads(center, _wrench_on(env, cell, slot, y)[:3] * dx**3, dx, constant(cell.viewpoint[()]))


def _wrench_on(env: Env, cell: Tables, slot: Scalar, y: Vector) -> Array:
    wrench = Variable(cell.push[slot] * y(cell, PRESSURE))
    with when((env.plan.viscous[()] != 0) & (slot == cell.clings_to[()])):
        wrench.add(-sum(_drag_wrench(cell, axis) * y(cell, DRAG + axis) for axis in range(3)))
    return wrench.get()


def _viscous_terms(env: Env, cell: Tables) -> list[list[tuple[Tables, int, int]]]:
    """For each viscous row, its faces: the cell whose upper face it is, the axis, and the sign."""
    below, above = ([env.cells(cell.neighbours[2 * axis + side]) for axis in range(3)] for side in (0, 1))
    return [
        *([(cell, axis, 1), (below[axis], axis, -1)] for axis in range(3)),
        *([(above[b], a, 1), (cell, a, -1), (above[a], b, 1), (cell, b, -1)] for a, b in _PLANES),
        *([(cell, axis, 1)] for axis in range(3)),
    ]


def _rates(env: Env, cell: Tables, speed: Speed, twist: Twist) -> Array:
    """D times velocities, for the viscous rows."""
    rates = array([sum(sign * speed(owner, axis) for owner, axis, sign in row) for row in _viscous_terms(env, cell)])
    wall = Variable(zeros(3))
    with when(cell.clings_to[()] >= 0):
        motion = twist(cell.shapes[cell.clings_to[()]])
        wall.set(array([_drag_wrench(cell, axis) @ motion for axis in range(3)]))
    return array([*rates[:6], *(rates[6:] - wall.get())])


def _drag_wrench(cell: Tables, axis: int) -> Array:
    return spatial.wrench(IDENTITY[axis], cell.drag_arm[()])


def _outflow_of_shapes(cell: Tables, twist: Twist) -> Scalar:
    total = Variable(0.0)
    for slot in loop(cell.shape_count[()]):
        total.add(cell.push[slot] @ twist(cell.shapes[slot]))
    return total.get()


def _twist_before(env: Env) -> Twist:
    return lambda shape: env.scratch.shape_motion[shape][1:].ravel()


def _kick(env: Env, y: Vector) -> Twist:
    return lambda shape: getattr(env.scratch, y.kick)[shape] if env.features.movable else zeros(6)
