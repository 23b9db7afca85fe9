"""The least-squares fit, through normal equations that are summed batch by batch on the device."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from pliant._errors import InputError
from pliant.solvers import linalg
from pliant.solvers.molecular.three_body.basis import Basis
from pliant.solvers.molecular.three_body.frames import Frames
from pliant.solvers.molecular.three_body.learning.loss import Progress, Targets, check_data, penalty, shares
from pliant.solvers.molecular.three_body.learning.runtime import FitRuntime, Pipeline, configure_fit
from pliant.solvers.molecular.three_body.learning.settings import LossSettings, Regularisation
from pliant.solvers.molecular.three_body.potential import Potential
from pliant.solvers.runtime import device as device_layer
from pliant.solvers.runtime.arrays import check_memory

MAX_FIT_COEFFICIENTS = 40_000


def features(basis: Basis, frames: Frames, runtime: FitRuntime | None = None) -> tuple[Tensor, Tensor]:
    """x (F, size) and X (N, 3, size), float64 on the build device: the energies are x c and the forces X c."""
    pipeline = (runtime or configure_fit(feature_cache="none")).pipeline.started()
    x, X = zip(*(pipeline.features(basis, batch) for batch in pipeline.batches(basis, frames)), strict=True)
    return torch.cat(x), torch.cat(X)


def fit(
    basis: Basis,
    frames: Frames,
    *,
    kappa: float = 0.5,
    regularisation: Mapping[str, float] | None = None,
    runtime: FitRuntime | None = None,
    progress: Progress | None = None,
) -> Potential:
    """The potential of least loss on the energies and forces of `frames`.

    Args:
        kappa: The energies' share of the loss, from 0 to 1.
        regularisation: Any of ridge_1b, ridge_2b, ridge_3b, curvature_2b and curvature_3b.
        runtime: From `configure_fit`. Without one nothing is cached.
        progress: Called with the number of frames in each finished batch.
    """
    settings = LossSettings(kappa=kappa, regularisation=Regularisation(**regularisation or {}))
    runtime = runtime or configure_fit(feature_cache="none", normal_equation_cache="none")
    runtime = replace(runtime, pipeline=runtime.pipeline.started())
    runtime.solver.require()
    runtime.predictor.require()
    check_data(basis, frames)
    free, device = basis.free, runtime.solver.device
    what, fix = f"A fit of {len(free):,} coefficients", "Use fewer intervals, or train by gradients."
    if len(free) > MAX_FIT_COEFFICIENTS:
        raise InputError(f"{what} is past the limit of {MAX_FIT_COEFFICIENTS:,}. {fix}")
    check_memory(48 * len(free) ** 2, what, fix)

    inputs = [*basis.identity, free, *frames.geometry, frames.energies, frames.forces, frames.weights]
    G_E, b_E, G_F, b_F = runtime.normal_equation_cache.fetch(
        inputs, device, lambda: normal_equations(basis, frames, runtime.pipeline, progress)
    )
    alpha, beta = shares(frames, settings.kappa)
    R = penalty(basis, settings.regularisation)[free][:, free]
    matrix = torch.from_numpy(R.toarray()).to(device).add_(G_E.to(device), alpha=alpha).add_(G_F.to(device), alpha=beta)
    coefficients, covered = np.zeros(basis.size), np.zeros(basis.size, dtype=bool)
    covered[free] = (G_E.diagonal() + G_F.diagonal() > 0).cpu().numpy()
    coefficients[free] = _solve(matrix, (alpha * b_E + beta * b_F).to(device)).cpu().numpy()
    if not np.isfinite(coefficients).all():
        raise InputError(f"The fit is singular: {_why_singular(basis, frames, covered, settings)}")
    return Potential(basis, coefficients, covered, runtime.status.as_dict())


def normal_equations(basis: Basis, frames: Frames, pipeline: Pipeline, progress: Progress | None) -> list[Tensor]:
    """Σ rowᵀ row and Σ rowᵀ target on the free columns, for the energies and then for the forces."""
    device, n = pipeline.backend.device, len(basis.free)
    free = torch.from_numpy(basis.free).to(device)
    sums = [torch.zeros(shape, dtype=torch.float64, device=device) for shape in [(n, n), (n,)] * 2]
    for batch in pipeline.batches(basis, frames):
        x, X = pipeline.features(basis, batch)
        kinds = Targets.of(batch, device).rows(x[:, free], X[:, :, free])
        for (rows, targets), G, b in zip(kinds, sums[::2], sums[1::2], strict=True):
            G.addmm_(rows.T, rows)
            b.addmv_(rows.T, targets)
        if progress:
            progress(len(batch))
    return sums


def _solve(matrix: Tensor, vector: Tensor) -> Tensor:
    """The solution, or NaN. A unit diagonal keeps barely covered columns from looking singular."""
    scale = torch.where(matrix.diagonal() > 0, matrix.diagonal().rsqrt(), 1)
    matrix, vector = matrix.mul_(scale).mul_(scale[:, None]), vector * scale
    solution: Tensor
    if matrix.device == device_layer.runtime().device:
        solution = linalg.solve(matrix, vector, posdef=True, check=False).x
    else:  # linalg computes where Taichi runs, and the caller asked for the other device
        values, vectors = torch.linalg.eigh(matrix)
        values = torch.where(values > torch.finfo(values.dtype).eps * values[-1], values, torch.nan)
        solution = vectors @ (vector @ vectors / values)
    return solution * scale


def _why_singular(basis: Basis, frames: Frames, covered: Any, settings: LossSettings) -> str:
    bare = sorted({basis.owner(column) for column in basis.free[~covered[basis.free]]})
    counts = np.zeros((len(frames), len(basis.elements)))
    np.add.at(counts, (np.repeat(np.arange(len(frames)), frames.sizes), basis.species(frames.numbers)), 1)
    if basis.offset_1b and np.linalg.matrix_rank(counts) < len(basis.elements) and settings.kappa:
        return (
            "the compositions of the frames do not tell the offsets of the species apart. Add frames of other "
            "compositions, or set ridge_1b to 1e-8."
        )
    cause = f"no frame reaches some coefficients of {', '.join(bare)}" if bare else "the data leave some freedom"
    return f"{cause}. Add data, use fewer intervals, or raise the regularisation (1e-8 for each is a good start)."
