"""A basis with its coefficients: the object that users load, evaluate and save."""

import warnings
from collections.abc import Mapping
from pathlib import Path
from types import MappingProxyType
from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike

from pliant._errors import InputError
from pliant._files import PathLike, atomic_write, read_text
from pliant.solvers.molecular.three_body.basis import Basis
from pliant.solvers.molecular.three_body.evaluator import Evaluator, Result
from pliant.solvers.molecular.three_body.formats.lammps import format_lammps, parse_lammps
from pliant.solvers.molecular.three_body.formats.uf3_json import Model, format_json, parse_json
from pliant.solvers.molecular.three_body.kernels.backends import Backend
from pliant.solvers.molecular.three_body.kernels.terms import Terms
from pliant.solvers.runtime.arrays import Array
from pliant.solvers.runtime.autograd import outlasting_inference

MAX_FILE_BYTES = 2**28


class Potential:
    """A two- and three-body spline potential (UF3). It never changes once made.

    Attributes:
        coefficients: [eV], (basis.size,): offsets, pair blocks, then the free entries of each triplet block.
        covered: Which coefficients the training data touched, if that is known.
        status: What ran when the potential was fitted or trained.
    """

    def __init__(
        self,
        basis: Basis,
        coefficients: ArrayLike,
        covered: ArrayLike | None = None,
        status: Mapping[str, Any] | None = None,
    ) -> None:
        self.basis, self.coefficients = basis, np.array(coefficients, dtype=np.float64)
        self.covered = None if covered is None else np.array(covered, dtype=bool)
        self.status = MappingProxyType(dict(status or {}))
        if self.coefficients.shape != (basis.size,) or not np.isfinite(self.coefficients).all():
            raise InputError(f"coefficients has shape {self.coefficients.shape}. Give {basis.size} finite numbers.")
        self.coefficients.flags.writeable = False
        self._ready: dict[tuple[str, torch.device, torch.dtype], Terms] = {}

    def __repr__(self) -> str:
        return f"Potential({self.basis!r})"

    def __reduce__(self) -> tuple[Any, ...]:
        """Copies, as ASE and multiprocessing make them, leave the device tables behind."""
        return Potential, (self.basis, self.coefficients, self.covered, dict(self.status))

    @property
    def offsets(self) -> dict[str, float]:
        """The energy of a lone atom of each species [eV]."""
        return dict(zip(self.basis.elements, self.coefficients.tolist(), strict=False))

    @classmethod
    def load(cls, path: PathLike) -> "Potential":
        """Reads uf3 JSON, or a LAMMPS .uf3 file, which has no offsets."""
        text = read_text(path, MAX_FILE_BYTES)
        is_lammps = Path(path).suffix.lower() == ".uf3" or text.lstrip().startswith("#")
        try:
            model = parse_lammps(text) if is_lammps else parse_json(text)
        except InputError as error:
            raise InputError(f"{path}: {error}") from error
        if is_lammps:
            warnings.warn(f"{path}: the LAMMPS format drops the one-body offsets, so they are zero.", stacklevel=2)
        return cls(model.basis, model.coefficients, model.covered, model.status)

    def save(self, path: PathLike) -> None:
        """Writes uf3 JSON (.json) or a LAMMPS file (.uf3), by the suffix."""
        model = Model(self.basis, self.coefficients, self.covered, dict(self.status))
        is_lammps = _model_suffix(path) == ".uf3"
        try:
            text = format_lammps(model) if is_lammps else format_json(model)
        except InputError as error:
            raise InputError(f"{path}: {error}") from error
        with atomic_write(path) as draft:
            draft.write_text(text, encoding="utf-8", newline="\n")
        if is_lammps and any(self.offsets.values()):
            offsets = ", ".join(f"{element} {value:.10g} eV" for element, value in self.offsets.items())
            warnings.warn(
                f"{path}: the LAMMPS format drops the one-body offsets. To its energies add, an atom: {offsets}.",
                stacklevel=2,
            )

    def evaluate(
        self,
        positions: Array,
        species: Array,
        cell: Array | None = None,
        *,
        coefficients: Array | None = None,
        **options: Any,
    ) -> Result:
        """Energy, forces and stress of one structure or a batch. `Evaluator` describes the arguments and options."""
        return Evaluator(self, species, skin=0, **options)(positions, cell, coefficients)

    def calculator(self, **options: Any) -> Any:
        """An ASE calculator of energy, per-atom energies, forces and stress. The options are those of `Evaluator`."""
        from pliant.solvers.molecular.three_body.calculator import SplineCalculator

        return SplineCalculator(self, options)

    @outlasting_inference
    def _terms(self, backend: Backend, dtype: torch.dtype) -> Terms:
        key = backend.selected, backend.device, dtype
        if key not in self._ready:
            coefficients = torch.tensor(self.coefficients, dtype=dtype, device=backend.device)
            self._ready[key] = Terms(self.basis, coefficients, backend.selected)
        return self._ready[key]


def _model_suffix(path: PathLike) -> str:
    suffix = Path(path).suffix.lower()
    if suffix not in (".json", ".uf3"):
        raise InputError(f"{path}: has no known suffix. End it in .json for uf3, or in .uf3 for LAMMPS.")
    return suffix
