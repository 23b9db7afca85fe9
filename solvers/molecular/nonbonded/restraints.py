"""From a structure file to its list of contacts, and from that list to a report of clashes."""

import copy
import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from pliant._errors import InputError
from pliant._files import PathLike
from pliant.solvers.molecular.neighbors import find_neighbors
from pliant.solvers.molecular.nonbonded import chemistry
from pliant.solvers.molecular.nonbonded.contacts import Contacts
from pliant.solvers.molecular.structure import Structure, read_structure
from pliant.solvers.runtime.arrays import Array, as_integers, as_points, as_real, check_finite, check_memory

_SPECIAL_POSITION = 0.8  # an atom this close to its own image [Å] lies on a symmetry element


@dataclass(frozen=True)
class Clash:
    """Atom i overlaps the copy of atom j under `operator`, shifted by `offset` cells. Lengths are in Å."""

    i: int
    j: int
    atom_i: str
    atom_j: str
    distance: float
    overlap: float
    symop: int
    operator: str
    offset: tuple[int, int, int]


def read(path: PathLike, *, model: int | None = None, **options: Any) -> "Restraints":
    """The restraints of a PDB or mmCIF file, without its hydrogens. `options` are those of `Restraints`."""
    atoms = read_structure(path, model)
    # The dummy sites of water models, NMR's pseudo-atoms and lone pairs take no room.
    pseudo = (atoms.element == "X") & (np.char.startswith(atoms.name, "Q") | np.char.startswith(atoms.name, "LP"))
    heavy = ~np.isin(atoms.element, ("H", "D")) & (~atoms.water | (atoms.element == "O")) & ~pseudo
    if not heavy.any():
        raise InputError(f"{path}: has only hydrogen atoms. Check its element column.")
    return Restraints(atoms.select(heavy), **options)


class Restraints:
    """The contacts of a structure, with its symmetry mates. All arrays are NumPy's.

    Args:
        atoms: The asymmetric unit.
        cutoff: Pairs closer than this are listed [Å].
        symmetry: False treats the molecule as isolated.
        exclude: Atoms joined by up to this many bonds do not repel: 1, 2 or 3.
        inter_residue_only: Atoms of one residue do not repel either.
        rebuild_threshold: How far an atom may move before `needs_rebuild` [Å].
        bonds, radii, roles: Replace those derived from the file: (B, 2), (N,) [Å] and (N,). A role is 0 for none,
            1 for a hydrogen-bond donor, 2 for an acceptor and 3 for both.

    Attributes:
        xyz: The coordinates that the list was built from [Å], (N, 3).
        contacts: The packed list. Its arguments are attributes too, sorted by (i, j, symop, offset).
    """

    def __init__(
        self,
        atoms: Structure,
        *,
        cutoff: float = 6.0,
        symmetry: bool = True,
        exclude: int = 3,
        inter_residue_only: bool = False,
        rebuild_threshold: float = 1.0,
        bonds: Array | None = None,
        radii: Array | None = None,
        roles: Array | None = None,
    ) -> None:
        if exclude not in (1, 2, 3):
            raise InputError(f"exclude is {exclude!r}. Give 1, 2 or 3 bonds.")
        for name, length in (("cutoff", cutoff), ("rebuild_threshold", rebuild_threshold)):
            if not 0 < length < math.inf:
                raise InputError(f"{name} is {length}. Give a finite length above 0.")
        n = len(atoms)
        self.atoms, self.cutoff, self.rebuild_threshold = atoms, cutoff, rebuild_threshold
        self.bonds = chemistry.find_bonds(atoms) if bonds is None else _integers(bonds, "bonds", (-1, 2), n - 1)
        self.roles = chemistry.hydrogen_bond_roles(atoms) if roles is None else _integers(roles, "roles", (n,), 3)
        self.radii = chemistry.contact_radii(atoms) if radii is None else _radii(radii, n)
        isolated = (None, np.eye(3)[None], np.zeros((1, 3)), ["x,y,z"])
        crystal: Any = (symmetry and atoms.symmetry()) or isolated
        self.ortho, self.rotations, self.translations, self.operators = crystal
        self._excluded = chemistry.within_bonds(self.bonds, n, int(exclude)) @ np.array([n, 1])
        self._inter_residue_only = inter_residue_only
        self._search(atoms.xyz)

    def needs_rebuild(self, xyz: Array) -> bool:
        """Whether an atom has moved more than `rebuild_threshold` since the list was built. Waits for the device."""
        return bool(np.linalg.norm(self._positions(xyz) - self.xyz, axis=1).max() > self.rebuild_threshold)

    def rebuilt(self, xyz: Array) -> "Restraints":
        """New restraints whose list is searched at `xyz`. Bonds, radii and roles stay as they are."""
        other = copy.copy(self)
        other._search(self._positions(xyz))
        return other

    def clashes(self, xyz: Array | None = None, threshold: float = 0.0) -> list[Clash]:
        """The rows that overlap by more than `threshold` [Å], worst first. A crystal contact has two rows."""
        if math.isnan(threshold):
            raise InputError("threshold is NaN. Give a length.")
        points = self.xyz if xyz is None else self._positions(xyz)
        i, j = self.pairs.T
        mates = points[j]
        if self.ortho is not None:
            image = np.flatnonzero(self.weights < 1)
            turns, moves = self.rotations[self.symop[image]], self.translations[self.symop[image]]
            fractional = np.einsum("pab,pb->pa", turns, mates[image] @ np.linalg.inv(self.ortho).T)
            mates[image] = (fractional + moves + self.offsets[image]) @ self.ortho.T
        distance = np.linalg.norm(mates - points[i], axis=1)
        overlap = self.min_distance - distance
        rows = np.flatnonzero(overlap > threshold)
        return [
            Clash(
                i=int(i[row]),
                j=int(j[row]),
                atom_i=self.atoms.atom_label(i[row]),
                atom_j=self.atoms.atom_label(j[row]),
                distance=float(distance[row]),
                overlap=float(overlap[row]),
                symop=int(self.symop[row]),
                operator=self.operators[self.symop[row]],
                offset=tuple(self.offsets[row].tolist()),
            )
            for row in rows[np.argsort(-overlap[rows], kind="stable")]
        ]

    def _search(self, xyz: NDArray[np.float64]) -> None:
        crystal: dict[str, Any] = {"rotations": self.rotations, "translations": self.translations}
        if self.ortho is None:
            found = find_neighbors(xyz, self.cutoff)
        else:
            found = find_neighbors(xyz, self.cutoff, cell=self.ortho.T, **crystal)
        check_memory(160 * len(found.j), f"A list of {len(found.j):,} contacts", "Lower the cutoff.")
        columns = [found.i, found.j, torch.zeros_like(found.j) if found.symop is None else found.symop, found.shift]
        rows = torch.column_stack(columns).cpu().numpy().astype(np.int64)
        i, j, internal = rows[:, 0], rows[:, 1], ~rows[:, 2:].any(axis=1)
        keep = np.where(internal, i < j, (i != j) | (found.vector.norm(dim=1) >= _SPECIAL_POSITION).cpu().numpy())
        keep &= self.atoms.coexist(i, j) & ~(internal & np.isin(i * len(xyz) + j, self._excluded))
        if self._inter_residue_only:
            keep &= ~(internal & (self.atoms.residue[i] == self.atoms.residue[j]))
        rows = rows[keep]
        rows = rows[np.lexsort(rows.T[::-1])]

        self.xyz, self.pairs, self.symop, self.offsets = xyz.copy(), rows[:, :2], rows[:, 2], rows[:, 3:]
        self.weights = np.where(rows[:, 2:].any(axis=1), 0.5, 1.0)
        donors, acceptors = (self.roles[self.pairs] & role > 0 for role in (chemistry.DONOR, chemistry.ACCEPTOR))
        hydrogen_bond = (donors & acceptors[:, ::-1]).any(axis=1)
        self.min_distance = np.where(hydrogen_bond, chemistry.HYDROGEN_BOND, self.radii[self.pairs].sum(axis=1))
        crystal |= {"symop": self.symop, "offsets": self.offsets, "ortho": self.ortho}
        self.contacts = Contacts(self.pairs, self.min_distance, self.weights, **({} if self.ortho is None else crystal))

    def _positions(self, xyz: Array) -> NDArray[np.float64]:
        points = as_points(xyz, "xyz", torch.float64).detach()
        if len(points) != len(self.atoms):
            raise InputError(f"xyz has {len(points)} atoms, but the restraints have {len(self.atoms)}.")
        check_finite(points, "xyz")
        return points.cpu().numpy().copy()


def _integers(value: Array, name: str, shape: tuple[int, ...], highest: int) -> NDArray[np.int64]:
    given = as_integers(value, name).cpu().numpy().copy()
    wanted = tuple(given.size // 2 if size < 0 else size for size in shape)
    if given.shape != wanted and not given.size == math.prod(wanted) == 0:
        raise InputError(f"{name} has shape {given.shape}, and must have {wanted}. Hydrogens do not count as atoms.")
    if ((given < 0) | (given > highest)).any():
        raise InputError(f"{name} runs from {given.min()} to {given.max()}, outside the range 0 to {highest}.")
    return given.reshape(wanted)


def _radii(value: Array, n_atoms: int) -> NDArray[np.float64]:
    radii = as_real(value, "radii", torch.float64).detach().cpu().numpy().copy()
    if radii.shape != (n_atoms,) or not (np.isfinite(radii) & (radii >= 0)).all():
        raise InputError(f"radii must be {n_atoms} finite lengths of at least 0, one for each atom but hydrogen.")
    return radii
