"""Reads and writes some columns of a batch's rows. Their gradients keep nothing that a `backward` would free."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from pliant._errors import InputError
from pliant.engine.tensors.inputs import as_mask
from pliant.solvers.model.layout import Placement
from pliant.solvers.runtime.autograd import outlasting_inference
from pliant.solvers.runtime.device import runtime

Written = torch.Tensor | float


@dataclass(frozen=True, eq=False)
class Columns:
    """Some columns of a (E, size) tensor, and the shape that users see them in."""

    index: slice | torch.Tensor
    shape: tuple[int, ...]

    @staticmethod
    @outlasting_inference
    def at(numbers: Sequence[int] | np.ndarray) -> "Columns":
        flat = np.ravel(numbers).astype(np.int64)
        steps = np.diff(flat) if len(flat) > 1 else np.ones(1, int)
        if len(flat) and steps[0] > 0 and (steps == steps[0]).all():
            return Columns(slice(int(flat[0]), int(flat[-1]) + 1, int(steps[0])), np.shape(numbers))
        return Columns(torch.from_numpy(flat).to(runtime().device), np.shape(numbers))

    @staticmethod
    def of(placement: Placement, name: str, entries: Any = ()) -> "Columns":
        """`entries` indexes the named array, as in NumPy."""
        return Columns.at(placement.indices(name)[entries])

    def read(self, rows: torch.Tensor) -> torch.Tensor:
        if isinstance(self.index, slice):
            taken = rows[:, self.index].clone()
        else:
            taken = _Take.apply(rows, self.index) if rows.requires_grad else rows.index_select(1, self.index)  # type: ignore[no-untyped-call]
        return taken.reshape(len(rows), *self.shape)

    def write(self, rows: torch.Tensor, value: Written, envs: torch.Tensor | None, what: str) -> None:
        """In place, and without waiting for the device. `envs` comes from `selection`."""
        _put(rows, self.index, *self._fitted(value, envs, len(rows), what))

    def written(self, rows: torch.Tensor, value: Written, envs: torch.Tensor | None, what: str) -> torch.Tensor:
        """`write`, on a copy."""
        return _Put.apply(rows, self.index, *self._fitted(value, envs, len(rows), what))  # type: ignore[no-untyped-call]

    def given_rows(self, value: torch.Tensor, envs: torch.Tensor | None, n_envs: int, what: str) -> int:
        """1, or one for each of `envs`, or one for each environment. Any other shape is refused."""
        full = (n_envs, *self.shape)
        given, *rest = (1,) * (len(full) - value.dim()) + tuple(value.shape)
        fits = value.dim() <= len(full) and all(size in (1, want) for size, want in zip(rest, self.shape, strict=True))
        if fits and given in (1, n_envs):
            return given
        chosen = n_envs if envs is None else int(envs.sum()) if envs.dtype == torch.bool else len(envs)
        if fits and given == chosen:
            return given
        wanted = (chosen, *self.shape)
        rows = f" For one value an environment, use {(chosen, 1, *self.shape[1:])}." if self.shape else ""
        raise InputError(f"{what} has shape {tuple(value.shape)}, which does not fit {wanted}.{rows}")

    def _fitted(
        self, value: Written, envs: torch.Tensor | None, n_envs: int, what: str
    ) -> tuple[Written, torch.Tensor | None]:
        """A row for each index in `envs`; or, if that is a mask or None, for each environment."""
        if not isinstance(value, torch.Tensor):
            return value, envs
        given = self.given_rows(value, envs, n_envs, what)
        if envs is not None and envs.dtype == torch.bool and given not in (1, n_envs):
            envs = envs.nonzero()[:, 0]
        elif envs is not None and envs.dtype != torch.bool and given not in (1, len(envs)):
            envs = as_mask(envs, n_envs)
        count = n_envs if envs is None or envs.dtype == torch.bool else len(envs)
        return value.expand(count, *self.shape).reshape(count, math.prod(self.shape)), envs


def _put(rows: torch.Tensor, index: slice | torch.Tensor, value: Written, envs: torch.Tensor | None) -> None:
    if envs is None:
        rows[:, index] = value
    elif envs.dtype == torch.bool:
        part = rows[:, index]
        if isinstance(value, torch.Tensor):
            torch.where(envs[:, None], value, part, out=part)
        else:
            part.masked_fill_(envs[:, None], value)
        if not isinstance(index, slice):  # then it is a copy
            rows[:, index] = part
    else:
        rows[envs if isinstance(index, slice) else envs[:, None], index] = value


class _Take(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, rows: torch.Tensor, index: torch.Tensor) -> torch.Tensor:
        ctx.index, ctx.shape = index, rows.shape
        return rows.index_select(1, index)

    @staticmethod
    def backward(ctx: Any, gradient: torch.Tensor) -> tuple[Any, ...]:
        return gradient.new_zeros(ctx.shape).index_add_(1, ctx.index, gradient), None


class _Put(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, rows: torch.Tensor, index: Any, value: Written, envs: torch.Tensor | None) -> torch.Tensor:
        ctx.index, ctx.envs = index, None if envs is None else envs.clone()  # the caller may go on to change it
        rows = rows.clone()
        _put(rows, index, value, envs)
        return rows

    @staticmethod
    def backward(ctx: Any, gradient: torch.Tensor) -> tuple[Any, ...]:
        index, envs, of_rows, of_value = ctx.index, ctx.envs, None, None
        if ctx.needs_input_grad[0]:
            _put(of_rows := gradient.clone(), index, 0.0, envs)
        if ctx.needs_input_grad[2]:
            of_value = gradient[:, index]
            if envs is not None:
                of_value = torch.where(envs[:, None], of_value, 0) if envs.dtype == torch.bool else of_value[envs]
        return of_rows, None, of_value, None
