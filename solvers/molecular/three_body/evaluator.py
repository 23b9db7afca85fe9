"""A potential applied to given atoms, again and again as they move."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, wraps
from typing import Protocol

import numpy as np
import torch
from torch import Tensor

from pliant._errors import InputError
from pliant.solvers.molecular.three_body.basis import Basis
from pliant.solvers.molecular.three_body.elements import atomic_number
from pliant.solvers.molecular.three_body.frames import Layout
from pliant.solvers.molecular.three_body.kernels.backends import Backend, requested_backend, select
from pliant.solvers.molecular.three_body.kernels.buckets import Buckets, build_buckets
from pliant.solvers.molecular.three_body.kernels.terms import ENERGY, FORCE, VIRIAL, Terms, sum_by_frame
from pliant.solvers.molecular.three_body.splines import Integers
from pliant.solvers.runtime.arrays import Array, Kind, as_integers, as_real, check_finite, kind_of, steady
from pliant.solvers.runtime.autograd import outlasting_inference


class Evaluable(Protocol):
    """What an evaluator needs of a `Potential`, which itself evaluates through this module."""

    basis: Basis

    def _terms(self, backend: Backend, dtype: torch.dtype) -> Terms: ...


def _kept(compute: Callable[["Result"], Array]) -> "cached_property[Array]":
    """A cached property that keeps its gradient even if it is first read under `no_grad` or `inference_mode`."""

    @wraps(compute)
    def recorded(result: "Result") -> Array:
        if torch.is_grad_enabled() or not result._terms.requires_grad:
            return compute(result)
        with torch.inference_mode(False), torch.enable_grad():
            return compute(result)

    return cached_property(outlasting_inference(recorded))


@dataclass(frozen=True)
class Result:
    """What a potential predicts, as the caller's kind of array. A single structure has no frame axis F."""

    _terms: Tensor
    _buckets: Buckets
    _cells: Tensor
    _layout: Layout
    _atom_shape: tuple[int, ...]
    _frame_shape: tuple[int, ...]
    _kind: Kind

    @_kept
    def energy(self) -> Array:
        """[eV], (F,)."""
        return self._kind.wrap(self._total(ENERGY).reshape(self._frame_shape))

    @_kept
    def atom_energies(self) -> Array:
        """[eV], one for each position. A term belongs wholly to its centre."""
        return self._kind.wrap(self._terms[:, ENERGY].reshape(self._atom_shape).contiguous())

    @_kept
    def forces(self) -> Array:
        """[eV/Å], shaped as the positions."""
        return self._kind.wrap(self._terms[:, FORCE].reshape(*self._atom_shape, 3).contiguous())

    @_kept
    def virial(self) -> Array:
        """[eV], (F, 6): xx, yy, zz, yz, xz, xy."""
        return self._kind.wrap(self._total(VIRIAL).reshape(*self._frame_shape, 6))

    @_kept
    def stress(self) -> Array:
        """[eV/Å³], (F, 6), tension positive. NaN for a frame that is not periodic in all three directions."""
        a, b, c = self._cells.unbind(dim=1)
        full = torch.from_numpy(self._layout.pbc.all(axis=1, keepdims=True)).to(a.device)
        volume = torch.where(full, (a * torch.linalg.cross(b, c)).sum(dim=1, keepdim=True).abs(), 1)
        return self._kind.wrap(
            torch.where(full, -self._total(VIRIAL) / volume, math.nan).reshape(*self._frame_shape, 6)
        )

    def _total(self, columns: int | slice) -> Tensor:
        return sum_by_frame(self._terms[:, columns], self._buckets, len(self._cells))


class Evaluator:
    """Evaluates a potential for fixed species, and searches for neighbours only when the atoms have moved far.

    Args:
        species: Symbols or atomic numbers, one for each atom. A batch of equal frames may give those of one frame.
        pbc: Which lattice vectors are periodic: a truth value, (3,) or (F, 3). Ignored without a cell.
        frame_sizes: The atoms in each frame, where positions (N, 3) hold several frames, one after another.
        skin: The extra range of the neighbour list [Å]. With 0, every call searches.
        backend, bucketing: "auto", "taichi" or "reference".
        device: "auto", "cpu" or "cuda".
    """

    def __init__(
        self,
        potential: Evaluable,
        species: Array,
        *,
        pbc: Array = True,
        frame_sizes: Sequence[int] | None = None,
        skin: float = 0.5,
        backend: str | None = None,
        bucketing: str | None = None,
        device: str = "auto",
    ) -> None:
        self.backend = select("evaluator", backend, device)
        self.backend.require()
        if not 0 <= skin <= 10:
            raise InputError(f"skin is {skin}. Give 0 to 10 Å.")
        self._potential, self._skin, self._bucketing = potential, skin, requested_backend("bucketing", bucketing)
        self._numbers = atomic_numbers(species)
        self._pbc = np.asarray(pbc.cpu() if isinstance(pbc, Tensor) else pbc)
        self._sizes = None if frame_sizes is None else as_integers(frame_sizes, "frame_sizes").cpu().numpy()
        self._list: _NeighborList | None = None
        self.searches = 0  # how often the neighbour list was built

    def __call__(self, positions: Array, cell: Array | None = None, coefficients: Array | None = None) -> Result:
        """Computes in the precision of the positions. Torch tensors among the arguments receive gradients.

        Args:
            positions: [Å], (N, 3), or (F, N, 3) for equal frames. They may lie outside the cell.
            cell: Lattice vectors as rows [Å], (3, 3) or (F, 3, 3).
            coefficients: In place of the potential's own, (basis.size,).
        """
        x = self._real(steady(positions, "positions", cell, coefficients), "positions")
        if x.ndim not in (2, 3) or x.shape[-1] != 3 or (x.ndim == 3 and self._sizes is not None):
            raise InputError(f"positions has shape {tuple(x.shape)}. Give (N, 3), or (F, N, 3) without frame_sizes.")
        frame_shape = tuple(x.shape[:-2]) if self._sizes is None else (len(self._sizes),)
        n_frames = math.prod(frame_shape)
        cells = x.new_zeros((3, 3)) if cell is None else self._real(steady(cell, "cell"), "cell", x.dtype)
        if cells.shape not in ((3, 3), (n_frames, 3, 3)):
            raise InputError(f"cell has shape {tuple(cells.shape)}. Give (3, 3), or ({n_frames}, 3, 3).")
        cells = cells.expand(n_frames, 3, 3)
        if self._list is None or not self._list.serves(x.detach(), cells.detach(), self._skin):
            self._list = self._search(x.detach(), cells.detach(), cell is not None)
        terms = self._terms(coefficients, x.dtype)(self._list.buckets, x.reshape(-1, 3), cells)
        kind = kind_of(positions, cell, coefficients)
        return Result(terms, self._list.buckets, cells.clone(), self._list.layout, x.shape[:-1], frame_shape, kind)

    def _real(self, value: Array, name: str, dtype: torch.dtype | None = None) -> Tensor:
        if isinstance(value, Tensor) and value.device == self.backend.device and value.dtype in _PRECISIONS:
            return value.to(dtype or value.dtype)
        return as_real(value, name, dtype).to(self.backend.device)

    def _terms(self, coefficients: Array | None, dtype: torch.dtype) -> Terms:
        basis = self._potential.basis
        if coefficients is None:
            return self._potential._terms(self.backend, dtype)
        given = self._real(steady(coefficients, "coefficients"), "coefficients", dtype)
        if given.shape != (basis.size,):
            raise InputError(f"coefficients has shape {tuple(given.shape)}. This basis needs ({basis.size},).")
        check_finite(given, "coefficients")
        return Terms(basis, given, self.backend.selected)

    @outlasting_inference
    def _search(self, x: Tensor, cells: Tensor, has_cell: bool) -> "_NeighborList":
        points, basis = x.reshape(-1, 3), self._potential.basis
        check_finite(points, "positions")
        check_finite(cells, "cell")
        sizes = np.full(len(cells), x.shape[-2]) if self._sizes is None else self._sizes
        if sizes.ndim != 1 or not len(sizes) or sizes.sum() != len(points) or (sizes < 0).any():
            raise InputError(f"There are {len(points)} positions, in frames of {sizes.tolist()}. Make them agree.")
        if self._numbers.shape not in (x.shape[:-1], x.shape[-2:-1]):
            raise InputError(f"species has shape {self._numbers.shape}. Give one an atom: {tuple(x.shape[:-1])}.")
        if self._pbc.shape not in ((), (3,), (len(cells), 3)) or self._pbc.dtype.kind not in "biu":
            raise InputError(f"pbc is {self._pbc.tolist()}. Give one truth value, three, or three for each frame.")
        pbc = np.broadcast_to(self._pbc.astype(bool) & has_cell, (len(cells), 3)).copy()
        layout = Layout.create(basis, np.broadcast_to(self._numbers, x.shape[:-1]).ravel(), sizes, pbc)
        self._list, self.searches = None, self.searches + 1  # the old list is freed before the new one is built
        buckets = build_buckets(basis, layout, points, cells, self._bucketing, self._skin)
        return _NeighborList(buckets, layout, x.clone(), cells.clone())


_PRECISIONS = (torch.float32, torch.float64)


@dataclass(frozen=True)
class _NeighborList:
    buckets: Buckets
    layout: Layout
    positions: Tensor
    cells: Tensor

    def serves(self, positions: Tensor, cells: Tensor, skin: float) -> bool:
        if not skin or positions.shape != self.positions.shape or not positions.numel():
            return False
        moved = (positions - self.positions).square().sum(dim=-1).max()
        return bool((moved < (skin / 2) ** 2) & (cells == self.cells).all())


def atomic_numbers(species: Array) -> Integers:
    """From any kind of array of numbers, or a nested list of symbols."""
    given = np.asarray(species) if isinstance(species, str | list | tuple | np.ndarray) else None
    if given is None or given.dtype.kind not in "UO":
        given = as_integers(species, "species").cpu().numpy()
    distinct, index = np.unique(given.astype(str) if given.dtype.kind == "O" else given, return_inverse=True)
    return np.array([atomic_number(item) for item in distinct], dtype=np.int64)[index].reshape(given.shape)
