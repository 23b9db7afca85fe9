"""Reads the files of a scene of atoms."""

import math
import warnings
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from pliant._errors import InputError
from pliant.engine.assembly.assembly import Assembly, placed
from pliant.engine.description.atoms import MAX_ATOMS, Atoms, Structure
from pliant.engine.mechanisms.parts import rotation

if TYPE_CHECKING:
    from pliant.solvers.molecular.three_body import Potential


@dataclass(frozen=True)
class Contents:
    """An `Atoms` with its files read and its pose applied. `potential` is None if it has yet to be fitted."""

    name: str
    entity: Atoms
    potential: "Potential | None"
    numbers: np.ndarray
    masses: np.ndarray
    positions: np.ndarray
    cell: np.ndarray
    pbc: np.ndarray


def read_atoms(assembly: Assembly) -> Contents:
    """Checks a scene of atoms against its files."""
    from ase.data import atomic_masses

    from pliant.solvers.molecular.three_body import Potential
    from pliant.solvers.molecular.three_body.elements import atomic_number, symbol

    scene = assembly.scene
    name, entity = next((name, entity) for name, entity in scene.entities.items() if isinstance(entity, Atoms))
    for other in sorted(set(scene.entities) - {name}):
        raise assembly.error(("entities", other), f"cannot share a scene with the atoms {name!r}. Use two scenes.")
    given = {"domain": scene.domain, "randomize": scene.randomize, "substeps": scene.substeps not in ("auto", 1)}
    for key in filter(given.get, given):
        raise assembly.error((key,), "has no meaning for atoms. Remove it.")
    with assembly.at("entities", name, "structure"):
        numbers, positions, cell, pbc = _structure(entity.structure, assembly)
    elements = [symbol(number) for number in np.unique(numbers)]
    with assembly.at("entities", name, "potential"), warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*one-body offsets")  # they move no atom
        potential = Potential.load(scene.folder / entity.potential.path) if entity.potential.path else None
        known = potential.basis.elements if potential else ("Si",)
        if missing := [element for element in elements if element not in known]:
            raise InputError(f"knows {', '.join(known)}, but the structure has {', '.join(missing)}. Use another.")
    with assembly.at("entities", name, "masses"):
        weights = {atomic_number(element): mass for element, mass in entity.masses.items()}
        if unused := sorted(set(map(symbol, weights)) - set(elements)):
            raise InputError(f"the structure has no {unused[0]}. Remove it.")
        table = np.zeros(numbers.max() + 1)
        for number in np.unique(numbers):
            table[number] = weights.get(number) or atomic_masses[number]
    turned = cell @ rotation(entity.orientation).as_matrix().T
    return Contents(name, entity, potential, numbers, table[numbers], placed(entity, positions), turned, pbc)


def _structure(structure: Structure, assembly: Assembly) -> tuple[Any, ...]:
    """Atomic numbers, positions, the cell, and which of its vectors are periodic."""
    from pliant.solvers.molecular.three_body import crystals, read_xyz
    from pliant.solvers.molecular.three_body.elements import atomic_number

    if structure.path:
        frames = read_xyz(assembly.scene.folder / structure.path)
        if (structure.frame or 1) > len(frames) or (len(frames) > 1 and not structure.frame):
            raise InputError(f"{structure.path} has {len(frames)} frames. Pick one, as in {{path: ..., frame: 1}}.")
        one = frames[(structure.frame or 1) - 1]
        numbers, positions, cell, pbc = one.numbers, one.positions, one.cells[0], one.pbc[0]
    else:
        assert structure.lattice and structure.spacing
        positions, cell = crystals.crystal(structure.lattice, structure.spacing)
        numbers, pbc = np.full(len(positions), atomic_number(structure.element)), np.ones(3, dtype=bool)
    repeats = np.array(structure.repeats)
    if (repeats > 1)[~pbc].any():
        raise InputError("repeats along a direction that is not periodic. Give 1 there.")
    if pbc.any() and (shortest := np.linalg.norm(cell[pbc], axis=1).min()) < 0.5:
        raise InputError(f"has a lattice vector of {shortest:.3g}. Give lengths in Å.")
    if (count := len(numbers) * math.prod(structure.repeats)) > MAX_ATOMS:
        raise InputError(f"has {count:,} atoms, past the limit of {MAX_ATOMS:,}. Use fewer repeats.")
    shifts = np.indices(structure.repeats).reshape(3, -1).T @ cell
    return np.tile(numbers, len(shifts)), (shifts[:, None] + positions).reshape(-1, 3), repeats[:, None] * cell, pbc
