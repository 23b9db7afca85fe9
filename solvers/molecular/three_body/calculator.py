"""The ASE calculator."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from ase.calculators.calculator import Calculator, all_changes

from pliant.solvers.molecular.three_body.evaluator import Evaluable, Evaluator


class SplineCalculator(Calculator):  # type: ignore[misc]
    """Keeps its neighbour list from one step to the next. Only fully periodic structures have a stress."""

    implemented_properties = ["energy", "free_energy", "energies", "forces", "stress"]

    def __init__(self, potential: Evaluable, options: dict[str, Any]) -> None:
        super().__init__()
        self._potential, self._options = potential, options
        self._evaluator = Evaluator(potential, [], **options)  # a bad option is refused now
        self._identity = b""

    def calculate(self, atoms: Any = None, properties: Any = None, system_changes: Sequence[str] = all_changes) -> None:
        super().calculate(atoms, properties, system_changes)
        atoms = self.atoms
        identity = atoms.numbers.tobytes() + atoms.pbc.tobytes()
        if identity != self._identity:
            self._evaluator = Evaluator(self._potential, atoms.numbers, pbc=atoms.pbc.copy(), **self._options)
            self._identity = identity
        result = self._evaluator(atoms.positions, np.array(atoms.cell))
        energy = float(result.energy)
        self.results = {"energy": energy, "free_energy": energy, "energies": result.atom_energies}
        self.results["forces"] = result.forces
        if atoms.pbc.all():
            self.results["stress"] = result.stress
