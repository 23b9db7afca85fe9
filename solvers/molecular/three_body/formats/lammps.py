"""The .uf3 files of LAMMPS's `pair_style uf3`. They list knots as jk, ik, ij, and coefficients as ij, ik, jk."""

import datetime
import math
from collections.abc import Iterator

import numpy as np

from pliant._errors import InputError
from pliant.solvers.molecular.three_body.basis import Basis, sorted_elements
from pliant.solvers.molecular.three_body.elements import atomic_number, symbol
from pliant.solvers.molecular.three_body.formats.uf3_json import Model
from pliant.solvers.molecular.three_body.splines import Axis, Floats

_Spline = tuple[tuple[Axis, ...], Floats]
_MAX_LINE = 1022  # its reader's buffer, less the line end


def format_lammps(model: Model) -> str:
    _check_fits_lammps(model.basis)
    lines = []
    for block in model.basis.blocks:
        axes, full = block.axes[::-1], block.expand(model.coefficients)
        lines += [
            f"#UF3 POT UNITS: metal DATE: {datetime.date.today()} AUTHOR: pliant CITATION: none",
            f"{len(block.species)}B {block.name.replace('-', ' ')} 0 3 nk",  # LAMMPS accepts no other trims
            _line([axis.r_max for axis in axes] + [len(axis.knots) for axis in axes]),
            *(_line(axis.knots.tolist()) for axis in axes),
            _line(list(full.shape)),
            *map(_line, full.reshape(-1, full.shape[-1]).tolist()),
            "#",
        ]
        if max(map(len, lines)) > _MAX_LINE:
            raise InputError(
                f"LAMMPS hangs on lines over {_MAX_LINE} characters, and {block.name} needs {max(map(len, lines))}. "
                "Fit again with at most 40 intervals an axis, or keep the JSON."
            )
    return "\n".join(lines) + "\n"


def parse_lammps(text: str) -> Model:
    splines: dict[str, _Spline] = {}
    for line, words in _blocks(text):
        try:
            name, (axes, full) = _parse_block(words)
            if name in splines and not (splines[name][0] == axes and np.allclose(splines[name][1], full, 0, 1e-12)):
                raise InputError(f"It repeats {name} with other numbers. Keep one of the two.")
        except InputError as error:
            raise InputError(f"the block at line {line}: {error}") from error
        splines[name] = axes, full
    if not splines:
        raise InputError("has no block that starts with 2B or 3B. Is it a LAMMPS .uf3 file?")
    # The header always says 0 3, so the trims are read from the zeros.
    by_order = [[full for _, full in splines.values() if full.ndim == ndim] for ndim in (1, 3)]
    basis = Basis(
        sorted_elements({element for name in splines for element in name.split("-")}),
        {name: axes for name, (axes, _) in splines.items()},
        leading_trim=(_zeros(by_order[0]), _zeros(by_order[1])),
        trailing_trim=(_zeros(list(map(np.flip, by_order[0]))), _zeros(list(map(np.flip, by_order[1])))),
    )
    parts = [block.compress(splines[block.name][1]) for block in basis.blocks]
    return Model(basis, np.concatenate([np.zeros(len(basis.elements)), *parts]))


def _line(numbers: list[float]) -> str:
    return " ".join(repr(number).removesuffix(".0") for number in numbers)


def _check_fits_lammps(basis: Basis) -> None:
    fix = "Fit again with that, or keep the JSON."
    if min(basis.trailing_trim[: basis.degree - 1]) < 3:
        raise InputError(f"LAMMPS needs a trailing trim of 3, and this potential has {basis.trailing_trim}. {fix}")
    pair_range = {frozenset(block.species): block.axes[0].r_max for block in basis.pairs}
    for block in basis.triplets:
        ij, ik, jk = (axis.r_max for axis in block.axes)
        if not jk == 2 * ij == 2 * ik:
            raise InputError(f"LAMMPS needs r_max to be [r, r, 2 r], and {block.name} has {[ij, ik, jk]}. {fix}")
        shortest = min(pair_range[frozenset((block.species[0], other))] for other in block.species[1:])
        if ij > shortest:
            raise InputError(
                f"LAMMPS needs triplet legs no longer than their pairs, and {block.name} reaches {ij:g} Å where a "
                f"pair ends at {shortest:g} Å. {fix}"
            )


def _blocks(text: str) -> Iterator[tuple[int, list[str]]]:
    """The first line and the words of each block. A line that starts with # closes a block."""
    first, words = 0, list[str]()
    for number, line in enumerate(text.split("\n"), start=1):
        if not line.lstrip().startswith("#"):
            first = first if words else number
            words += line.partition("#")[0].split()
        elif words:
            yield first, words
            words = []
    if words:
        raise InputError(f"the block at line {first} has no closing # line. Is the file cut short?")


def _parse_block(words: list[str]) -> tuple[str, _Spline]:
    order = {"2B": 2, "3B": 3}.get(words[0].upper(), 0)
    if not order or len(words) < order + 4 or words[order + 3].lower() not in ("nk", "uk"):
        raise InputError("It must start like '2B W W 0 3 nk' or '3B W W W 0 3 nk'.")
    n_axes, species = 2 * order - 3, [atomic_number(word) for word in words[1 : order + 1]]
    try:
        numbers = np.array(words[order + 4 :], dtype=np.float64)
    except ValueError as error:
        raise InputError(f"It holds something that is no number ({error}). Use decimal points.") from error
    if not np.isfinite(numbers).all():
        raise InputError("It holds NaN or infinity. Give finite numbers.")
    counts = [int(count) for count in numbers[n_axes : 2 * n_axes]]
    shape = [count - 4 for count in reversed(counts)]
    if len(counts) < n_axes or min(counts) < 8 or len(numbers) != 3 * n_axes + sum(counts) + math.prod(shape):
        raise InputError(f"Its {len(numbers)} numbers do not agree with its knot counts {counts}. Is a line missing?")
    ranges, _, *knots, stated, values = np.split(numbers, np.cumsum([n_axes, n_axes, *counts, n_axes]))
    axes = tuple(Axis.from_knots(vector) for vector in reversed(knots))
    if stated.tolist() != shape or not np.allclose(ranges[::-1], [axis.r_max for axis in axes], 0, 1e-9):
        raise InputError("Its cutoffs or coefficient counts do not agree with its knots. Export it again.")
    full = values.reshape(shape)
    if species[-2] > species[-1]:
        species[-2:] = species[-1], species[-2]
        if order == 3:
            axes, full = (axes[1], axes[0], axes[2]), full.transpose(1, 0, 2)
    return "-".join(map(symbol, species)), (axes, full)


def _zeros(arrays: list[Floats]) -> int:
    """How many leading entries, up to 3, are zero along every axis of every array."""
    return min([3, *(int(index.min()) for array in arrays for index in array.nonzero() if len(index))])
