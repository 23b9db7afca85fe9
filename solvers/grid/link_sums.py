"""What the nodes in contact tell each link. Phases read it from `scratch.link_sums`."""

from pliant._trace import Array, Memory, Scalar, Table
from pliant._trace.maths import to_long, to_real
from pliant.solvers.model.environment import Env
from pliant.solvers.model.tables import LINK_SUMS


class LinkSums:
    """Sums are made in scratch itself; or in fixed point in `integers`, and then decoded."""

    def __init__(self, env: Env, integers: Memory | None, atomic: bool) -> None:
        self._scratch, self._integers, self._atomic = env.scratch, integers, atomic

    def add(self, link: Scalar, first: int, values: Array) -> None:
        terms = values if self._integers is None else to_long(values * (1 / self._scratch.link_mass_unit[()]))
        for k, term in enumerate(terms):
            self._sums().add((link, first + k), term)

    def clear(self, item: Scalar) -> None:
        self._sums()[item // LINK_SUMS, item % LINK_SUMS] = 0

    def decode(self, item: Scalar) -> None:
        if self._integers is not None:
            total = to_real(self._integers[item]) * self._scratch.link_mass_unit[()]
            self._scratch.link_sums[item // LINK_SUMS, item % LINK_SUMS] = total

    def _sums(self) -> Table:
        sums = self._scratch.link_sums if self._integers is None else Table(self._integers, (0, LINK_SUMS))
        return sums.but(atomic=self._atomic)
