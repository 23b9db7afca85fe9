"""Between files as people save them and gemmi, which reads a malformed number as 0 without a word."""

import math
import re
import warnings
from collections import defaultdict
from typing import Any

import numpy as np

from pliant._errors import InputError, optional_module
from pliant._files import PathLike
from pliant.solvers.molecular import _operators
from pliant.solvers.molecular._packed_text import read_packed

MAX_BYTES = 2**30  # after unpacking
WATERS = ("HOH", "DOD", "WAT", "H2O", "SOL", "TIP", "SPC")
FORCE_FIELD_AMINO_ACIDS = frozenset(["HID", "HIE", "HIP", "HSD", "HSE", "HSP", "CYX", "CYM", "ASH", "GLH", "LYN"])

_FORCE_FIELD_IONS = {"SOD": "NA", "POT": "K", "CLA": "CL", "CAL": "CA", "CES": "CS"}
_FOUR_LETTER_AMINO_ACID = re.compile("HIS[ABDEH1]|LYS[HN]|CYS[H2]|ASP[HP]|GLU[HP]|ARGN")
_CIF_START = re.compile(r"^[ \t]*data_", re.IGNORECASE | re.MULTILINE)
_PDB_ATOM = re.compile(r"ATOM[ \t\d]|HETATM", re.IGNORECASE)
_PDB_END = re.compile(r"END\s*$|END ", re.IGNORECASE)
_PDB_CELL = ((6, 15), (15, 24), (24, 33), (33, 40), (40, 47), (47, 54))
_CIF_CELL = ("length_a", "length_b", "length_c", "angle_alpha", "angle_beta", "angle_gamma")
_HEXADECIMAL = re.compile(r"(?=.*[a-f])[2-9][\da-f]{3}")
_RESIDUE_NUMBER = re.compile(r" *-?\d+ *|[A-Za-z][A-Za-z\d]{3}")
_NUMBER = re.compile(r" *[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)? *")


def parse(path: PathLike, model: int | None) -> Any:
    """gemmi's structure with the cell of `model`, an element for every atom, and serial numbers in the file's order."""
    gemmi = optional_module("gemmi", "molecules")
    text, cut = read_packed(path, MAX_BYTES, "Keep only the model you need.")
    if cut:
        raise InputError(f"{path}: the gzip data is damaged or cut short. Fetch it again.")
    text = text.encode("ascii", errors="replace").decode()  # one byte a character keeps PDB columns in place
    try:
        source = _parse_cif(gemmi, text, path) if _CIF_START.search(text) else _parse_pdb(gemmi, text, path, model)
    except InputError:
        raise
    except (RuntimeError, ValueError, IndexError) as error:
        reason = " ".join(str(error).replace("data:", "line ", 1).replace("string:", "line ", 1).split())
        raise InputError(f"{path}: is not valid PDB or mmCIF ({reason}). Correct it, or fetch it again.") from error
    if not any(model.count_atom_sites() for model in source):
        raise InputError(f"{path}: has no ATOM, HETATM or _atom_site records. Give a PDB or mmCIF coordinate file.")
    return source


def _parse_pdb(gemmi: Any, text: str, path: PathLike, model: int | None) -> Any:
    lines = text.split("\n")
    end = next((index for index, line in enumerate(lines) if _PDB_END.match(line)), len(lines))
    if any(map(_PDB_ATOM.match, lines[end:])):
        warnings.warn(
            f"{path}, line {end + 1}: the atoms after END are left out. To read them, remove it, "
            "or make it ENDMDL if they are another model.",
            stacklevel=4,
        )
    del lines[end:]
    atoms = []
    for index, line in enumerate(lines):
        if _PDB_ATOM.match(line):
            lines[index] = _checked_atom(line.expandtabs(), f"{path}, line {index + 1}")
            atoms.append(index)
        elif line[:6].upper() == "CRYST1":
            if not all(_is_number(line[start:stop]) for start, stop in _PDB_CELL):
                raise _bad_numbers(f"{path}, line {index + 1}", "the cell in columns 7 to 54", line[6:54])
        elif _PDB_ATOM.match(line.lstrip()) and line.count(".") >= 3:
            raise InputError(f"{path}, line {index + 1}: the atom record is indented. Start it in column 1.")
    _complete_atoms(gemmi, lines, atoms)
    _drop_later_cells(lines, model)
    return gemmi.read_pdb_string("\n".join(lines))


def _checked_atom(line: str, place: str) -> str:
    """The record in 80 columns, with numbers that gemmi reads as they were meant."""
    if len(line.rstrip()) < 54 or not all(_is_number(line[at : at + 8]) for at in (30, 38, 46)):
        raise _bad_numbers(place, "x, y and z, 8 columns each from column 31", line[30:54])
    if _HEXADECIMAL.fullmatch(line[22:26]):  # how VMD counts on past 9,999
        line = line[:22] + _hybrid36(int(line[22:26], 16), 4) + line[26:]
    elif not _RESIDUE_NUMBER.fullmatch(line[22:26]):
        raise _bad_numbers(place, "a residue number in columns 23 to 26", line[22:26])
    line = line.ljust(80)
    occupancy = line[54:60] if line[54:60].strip() else "  1.00"
    charge = line[78:80] if re.fullmatch(r"\d[-+]|[-+]\d", line[78:80]) else "  "  # old files keep a line number here
    return line[:54] + occupancy + line[60:78] + charge


def _complete_atoms(gemmi: Any, lines: list[str], atoms: list[int]) -> None:
    """Numbers the atom records, gives each an element, and keeps a residue's fourth letter out of its chain's name."""
    aligned, names_by_chain = set(), defaultdict(set)
    for line in (lines[index] for index in atoms):
        names_by_chain[line[20:22]].add(line[17:21])
        if line[12] == " ":
            aligned.add(line[17:20])
    # gemmi takes column 21 for the first letter of a chain's two, which it is in other files.
    spilled = {chain for chain, names in names_by_chain.items() if all(map(_FOUR_LETTER_AMINO_ACID.fullmatch, names))}
    for serial, index in enumerate(atoms, start=1):
        line = lines[index]
        element = line[76:78].strip()
        if not (element.isalpha() and gemmi.Element(element).atomic_number):
            element = _guess_element(gemmi, line[12:16], line[17:20], line[17:20] in aligned)
        record, letter = "ATOM" if line[0] in "Aa" else "HETATM", " " if line[20:22] in spilled else line[20]
        lines[index] = f"{record:6}{_hybrid36(serial, 5)} {line[12:20]}{letter}{line[21:76]}{element:>2}{line[78:]}"


def _drop_later_cells(lines: list[str], model: int | None) -> None:
    """A trajectory gives each model a cell of its own, and gemmi would keep the last."""
    number, has_cell, reached = 1, False, False
    for index, line in enumerate(lines):
        record = line[:6].upper()
        if record in ("ATOM  ", "HETATM"):
            reached = reached or model in (None, number)
        elif record.startswith("MODEL") and (given := line[6:14].strip()).isdigit():
            number = int(given)
        elif record == "ENDMDL":
            number += 1
        elif record == "CRYST1":
            if reached and has_cell:
                lines[index:] = [
                    "REMARK" if later[:5].upper() in ("CRYST", "SCALE") else later for later in lines[index:]
                ]
                return
            has_cell = True


def _parse_cif(gemmi: Any, text: str, path: PathLike) -> Any:
    blocks = [block for block in gemmi.cif.read_string(text) if len(block.find_values("_atom_site.Cartn_x"))]
    if not blocks:
        return []
    block = blocks[0]
    for tag in [f"_atom_site.Cartn_{axis}" for axis in "xyz"] + [f"_cell.{name}" for name in _CIF_CELL]:
        column = block.find_values(tag)
        for row, value in enumerate(column):
            if math.isfinite(gemmi.cif.as_number(value)) or (tag.startswith("_cell") and gemmi.cif.is_null(value)):
                continue
            column[row] = gemmi.cif.as_string(value).strip() or "?"
            if not _is_number(column[row]):
                raise _bad_numbers(f"{path}, row {row + 1} of {tag}", "a number", value)

    table = block.find_mmcif_category("_atom_site.")
    table.ensure_loop()
    for name in ("id", "type_symbol", "label_alt_id", "label_asym_id"):  # without these gemmi finds no atoms
        if not len(block.find_values(f"_atom_site.{name}")):
            table.loop.add_columns([f"_atom_site.{name}"], ".")
    ids = block.find_values("_atom_site.id")
    if list(ids) != (in_order := [str(row + 1) for row in range(len(ids))]):
        renamed = dict(zip(ids, in_order, strict=True))
        for column, values in ((ids, in_order), (aniso := block.find_values("_atom_site_anisotrop.id"), None)):
            for row, value in enumerate(values or [renamed.get(old, "0") for old in aniso]):
                column[row] = value
    source = gemmi.make_structure_from_block(block)
    _complete_crystal(gemmi, block, source)
    _operators.note_from_cif(block, source)
    for model in source:
        for site in model.all():
            if not site.atom.element.atomic_number:
                site.atom.element = gemmi.Element(_guess_element(gemmi, site.atom.name, site.residue.name, False))
    return source


def _complete_crystal(gemmi: Any, block: Any, source: Any) -> None:
    """gemmi takes part of a cell for none, and knows one of the tags that name a space group."""
    cell = [gemmi.cif.as_number(block.find_value(f"_cell.{name}") or "?") for name in _CIF_CELL]
    if np.isnan(cell).any() and not np.isnan(cell[:3]).all():
        source.cell = gemmi.UnitCell(*cell)
    if not source.spacegroup_hm:
        source.spacegroup_hm = gemmi.cif.as_string(block.find_value("_space_group.name_H-M_alt") or "?")


def _guess_element(gemmi: Any, padded_name: str, residue: str, aligned: bool) -> str:
    """The element of an atom that names none. `aligned`: the residue's names keep to the PDB format's columns."""
    name, residue = re.sub("[^A-Z]", "", padded_name.upper()), re.sub("[^A-Z0-9]", "", residue.upper())
    known = gemmi.find_tabulated_residue(residue)
    polymer = residue in FORCE_FIELD_AMINO_ACIDS or (known and (known.is_amino_acid() or known.is_nucleic_acid()))
    if name == residue.rstrip("0123456789") and len(symbol := _FORCE_FIELD_IONS.get(name, name)) <= 2:
        return symbol or "X"
    if name[:2] in ("SE", "CL", "BR", "FE", "ZN", "MG", "MN", "CU"):
        return name[:2]
    if not polymer and padded_name[:2].isalpha() and gemmi.Element(name[:2]).atomic_number:
        # The format starts two-letter elements in the first column, but also all names of four characters.
        by_column = aligned and len(padded_name.strip()) < 4
        if by_column or name[0] not in "HDBCNOFPS":
            return name[:2]
    return name[:1] or "X"


def _hybrid36(number: int, width: int) -> str:
    """Where decimal digits run out, the PDB format counts on in base 36, from A000."""
    return (
        str(number).rjust(width)
        if number < 10**width
        else np.base_repr(number - 10**width + 10 * 36 ** (width - 1), 36)
    )


def _is_number(text: str) -> bool:
    return _NUMBER.fullmatch(text) is not None and math.isfinite(float(text))


def _bad_numbers(place: str, wanted: str, found: str) -> InputError:
    fix = "Use a decimal point, not a comma." if "," in found else "Is the file cut short, or are its columns shifted?"
    return InputError(f"{place}: expected {wanted}, but found {found.strip()!r}. {fix}")
