"""A tree of boxes about the elements, as they sweep through a substep. Node n has the children 4 n + 1 to 4 n + 4.

Its shape comes from the rest state and never changes, so a search always meets elements in the same order.
"""

from collections.abc import Iterator

from pliant._trace import Array, Scalar, Variable, repeat, stop_if, when
from pliant._trace.maths import array, every, largest, less, smallest, to_long, where
from pliant.solvers.cloth.memory import Piece
from pliant.solvers.model.environment import Env
from pliant.solvers.model.phases import Loop, Phase, Stage
from pliant.solvers.model.records import UNLIMITED

MARGIN = 0.4  # of a piece's spacing: how much nearer things may come in a substep than their velocities say
_MAX_DEPTH = 15


def phases() -> Stage:
    def level_size(env: Env) -> Scalar:
        return env.count("tree_leaves") >> (2 * env.round + 2)

    def fit(env: Env, item: Scalar) -> None:
        children = env.cloth.work.box[node := level_size(env) // 3 + item]
        _store(env, node, array([smallest(children[:, 0]), largest(children[:, 1])]))

    upward = Loop([Phase(fit, level_size)], lambda env: env.count("tree_depth") - 1)
    return [Phase(_fit_leaf, "tree_leaves", differentiable=False), upward]


def swept(env: Env, vertices: list[Scalar], reach: Scalar) -> Array:
    """The lower and upper corner of a box about some vertices."""
    before = env.cloth.before
    points = [env.cloth.x[i] + before.motion[i][:3] * (env.substep() * end) for i in vertices for end in (0, 1)]
    return array([smallest(points) - reach, largest(points) + reach])


def elements_in(env: Env, box: Array) -> Iterator[Scalar]:
    """A run-time loop. Lanes walk to their next leaf apart, and then do the work on it together.

    `waiting` has four bits for the `node`, and four more for each above it: the children that are yet to be visited.
    """
    inner, limit = env.count("tree_nodes"), 8 * env.count("tree_leaves")
    node, waiting = Variable(-1), Variable(to_long(env.count("tree_depth") > 0) * 8)  # the root is child 4 of node -1
    for _ in repeat(limit):
        found = Variable(-1)
        for _ in repeat(limit):
            stop_if((waiting.get() == 0) | (found.get() >= 0))
            for _ in repeat(_MAX_DEPTH):
                stop_if(waiting.get() & 15 != 0)
                node.set((node.get() - 1) // 4)
                waiting.set(waiting.get() >> 4)
            bits = waiting.get()
            child = 4 * node.get() + where(bits & 1 != 0, 1, where(bits & 2 != 0, 2, where(bits & 4 != 0, 3, 4)))
            waiting.set(bits & (bits - 1))
            with when(child >= inner):
                found.set(env.cloth.mesh.leaf[child - inner])
            with when(child < inner):
                meets = [
                    every([*less(lower, box[1]), *less(box[0], upper)]) for lower, upper in env.cloth.work.box[child]
                ]
                node.set(child)
                waiting.set((waiting.get() << 4) + sum(where(it, 1 << k, 0) for k, it in enumerate(meets)))
        stop_if(found.get() < 0)
        yield found.get()


def _fit_leaf(env: Env, leaf: Scalar) -> None:
    element, box = env.cloth.mesh.leaf[leaf], Variable(array([[UNLIMITED] * 3, [-UNLIMITED] * 3]))
    with when(element >= 0):
        vertices = list(env.cloth.mesh.corner[element])
        box.set(swept(env, vertices, Piece(env, vertices[0]).radius))
    _store(env, env.count("tree_nodes") + leaf, box.get())


def _store(env: Env, node: Scalar, box: Array) -> None:
    env.cloth.work.box[(node - 1) // 4, (node - 1) % 4] = box
