"""Sorts the dofs, once a step, into islands: those that contacts join, directly or through others.

Each island is solved by itself, so that cost follows the bodies and their contacts. The ground and kinematic bodies
join nothing. An island is made of the groups of `model.groups`, and has the number of its first.
"""

from collections.abc import Iterator

from pliant._trace import Scalar, Table, Variable, loop, repeat, stop_if, when
from pliant._trace.maths import array, maximum, minimum
from pliant.solvers.linalg.envelope import Envelope
from pliant.solvers.model.environment import Env
from pliant.solvers.model.features import Features
from pliant.solvers.model.phases import Phase, Stage, only_if
from pliant.solvers.runtime.warp import ALONE, Warp


def touching(env: Env) -> Scalar:
    """How many pairs have contact points in this step."""
    return minimum(env.plan.found[()], env.count("contacts")) if env.features.rigid_contact else 0


def phases(features: Features) -> Stage:
    """These follow the search for contacts. A robot small enough to unroll is one island."""
    finding = Phase(_join_groups, differentiable=False, waits=False), Phase(_place_dof, "dofs", differentiable=False)
    return only_if(features.movable and not features.unrolled_dofs, *finding)


def group_span(env: Env, dof: Scalar) -> tuple[Scalar, Scalar]:
    """The run of dofs with which one may share inertia."""
    if env.features.unrolled_dofs:
        return 0, env.count("dofs")
    group, starts = env.constants.array("group_of_dof")[dof], env.constants.array("group_starts")
    return starts[group], starts[group + 1]


class Island:
    """This one holds every dof and contact. Its dofs have the places 0 to `size`, in their own order.

    Attributes:
        hessian: Shape (size, size), by place.
        work: A vector, by place.
    """

    def __init__(self, env: Env) -> None:
        self.size, self.pairs = env.count("dofs"), touching(env)
        self.hessian, self.work = env.scratch.hessian, env.scratch.work

    def dof(self, place: Scalar) -> Scalar:
        return place

    def place(self, dof: Scalar) -> Scalar:
        return dof

    def has(self, dof: Scalar) -> Scalar:
        return True

    def reach(self, place: Scalar) -> Scalar:
        """The first column in which that row of the Hessian may be other than 0."""
        return 0

    def slot(self, pair: Scalar) -> Scalar:
        """Of one of its contacts."""
        return pair

    def envelope(self, warp: Warp = ALONE) -> Envelope:
        return Envelope(self.hessian, self.size, self.reach, warp)


class _Found(Island):
    def __init__(self, env: Env, number: Scalar) -> None:
        self._env, self._plan, self._number = env, env.plan, number
        self._first, self.size, self._first_pair, self.pairs = env.plan.island[number]
        self.hessian = Table(env.scratch.hessian.memory.at(self._first * env.count("dofs")), (0, self.size))
        self.work = env.scratch.work.after(self._first)

    def dof(self, place: Scalar) -> Scalar:
        return self._plan.island_dof[self._first + place]

    def place(self, dof: Scalar) -> Scalar:
        return self._plan.island_place[dof]

    def has(self, dof: Scalar) -> Scalar:
        return _island_number(self._env, dof) == self._number

    def reach(self, place: Scalar) -> Scalar:
        return self._plan.island_reach[self._first + place]

    def slot(self, pair: Scalar) -> Scalar:
        return self._plan.island_slot[self._first_pair + pair]


def each(env: Env) -> Iterator[Island]:
    """A run-time loop."""
    if env.features.unrolled_dofs:
        yield Island(env)
        return
    for group in loop(env.count("groups")):
        with when(env.plan.group_root[group] == group):
            yield _Found(env, group)


def of_dof(env: Env, dof: Scalar) -> Island:
    return Island(env) if env.features.unrolled_dofs else _Found(env, _island_number(env, dof))


def _island_number(env: Env, dof: Scalar) -> Scalar:
    return env.plan.group_root[env.constants.array("group_of_dof")[dof]]


def _contacts(env: Env) -> Iterator[tuple[Scalar, Scalar, Scalar]]:
    """A run-time loop: each slot, with the earlier of its groups, which may be -1, and the later."""
    for slot in loop(touching(env)) if env.features.rigid_contact else ():
        groups = [env.constants.array("group_of_link")[link] for link in env.plan.contact_links[slot]]
        yield slot, minimum(*groups), maximum(*groups)


def _root(env: Env, group: Scalar) -> Scalar:
    found = Variable(group)
    for _ in repeat(env.count("groups")):
        above = env.plan.group_root[found.get()]
        stop_if(above == found.get())
        found.set(above)
    return found.get()


def _join_groups(env: Env, _: Scalar) -> None:
    """Union and find, and then a counting sort. An island is its first dof, their count, and the same of contacts."""
    plan, groups, starts = env.plan, env.count("groups"), env.constants.array("group_starts")
    root, island = plan.group_root, plan.island
    for group in loop(groups):
        root[group], plan.group_reach[group], island[group] = group, group, 0
    for _slot, earlier, later in _contacts(env):
        with when((earlier >= 0) & (earlier != later)):
            roots = _root(env, earlier), _root(env, later)
            for group in (*roots, earlier, later):
                root[group] = minimum(*roots)
            plan.group_reach.update("min", later, earlier)
    for group in loop(groups):
        root[group] = first = root[root[group]]
        plan.group_place[group] = _take(island, (first, 1), starts[group + 1] - starts[group])
    for _slot, _earlier, later in _contacts(env):
        _take(island, (root[later], 3), 1)
    taken = Variable(array([0, 0]))
    for group in loop(groups):
        (first, first_pair), (_, size, _, pairs) = taken.get(), island[group]
        island[group] = [first, size, first_pair, 0]
        taken.add([size, pairs])
    for slot, _earlier, later in _contacts(env):
        number = root[later]
        plan.island_slot[island[number, 2] + _take(island, (number, 3), 1)] = slot


def _take(counts: Table, index: tuple[Scalar, int], more: Scalar) -> Scalar:
    return counts.but(atomic=False).update("add", index, more)


def _place_dof(env: Env, dof: Scalar) -> None:
    plan, group = env.plan, env.constants.array("group_of_dof")[dof]
    plan.island_place[dof] = place = plan.group_place[group] + dof - group_span(env, dof)[0]
    at = plan.island[plan.group_root[group], 0] + place
    plan.island_dof[at], plan.island_reach[at] = dof, plan.group_place[plan.group_reach[group]]
