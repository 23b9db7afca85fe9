"""Takes what users pass to setters, and puts it into columns of a batch's rows."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from pliant._errors import InputError
from pliant.solvers.model.layout import Layout
from pliant.solvers.runtime.device import runtime

Values = Any  # a number, list, array or tensor
Envs = Any  # None for all; an index; indices; or a mask of length E


@dataclass(frozen=True, eq=False)
class Columns:
    """Some columns of a (E, size) tensor, and the shape that users see them in."""

    index: slice | torch.Tensor
    shape: tuple[int, ...]

    @staticmethod
    def at(numbers: Sequence[int] | np.ndarray) -> "Columns":
        flat = np.ravel(numbers).astype(np.int64)
        if len(flat) and (np.diff(flat) == 1).all():
            return Columns(slice(int(flat[0]), int(flat[-1]) + 1), np.shape(numbers))
        return Columns(torch.from_numpy(flat).to(runtime().device), np.shape(numbers))

    @staticmethod
    def of(layout: Layout, name: str, entries: Any = ()) -> "Columns":
        """`entries` indexes the named array, as in NumPy."""
        shape = layout.shapes[name]
        return Columns.at((layout.offsets[name] + np.arange(math.prod(shape)).reshape(shape))[entries])

    def read(self, rows: torch.Tensor) -> torch.Tensor:
        taken = rows[:, self.index].clone() if isinstance(self.index, slice) else rows.index_select(1, self.index)
        return taken.reshape(len(rows), *self.shape)

    def write(self, rows: torch.Tensor, value: torch.Tensor | float, envs: torch.Tensor | None, what: str) -> None:
        """In place, and without waiting for the device. `envs` comes from `selection`."""
        if isinstance(value, torch.Tensor):
            given = self.given_rows(value, envs, len(rows), what)
            if envs is not None and envs.dtype == torch.bool and given not in (1, len(rows)):
                envs = envs.nonzero()[:, 0]
            elif envs is not None and envs.dtype != torch.bool and given not in (1, len(envs)):
                value = value[envs]
            count = len(rows) if envs is None or envs.dtype == torch.bool else len(envs)
            value = value.expand(count, *self.shape).reshape(count, math.prod(self.shape))
        if envs is None:
            rows[:, self.index] = value
        elif envs.dtype == torch.bool:
            rows[:, self.index] = torch.where(envs[:, None], value, rows[:, self.index])
        else:
            rows[envs if isinstance(self.index, slice) else envs[:, None], self.index] = value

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


def as_tensor(value: Values, what: str, dtype: torch.dtype | None = None) -> torch.Tensor:
    """On the simulation's device. A list may hold tensors, whose gradients then flow."""
    dtype = dtype or runtime().dtype
    try:
        if isinstance(value, list | tuple) and _holds_tensor(value):
            return torch.stack(torch.broadcast_tensors(*(as_tensor(item, what, dtype) for item in value)))
        tensor = value if isinstance(value, torch.Tensor) else torch.from_numpy(np.array(value, dtype=np.float64))
        if value is None:
            raise TypeError("it is None")
    except (TypeError, ValueError, RuntimeError) as error:
        raise InputError(f"{what} should be a number, or a list, array or tensor of numbers ({error}).") from None
    return tensor.to(dtype).to(runtime().device, non_blocking=runtime().on_gpu)


def _holds_tensor(value: Any) -> bool:
    return any(map(_holds_tensor, value)) if isinstance(value, list | tuple) else isinstance(value, torch.Tensor)


def on_host(value: Values, what: str) -> np.ndarray | None:
    """The numbers, for checking; or None if reading them would wait for the device."""
    if isinstance(value, torch.Tensor):
        return None if value.is_cuda else value.detach().double().numpy()
    if _holds_tensor(value):
        return on_host(as_tensor(value, what), what)
    try:
        return np.array(value, dtype=np.float64)
    except (TypeError, ValueError) as error:
        raise InputError(f"{what} should be a number, or a list, array or tensor of numbers ({error}).") from None


def check_at_least_zero(value: Values, what: str) -> None:
    if (numbers := on_host(value, what)) is not None and not (numbers >= 0).all():
        raise InputError(f"{what} should not be negative or NaN, but is {numbers.min():g}.")


def selection(envs: Envs, n_envs: int) -> torch.Tensor | None:
    """None for all environments; else a mask or indices on the device."""
    if envs is None:
        return None
    try:
        chosen = envs if isinstance(envs, torch.Tensor) else torch.from_numpy(np.array(envs))
    except (TypeError, ValueError):
        raise InputError(f"envs should be indices or a mask, but is {envs!r:.60}.") from None
    if chosen.dtype == torch.bool:
        if chosen.shape != (n_envs,):
            raise InputError(f"envs is a mask of shape {tuple(chosen.shape)}, but there are {n_envs} environments.")
        return chosen.to(runtime().device, non_blocking=runtime().on_gpu)
    if chosen.dim() > 1 or (chosen.is_floating_point() and chosen.numel()):
        raise InputError(f"envs should be whole indices or a mask, but is {envs!r:.60}.")
    if not chosen.is_cuda and chosen.numel() and not -n_envs <= int(chosen.min()) <= int(chosen.max()) < n_envs:
        raise InputError(f"envs should lie between 0 and {n_envs - 1}, but is {envs!r:.60}.")
    return chosen.reshape(-1).to(runtime().device, torch.int64, non_blocking=runtime().on_gpu)


def as_mask(envs: Envs, n_envs: int) -> torch.Tensor:
    """`selection` as a mask, shape (E,)."""
    chosen = selection(envs, n_envs)
    if chosen is not None and chosen.dtype == torch.bool:
        return chosen
    mask = torch.full((n_envs,), chosen is None, device=runtime().device)
    return mask if chosen is None else mask.index_fill_(0, chosen, True)
