"""The impulse of a contact, and its derivative by the relative velocity u.

Cloth grows firmer as it is pressed. With the depth p at the end of the substep, the normal impulse is

    λ = scale × (exp(p / softness) − 1),    for p > 0.

A vertex's weight thus presses it in by under one `softness`, and a million times that by less than its thickness. And a
contact is never stiffer than its load needs, which keeps the solve well conditioned. Friction is Coulomb's, with a
damper in place of sticking:

    jₜ = −min(stick + μ λ / creep, μ λ / |uₜ|) uₜ.

Newton's method on these would overshoot. So each round takes the law about the depth `pressed` at which it gives the
impulse that the last round found; and takes friction with that round's `grip` μ λ and its `traction`, as in the
primal-dual method of Chan, Golub and Mulet (1999). A pin is the same law's tangent at p = 0, and both pushes and pulls.
"""

from typing import Any

import numpy as np

from pliant._trace import Array, Scalar, when
from pliant._trace.maths import (
    IDENTITY,
    clamp,
    constant,
    exp,
    largest,
    log,
    maximum,
    minimum,
    norm,
    smallest,
    tangent,
    where,
    zeros,
)
from pliant.solvers.cloth.contacts import Contact, Kind
from pliant.solvers.cloth.memory import Field, packed, unpacked
from pliant.solvers.model.environment import Env

GRAVITY = 10.0  # [m/s²] a contact's `scale` is a vertex's weight in this
DEEPEST = 16.0  # softnesses, at which two middle surfaces would meet
_FIRMEST = 13.0  # softnesses, past which the law goes on along its tangent
_HASTY_ROUNDS = 5  # after these, a grip that swings about its load's goes only half way
_CREEP = 5e-4  # [m/s] at the limit of friction
_SETTLED = 1.5  # softnesses by which a depth may pass the one that the law was taken about
_APART = -1.0  # in place of `pressed`


def softness(touching: Scalar, spacing: Scalar) -> Scalar:
    """[m], for two middles that are `touching` apart when their surfaces meet."""
    return minimum(touching / DEEPEST, 0.01 * spacing)


class Law:
    """A contact at the relative velocity u, taken `about` a depth and a grip: by default its own."""

    def __init__(self, env: Env, contact: Contact, u: Array, about: tuple[Scalar, Scalar] | None = None) -> None:
        self.normal, is_particle = contact.normal, contact.kind == Kind.PARTICLE if env.features.soft else False
        self.lead = env.substep() * where(is_particle, 2.0, 1.0)  # which damps a particle's spring
        self.depth, self.is_pin = contact.depth - self.lead * (self.normal @ u), contact.kind <= Kind.TWIST
        self.pressed, grip = about or (constant(contact.pressed), constant(contact.grip))
        grown = where(self.pressed >= 0, exp(self.pressed / contact.softness), 0.0)
        load, self.stiffness = contact.scale * maximum(grown - 1, 0.0), contact.scale * grown / contact.softness
        self.load = load + self.stiffness * (self.depth - self.pressed)
        self._friction, self._firmness = contact.friction, where(is_particle, 0.0, 1 / _CREEP)
        felt = where(env.plan.cloth_jammed[()] != 0, constant(self.load), self.load)  # see `solve`
        self.limit = grip + tangent(self._friction * felt)
        self.sliding = u + contact.offset - self.normal * (self.normal @ (u + contact.offset))
        self.speed, sticking = norm(self.sliding), contact.stick + self.limit * self._firmness
        self.slips = ~self.is_pin & (sticking * self.speed > self.limit)
        self.drag = where(self.slips, self.limit / self.speed, sticking)

    def impulse(self) -> Array:
        return self.normal * self.load - self.sliding * self.drag

    def friction_damper(self, traction: Array) -> Array:
        """−∂jₜ/∂u. It is exact where the `traction` is the direction of sliding."""
        both = np.outer(traction, self.sliding * where(self.slips, 0.5 / self.speed, 0.0))
        return (IDENTITY - np.outer(self.normal, self.normal) - both - both.T) * self.drag

    def damper(self, traction: Array) -> Array:
        """−∂j/∂u, but for the load's effect on friction, which is not symmetric."""
        return np.outer(self.normal, self.normal) * (self.stiffness * self.lead) + self.friction_damper(traction)

    def coupling(self) -> Array:
        """What `damper` leaves out is −coupling ⊗ normal."""
        rate = where(self.slips, 1 / self.speed, self._firmness)
        return self.sliding * (self._friction * self.stiffness * self.lead * rate)


def velocity(contact: Contact, field: Field, change: Any) -> Array:
    return contact.motion(field) - contact.drift - contact.kick(change)


def begin(env: Env, index: Scalar) -> None:
    """The first round starts from the depth at the start of the substep, which holds the last one's load."""
    contact = Contact(env, index)
    pressed = clamp(contact.depth, 0.0, _FIRMEST * contact.softness)
    grip = contact.friction * contact.scale * (exp(pressed / contact.softness) - 1)
    pressed = where(contact.kind <= Kind.TWIST, 0.0, where(contact.depth > 0, pressed, _APART))
    contact.write(pressed=pressed, grip=grip, traction=0.0, sliding=0.0)


def linearise(env: Env, index: Scalar) -> None:
    """Takes the law anew about the present solution. Leaves its impulse in `trial`, and its `damper`."""
    contact = Contact(env, index)
    u = velocity(contact, env.cloth.work.solution.__getitem__, env.scratch.change)
    old = Law(env, contact, u)
    pressed = where(old.is_pin, 0.0, _next_depth(env, contact, old))
    with when(
        ~old.is_pin
        & (minimum(old.depth, _FIRMEST * contact.softness) > maximum(old.pressed, 0.0) + _SETTLED * contact.softness)
    ):
        env.plan.cloth_unsettled[()] = 1
    error = where(env.round > 0, contact.friction * maximum(old.load, 0.0) - old.limit, 0.0)
    swings = (env.round >= _HASTY_ROUNDS) & (error * contact.grip_error < -0.25 * contact.grip_error**2)
    grip = where(pressed >= 0, old.limit + error * where(swings, 0.5, 1.0), 0.0)
    contact.write(grip_error=error)
    new = Law(env, contact, u, (pressed, grip))
    traction = _next_traction(contact, old) * where(env.round > 0, old.limit / maximum(new.limit, 1e-30), 0.0)
    traction = traction * (1 / maximum(norm(traction), 1.0))
    contact.write(pressed=pressed, grip=grip, traction=traction, sliding=new.sliding * where(new.slips, 1.0, 0.0))
    contact.write(trial=new.impulse(), damper=packed(new.damper(traction)))


def _next_depth(env: Env, contact: Contact, law: Law) -> Scalar:
    """A contact that is pressed further gives at least what would stop its own vertex."""
    h, scale, length = env.substep(), contact.scale, contact.softness
    stopping = scale * (law.depth - maximum(law.pressed, 0.0)) / (GRAVITY * h * h)
    depth = length * log(1 + largest([law.load, stopping, 0.0]) / scale)
    return where(law.depth > 0, smallest([depth, law.depth, _FIRMEST * length]), _APART)


def _next_traction(contact: Contact, law: Law) -> Array:
    """Friction over its limit, as the last round's tangent gave it."""
    last, now = contact.sliding, law.sliding
    speed = norm(last)
    direction, step = last * (1 / speed), (now - last) * (1 / speed)
    turned = direction + step - (contact.traction * (direction @ step) + direction * (contact.traction @ step)) / 2
    return where(last @ last > 0, turned, now * (1 / maximum(law.speed, _CREEP)))


def linearise_exactly(env: Env, index: Scalar) -> None:
    """For the adjoint, which keeps the `coupling` in `traction`."""
    contact = Contact(env, index)
    law = Law(env, contact, velocity(contact, env.cloth.work.solution.__getitem__, env.scratch.change))
    contact.write(damper=packed(law.damper(law.sliding * (1 / law.speed))), traction=law.coupling())


def transposed_impulse(contact: Contact, u: Array, coupled: Scalar) -> Array:
    """(∂j/∂u)ᵀ u, after `linearise_exactly`."""
    return contact.normal * where(coupled, contact.traction @ u, 0.0) - unpacked(contact.damper) @ u


def blocks(env: Env, contact: Contact, lever: Array) -> tuple[Array, Array]:
    """Its parts of a vertex's block, as `elements.total_block` gives it: for a weight of 1, and for the spin."""
    (sliding, spinning), damper = zeros(2, 3 + env.cloth.width), contact.damper
    sliding[:6], spinning[6:] = damper, lever @ unpacked(damper) @ lever
    return sliding, spinning
