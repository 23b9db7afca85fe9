"""Sand, dough and liquids meet cloth particle by particle, so they feel it at its true place, however thin it is.

The cloth's solve finds each particle's impulse. The particle keeps that as `_pushed`, for the next P2G; and as
`_drawn`, how far it has been drawn along the cloth without slipping.
"""

from pliant._trace import Array, Scalar, Variable, loop, when
from pliant._trace.maths import maximum, minimum, norm, zeros
from pliant.solvers.cloth import proximity, tree
from pliant.solvers.cloth.contacts import Contact, Finder, Kind
from pliant.solvers.model.cloth_tables import PARTICLE_CONTACTS
from pliant.solvers.model.environment import Env
from pliant.solvers.particles.soft_body import SoftBody

_CLOSEST = 0.2  # of a particle's radius: its centre is never let nearer to the cloth's surface


def find_contacts(env: Env, body: SoftBody, slot: Scalar) -> None:
    work, particle, finder, count = env.cloth.work, body.before(slot), Finder(env, env.number_of(slot)), Variable(0)

    def add(places: list[Scalar]) -> None:
        with when(count.get() < PARTICLE_CONTACTS):
            work.particle_contact[slot, count.get()] = finder.add(Kind.PARTICLE, [-1, *places], slot, body.index)
            count.add(1)

    ball = proximity.Ball(env, particle.x[()], particle.v[()], body.radius, tree.MARGIN * body.radius)
    for element in ball.candidates():
        ball.meet(element, add)
    work.particle_count[slot] = count.get()


def meet(env: Env, body: SoftBody, slot: Scalar, step: Array) -> Array:
    """For G2P. Takes the impulses, and returns what to add to the particle's `step` [m] to keep it on its side."""
    work, h, after = env.cloth.work, env.substep(), body.after(slot)
    drawn, pushed, kept, guard = body.before(slot)._drawn[()], *(Variable(zeros(3)) for _ in range(3))
    count = work.particle_count[slot]
    for k in loop(count):
        contact = Contact(env, work.particle_contact[slot, k])
        normal, impulse = contact.normal, contact.impulse
        moved = step + contact.motion(work.solution.__getitem__) * h
        gap = body.standoff - contact.depth  # from its centre to the surface
        wanted = minimum(_CLOSEST * body.radius, gap + 0.05 * body.radius)
        guard.add(normal * maximum(wanted - gap - normal @ moved, 0.0))
        stretch = drawn + moved - normal * (normal @ (drawn + moved))
        longest = 2 * h * contact.friction * maximum(normal @ impulse, 0.0) / contact.stick
        pushed.add(impulse * (1 / body.mass))
        kept.add(stretch * (minimum(longest / norm(stretch), 1.0) / count))
    after._pushed[()], after._drawn[()] = pushed.get(), kept.get()
    return guard.get()
