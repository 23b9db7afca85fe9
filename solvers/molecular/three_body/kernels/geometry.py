"""What every kernel here shares: bond vectors, block numbers and spline intervals."""

from collections.abc import Iterator
from typing import Any

from pliant._trace import Array, Scalar, Variable, loop, parallel, repeat, stop_if, when
from pliant._trace.maths import maximum, minimum, to_int, where
from pliant.solvers.runtime.device import runtime
from pliant.solvers.runtime.launch import each, rows
from pliant.solvers.runtime.warp import WARP

# The columns of Buckets.atoms. Species s owns the legs from column LEGS + s to column LEGS + s + 1.
SPECIES, FRAME, FIRST_PAIR, END_PAIR, LEGS = range(5)
# The columns of Tables.blocks, after the interval counts of the three axes. Each axis has a FIRST_BREAK.
FIRST_BREAK, FIRST_POLYNOMIAL, FIRST_COLUMN = 3, 6, 7


def each_centre(count: Scalar) -> Iterator[Scalar]:
    """A top-level parallel loop. A GPU's blocks are small, so that a few atoms still use all of it."""
    return parallel(count, 2048, WARP) if runtime().on_gpu else each(count)


class Centre:
    """Atom i and its neighbours, from a kernel's arguments `x`, `cells`, `n_species` and the tables of `Buckets`."""

    def __init__(self, i: Scalar, given: dict[str, Any]) -> None:
        self.n_species = given["n_species"]
        self._x, self._pairs, self.legs = rows(given["x"], 3), rows(given["pairs"], 4), rows(given["legs"], 2)
        self._atoms = rows(given["atoms"], LEGS + 1 + self.n_species)
        self._own = self._atoms.row(i)
        self.species, self.frame = self._own[SPECIES], self._own[FRAME]
        self._origin, self._cell = self._x[i], rows(given["cells"], 3, 3)[self.frame]
        self.end_leg = self.first_leg(self.n_species)

    def first_leg(self, species: Scalar = 0) -> Scalar:
        return self._own[LEGS + species]

    def each_pair(self) -> Iterator[Scalar]:
        return loop(self._own[FIRST_PAIR], self._own[END_PAIR])

    def each_leg(self) -> Iterator[Scalar]:
        return loop(self.first_leg(), self.end_leg)

    def bond(self, pair: Scalar) -> tuple[Scalar, Scalar, Array]:
        """The neighbour, its species, and the vector to it [Å]."""
        row = self._pairs[pair]
        return row[0], self._atoms[row[0], SPECIES], (self._x[row[0]] - self._origin) + row[1:] @ self._cell

    def pair_block(self, other: Scalar) -> Scalar:
        return _unordered(self.species, other, self.n_species)

    def triplet_block(self, a: Scalar, b: Scalar) -> Scalar:
        n = self.n_species
        return (self.species + 1) * (n * (n + 1) // 2) + _unordered(a, b, n)


def _unordered(a: Scalar, b: Scalar, n_species: Scalar) -> Scalar:
    low = minimum(a, b)
    return low * n_species - low * (low + 1) // 2 + maximum(a, b)


class Axis:
    """Axis k of a block, from a kernel's arguments `blocks` and `breaks`."""

    def __init__(self, block: Scalar, k: int, given: dict[str, Any]) -> None:
        blocks = rows(given["blocks"], 8)
        self.first, self.intervals = blocks[block, FIRST_BREAK + k], blocks[block, k]
        self._breaks = breaks = given["breaks"].but(constant=True).at(self.first)
        self._low, self._high, self._scale = breaks[0], breaks[self.intervals], breaks[self.intervals + 1]

    def locate(self, r: Scalar) -> tuple[Scalar, Scalar]:
        """The interval that holds r, and how far into it r lies [Å]. The interval is -1 outside the open range."""
        inside, breaks = (self._low < r) & (r < self._high), self._breaks
        r = where(inside, r, self._low)
        guess = minimum(to_int((r - self._low) * self._scale), self.intervals - 1)  # right at once for even knots
        interval = Variable(guess)
        with when((r < breaks[guess]) | (r >= breaks[guess + 1])):
            for _ in repeat(self.intervals):
                s = interval.get()
                stop_if((breaks[s] <= r) & (r < breaks[s + 1]))
                interval.add(where(r < breaks[s], -1, 1))
        found = interval.get()
        return where(inside, found, -1), r - breaks[found]


def cubic(c: Array, u: Scalar) -> tuple[Any, Any]:
    """The value and slope of c[0] + c[1] u + c[2] u² + c[3] u³, in five multiply-adds."""
    high = c[3] * u + c[2]
    low = high * u + c[1]
    return low * u + c[0], (c[3] * u + high) * u + low
