"""How far each pinned vertex has been drawn from its place."""

from pliant._trace import Array, Scalar, when
from pliant._trace.maths import array, norm, smallest, where
from pliant.solvers.cloth import contact_law
from pliant.solvers.cloth.contacts import Contact
from pliant.solvers.coupling.shapes import PlacedShape
from pliant.solvers.model.environment import Env

_MENDING = 0.05  # [s] in which a pin's drift is taken back
_FASTEST = 1.0  # [m/s] at which a pin goes after a link that has jumped


def advance(env: Env, vertex: Scalar, start: Array) -> None:
    """`start` is where the vertex was as the substep began."""
    cloth, h = env.cloth, env.substep()
    for place in range(1 + env.features.cables):
        with when((index := cloth.work.pin_contact[vertex, place]) >= 0):
            pin = Contact(env, index)
            u = contact_law.velocity(pin, cloth.work.solution.__getitem__, env.scratch.cloth_change)
            if place:
                cloth.after.slack[vertex, 3] = cloth.before.slack[vertex, 3] + pin.normal @ u * h
            else:
                slack = array([cloth.before.slack[vertex, axis] for axis in range(3)])
                if env.features.links:
                    drift = _drift(env, vertex, pin.other, start - slack)
                    slack = slack + drift * smallest([h / _MENDING, _FASTEST * h / norm(drift), 1.0])
                for axis in range(3):
                    cloth.after.slack[vertex, axis] = slack[axis] + u[axis] * h


def _drift(env: Env, vertex: Scalar, shape: Scalar, place: Array) -> Array:
    """Of a `place` that was summed from velocities, from its anchor on the link. Without one, it is anchored there."""
    anchor, local = env.cloth.before.anchor[vertex], PlacedShape(env, shape).local(place)
    kept = where(anchor[3] > 0, anchor[:3], local)
    env.cloth.after.anchor[vertex] = array([*kept, 1.0])
    return env.scratch.shape_frame[shape][:3] @ (local - kept)
