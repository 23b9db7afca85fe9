"""A contact of cloth, and the list of those that a substep has.

Its relative velocity u is linear in the motions of up to four vertices, and in that of a link:

    u = Σ weight × velocity + Σ lever × spin − drift − the link's change of velocity.

The first two places are on the side that the normal points to. A face has its third vertex in the second place.
"""

from collections.abc import Iterator
from enum import IntEnum
from typing import Any

from pliant._trace import Array, Scalar, Variable, loop, when
from pliant._trace.maths import array, maximum, minimum, where, zeros
from pliant.solvers.cloth.memory import Field
from pliant.solvers.model.environment import Env
from pliant.solvers.model.phases import Phase, Stage
from pliant.solvers.model.records import Failure
from pliant.solvers.rigid import spatial
from pliant.solvers.rigid.kinematics import link_twist

_MOST_EACH = 256  # that one finder adds
_TOGETHER = 6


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
        total, first = zeros(3), maximum(self.vertex[0], self.vertex[2])  # is read for an empty place
        for place, (vertex, weight) in enumerate(zip(self.vertex, self.weight, strict=True)):
            motion, is_there = field(where(vertex >= 0, vertex, first)), where(vertex >= 0, 1.0, 0.0)
            total = total + motion[:3] * (weight * is_there)
            if self._env.features.cables and place % 2 == 0:
                total = total + self.lever[place // 2] * (motion[3] * is_there)
        return total

    def kick(self, change: Any) -> Array:
        """The link's change of velocity, from the joints'."""
        kick = Variable(zeros(3))
        if self._env.features.movable:
            with when((link := self.moves) != 0):
                kick.set(spatial.point_velocity(link_twist(self._env, link, change), self.arm))
        return kick.get()


def count(env: Env) -> Scalar:
    return minimum(env.plan.cloth_found[()], env.count("cloth_contacts"))


class Touch:
    """A vertex's part in a contact. `number` is 4 × the contact + the vertex's place. Padding is not real."""

    def __init__(self, env: Env, number: Scalar, is_real: Scalar) -> None:
        work, index, place = env.cloth.work, number // 4, number % 4
        self.number, self.is_real, self.contact = number, is_real, Contact(env, index)
        self.weight, self.lever = work.weight[index, place] * where(is_real, 1.0, 0.0), zeros(3)
        if env.features.cables:
            self.lever = work.lever[index, place // 2] * where(is_real & (place % 2 == 0), 1.0, 0.0)


def touches(env: Env, vertex: Scalar, shortlisted: bool = False) -> Iterator[list[Touch]]:
    """A run-time loop over a vertex's contacts, a few at a time so that their loads overlap."""
    work, first = env.cloth.work, env.cloth.work.first_touch[vertex]
    numbers, counts = (work.shortlist, work.shortlist_count) if shortlisted else (work.touch, work.touch_count)
    for start in loop(0, count := counts[vertex], _TOGETHER):
        places = [start + k for k in range(_TOGETHER)]
        yield [Touch(env, numbers[first + minimum(place, count - 1)], place < count) for place in places]


def gather_impulse(env: Env, vertex: Scalar, name: str, shortlisted: bool = False) -> Array:
    """`name` is "impulse" or "trial"."""
    total = Variable(zeros(env.cloth.width))
    for group in touches(env, vertex, shortlisted):
        for touch in group:
            impulse = getattr(touch.contact, name)
            total.add(array([*(impulse * touch.weight), touch.lever @ impulse][: env.cloth.width]))
    return total.get()


class Finder:
    """Adds contacts. No other finder of that kind of contact has the same two numbers, which fix their order."""

    def __init__(self, env: Env, query: Scalar, candidate: Scalar = 0) -> None:
        self._env, self._numbers, self._found = env, (query, candidate), Variable(0)

    def add(self, kind: Kind, vertices: list[Scalar], other: Scalar = 0, detail: Scalar = 0) -> Scalar:
        """`vertices` are the four places, with -1 for none. Returns the contact's index."""
        env, capacity, (query, candidate) = self._env, self._env.count("cloth_contacts"), self._numbers
        index = env.plan.cloth_found.update("add", (), 1)
        env.fail_if(index >= capacity, Failure.TANGLED)
        key = array(
            [query * len(Kind) + int(kind), candidate * _MOST_EACH + minimum(self._found.get(), _MOST_EACH - 1)]
        )
        self._found.add(1)
        with when(index < capacity):
            Contact(env, index).write(kind=int(kind), vertex=array(vertices), other=other, detail=detail, key=key)
        return minimum(index, capacity - 1)


def forget() -> Stage:
    def forget_all(env: Env, _: Scalar) -> None:
        env.plan.cloth_found[()] = env.plan.cloth_moving[()] = env.plan.cloth_touched[()] = 0
        env.plan.cloth_searching[()] = 0

    def forget_vertex(env: Env, vertex: Scalar) -> None:
        work = env.cloth.work
        work.touch_count[vertex] = work.shortlist_count[vertex] = work.company[vertex] = 0
        if env.cloth.copies_x:
            env.cloth.x[vertex] = env.cloth.before.x[vertex]

    phases = (forget_all, 1), (forget_vertex, "vertices")
    return [Phase(run, items, differentiable=False, waits=False) for run, items in phases]


def index_by_vertex() -> Stage:
    """Lists each vertex's contacts, in an order that does not depend on the threads; and those that move a link."""
    phases = (_count_touches, count), (_reserve, "vertices"), (_list_touches, count), (_sort, _touch_count)
    return [Phase(run, items, differentiable=False) for run, items in phases]


def _touch_count(env: Env) -> Scalar:
    return env.plan.cloth_touched[()]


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
            work.shortlist[work.first_touch[vertex] + work.shortlist_count.update("add", vertex, 1)] = 4 * index + place


def _sort(env: Env, item: Scalar) -> None:
    """Each touch counts those of its vertex that come before it."""
    work, rank = env.cloth.work, Variable(0)
    number = work.shortlist[item]
    vertex, (major, minor) = work.vertex[number // 4, number % 4], work.key[number // 4]
    for group in touches(env, vertex, shortlisted=True):
        for touch in group:
            other_major, other_minor = touch.contact.key
            is_less = (other_minor < minor) | ((other_minor == minor) & (touch.number < number))
            rank.add(where(touch.is_real & ((other_major < major) | ((other_major == major) & is_less)), 1, 0))
    work.touch[work.first_touch[vertex] + rank.get()] = number
