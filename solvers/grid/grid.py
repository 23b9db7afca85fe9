"""The background grid of one environment, as the physics sees it."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager

from pliant._trace import Array, Memory, Scalar, Table, Variable, frozen, loop, when
from pliant._trace.maths import some, to_real
from pliant.solvers.grid.dirty_list import DirtyList
from pliant.solvers.grid.encoding import MASS, SQUEEZE, Encoding
from pliant.solvers.grid.link_sums import LinkSums
from pliant.solvers.grid.stencil import Stencil, Steps, cell_position, stencil_index
from pliant.solvers.grid.storage import Storage
from pliant.solvers.model.environment import Env
from pliant.solvers.model.layout import Tables

_LISTED, _STENCIL_LISTED = 1, 2

Nodes = Callable[[Steps], Scalar]  # those of one stencil


class Grid:
    """It has a layer for each velocity field; and with thin walls as many again, for what lies across one.

    Attributes:
        sums, results, claims: By node. `encoding` says how they are kept.
        notes: The integers of `tables._NOTES`.
    """

    def __init__(
        self,
        env: Env,
        storage: Storage,
        encoding: Encoding,
        values: Memory,
        marks: Memory,
        notes: Tables,
        link_sums: LinkSums,
    ) -> None:
        self._env, self.storage, self.encoding, self.notes, self.link_sums = env, storage, encoding, notes, link_sums
        self.dirty = DirtyList(notes)
        self._values, self._marks = Table(values, (0, encoding.channels)), Table(marks, (0, encoding.marks))
        self.sums = Table(values.at(0, "sums"), (0, encoding.sums), row=encoding.channels)
        results = self.sums.memory if encoding.in_place else values.at(encoding.sums, "results")
        self.results = Table(results, (0, encoding.results), row=encoding.channels)
        self.claims = Table(marks, (0, 3), row=encoding.marks)

    def across(self, slot: Scalar) -> Scalar:
        """A bit for each node of a particle's stencil that lies beyond a thin wall."""
        return self.notes.across[slot] if self._env.features.thin_walls else 0

    def stencil_nodes(self, field: Scalar, stencil: Stencil, across: Scalar) -> Nodes:
        """A node beyond a thin wall is a copy of its own."""
        nodes = self.storage.around(field, stencil.base)
        if not self._env.features.thin_walls:
            return nodes

        def node(steps: Steps) -> Scalar:
            is_beyond = (across >> stencil_index(steps)) & 1
            return nodes(steps) + is_beyond * self.storage.side_stride(self._env.count("fields"))

        return node

    def position(self, node: Scalar) -> Array:
        return cell_position(self._env, self.storage.cell(node))

    def field(self, node: Scalar) -> Scalar:
        return self.storage.layer(node) % self._env.count("fields")

    def mass_unit(self, field: Scalar) -> Scalar:
        """What 1 stands for in a sum of masses [kg]."""
        return self._env.scratch.mass_unit[field] if self.encoding.fixed_point else 1.0

    def negligible_weight(self, mass: Scalar, field: Scalar) -> Scalar:
        """A particle's share of a node that may round to no mass, so that the node is neither listed nor cleared."""
        return self.mass_unit(field) / mass if self.encoding.fixed_point else 0.0

    def has_mass(self, node: Scalar) -> Scalar:
        return self.sums[node, MASS] > (0 if self.encoding.fixed_point else 1e-18)

    def read(self, node: Scalar) -> tuple[Scalar, Array, Array]:
        """A node's mass [kg], velocity [m/s] and the centre of its mass [cells from the node]. It must have mass."""
        sums = to_real(self.sums[node])
        inverse = 1 / sums[MASS]
        speed_unit = self._env.world.cell_size / self._env.substep()
        mass = sums[MASS] * self.mass_unit(self.field(node))
        return (
            mass,
            sums[:MASS] * (inverse * speed_unit),
            sums[MASS + 1 : MASS + 1 + 3 * self.encoding.moments] * inverse,
        )

    def squeeze(self, node: Scalar) -> Scalar:
        """The mean of 1 − J over a node's liquid."""
        return to_real(self.sums[node, SQUEEZE]) / to_real(self.sums[node, MASS])

    def set_results(self, node: Scalar, results: Array) -> None:
        for channel, x in enumerate(self.encoding.stored(results)):
            self.results[node, channel] = x

    def add(self, node: Scalar, terms: Sequence[Scalar]) -> None:
        for channel, term in enumerate(terms):
            self.sums.add((node, channel), term)

    def add_mass(self, node: Scalar, mass: Scalar) -> Callable[[], Scalar]:
        """Adds a term, unless it is 0. Returns a function that says whether it is the node's first.

        Then the caller must list the node. A GPU waits for the answer only where that function is called.
        """
        before = Variable(1 if self.encoding.kind == "int" else 2**32)
        with when(mass != 0):
            if self.encoding.fixed_point:
                before.set(self.sums.update("add", (node, MASS), mass))
            else:
                before.set(self._marks.update("or", (node, 3), _LISTED))
                self.sums.add((node, MASS), mass)
        return lambda: before.get() == 0

    def add_and_list(self, nodes: Iterable[tuple[Scalar, Sequence[Scalar]]]) -> None:
        """Adds terms to several nodes, but for those to which they give no mass."""
        answers = []
        for node, terms in nodes:
            answers.append((node, self.add_mass(node, terms[MASS])))
            with when(terms[MASS] != 0):
                self.add(node, [0 if channel == MASS else term for channel, term in enumerate(terms)])
        self.dirty.append_those([(node, is_first()) for node, is_first in answers])

    def list_stencil(self, nodes: Nodes, across: Scalar) -> None:
        """Puts the nodes of a stencil in the dirty list, each once, where there is no window."""

        def list_all() -> None:
            for i in loop(width := self._env.world.stencil_width):
                for j in loop(width):
                    for node in (nodes((i, j, k)) for k in range(3)):
                        with self._first_to_mark(node, _LISTED):
                            self.dirty.append(node)

        with frozen():
            with when(across == 0), self._first_to_mark(nodes((0, 0, 0)), _STENCIL_LISTED):
                list_all()
            with when(across != 0):
                list_all()

    def drop_claims(self, node: Scalar, keys: Array) -> None:
        """Once they are enforced, so that `clear` need read nothing. An adjoint, whose sums are floats, needs them."""
        if self.encoding.fixed_point:
            with when(some(key != 0 for key in keys)):
                self.claims[node] = 0

    def clear(self, node: Scalar) -> None:
        self._values[node] = 0
        if not self.encoding.fixed_point:
            with when(some(mark != 0 for mark in self._marks[node])):
                self._marks[node] = 0
        if self._values.memory.adjoint is not None:
            self._values.adjoint[node] = 0

    @contextmanager
    def _first_to_mark(self, node: Scalar, bit: int) -> Iterator[None]:
        with when(self._marks[node, 3] & bit == 0), when(self._marks.update("or", (node, 3), bit) & bit == 0):
            yield
