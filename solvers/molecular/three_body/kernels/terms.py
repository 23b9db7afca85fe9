"""Per-atom energy, force and virial from either backend, with gradients in positions, cells and coefficients."""

from typing import Any

import torch
from torch import Tensor

from pliant.solvers.molecular.three_body.basis import Basis
from pliant.solvers.molecular.three_body.kernels import basis_kernels, energy_kernel, reference
from pliant.solvers.molecular.three_body.kernels.buckets import Buckets
from pliant.solvers.molecular.three_body.kernels.tables import polynomials, tables
from pliant.solvers.runtime.autograd import first_order

ENERGY, FORCE, VIRIAL = 0, slice(1, 4), slice(4, 10)  # the columns of the terms


class Terms:
    """One set of coefficients, ready to run in their precision and on their device."""

    def __init__(self, basis: Basis, coefficients: Tensor, backend: str) -> None:
        self.basis, self.coefficients, self.backend = basis, coefficients, backend
        if backend == "taichi":
            place = coefficients.dtype, coefficients.device
            self.tables = tables(basis, *place)
            self.polynomials = polynomials(basis, coefficients.detach().cpu().double().numpy(), *place)

    def __call__(self, buckets: Buckets, positions: Tensor, cells: Tensor) -> Tensor:
        """(N, 10), from positions (N, 3) and cells (F, 3, 3)."""
        if self.backend == "reference":
            return reference.atom_terms(self.basis, self.coefficients, buckets, positions, cells)
        terms: Tensor = _Kernels.apply(positions, cells, self.coefficients, self, buckets)  # type: ignore[no-untyped-call]
        return terms


def sum_by_frame(values: Tensor, buckets: Buckets, n_frames: int) -> Tensor:
    """Sums over the atoms of each frame, accumulated in float64."""
    if n_frames == 1 and values.is_cuda:  # atomic adds to one address would queue
        return values.sum(dim=0, keepdim=True, dtype=torch.float64).to(values.dtype)
    total = values.new_zeros((n_frames, *values.shape[1:]), dtype=torch.float64)
    return total.index_add(0, buckets.frame, values.double()).to(values.dtype)


@first_order("The three-body kernel, unlike backend='reference',")
class _Kernels(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, cells: Tensor, coefficients: Tensor, terms: Terms, buckets: Buckets) -> Tensor:
        out = energy_kernel.atom_terms(terms.tables, terms.polynomials, buckets, x.detach(), cells.detach())
        ctx.save_for_backward(x, cells, coefficients, out)
        ctx.tables, ctx.buckets = terms.tables, buckets
        return out

    @staticmethod
    def backward(ctx: Any, seeds: Tensor) -> tuple[Tensor | None, ...]:
        x, cells, coefficients, out = (tensor.detach() for tensor in ctx.saved_tensors)
        buckets, (for_x, for_cells, for_coefficients, *_) = ctx.buckets, ctx.needs_input_grad
        if not (for_cells or for_coefficients) and _only_total_energies(seeds, buckets):
            return -seeds[:, :1] * out[:, FORCE], None, None, None, None
        with_bonds = for_x or for_cells
        c_bar, bonds = basis_kernels.adjoint(ctx.tables, coefficients, buckets, x, cells, seeds.detach(), with_bonds)
        x_bar = cells_bar = None
        if for_x:
            x_bar = torch.zeros_like(x).index_add_(0, buckets.pairs[:-1, 0], bonds)
            x_bar.index_add_(0, buckets.centre, bonds, alpha=-1)
        if for_cells:
            by_pair = buckets.pairs[:-1, 1:, None] * bonds[:, None, :]
            cells_bar = torch.zeros_like(cells).index_add_(0, buckets.frame[buckets.centre], by_pair)
        return x_bar, cells_bar, c_bar, None, None


def _only_total_energies(seeds: Tensor, buckets: Buckets) -> bool:
    """Whether the loss reads nothing but each frame's energy, whose gradient is the force already at hand."""
    uneven = (seeds[:, ENERGY].diff() != 0) & (buckets.frame.diff() == 0)
    return not bool(uneven.any() | seeds[:, 1:].any())
