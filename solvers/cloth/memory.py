"""One environment's cloth and cables, as traced code sees them. `model.cloth_tables` lists the arrays."""

import math
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

import numpy as np

from pliant._trace import Array, Memory, Scalar, Table, Variable, loop, when
from pliant._trace.maths import array, maximum, where
from pliant.materials.cloth import Fabric, Rod, Thin
from pliant.solvers.model.cloth_tables import GROUP, Tiled, cloth_layouts
from pliant.solvers.model.environment import Env
from pliant.solvers.model.tables import LINK_SUMS

Field = Callable[[Scalar], Array]  # a motion for each vertex
_Kind = TypeVar("_Kind", bound=Thin)
_UPPER = np.triu_indices(3)


class _Arrays:
    """Each array of some layouts is an attribute."""

    def __init__(self, env: Env, *parts: tuple[Tiled, Memory]) -> None:
        self._env, self._parts = env, parts

    def __getattr__(self, name: str) -> Table:
        layout, memory = next(part for part in self._parts if name in part[0].shapes)
        return layout.table(name, memory, self._env.constants)


class Cloth:
    """Attributes:
    before, after: The state.
    x: Within a substep, `before.x`, or its copy in a GPU's shared memory.
    mesh: The constants.
    work: What lasts for a substep.
    sums: By link, what its contacts tell it. They are integers where threads share them.
    """

    def __init__(self, env: Env, values: Memory, notes: Memory, sums: Memory, fast: dict[str, Memory]) -> None:
        layouts, (integers, reals) = cloth_layouts(env.features), env.constants.memories
        self.before, self.after = (_Arrays(env, (layouts.state, state.memory)) for state in (env.before, env.after))
        self.mesh = _Arrays(env, (layouts.integers, integers), (layouts.reals, reals))
        self.work = _Arrays(env, (layouts.values, values), (layouts.notes, notes))
        self.sums = Table(sums, (0, LINK_SUMS))
        self.width, self.copies_x = 3 + env.features.cables, "x" in fast
        self.x = Table(fast["x"], (0, 3)) if self.copies_x else self.before.x
        for name in fast.keys() - {"x"}:
            setattr(self.work, name, Table(fast[name], (0, self.width)))


class Piece:
    """The cloth or cable that a vertex belongs to; or an element, if it is `of_element`."""

    def __init__(self, env: Env, index: Scalar, of_element: bool = False) -> None:
        mesh = env.cloth.mesh
        self._env, self.record = env, env.record("pieces", (mesh.element_piece if of_element else mesh.piece)[index])
        features = env.features
        self.is_cable = self.record.radius > 0 if features.cables and features.sheets else features.cables
        self.fabric, self.rod = self._material(Fabric), self._material(Rod)

    def by_kind(self, sheet: Callable[[], Any], cable: Callable[[], Any], like: Any) -> Any:
        """Only the kinds that the scene has are compiled."""
        if isinstance(self.is_cable, bool):
            return cable() if self.is_cable else sheet()
        result = Variable(like)
        with when(self.is_cable):
            result.set(cable())
        with when(~self.is_cable):
            result.set(sheet())
        return result.get()

    @property
    def density(self) -> Scalar:
        """Mass over `measure`."""
        return where(self.is_cable, self.rod.density, self.fabric.area_density)

    @property
    def vertex_mass(self) -> Scalar:
        """The mean [kg]."""
        return self.density * self.record.measure

    @property
    def radius(self) -> Scalar:
        """From the middle to the surface [m]."""
        return where(self.is_cable, self.record.radius, self.fabric.thickness / 2)

    @property
    def lead(self) -> Scalar:
        """How far ahead a strain is taken [s]: the substep, as the step is implicit, and the damping."""
        return self._env.substep() + self.fabric.damping

    def rigidities(self) -> tuple[Scalar, Scalar, Scalar]:
        """A cable's E A [N], E I and G J [N·m²]."""
        rod, square = self.rod, self.record.radius**2
        axial = rod.youngs_modulus * math.pi * square
        bending = axial * square / 4 * rod.bending_factor
        return axial, bending, bending / (1 + rod.poisson_ratio)

    def _material(self, kind: type[_Kind]) -> _Kind:
        return kind.model_construct(**dict(zip(kind.parameters(), self.record.parameters, strict=False)))


def masses(env: Env, vertex: Scalar) -> Array:
    """[kg] for each number of a motion. A solid cylinder's inertia is ½ m r²."""
    mass = Piece(env, vertex).density * env.cloth.mesh.measure[vertex]
    return array([mass, mass, mass, mass / 2][: env.cloth.width])


def inertia(env: Env, vertex: Scalar) -> Array:
    """The masses, with the air's drag in a substep."""
    return masses(env, vertex) * (1 + env.substep() * Piece(env, vertex).fabric.drag)


def in_groups(count: Scalar) -> Iterator[Scalar]:
    """A run-time loop, up to the next multiple of `GROUP`. A group's loads overlap, where single ones would queue."""
    for first in loop(0, maximum(count, 1), GROUP):  # the first group need not wait for the count
        yield from (first + k for k in range(GROUP))


def neighbours(env: Env, vertex: Scalar) -> Iterator[Scalar]:
    """A run-time loop over the other end of each edge."""
    mesh = env.cloth.mesh
    for k in loop(mesh.neighbour_count[vertex]):
        yield mesh.neighbour[vertex, k]


def packed(symmetric: Array) -> Array:
    """The 6 distinct entries of a symmetric 3 × 3 matrix."""
    return symmetric[_UPPER]


def unpacked(entries: Array) -> Array:
    full = np.zeros((3, 3), object)
    full[_UPPER] = full.T[_UPPER] = entries[:6]
    return full


def times(block: Array, motion: Array) -> Array:
    """A block is a packed matrix, and then any spin's entry."""
    return array([*(unpacked(block) @ motion[:3]), *(block[6:] * motion[3:])])
