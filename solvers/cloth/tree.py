"""A tree of boxes about the elements, as they sweep through a substep. Node n has the children 4 n + 1 to 4 n + 4.

Its shape comes from the rest state and never changes, so a search always meets elements in the same order.
"""

from collections.abc import Iterator

from pliant._trace import Array, Scalar, Variable, repeat, stop_if, when
from pliant._trace.maths import array, every, largest, less, maximum, minimum, smallest, where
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
        node, box = level_size(env) // 3 + item, env.cloth.work.box
        children = [box[4 * node + k] for k in range(1, 5)]
        box[node] = array([smallest(child[0] for child in children), largest(child[1] for child in children)])

    upward = Loop([Phase(fit, level_size)], _MAX_DEPTH, done=lambda env: env.round + 2 >= env.count("tree_depth"))
    return [Phase(_fit_leaf, "tree_leaves", differentiable=False, waits=False), upward]


def swept(env: Env, vertices: list[Scalar], reach: Scalar) -> Array:
    """The lower and upper corner of a box about some vertices."""
    before = env.cloth.before
    points = [before.x[i] + before.motion[i][:3] * (env.substep() * end) for i in vertices for end in (0, 1)]
    return array([smallest(points) - reach, largest(points) + reach])


def elements_in(env: Env, box: Array) -> Iterator[Scalar]:
    """A run-time loop. Lanes walk to their next leaf apart, and then do the work on it together."""
    first_leaf, node, count = env.count("tree_leaves") // 3, Variable(1), env.count("tree_nodes")
    for _ in repeat(count):
        found = Variable(-1)
        for _ in repeat(count):
            here = node.get()
            stop_if((here == 0) | (found.get() >= 0))
            lower, upper = env.cloth.work.box[here]
            meets = every([*less(lower, box[1]), *less(box[0], upper)])
            found.set(where(meets & (here >= first_leaf), env.cloth.mesh.leaf[maximum(here - first_leaf, 0)], -1))
            node.set(4 * here + 1)
            with when(~meets | (here >= first_leaf)):
                node.set(here)
                for _ in repeat(_MAX_DEPTH):
                    stop_if((node.get() % 4 != 0) | (node.get() == 0))
                    node.set((node.get() - 1) // 4)
                node.add(minimum(node.get(), 1))
        stop_if(found.get() < 0)
        yield found.get()


def _fit_leaf(env: Env, leaf: Scalar) -> None:
    element, node = env.cloth.mesh.leaf[leaf], env.count("tree_leaves") // 3 + leaf
    env.cloth.work.box[node] = array([[UNLIMITED] * 3, [-UNLIMITED] * 3])
    with when(element >= 0):
        vertices = list(env.cloth.mesh.corner[element])
        env.cloth.work.box[node] = swept(env, vertices, Piece(env, vertices[0]).radius)
