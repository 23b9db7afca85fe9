"""A contact of cloth, and the list of those that a substep has.

Its relative velocity u is linear in the motions of up to four vertices, and in that of a link:

    u = Σ weight × velocity + Σ lever × spin − drift − the link's change of velocity.

The first two places are on the side that the normal points to. A face has its third vertex in the second place.
"""

from collections.abc import Iterator
from enum import IntEnum
from typing import Any

from pliant._trace import Array, Scalar, Variable, loop, repeat, stop_if, when
from pliant._trace.maths import array, maximum, minimum, where, zeros
from pliant.solvers.cloth.memory import Field
from pliant.solvers.model.environment import Env
from pliant.solvers.model.phases import Phase, Stage
from pliant.solvers.model.records import Failure
from pliant.solvers.rigid import spatial
from pliant.solvers.rigid.kinematics import link_twist

_MOST_EACH = 256  # that one finder adds


class Kind(IntEnum):
    """`other` is a shape, and `detail` its probe; but for a particle they are its slot and its body."""

    PIN = 0
    TWIST = 1  # holds a pinned segment's spin
    SHAPE = 2
    EDGE_ON_SHAPE = 3
    POINT = 4  # a vertex against a face, an edge or a vertex
    EDGES = 5
    PARTICLE = 6  # as POINT, with a particle in the first place


class Contact:
    """Each array of contacts is an attribute, which reads that contact's row. `write` stores some.

    Attributes:
        depth: How far it is pressed in at the start of the substep [m].
        offset: Is added to the sliding velocity, by a spring along the surface [m/s].
        arm, moves: From the origin of its shape's link; and that link, if forces move it, or else 0.
        scale, softness, friction, stick, pressed, grip, traction, sliding, damper: See `contact_law`.
        impulse, trial: On the side of the normal [N·s]: for the solution, and for whatever the solver is trying.
    """

    def __init__(self, env: Env, index: Scalar) -> None:
        self._env, self.index = env, index

    def __getattr__(self, name: str) -> Any:
        return getattr(self._env.cloth.work, name)[self.index]

    def write(self, **rows: Any) -> None:
        for name, row in rows.items():
            getattr(self._env.cloth.work, name)[self.index] = row

    def motion(self, field: Field) -> Array:
        """The part of u that vertices give."""
        total = Variable(zeros(3))
        for place, vertex in enumerate(self.vertex):
            with when(vertex >= 0):
                motion = field(vertex)
                total.add(motion[:3] * self.weight[place])
                if self._env.features.cables and place % 2 == 0:
                    total.add(self.lever[place // 2] * motion[3])
        return total.get()

    def kick(self, change: Any) -> Array:
        """The link's change of velocity, from the joints'."""
        kick = Variable(zeros(3))
        if self._env.features.movable:
            with when((link := self.moves) != 0):
                kick.set(spatial.point_velocity(link_twist(self._env, link, change), self.arm))
        return kick.get()


def count(env: Env) -> Scalar:
    return minimum(env.plan.cloth_found[()], env.count("cloth_contacts"))


def touches(env: Env, vertex: Scalar) -> Iterator[tuple[Contact, Scalar, Array]]:
    """A run-time loop over a vertex's contacts, with its weight and its lever in each."""
    work = env.cloth.work
    first = work.first_touch[vertex]
    for k in loop(work.touch_count[vertex]):
        touch = work.touch[first + k]
        index, place, lever = touch // 4, touch % 4, zeros(3)
        if env.features.cables:
            lever = work.lever[index, place // 2] * where(place % 2 == 0, 1.0, 0.0)
        yield Contact(env, index), work.weight[index, place], lever


def gather_impulse(env: Env, vertex: Scalar, name: str) -> Array:
    """`name` is "impulse" or "trial"."""
    total = Variable(zeros(env.cloth.width))
    for contact, weight, lever in touches(env, vertex):
        impulse = getattr(contact, name)
        total.add(array([*(impulse * weight), lever @ impulse][: env.cloth.width]))
    return total.get()


class Finder:
    """Adds the contacts that one vertex, element or particle finds. `owner` is a number that no other has."""

    def __init__(self, env: Env, owner: Scalar) -> None:
        self._env, self._owner, self._found = env, owner, Variable(0)

    def add(self, kind: Kind, vertices: list[Scalar], other: Scalar = 0, detail: Scalar = 0) -> Scalar:
        """`vertices` are the four places, with -1 for none. Returns the contact's index."""
        env, capacity = self._env, self._env.count("cloth_contacts")
        index = env.plan.cloth_found.update("add", (), 1)
        env.fail_if(index >= capacity, Failure.TANGLED)
        key = self._owner * _MOST_EACH + minimum(self._found.get(), _MOST_EACH - 1)
        self._found.add(1)
        with when(index < capacity):
            Contact(env, index).write(kind=int(kind), vertex=array(vertices), other=other, detail=detail, key=key)
        return minimum(index, capacity - 1)


def forget() -> Stage:
    def forget_all(env: Env, _: Scalar) -> None:
        env.plan.cloth_found[()] = env.plan.cloth_moving[()] = env.plan.cloth_touched[()] = 0

    def forget_vertex(env: Env, vertex: Scalar) -> None:
        env.cloth.work.touch_count[vertex] = env.cloth.work.filled[vertex] = 0

    phases = (forget_all, 1), (forget_vertex, "vertices")
    return [Phase(run, items, differentiable=False, waits=False) for run, items in phases]


def index_by_vertex() -> Stage:
    """Lists each vertex's contacts, in an order that does not depend on the threads; and those that move a link."""
    phases = (_count_touches, count), (_reserve, "vertices"), (_list_touches, count), (_sort, "vertices")
    return [Phase(run, items, differentiable=False) for run, items in phases]


def _count_touches(env: Env, index: Scalar) -> None:
    contact = Contact(env, index)
    for vertex in contact.vertex:
        with when(vertex >= 0):
            env.cloth.work.touch_count.update("add", vertex, 1)
    if env.features.movable:
        link = env.shape(where(contact.kind < Kind.POINT, contact.other, 0)).link
        moves = where((contact.kind < Kind.POINT) & (env.link(link).movable != 0), link, 0)
        contact.write(moves=moves)
        with when(moves != 0):
            env.cloth.work.moving[env.plan.cloth_moving.update("add", (), 1)] = index


def _reserve(env: Env, vertex: Scalar) -> None:
    work = env.cloth.work
    work.first_touch[vertex] = env.plan.cloth_touched.update("add", (), work.touch_count[vertex])


def _list_touches(env: Env, index: Scalar) -> None:
    work = env.cloth.work
    for place, vertex in enumerate(work.vertex[index]):
        with when(vertex >= 0):
            work.touch[work.first_touch[vertex] + work.filled.update("add", vertex, 1)] = 4 * index + place


def _sort(env: Env, vertex: Scalar) -> None:
    """By insertion. One thread alone lists them in order."""
    if not env.cloth.is_shared:
        return
    work = env.cloth.work
    first = work.first_touch[vertex]
    for k in loop(1, work.touch_count[vertex]):
        touch, place = work.touch[first + k], Variable(first + k)
        key = work.key[touch // 4]
        for _ in repeat(k):
            earlier = work.touch[maximum(place.get() - 1, first)]
            stop_if(work.key[earlier // 4] <= key)
            work.touch[place.get()] = earlier
            place.add(-1)
        work.touch[place.get()] = touch
