"""From gemmi's structure to the text of a file."""

import math
from collections.abc import Iterator
from typing import Any

from pliant._errors import InputError, optional_module
from pliant.solvers.molecular import _operators


def copy_to_write(source: Any, as_cif: bool) -> Any:
    """A copy of a structure of one model, with its residues as the file had them.

    gemmi merges residues that share a chain, a number and a name, as those of simulation files often do.
    """
    gemmi, copy = optional_module("gemmi", "molecules"), source.clone()
    del copy[0][:]
    for chain in source[0]:
        part, numbers = None, set[tuple[str, str, str]]()
        for residue in sorted((one for merged in chain for one in _separated(merged)), key=lambda r: r[0].serial):
            name = chain.name or (residue.segment if as_cif else "")  # mmCIF has no segments
            number = str(residue.seqid), residue.name, residue.segment
            if part is None or part.name != name or number in numbers:
                part, numbers = copy[0].add_chain(gemmi.Chain(name)), set()
            part.add_residue(residue)
            numbers.add(number)
    if any(map(math.isnan, copy.cell.parameters)):
        copy.cell = gemmi.UnitCell()
    elif copy.cell.is_crystal() and not copy.spacegroup_hm and not as_cif:
        copy.spacegroup_hm = " "  # or gemmi would claim P 1
    return copy


def as_text(source: Any, as_cif: bool, name: str) -> str:
    """`name` is that of the file, for messages."""
    source.setup_entities()
    if as_cif:
        source.assign_label_seq_id()
        document = source.make_mmcif_document()
        _operators.add_to_cif(document[0], source)
        return str(document.as_string())
    if any(len(at.chain.name) > 2 or len(at.residue.name) > 3 or len(at.atom.name) > 4 for at in source[0].all()):
        raise InputError(f"{name}: chain, residue or atom names are too long for the PDB format. Write a .cif file.")
    _operators.add_to_pdb(source)
    return str(source.make_pdb_string())


def _separated(residue: Any) -> Iterator[Any]:
    """Another residue begins where an atom's name comes again, after other residues' atoms."""
    starts, seen, previous = [0], set[tuple[str, str]](), 0
    for index, atom in enumerate(residue):
        if (atom.name, atom.altloc) in seen and atom.serial != previous + 1:
            starts.append(index)
            seen.clear()
        seen.add((atom.name, atom.altloc))
        previous = atom.serial
    for start, end in zip(starts, [*starts[1:], len(residue)], strict=True):
        one = residue.clone()
        del one[end:]
        del one[:start]
        yield one
