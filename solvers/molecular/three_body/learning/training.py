"""Gradient training on the loss of the least-squares fit, for bases too large to solve directly."""

import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from pliant._errors import InputError, SimulationError
from pliant._files import PathLike, check_writable
from pliant.solvers.molecular.three_body.basis import Basis
from pliant.solvers.molecular.three_body.frames import Frames
from pliant.solvers.molecular.three_body.kernels.terms import ENERGY, FORCE, Terms, sum_by_frame
from pliant.solvers.molecular.three_body.learning.cache import content_hash
from pliant.solvers.molecular.three_body.learning.checkpoint import Checkpoint
from pliant.solvers.molecular.three_body.learning.loss import Targets, check_data, penalty, shares
from pliant.solvers.molecular.three_body.learning.runtime import Pipeline, TrainingRuntime, configure_training
from pliant.solvers.molecular.three_body.learning.settings import LossSettings, OptimizerSettings, Regularisation
from pliant.solvers.molecular.three_body.potential import Potential
from pliant.solvers.runtime.arrays import check_memory
from pliant.solvers.runtime.autograd import outlasting_inference

MAX_DENSE_BYTES = 2**31  # "auto" keeps the features of all frames up to this size
_LBFGS_GAIN = 2.0**30  # torch's L-BFGS ignores curvature below a fixed 1e-10, which a loss near 0.01 soon reaches


@outlasting_inference
def train(
    start: Basis | Potential,
    frames: Frames,
    *,
    kappa: float = 0.5,
    regularisation: Mapping[str, float] | None = None,
    checkpoint: PathLike | None = None,
    resume: bool = False,
    runtime: TrainingRuntime | None = None,
    progress: Callable[[int, float], object] | None = None,
    **optimizer_settings: Any,
) -> Potential:
    """Minimises the loss of `fit` with a torch optimiser, on all frames at each step.

    Args:
        start: A potential to refine, or a basis, which starts from the mean energy an atom.
        checkpoint: A file that is written every `checkpoint_every` steps, and at the end.
        resume: Go on from `checkpoint`, up to `steps` in all.
        runtime: From `configure_training`.
        progress: Called after each step with its number and the loss before it.
        optimizer_settings: `optimizer` ("lbfgs", "adam" or "sgd"), `steps`, `learning_rate` and `checkpoint_every`.
    """
    weights = LossSettings(kappa=kappa, regularisation=Regularisation(**regularisation or {}))
    settings = OptimizerSettings(**optimizer_settings)
    basis = start.basis if isinstance(start, Potential) else start
    runtime = runtime or configure_training()
    runtime = replace(runtime, pipeline=runtime.pipeline.started())
    check_data(basis, frames)
    first, device = _first_guess(start, frames), runtime.pipeline.backend.device
    targets = [frames.energies, frames.forces, frames.weights, np.delete(first, basis.free)]
    problem = content_hash([*basis.identity, basis.free, *frames.geometry, *targets, weights.model_dump()])
    saved = _resumed(checkpoint, problem, settings.optimizer) if resume else None
    if checkpoint is not None:
        check_writable(checkpoint)
    if not (dense := _keeps_features(runtime, basis, frames)):
        runtime = replace(runtime, dense_available=False)

    loss = _Loss(basis, frames, weights, runtime.pipeline, first, dense)
    if saved:
        loss.scale = saved.scale.to(device)
    variables = (saved.variables.to(device) if saved else loss.first[loss.free] * loss.scale).clone().requires_grad_()
    optimizer = _optimizer(settings, variables, saved)
    gain = _LBFGS_GAIN if settings.optimizer == "lbfgs" else 1.0

    def closure() -> float:
        value, gradient = loss(variables.detach())
        variables.grad = gain * gradient
        return gain * value

    step, settled = saved.step if saved else 0, False
    while step < settings.steps and not settled:
        before = variables.detach().clone()
        value = optimizer.step(closure) / gain
        step, settled = step + 1, torch.equal(before, variables)
        if not (math.isfinite(value) and variables.isfinite().all()):
            raise SimulationError(f"Training diverged at step {step}. Lower learning_rate.")
        if checkpoint is not None and (settled or step == settings.steps or step % settings.checkpoint_every == 0):
            state, status = dict(optimizer.state[variables]), runtime.status.as_dict()
            Checkpoint(problem, settings.optimizer, step, variables, loss.scale, state, status).write(checkpoint)
        if progress:
            progress(step, value)
    coefficients = loss.coefficients(variables.detach()).cpu().numpy()
    return Potential(basis, coefficients, loss.covered, runtime.status.as_dict())


class _Loss:
    """The loss and its gradient, in variables that are scaled to give the Hessian an even diagonal."""

    def __init__(
        self, basis: Basis, frames: Frames, weights: LossSettings, pipeline: Pipeline, first: Any, dense: bool
    ) -> None:
        self.basis, self.pipeline, self.device = basis, pipeline, pipeline.backend.device
        self.first, self.free = torch.from_numpy(first).to(self.device), torch.from_numpy(basis.free).to(self.device)
        self.batches, self.shares = list(pipeline.batches(basis, frames)), shares(frames, weights.kappa)
        self.penalty = penalty(basis, weights.regularisation)
        self.rows: list[tuple[float, Tensor, Tensor]] = []
        self.last: tuple[Tensor, float, Tensor] | None = None
        diagonal, touched = torch.from_numpy(self.penalty.diagonal()).to(self.device), torch.zeros_like(self.first)
        for batch in self.batches:
            kinds = Targets.of(batch, self.device).rows(*pipeline.features(basis, batch))
            for share, (rows, targets) in zip(self.shares, kinds, strict=True):
                squares = rows.square().sum(dim=0)
                diagonal, touched = diagonal + share * squares, touched + squares
                if dense:
                    self.rows.append((share, rows, targets))
                    pipeline.ran.add("dense")
        self.scale = torch.where(diagonal > 0, diagonal.sqrt(), 1)[self.free]
        self.covered = (touched > 0).cpu().numpy() & np.isin(np.arange(basis.size), basis.free)

    def coefficients(self, variables: Tensor) -> Tensor:
        return self.first.index_copy(0, self.free, variables / self.scale)

    def __call__(self, variables: Tensor) -> tuple[float, Tensor]:
        # A line search ends where the next step begins.
        if self.last is None or not torch.equal(variables, self.last[0]):
            c = self.coefficients(variables)
            pull = torch.from_numpy(self.penalty @ c.cpu().numpy()).to(self.device)
            value, gradient = c @ pull, 2 * pull
            for part, part_gradient in self._from_features(c) if self.rows else self._from_evaluator(c):
                value, gradient = value + part, gradient + part_gradient
            self.last = variables.clone(), float(value), gradient[self.free] / self.scale
        return self.last[1:]

    def _from_features(self, c: Tensor) -> Iterator[tuple[Tensor, Tensor]]:
        for share, rows, targets in self.rows:
            residual = rows @ c - targets
            yield share * (residual @ residual), 2 * share * (residual @ rows)

    def _from_evaluator(self, c: Tensor) -> Iterator[tuple[Tensor, Tensor]]:
        c, (alpha, beta) = c.detach().requires_grad_(), self.shares
        evaluate = Terms(self.basis, c, self.pipeline.backend.selected)
        for batch in self.batches:
            geometry, targets = self.pipeline.geometry(self.basis, batch), Targets.of(batch, self.device)
            with torch.enable_grad():
                terms = evaluate(*geometry)
                energy = targets.energy_factor * sum_by_frame(terms[:, ENERGY], geometry[0], len(batch))
                force = targets.force_factor * terms[:, FORCE].flatten()
                value = (
                    alpha * (energy - targets.energies).square().sum() + beta * (force - targets.forces).square().sum()
                )
            yield value.detach(), torch.autograd.grad(value, c)[0]


def _first_guess(start: Basis | Potential, frames: Frames) -> Any:
    if isinstance(start, Potential):
        return np.where(start.basis.trimmed, 0.0, start.coefficients)
    coefficients = np.zeros(start.size)
    coefficients[: len(start.elements)] = np.mean(frames.energies / frames.sizes) if start.offset_1b else 0
    return coefficients


def _keeps_features(runtime: TrainingRuntime, basis: Basis, frames: Frames) -> bool:
    size = 8 * basis.size * (3 * len(frames.numbers) + len(frames))
    if runtime.dense_required:
        check_memory(size, "The dense feature cache", "Set feature_cache to none.")
    return runtime.dense_required or (runtime.dense_available and size <= MAX_DENSE_BYTES)


def _resumed(path: PathLike | None, problem: str, optimizer: str) -> Checkpoint:
    if path is None:
        raise InputError("There is no checkpoint to resume from. Name its file.")
    saved = Checkpoint.read(path)
    if saved.problem != problem:
        raise InputError(
            f"{path}: belongs to another basis, other data or another loss. Restore those, or start again."
        )
    if saved.optimizer != optimizer:
        raise InputError(f"{path}: was trained with {saved.optimizer}, not {optimizer}. Use that, or start again.")
    return saved


def _optimizer(settings: OptimizerSettings, variables: Tensor, saved: Checkpoint | None) -> Any:
    optimizer: torch.optim.Optimizer
    if settings.optimizer == "lbfgs":
        optimizer = torch.optim.LBFGS(
            [variables], settings.learning_rate or 1, max_iter=1, max_eval=25, history_size=100,
            tolerance_grad=0, tolerance_change=0, line_search_fn="strong_wolfe",
        )  # fmt: skip
    elif settings.optimizer == "adam":
        optimizer = torch.optim.Adam([variables], settings.learning_rate or 0.01)
    else:  # the scaled Hessian has the trace 2 n, so this rate is always stable
        optimizer = torch.optim.SGD([variables], settings.learning_rate or 1 / len(variables), momentum=0.9)
    if saved:
        optimizer.load_state_dict({**optimizer.state_dict(), "state": {0: saved.state}})
    return optimizer
