"""The elasticity of cables, as discrete rods (Bergou et al. 2008).

A segment has the tangent t, and a director that turns with the material. Where two meet, the cable bends by the
rotation vector b that takes one tangent to the next, and twists by the angle φ from the first director, so carried, to
the second. Over the length l of that joint, the moment is

    M = E I (b − b at rest) / l + G J φ t / l.
"""

from pliant._trace import Array, Scalar
from pliant._trace.maths import array, atan2, cos, cross, maximum, norm, sin, unit, where, zeros
from pliant.solvers.cloth.memory import Piece
from pliant.solvers.cloth.stretch import Edge
from pliant.solvers.model.environment import Env


class Segment:
    """With the joint at its start. Its `vertices` are its start, its end, and the start of the segment before it."""

    def __init__(self, env: Env, element: Scalar) -> None:
        self._env, self._element, mesh, x = env, element, env.cloth.mesh, env.cloth.x
        start, earlier = mesh.corner[element, 0], mesh.opposite[element, 0]
        self._has_joint = earlier >= 0
        self.vertices = array([start, start + 1, where(self._has_joint, earlier, start)])
        self._piece, self.edges = Piece(env, element, of_element=True), [Edge(env, element, 0, x[start], x[start + 1])]
        self._span_before = where(self._has_joint, x[start] - x[self.vertices[2]], x[start + 1] - x[start])

    def relative(self, motions: Array) -> list[Array]:
        return [motions[1, :3] - motions[0, :3]]

    def tensions(self, motions: Array, loaded: bool) -> Array:
        extension = self.edges[0].extension(self.relative(motions)[0], self._piece.lead, loaded)
        stiffness = self._piece.rigidities()[0] / self._env.cloth.mesh.rest_length[self._element, 0]
        return array([stiffness * extension, 0.0, 0.0])

    def forces(self, motions: Array, loaded: bool) -> Array:
        """[N] on each vertex, in the shape of `motions`. The fourth number is a torque over the radius."""
        edge, piece, (relative,) = self.edges[0], self._piece, self.relative(motions)
        t, t_before, radius = edge.direction, unit(self._span_before), piece.record.radius
        lever, lever_before = t * (1 / edge.length), t_before * (1 / norm(self._span_before))
        spin = cross(lever, relative) + t * (motions[0, 3] / radius)
        spin_before = cross(lever_before, motions[0, :3] - motions[2, :3]) + t_before * (motions[2, 3] / radius)
        turn, axis = (spin - spin_before) * piece.lead, unit(t + t_before)
        bend, twist = self._strains(t_before, t) if loaded else (0.0, 0.0)
        _, bending, torsion = piece.rigidities()
        moment = (bend + turn - axis * (axis @ turn)) * bending + axis * ((twist + axis @ turn) * torsion)
        moment = moment * where(self._has_joint, 1 / self._env.cloth.mesh.joint_length[self._element], 0.0)
        on_end = cross(lever, moment) - edge.pull(self.tensions(motions, loaded)[0], relative, loaded)
        on_earlier, forces = cross(lever_before, moment), zeros(3, 4)
        forces[:, :3] = [-on_end - on_earlier, on_end, on_earlier]
        forces[0, 3], forces[2, 3] = -(moment @ t) / radius, moment @ t_before / radius
        return forces

    def turned_director(self, motions: Array) -> Array:
        """At the end of the substep."""
        edge, h = self.edges[0], self._env.substep()
        t = unit(edge.direction * edge.length + self.relative(motions)[0] * h)
        carried = _carried(director(self._env, self.vertices[0], edge.direction), edge.direction, t)
        angle = motions[0, 3] * h / self._piece.record.radius
        return carried * cos(angle) + cross(t, carried) * sin(angle)

    def _strains(self, t_before: Array, t: Array) -> tuple[Array, Scalar]:
        """b − b at rest, and φ."""
        binormal = cross(t_before, t)
        sine = norm(binormal)
        ratio = where((sine < 1e-3) & (t_before @ t > 0), 1 + binormal @ binormal / 6, atan2(sine, t_before @ t) / sine)
        own, earlier = director(self._env, self.vertices[0], t), director(self._env, self.vertices[2], t_before)
        rest = self._env.cloth.mesh.rest_bend[self._element]
        at_rest = (own + earlier) * rest[0] + (cross(t, own) + cross(t_before, earlier)) * rest[1]
        carried = _carried(earlier, t_before, t)
        return binormal * ratio - at_rest / 2, atan2(cross(carried, own) @ t, carried @ own)


def director(env: Env, vertex: Scalar, tangent: Array) -> Array:
    """Of the segment that begins at a vertex. It is made square to the tangent, as positions may have been set."""
    stored = env.cloth.before.director[vertex]
    square = stored - tangent * (stored @ tangent)
    return unit(where(square @ square > 1e-6, square, cross(tangent, array([0.36, 0.48, 0.8]))))


def _carried(vector: Array, start: Array, end: Array) -> Array:
    """Parallel transport, from one tangent to another, of a vector that is square to the first."""
    return vector - (start + end) * (vector @ end / maximum(1 + start @ end, 1e-6))
