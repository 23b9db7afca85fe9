"""The impulses of elements, linear in the vertices' motion. Each is left at a corner, and vertices gather them."""

from collections.abc import Callable

import numpy as np

from pliant._trace import Array, Scalar, Table, Variable, when
from pliant._trace.maths import IDENTITY, array, exp, floor, log, where, zeros
from pliant.solvers.cloth import sheets
from pliant.solvers.cloth.memory import Field, Piece, in_groups, packed
from pliant.solvers.cloth.rods import Segment
from pliant.solvers.cloth.sheets import Triangle
from pliant.solvers.model.environment import Env

_MOST_TURNING = 0.1  # [rad] in a substep, past which an edge is braced


def store_impulses(env: Env, index: Scalar, field: Field, loaded: bool) -> None:
    """Unless `loaded`, only the part that is linear in the `field`."""

    def store(element: Triangle | Segment) -> None:
        for corner, force in zip(_corners(env, index), element.forces(_motions(element, field), loaded), strict=True):
            env.cloth.work.corner_impulse[corner] = force * env.substep()

    _with_element(env, index, store)


def gather_impulse(env: Env, vertex: Scalar, field: Field, loaded: bool) -> Array:
    impulse = _gather(env, vertex, env.cloth.work.corner_impulse, env.cloth.width)
    if env.features.sheets:
        impulse[:3] += sheets.bending_force(env, vertex, field, loaded) * env.substep()
    return impulse


def store_blocks(env: Env, index: Scalar) -> None:
    """How each corner's impulse falls with its own motion [kg]: a packed 3 × 3 matrix, and any spin's entry."""
    width = env.cloth.width

    def store(element: Triangle | Segment) -> None:
        for k, corner in enumerate(_corners(env, index)):
            units = np.eye(3 * width).astype(object).reshape(3, width, 3, width)[k]
            block = array([element.forces(motions, loaded=False)[k] for motions in units]) * -env.substep()
            env.cloth.work.corner_block[corner] = array([*packed(block[:3, :3]), *block[3:, 3:].flat])

    _with_element(env, index, store)


def gather_block(env: Env, vertex: Scalar) -> Array:
    block = _gather(env, vertex, env.cloth.work.corner_block, 3 + env.cloth.width)
    if env.features.sheets:
        block[:6] += packed(IDENTITY) * (sheets.bending_damper(env, vertex) * env.substep())
    return block


def loosen(env: Env, index: Scalar) -> None:
    env.cloth.work.bracing[index] = 0.0


def brace(env: Env, index: Scalar) -> Scalar:
    """Where a load comes suddenly, as when a rope snaps taut or paper buckles, the last substep's tension is too low to
    hold an edge, which would spin. Such an edge takes the tension of the present solution in its place.
    That is rounded to a power of e, so that it has no gradient. Returns whether any edge did.
    """
    cloth, is_braced = env.cloth, Variable(False)

    def check(element: Triangle | Segment) -> None:
        motions = _motions(element, cloth.work.solution.__getitem__)
        parts = zip(element.edges, element.relative(motions), element.tensions(motions, loaded=True), strict=False)
        for k, (edge, relative, tension) in enumerate(parts):
            turning, held = edge.turning(relative), abs(cloth.before.tension[index, k]) + cloth.work.bracing[index, k]
            with when((turning @ turning > _MOST_TURNING**2) & (abs(tension) > 2 * held)):
                env.plan.cloth_unsettled[()] = 1
            with when((turning @ turning > _MOST_TURNING**2) & (abs(tension) > 2 * cloth.work.bracing[index, k])):
                cloth.work.bracing[index, k] = exp(floor(log(abs(tension)) + 0.7))
                is_braced.set(True)

    _with_element(env, index, check)
    return is_braced.get()


def advance(env: Env, index: Scalar) -> None:
    """Comes before the vertices move."""
    cloth = env.cloth

    def store(element: Triangle | Segment) -> None:
        motions = _motions(element, cloth.work.solution.__getitem__)
        cloth.after.tension[index] = element.tensions(motions, loaded=True)
        if isinstance(element, Segment):
            cloth.after.director[element.vertices[0]] = element.turned_director(motions)

    _with_element(env, index, store)


def _with_element(env: Env, index: Scalar, work: Callable[[Triangle | Segment], None]) -> None:
    def run(kind: type[Triangle] | type[Segment]) -> float:
        work(kind(env, index))
        return 0.0

    Piece(env, env.cloth.mesh.corner[index, 0]).by_kind(lambda: run(Triangle), lambda: run(Segment), 0.0)


def _motions(element: Triangle | Segment, field: Field) -> Array:
    return array([field(vertex) for vertex in element.vertices])


def _corners(env: Env, index: Scalar) -> list[Scalar]:
    return [index + k * env.count("elements") for k in range(3)]


def _gather(env: Env, vertex: Scalar, by_corner: Table, width: int) -> Array:
    mesh, total = env.cloth.mesh, Variable(zeros(width))
    for k in in_groups(count := mesh.corner_count[vertex]):
        total.add(by_corner[mesh.corner_at[vertex, k]] * where(k < count, 1.0, 0.0))
    return total.get()
