"""The impulses of elements, linear in the vertices' motion."""

from collections.abc import Callable

import numpy as np

from pliant._trace import Array, Scalar, Table, when
from pliant._trace.maths import IDENTITY, array, exp, floor, log
from pliant.solvers.cloth import sheets
from pliant.solvers.cloth.memory import Field, Piece, packed
from pliant.solvers.cloth.rods import Segment
from pliant.solvers.cloth.sheets import Triangle
from pliant.solvers.model.environment import Env
from pliant.solvers.model.phases import Loop, Phase
from pliant.solvers.model.records import Failure

_MOST_TURNING = 0.1  # [rad] in a substep, past which an edge is braced
_SHORTEST = 1e-3  # of a segment's length at rest


def in_batches(run: Callable[[Env, Scalar], None]) -> Loop:
    """Runs on each element, which may then add to its vertices without atomics, and always in the same order."""

    def run_item(env: Env, item: Scalar) -> None:
        run(env, env.cloth.mesh.batch[env.round, 0] + item)

    return Loop([Phase(run_item, lambda env: env.cloth.mesh.batch[env.round, 1], alike=True)], "batches")


def add_impulses(env: Env, index: Scalar, field: Field, loaded: bool) -> None:
    """To `work.product`. Unless `loaded`, only the part that is linear in the `field`."""

    def add(element: Triangle | Segment) -> None:
        _add(env.cloth.work.product, element, element.forces(_motions(element, field), loaded) * env.substep())

    _with_element(env, index, add)


def relate_impulses(env: Env, index: Scalar, field: Field) -> None:
    """As `add_impulses`, for a relation. That is only ever reversed, so it needs no batches."""

    def add(element: Triangle | Segment) -> None:
        for vertex, force in zip(element.vertices, element.forces(_motions(element, field), True), strict=True):
            env.cloth.work.product.add(vertex, force * env.substep())

    _with_element(env, index, add)


def total_impulse(env: Env, vertex: Scalar, field: Field, loaded: bool) -> Array:
    """Follows `add_impulses`."""
    impulse = env.cloth.work.product[vertex]
    if env.features.sheets:
        impulse[:3] += sheets.bending_force(env, vertex, field, loaded) * env.substep()
    return impulse


def add_blocks(env: Env, index: Scalar) -> None:
    """To `work.elastic`: how each corner's impulse falls with its own motion [kg], packed, and any spin's entry."""
    width = env.cloth.width

    def add(element: Triangle | Segment) -> None:
        units = np.eye(3 * width).astype(object).reshape(3, width, 3, width)
        blocks = [array([element.forces(motions, loaded=False)[k] for motions in units[k]]) for k in range(3)]
        rows = array([[*packed(block[:3, :3]), *block[3:, 3:].flat] for block in blocks])
        _add(env.cloth.work.elastic, element, rows * -env.substep())

    _with_element(env, index, add)


def total_block(env: Env, vertex: Scalar) -> Array:
    """Follows `add_blocks`."""
    block = env.cloth.work.elastic[vertex]
    if env.features.sheets:
        block[:6] += packed(IDENTITY) * (sheets.bending_damper(env, vertex) * env.substep())
    return block


def loosen(env: Env, index: Scalar) -> None:
    env.cloth.work.bracing[index] = 0.0


def brace(env: Env, index: Scalar) -> None:
    """Where a load comes suddenly, as when a rope snaps taut or paper buckles, the last substep's tension is too low to
    hold an edge, which would spin. Such an edge takes the tension of the present solution in its place.
    That is rounded to a power of e, so that it has no gradient.
    """
    cloth = env.cloth

    def check(element: Triangle | Segment) -> None:
        motions = _motions(element, cloth.work.solution.__getitem__)
        parts = zip(element.edges, element.relative(motions), element.tensions(motions, loaded=True), strict=False)
        for k, (edge, relative, tension) in enumerate(parts):
            turning, held = edge.turning(relative), abs(cloth.before.tension[index, k]) + cloth.work.bracing[index, k]
            with when((turning @ turning > _MOST_TURNING**2) & (abs(tension) > 2 * held)):
                env.plan.cloth_unsettled[()] = 1
            with when((turning @ turning > _MOST_TURNING**2) & (abs(tension) > 2 * cloth.work.bracing[index, k])):
                cloth.work.bracing[index, k] = exp(floor(log(abs(tension)) + 0.7))
            cloth.work.held[index, k] = edge.held()

    _with_element(env, index, check)


def advance(env: Env, index: Scalar) -> None:
    """Comes before the vertices move."""
    cloth = env.cloth

    def store(element: Triangle | Segment) -> None:
        motions = _motions(element, cloth.work.solution.__getitem__)
        cloth.after.tension[index] = element.tensions(motions, loaded=True)
        if isinstance(element, Segment):
            env.fail_if(element.edges[0].length < _SHORTEST * cloth.mesh.rest_length[index, 0], Failure.COLLAPSED)
            cloth.after.director[element.vertices[0]] = element.turned_director(motions)

    _with_element(env, index, store)


def _with_element(env: Env, index: Scalar, work: Callable[[Triangle | Segment], None]) -> None:
    def run(kind: type[Triangle] | type[Segment]) -> float:
        work(kind(env, index))
        return 0.0

    Piece(env, index, of_element=True).by_kind(lambda: run(Triangle), lambda: run(Segment), 0.0)


def _motions(element: Triangle | Segment, field: Field) -> Array:
    return array([field(vertex) for vertex in element.vertices])


def _add(by_vertex: Table, element: Triangle | Segment, rows: Array) -> None:
    """All is read before anything is written, so that the loads overlap. A vertex that repeats has zeros at last."""
    for vertex, total in reversed([(i, by_vertex[i] + row) for i, row in zip(element.vertices, rows, strict=True)]):
        by_vertex[vertex] = total
