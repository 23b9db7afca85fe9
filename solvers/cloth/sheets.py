"""The elasticity of cloth.

Membrane: a triangle's strain is linear in the extensions of its three edges, which is exact along each of them.

Bending: at an edge, let K be the sum of the two unit vectors that point from it into its triangles. |K| = 2 sin(θ / 2)
for the hinge angle θ, and while cloth does not stretch, K is linear in the positions (Bergou et al. 2006). A triangle's
curvature comes from its three hinges (Grinspun et al. 2006), so the energy ½ D xᵀ B x has one constant matrix B.
Cloth that is curved at rest has the further energy −D Σ crease × 2 sin(θ / 2), which balances that in its rest shape.
"""

from pliant._trace import Array, Scalar, Variable
from pliant._trace.maths import array, cross, maximum, norm, unit, zeros
from pliant.solvers.cloth.memory import Field, Piece, in_groups
from pliant.solvers.cloth.stretch import Edge
from pliant.solvers.model.environment import Env


class Triangle:
    def __init__(self, env: Env, element: Scalar) -> None:
        self._env, self._element = env, element
        self.vertices = env.cloth.mesh.corner[element]
        self._piece, x = Piece(env, element, of_element=True), [env.cloth.x[i] for i in self.vertices]
        self.edges = [Edge(env, element, k, x[k], x[(k + 1) % 3]) for k in range(3)]

    def relative(self, motions: Array) -> list[Array]:
        """The velocity of each edge's end, seen from its start."""
        return [motions[(k + 1) % 3, :3] - motions[k, :3] for k in range(3)]

    def tensions(self, motions: Array, loaded: bool) -> Array:
        """[N] along each edge, for the `motions` of its vertices."""
        fabric, strain_map = self._piece.fabric, self._env.cloth.mesh.strain_map[self._element]
        pairs = zip(self.edges, self.relative(motions), strict=True)
        strain = strain_map @ array([edge.extension(relative, self._piece.lead, loaded) for edge, relative in pairs])
        moduli = array([fabric.stretch_stiffness, fabric.stretch_stiffness, 4 * fabric.shear_stiffness])
        return (moduli * strain) @ strain_map

    def forces(self, motions: Array, loaded: bool) -> Array:
        """[N] on each vertex, in the shape of `motions`."""
        parts = zip(self.edges, self.tensions(motions, loaded), self.relative(motions), strict=True)
        pulls, forces = (
            [edge.pull(tension, relative, loaded) for edge, tension, relative in parts],
            zeros(*motions.shape),
        )
        forces[:, :3] = [pulls[k] - pulls[k - 1] for k in range(3)]
        if loaded and self._env.features.creases:
            forces[:, :3] += self._crease_forces()
        return forces

    def _crease_forces(self) -> Array:
        """This triangle's half of each hinge. They are explicit, and so are found where the vertices are heading."""
        cloth, lead = self._env.cloth, self._piece.lead

        def ahead(vertex: Scalar) -> Array:
            return cloth.x[vertex] + cloth.before.motion[vertex][:3] * lead

        x, loads = [ahead(i) for i in self.vertices], zeros(3)
        for k in range(3):
            start, edge = x[k], x[(k + 1) % 3] - x[k]
            tips = x[k - 1] - start, ahead(maximum(cloth.mesh.opposite[self._element, k], 0)) - start
            feet = [tip @ edge / (edge @ edge) for tip in tips]
            own, other = (tip - edge * foot for tip, foot in zip(tips, feet, strict=True))
            load = cloth.mesh.crease[self._element, k] * norm(unit(own) - unit(other)) / (2 * norm(own))
            loads[[k, (k + 1) % 3, k - 1]] += array([feet[0] - 1, -feet[0], 1.0]) * load
        normal = unit(cross(x[1] - x[0], x[2] - x[0])) * self._piece.fabric.bending_stiffness
        return array([normal * load for load in loads])


def bending_force(env: Env, vertex: Scalar, field: Field, loaded: bool) -> Array:
    """−D B x [N]. Each row of B sums to zero, so it acts on differences, which float32 holds far better."""
    mesh, x, piece, total = env.cloth.mesh, env.cloth.x, Piece(env, vertex), Variable(zeros(3))
    own_place, own_velocity, lead = x[vertex], field(vertex)[:3], piece.lead
    for k in in_groups(mesh.bending_count[vertex]):
        other = mesh.bending_vertex[vertex, k]
        apart = (field(other)[:3] - own_velocity) * lead + (x[other] - own_place if loaded else 0.0)
        total.add(apart * mesh.bending_weight[vertex, k])
    return total.get() * -piece.fabric.bending_stiffness


def bending_damper(env: Env, vertex: Scalar) -> Scalar:
    """How that force falls with the vertex's own velocity [N·s/m]."""
    piece = Piece(env, vertex)
    return env.cloth.mesh.bending_own[vertex] * piece.fabric.bending_stiffness * piece.lead
