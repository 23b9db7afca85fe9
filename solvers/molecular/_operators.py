"""The symmetry operators that a file gives itself. gemmi's structure drops them, so they are kept in its `info`."""

import re
from typing import Any

import numpy as np

from pliant._errors import optional_module

_LISTED, _HALL = "_space_group_symop.operation_xyz", "_space_group.name_Hall"
_CIF_TAGS = {_LISTED: "_symmetry_equiv.pos_as_xyz", _HALL: "_symmetry.space_group_name_Hall"}  # and their older names
_TRIPLET = re.compile(r"REMARK 290 +\d+555 +(\S.*,.*,.*)", re.IGNORECASE)
_MATRIX_ROW = re.compile(r"REMARK 290 +SMTRY[123] +\d+ (.*)", re.IGNORECASE)
_MOST = 1536  # the largest space group has 192, and a cell that is doubled each way eight times that
_ROUNDING = 0.01  # of a fractional operator that comes from SMTRY's decimals


def note_from_cif(block: Any, source: Any) -> None:
    cif = optional_module("gemmi", "molecules").cif
    for tag, older in _CIF_TAGS.items():
        for name in (older, tag):
            if values := [cif.as_string(value) for value in block.find_values(name) if not cif.is_null(value)]:
                source.info[tag] = ";".join(values)


def given(source: Any) -> list[Any]:
    """gemmi's operators, the identity first; or none. Raises `ValueError` or `RuntimeError` if they cannot be read."""
    gemmi, info = optional_module("gemmi", "molecules"), dict(source.info)
    triplets = info[_LISTED].split(";") if _LISTED in info else _in_remarks(source, _TRIPLET)
    if triplets:
        operators = [gemmi.Op(triplet.strip()) for triplet in triplets]
    elif _HALL in info:
        operators = list(gemmi.symops_from_hall(info[_HALL]))
    else:
        operators = _from_matrices(gemmi, source)
    distinct = {key(operator): operator.wrap() for operator in operators}
    return [distinct[name] for name in sorted(distinct, key=lambda name: name != "x,y,z")]


def key(operator: Any) -> str:
    """The same for operators that differ by whole cells."""
    return str(operator.wrap().triplet()).lower()


def form_a_group(operators: list[Any]) -> bool:
    keys = set(map(key, operators))
    if len(keys) > _MOST or any(abs(operator.det_rot()) != operator.DEN**3 for operator in operators):
        return False
    return all(key(first * second) in keys for first in operators for second in operators)


def add_to_cif(block: Any, source: Any) -> None:
    if triplets := _to_write(source):
        loop = block.init_loop("_space_group_symop.", ["id", "operation_xyz"])
        for number, triplet in enumerate(triplets, 1):
            loop.add_row([str(number), triplet])


def add_to_pdb(source: Any) -> None:
    """A PDB file's own remarks are written as they were."""
    if not any(remark.startswith("REMARK 290") for remark in source.raw_remarks):
        lines = [f"REMARK 290 {number:7}555   {triplet.upper()}" for number, triplet in enumerate(_to_write(source), 1)]
        source.raw_remarks = [*source.raw_remarks, *lines]


def _to_write(source: Any) -> list[str]:
    try:
        return list(map(key, given(source)))
    except (ValueError, RuntimeError):  # such a file is only read with its symmetry turned off
        return []


def _in_remarks(source: Any, pattern: re.Pattern[str]) -> list[str]:
    return [found[1] for remark in source.raw_remarks if (found := pattern.match(remark))]


def _from_matrices(gemmi: Any, source: Any) -> list[Any]:
    """SMTRY records act on Cartesian coordinates."""
    rows = [row.split() for row in _in_remarks(source, _MATRIX_ROW)]
    if not rows:
        return []
    if len(rows) % 3 or any(len(row) != 4 for row in rows):
        raise ValueError("each needs three SMTRY records of four numbers")
    cartesian, scale = np.tile(np.eye(4), (len(rows) // 3, 1, 1)), np.eye(4)
    cartesian[:, :3] = np.array(rows, float).reshape(-1, 3, 4)
    scale[:3, :3], scale[:3, 3] = source.cell.frac.mat.tolist(), source.cell.frac.vec.tolist()
    exact = (scale @ cartesian @ np.linalg.inv(scale))[:, :3] * gemmi.Op.DEN
    if not np.abs(exact - exact.round()).max() < _ROUNDING * gemmi.Op.DEN:
        raise ValueError("the SMTRY records do not fit the cell")
    operators = [gemmi.Op() for _ in exact]
    for operator, whole in zip(operators, exact.round().astype(int), strict=True):
        operator.rot, operator.tran = whole[:, :3].tolist(), whole[:, 3].tolist()
    return operators
