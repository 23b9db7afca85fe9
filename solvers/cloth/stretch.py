"""What triangles and segments share: edges that carry tension.

A tension T resists the turning of its edge, of length l and direction d, with the geometric stiffness T / l (I − d dᵀ).
T is that of the last substep (Tournier et al. 2015): a stiff edge's present strain is mostly the error of that substep.
"""

from pliant._trace import Array, Scalar
from pliant._trace.maths import maximum, norm
from pliant.solvers.model.environment import Env


class Edge:
    """Edge `k` of an element, at the start of the substep."""

    def __init__(self, env: Env, element: Scalar, k: int, start: Array, end: Array) -> None:
        self._env, self._place = env, (element, k)
        self.length = norm(end - start)
        self.direction = (end - start) * (1 / self.length)

    def extension(self, relative: Array, lead: Scalar, loaded: bool) -> Scalar:
        """[m], `lead` seconds ahead, as its ends part at `relative`. Unless `loaded`, only what they add to it."""
        present = self.length - self._env.cloth.mesh.rest_length[self._place] if loaded else 0.0
        return present + lead * (self.direction @ relative)

    def turning(self, relative: Array) -> Array:
        """The change of its direction in the substep."""
        return (relative - self.direction * (self.direction @ relative)) * (self._env.substep() / self.length)

    def held(self) -> Scalar:
        """The tension that resists its turning [N]."""
        return maximum(self._env.cloth.before.tension[self._place], self._env.cloth.work.bracing[self._place])

    def pull(self, tension: Scalar, relative: Array, loaded: bool) -> Array:
        """The force on its start [N]. Unless `loaded` it has no gradient, and reads what `elements.brace` left."""
        held = self.held() if loaded else self._env.cloth.work.held[self._place]
        return self.direction * tension + self.turning(relative) * held
