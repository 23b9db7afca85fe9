"""The nodes that a particle reaches, and their weights."""

from collections.abc import Iterator

from pliant._trace import Array, Scalar, loop
from pliant._trace.maths import array, clamp, floor, to_int, to_real, where
from pliant.solvers.model.environment import Env
from pliant.solvers.model.records import GRID_MARGIN

Steps = tuple[Scalar, Scalar, Scalar]  # nodes along each axis, from the first of a stencil or a window


def cell_position(env: Env, cell: Array) -> Array:
    """Where the node with these three indices is [m]."""
    return env.world.origin + to_real(cell - GRID_MARGIN) * env.world.cell_size


def stencil_index(steps: Steps) -> Scalar:
    """Numbers a stencil's nodes, from 0 to 26."""
    return 9 * steps[0] + 3 * steps[1] + steps[2]


class Stencil:
    """The 3 × 3 × 3 nodes around a position, from `base` on, with quadratic B-spline weights.

    At a distance of r cells along an axis, the weight is ¾ − r² for r < ½, and ½ (3/2 − r)² for r < 3/2.
    """

    def __init__(self, env: Env, position: Array) -> None:
        self._world = world = env.world
        cells = (position - world.origin) * (1 / world.cell_size) + GRID_MARGIN
        self.base = clamp(to_int(floor(cells - 0.5)), 0, world.nodes - 3)  # so that NaN cannot index astray
        self.fraction = f = cells - to_real(self.base)
        self._weights = array([0.5 * (1.5 - f) ** 2, 0.75 - (f - 1) ** 2, 0.5 * (f - 0.5) ** 2])

    def steps(self, unrolled: bool) -> Iterator[Scalar]:
        """0, 1, 2. A run-time loop is slower, but is less code. Its end is hidden, or LLVM would unroll it anyway."""
        return iter(range(3)) if unrolled else loop(self._world.stencil_width)

    def weight(self, axis: int, step: Scalar) -> Scalar:
        low, middle, high = self._weights[:, axis]
        return where(step == 0, low, where(step == 1, middle, high))

    def arm(self, axis: int, step: Scalar) -> Scalar:
        """From the position to a node, in cells."""
        return step - self.fraction[axis]
