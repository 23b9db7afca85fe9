"""Sums over an environment's cells. Where threads share them they are integers, so that their order cannot matter."""

from pliant._trace import Array, Memory, Scalar, Table
from pliant._trace.maths import to_long, to_real

_BINS = 32  # of each product, so that threads seldom queue
_PRODUCTS = 2
_COPIES = 32  # of the bins, where a whole GPU adds to them: it serves one cache line for one warp at a time


class Sums:
    """A term is rounded to a whole number of its `unit`. Taking a sum leaves it at zero."""

    def __init__(self, memory: Memory, fixed_point: bool, on_gpu: bool, is_wide: bool) -> None:
        self._fixed_point, self._on_gpu, self._bins = fixed_point, on_gpu, _BINS if memory.atomic else 1
        self._copies = _COPIES if on_gpu and is_wide else 1
        self._products = Table(memory.at(0, "products"), (self._copies, _PRODUCTS, _BINS))
        self._wrenches = Table(memory.at(self._copies * _PRODUCTS * _BINS, "wrenches"), (0,))
        self.to_fold = _PRODUCTS * _BINS * (self._copies > 1)

    @staticmethod
    def size(links: Scalar, on_gpu: bool, is_wide: bool) -> Scalar:
        return (_COPIES if on_gpu and is_wide else 1) * _PRODUCTS * _BINS + 6 * links

    def add_products(self, cell: Scalar, terms: Array, unit: Scalar) -> None:
        place = (cell if self._on_gpu else cell >> 8 << 3) & (self._bins - 1)  # a CPU thread keeps to a cache line
        for k, term in enumerate(self._encoded(terms, unit)):
            self._products.add((cell // _BINS % self._copies, k, place), term)

    def fold(self, item: Scalar) -> None:
        """Comes before `take_products`, for `to_fold` items. It gathers one bin's copies in the first."""
        places = [(copy, item // _BINS, item % _BINS) for copy in range(self._copies)]
        total = sum(self._products[place] for place in places)
        for copy, place in enumerate(places):
            self._products[place] = 0 if copy else total

    def take_products(self, unit: Scalar) -> Array:
        bins = [[self._products[0, k, place] for place in range(self._bins)] for k in range(_PRODUCTS)]
        for k in range(_PRODUCTS):
            for place in range(self._bins):
                self._products[0, k, place] = 0
        return [self._decoded(sum(row), unit) for row in bins]

    def add_wrench(self, link: Scalar, wrench: Array, unit: Scalar) -> None:
        for k, term in enumerate(self._encoded(wrench, unit)):
            self._wrenches.add(link * 6 + k, term)

    def take_wrench(self, item: Scalar, unit: Scalar) -> Scalar:
        """One number of one link's."""
        total = self._wrenches[item]
        self._wrenches[item] = 0
        return self._decoded(total, unit)

    def _encoded(self, terms: Array, unit: Scalar) -> Array:
        return to_long(terms * (1 / unit)) if self._fixed_point else terms

    def _decoded(self, total: Scalar, unit: Scalar) -> Scalar:
        return to_real(total) * unit if self._fixed_point else total
