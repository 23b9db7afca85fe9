# mypy: disable-error-code="no-untyped-def, untyped-decorator, no-untyped-call"
"""Device functions that every kernel here shares: bond vectors, block numbers and spline intervals."""

from typing import TYPE_CHECKING, Any

import taichi as ti

if TYPE_CHECKING:
    Arr = Any
    Rows = Any
    Static = Any
else:
    Arr, Static = ti.types.ndarray(), ti.template()
    Rows = ti.types.ndarray(dtype=ti.types.vector())  # a row's length is compiled in, which makes its loads cheap

# The columns of Buckets.atoms. Species s owns the legs from column LEGS + s to column LEGS + s + 1.
SPECIES, FRAME, FIRST_PAIR, END_PAIR, LEGS = range(5)
# The columns of Tables.blocks, after the interval counts of the three axes. Each axis has a FIRST_BREAK.
FIRST_BREAK, FIRST_POLYNOMIAL, FIRST_COLUMN = 3, 6, 7


@ti.func
def lattice(cells: Static, frame):
    """A frame's lattice vectors, as columns."""
    return ti.Matrix([[cells[frame, b, a] for b in range(3)] for a in range(3)])


@ti.func
def bond(x: Static, origin, cell, pair):
    """The vector [Å] from `origin` to a neighbour, given as its atom and three whole-cell shifts."""
    return (x[pair[0]] - origin) + cell @ ti.Vector([pair[1], pair[2], pair[3]])


@ti.func
def pair_block(a, b, n_species):
    low = ti.min(a, b)
    return low * n_species - ((low * (low + 1)) >> 1) + ti.max(a, b)


@ti.func
def triplet_block(centre, a, b, n_species):
    return (centre + 1) * ((n_species * (n_species + 1)) >> 1) + pair_block(a, b, n_species)


@ti.func
def load_axis(blocks: Static, breaks: Static, block, k: Static):
    """What `locate` needs of axis k of a block: the first break's place, the last interval, the range, the scale."""
    first, n = blocks[block][FIRST_BREAK + k], blocks[block][k]
    return ti.Struct(first=first, last=n - 1, low=breaks[first], high=breaks[first + n], scale=breaks[first + n + 1])


@ti.func
def locate(breaks: Static, axis, r):
    """The interval that holds r, and how far into it r lies [Å]. The interval is -1 outside the open range."""
    s, u = -1, r
    if axis.low < r and r < axis.high:
        s = ti.min(ti.cast((r - axis.low) * axis.scale, ti.i32), axis.last)  # right at once for even knots
        while r >= breaks[axis.first + s + 1]:
            s += 1
        u = r - breaks[axis.first + s]
        while u < 0:
            s -= 1
            u = r - breaks[axis.first + s]
    return s, u


@ti.func
def cubic(c0, c1, c2, c3, u):
    """The value and slope of c0 + c1 u + c2 u² + c3 u³, in five multiply-adds."""
    high = c3 * u + c2
    low = high * u + c1
    return low * u + c0, (c3 * u + high) * u + low
