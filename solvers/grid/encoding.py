"""What a node holds, and whether its sums are floats or fixed-point integers."""

from dataclasses import dataclass

from pliant._trace import Array, Scalar
from pliant._trace.maths import array, bits, floor, to_int, to_long

MASS = 3  # the channel after a node's momentum
SQUEEZE = 7  # and the one after its moments


@dataclass(frozen=True)
class Encoding:
    """A node has `sums`, which P2G adds to; `results`, which G2P reads; and `marks`, which are 64-bit integers.

    Attributes:
        moments: The sums include the first moment of mass, which shows where velocity fields touch.
        squeeze: The sums include a liquid's mass times its 1 − J, and the results the change of that.
        flip: The sums go on with the impulse of forces alone, and the results with the velocity without it.
        looseness: Last come the grains' mass times their looseness, and the mean of that.
        sides: 2 if each node has a copy for what lies beyond a thin wall, or else 1.
        fixed_point: Sums are integers, which do not depend on the order of their terms.
        in_place: A node's results overwrite its sums.
        in_vectors: A CPU handles four of a node's numbers at once.
    """

    double: bool
    moments: bool
    squeeze: bool
    flip: bool
    looseness: bool
    sides: int
    fixed_point: bool
    in_place: bool
    in_vectors: bool

    @property
    def sums(self) -> int:
        """Momentum, mass, and any moment, squeeze, impulse and looseness."""
        return self.first_flip_sum + 3 * self.flip + self.looseness

    @property
    def first_flip_sum(self) -> int:
        return 4 + 3 * self.moments + self.squeeze

    @property
    def results(self) -> int:
        """Those that are `meaningful`, and any that fills a vector."""
        return 4 + 4 * self.flip if self.in_vectors else self.meaningful

    @property
    def meaningful(self) -> int:
        return self.first_flip_result + 3 * self.flip + self.looseness

    @property
    def first_flip_result(self) -> int:
        return 3 + (self.squeeze or (self.flip and self.in_vectors))

    @property
    def channels(self) -> int:
        return max(self.sums, self.results) if self.in_place else self.sums + self.results

    @property
    def marks(self) -> int:
        """A claim for each axis; and, where sums are floats, bits that say whether the node is in the dirty list."""
        return 3 if self.fixed_point else 4

    @property
    def kind(self) -> str:
        return "real" if not self.fixed_point else "long" if self.double else "int"

    @property
    def fraction_bits(self) -> int:
        """A particle's mass is at most 2 to this power, in fixed point. Sums may be 2**9 times as large."""
        return 50 if self.double else 22

    def term(self, x: Scalar) -> Scalar:
        """A term of a sum, as it is stored."""
        if self.kind == "int":  # rounds |x| < 2**22 with one addition
            return bits(x + 1.5 * 2**23, "int") - 0x4B400000
        return to_long(x) if self.fixed_point else x

    def fair_terms(self, vector: Array, seed: Scalar) -> Array:
        """Rounds up or down by a hash of `seed`, so that on average even a fraction of a unit counts."""
        if self.kind != "int":
            return to_long(vector)
        noise = bits(seed, "int") * -0x61C88647
        return to_int(floor(vector + array([((noise >> shift & 255) + 0.5) / 256 for shift in (24, 16, 8)])))

    def stored(self, results: Array) -> Array:
        """Results are reals, whose bits lie in the memory of the sums."""
        return array([bits(x, self.kind) for x in results]) if self.fixed_point else results

    def decoded(self, stored: Array) -> Array:
        return array([bits(x, "real") for x in stored]) if self.fixed_point else stored
