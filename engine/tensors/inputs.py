"""Checks and converts what users pass to setters: values, and choices of environments."""

from typing import Any

import numpy as np
import torch

from pliant._errors import InputError
from pliant.solvers.runtime.autograd import refuse_tangent
from pliant.solvers.runtime.device import runtime

Values = Any  # a number, list, array or tensor
Envs = Any  # None for all; an index; indices; or a mask of length E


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
    refuse_tangent(tensor, what)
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


def check_above_zero(value: Values, what: str) -> None:
    if (numbers := on_host(value, what)) is not None and not (np.isfinite(numbers) & (numbers > 0)).all():
        raise InputError(f"{what} should be finite and above 0, but is {value!r:.60}.")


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
