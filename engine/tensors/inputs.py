"""Checks and converts what users pass to setters: values, and choices of environments."""

from collections.abc import Set
from typing import Any

import numpy as np
import torch

from pliant._errors import InputError
from pliant._schema import LARGEST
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
    if value is None or _holds_tensor(value):
        return on_host(as_tensor(value, what), what)
    try:
        return np.array(value, dtype=np.float64)
    except (TypeError, ValueError) as error:
        raise InputError(f"{what} should be a number, or a list, array or tensor of numbers ({error}).") from None


def check_finite(value: Values, what: str) -> None:
    """These checks pass over a tensor on a GPU. A step then flags its environment."""
    if (numbers := on_host(value, what)) is not None and not (usable := np.abs(numbers) <= LARGEST).all():
        raise InputError(f"{what} should be finite, and at most {LARGEST:g}, but is {numbers[~usable][0]:g}.")


def check_at_least_zero(value: Values, what: str, may_be_infinite: bool = False) -> None:
    if (numbers := on_host(value, what)) is not None and not (numbers >= 0).all():
        raise InputError(f"{what} should not be negative or NaN, but is {numbers.min():g}.")
    if not may_be_infinite:
        check_finite(value, what)


def check_above_zero(value: Values, what: str) -> None:
    if (numbers := on_host(value, what)) is not None and not (np.isfinite(numbers) & (numbers > 0)).all():
        raise InputError(f"{what} should be finite and above 0, but is {value!r:.60}.")
    check_finite(value, what)


def selection(envs: Envs, n_envs: int, repeats: bool = False) -> torch.Tensor | None:
    """None for all environments; else a mask or indices on the device. `repeats` is for one who may name one twice.

    A mask has the type bool; or it has a byte of 0 or 1 for each environment, as torch's and Gymnasium's may.
    """
    if envs is None:
        return None
    if isinstance(envs, tuple) and len(envs) == 1 and getattr(envs[0], "ndim", 0) > 0:  # as `nonzero` and `where` give
        envs = envs[0]
    if isinstance(envs, torch.Tensor) and envs.is_cuda:
        kind = "b" if envs.dtype == torch.bool else "f" if envs.is_floating_point() or envs.is_complex() else "i"
        chosen, is_mask = envs, kind == "b" or (kind == "i" and envs.element_size() == 1 and envs.shape == (n_envs,))
        if not is_mask and (envs.dim() > 1 or (kind == "f" and envs.numel())):
            raise _not_envs(envs)
    else:
        numbers, is_mask = _read_envs(envs, n_envs, repeats)
        chosen = torch.from_numpy(numbers.astype(bool if is_mask else np.int64))
    if is_mask and chosen.shape != (n_envs,):
        raise InputError(f"envs is a mask of shape {tuple(chosen.shape)}, but there are {n_envs} environments.")
    dtype = torch.bool if is_mask else torch.int64
    return chosen.reshape(-1).to(runtime().device, dtype, non_blocking=runtime().on_gpu)


def _read_envs(envs: Envs, n_envs: int, repeats: bool) -> tuple[np.ndarray, bool]:
    """The numbers, and whether they are a mask."""
    try:
        numbers = np.asarray(sorted(envs) if isinstance(envs, Set) else envs)
    except (TypeError, ValueError, RuntimeError):
        raise _not_envs(envs) from None
    if numbers.dtype == bool:
        return numbers, True
    if numbers.ndim > 1 or (numbers.size and numbers.dtype.kind not in "iu"):
        raise _not_envs(envs)
    if not numbers.size:
        return numbers, False
    lowest, highest = int(numbers.min()), int(numbers.max())
    if 0 <= lowest <= highest <= 1 and numbers.ndim:
        if numbers.itemsize == 1 and (len(numbers) == n_envs or len(numbers) > 2):
            return numbers, True
        if len(numbers) == n_envs > highest - lowest + 1 and not repeats:
            raise InputError(
                f"envs has a 0 or a 1 for each environment, but its type is {numbers.dtype}, which means indices. "
                "For a mask, give `envs != 0`."
            )
    if not -n_envs <= lowest <= highest < n_envs:
        raise InputError(f"envs should lie between 0 and {n_envs - 1}, but is {envs!r:.60}.")
    return numbers, False


def _not_envs(envs: Envs) -> InputError:
    return InputError(f"envs should be whole indices or a mask of booleans, in one row, but is {envs!r:.60}.")


def as_mask(envs: Envs, n_envs: int) -> torch.Tensor:
    """`selection` as a mask, shape (E,)."""
    chosen = selection(envs, n_envs)
    if chosen is not None and chosen.dtype == torch.bool:
        return chosen
    mask = torch.full((n_envs,), chosen is None, device=runtime().device)
    return mask if chosen is None else mask.index_fill_(0, chosen, True)
