"""The lattice and the symmetry operators of gemmi's structure, in the frame of its coordinates."""

import warnings
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pliant._errors import InputError, optional_module
from pliant.solvers.molecular import _operators

Symmetry = tuple[NDArray[np.float64], NDArray[np.float64], NDArray[np.float64], list[str]]

_SCALE_ROUNDING = 2e-3  # of a rotation that comes from SCALE's six decimals, in a cell of 1,000 Å
_MAX_STRAIN = 0.01  # of a symmetry mate; cells that were refined without their constraints stay well below
_FIX = "Correct it, or turn symmetry off (symmetry=False, --no-symmetry)."


def symmetry(source: Any, path: str) -> Symmetry | None:
    """See `Structure.symmetry`."""
    gemmi, cell = optional_module("gemmi", "molecules"), source.cell
    if cell.parameters[:3] in ((1, 1, 1), (0, 0, 0)):
        return None
    if np.isnan(cell.parameters).any():
        raise InputError(f"{path}: the cell {cell.parameters} lacks a length or an angle. {_FIX}")
    if not (min(cell.parameters) > 0 and cell.volume > 1e-6 * cell.a * cell.b * cell.c):
        raise InputError(f"{path}: the cell {cell.parameters} has no volume. {_FIX}")
    operators, named_by = _operators_of(gemmi, source, path)
    seitz = np.array([operator.float_seitz() for operator in operators])
    rotations, translations = seitz[:, :3, :3], seitz[:, :3, 3]
    ortho = np.array(gemmi.UnitCell(*cell.parameters).orth.mat.tolist())  # SCALE records are rounded
    if not _is_rigid(ortho @ rotations @ np.linalg.inv(ortho), _MAX_STRAIN):
        raise InputError(f"{path}: the cell {cell.parameters} does not fit {named_by}. {_FIX}")
    turn, origin = _frame(ortho, cell.frac)
    return turn @ ortho, rotations, translations + (rotations @ origin - origin), [op.triplet() for op in operators]


def doubts(source: Any) -> list[str]:
    """What the file says against taking its atoms and its cell for a whole crystal."""
    found, method = [], dict(source.info).get("_exptl.method", "").upper()
    if any(word in method for word in ("NMR", "MICROSCOPY")) and "DIFFRACTION" not in method:
        found.append(f"its method is {method}, so its cell may be a mere box. If so, use --no-symmetry.")
    if missing := sum(not operator.given for operator in source.ncs):
        found.append(f"its MTRIX records stand for {missing} more copies of the atoms, whose clashes are left out.")
    return found


def _operators_of(gemmi: Any, source: Any, path: str) -> tuple[list[Any], str]:
    """The file's own, if it has any, because a name can stand for several settings; and what to call them."""
    name, cell = source.spacegroup_hm, source.cell
    group = gemmi.find_spacegroup_by_name(name, cell.alpha, cell.gamma)  # the angles choose between R and H axes
    named = list(group.operations()) if group else []
    try:
        own = _operators.given(source)
    except (ValueError, RuntimeError) as error:
        raise InputError(f"{path}: its symmetry operators cannot be read ({error}). {_FIX}") from None
    if group and (not own or set(map(_operators.key, own)) == set(map(_operators.key, named))):
        return named, f"the space group {group.xhm()!r}"
    if not own:
        raise InputError(f"{path}: has a cell, but the space group {name!r} is unknown. {_FIX}")
    if not _operators.form_a_group(own):
        raise InputError(f"{path}: its {len(own)} symmetry operators form no group: is one missing? {_FIX}")
    if group:
        warnings.warn(
            f"{path}: its {len(own)} symmetry operators are not those of its space group {name!r}, and are used in "
            "their place. To go by the name, remove them.",
            stacklevel=4,
        )
    return own, "the file's symmetry operators"


def _frame(ortho: NDArray[np.float64], scale: Any) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """The rotation from the standard frame to the file's, and the fractional coordinates of the file's origin.

    SCALE records that describe another cell, such as a placeholder's, say nothing about the frame.
    """
    back = ortho @ np.array(scale.mat.tolist())
    if not _is_rigid(back, _SCALE_ROUNDING):
        return np.eye(3), np.zeros(3)
    left, _, right = np.linalg.svd(back.T)
    turned = np.abs(back - np.eye(3)).max() > _SCALE_ROUNDING
    return left @ right if turned else np.eye(3), np.array(scale.vec.tolist())


def _is_rigid(matrices: NDArray[np.float64], strain: float) -> bool:
    return bool(np.abs(matrices @ matrices.swapaxes(-1, -2) - np.eye(3)).max() < 2 * strain)
