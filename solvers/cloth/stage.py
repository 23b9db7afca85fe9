"""The order of the work on cloth and cables in a substep: `search`, `solving` and `advance`."""

from pliant._trace import Scalar, when
from pliant._trace.maths import maximum
from pliant.solvers.cloth import (
    contact_points,
    contacts,
    edge_pairs,
    elements,
    obstacles,
    particles,
    pins,
    proximity,
    solve,
    tree,
)
from pliant.solvers.cloth.contacts import Contact, Kind
from pliant.solvers.cloth.memory import Piece
from pliant.solvers.coupling.shapes import PlacedShape
from pliant.solvers.model.environment import Env
from pliant.solvers.model.features import Features
from pliant.solvers.model.phases import Alertness, ParticlePhase, Phase, Solve, Stage, only_if
from pliant.solvers.model.records import Failure, Surface


def search(features: Features) -> Stage:
    """Follows the placing of the shapes."""
    on_shapes = only_if(bool(features.forms), *obstacles.search(features))
    return only_if(
        features.cloth,
        *contacts.forget(),
        Solve(search=[*tree.phases(), *on_shapes, proximity.search(), *edge_pairs.search()], relation=()),
        *only_if(features.soft, ParticlePhase(particles.find_contacts, differentiable=False, needs=Alertness.AWAKE)),
        *contacts.index_by_vertex(),
        Phase(contact_points.describe, contacts.count, waits=False),
    )


def solving(features: Features) -> Stage:
    """In place of the joints' own solve."""
    return solve.phases(features) if features.cloth else ()


def advance(features: Features) -> Stage:
    feeling = only_if(features.touch, Phase(_press_pads, contacts.count))
    return only_if(features.cloth, *feeling, Phase(elements.advance, "elements"), Phase(_advance_vertex, "vertices"))


def _press_pads(env: Env, index: Scalar) -> None:
    contact, positions = Contact(env, index), env.cloth.x
    with when((contact.kind == Kind.SHAPE) | (contact.kind == Kind.EDGE_ON_SHAPE)):
        start, end, *_ = contact.vertex
        point = positions[start] * contact.weight[0] + positions[maximum(end, 0)] * contact.weight[1]
        PlacedShape(env, contact.other).tell_pads(point, -contact.impulse, Piece(env, start).record.spacing, point)


def _advance_vertex(env: Env, vertex: Scalar) -> None:
    cloth, h = env.cloth, env.substep()
    start, motion = cloth.x[vertex], cloth.work.solution[vertex]
    x = start + motion[:3] * h
    env.fail_if(~env.finite([x.sum() + motion.sum()]), Failure.NOT_FINITE)
    cloth.after.x[vertex], cloth.after.motion[vertex] = x, motion
    if Surface.PIN in env.features.surfaces:
        pins.advance(env, vertex, start)
