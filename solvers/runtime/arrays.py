"""Taichi fields, torch tensors and NumPy arrays in; the caller's kind out. Solvers work on tensors in between."""

from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import taichi as ti
import torch
from torch import Tensor

from pliant._errors import InputError
from pliant._trace.memory import MAX_ELEMENTS as MAX_ELEMENTS
from pliant.solvers.runtime.device import free_bytes, runtime

Array = Any  # a torch tensor, NumPy array, Taichi field or ndarray, or nested list

TAICHI_TYPES = {torch.float32: ti.f32, torch.float64: ti.f64, torch.int32: ti.i32, torch.int64: ti.i64}
_MAX_FIELD_TREES = 500  # Taichi crashes at 512, and frees none by itself


@dataclass(frozen=True)
class Kind:
    """The sort of array that a caller gave, and so gets back."""

    container: Literal["torch", "field", "ndarray", "numpy"]
    device: torch.device | None = None

    def wrap(self, tensor: Tensor) -> Array:
        """`tensor` as this kind. Taichi callers get scalars and empty arrays from NumPy."""
        if self.container == "torch":
            return tensor if tensor.device == self.device else tensor.to(self.device)
        tensor = tensor.detach()
        if self.container == "numpy" or tensor.ndim == 0 or tensor.numel() == 0:
            return tensor.cpu().numpy()[()]
        if tensor.numel() > MAX_ELEMENTS:
            raise InputError(f"The result has {tensor.numel():,} entries, too many for Taichi. Pass a torch tensor.")
        if self.container == "ndarray":
            array = ti.ndarray(TAICHI_TYPES[tensor.dtype], tuple(tensor.shape))
            array.from_numpy(tensor.contiguous().cpu().numpy())
            return array
        if ti.lang.impl.get_runtime().prog.get_snode_tree_size() >= _MAX_FIELD_TREES:
            raise InputError(
                f"Taichi never frees fields, and this process has made {_MAX_FIELD_TREES} groups of them. "
                "In a loop, pass ti.ndarray, torch or NumPy arrays instead."
            )
        field = ti.field(TAICHI_TYPES[tensor.dtype], tuple(tensor.shape))
        field.from_torch(tensor.contiguous())
        return field


def kind_of(*values: Array) -> Kind:
    """The kind of the result for these arguments. Torch wins over Taichi, and Taichi over NumPy."""
    for value in values:
        if isinstance(value, Tensor):
            return Kind("torch", value.device)
    if any(isinstance(value, ti.Field) for value in values):
        return Kind("field")
    return Kind("ndarray" if any(isinstance(value, ti.Ndarray) for value in values) else "numpy")


def as_real(value: Array, name: str, dtype: torch.dtype | None = None) -> Tensor:
    """`value` on the runtime's device, in `dtype` or else its own precision; integers become float64.

    The result keeps its autograd history, has any strides, and may share memory with `value`: never write to it.
    """
    tensor = _as_tensor(value, name)
    if tensor.dtype not in (torch.float32, torch.float64):
        if tensor.is_complex() or tensor.is_floating_point():
            raise InputError(f"{name} has type {type_name(tensor)}. Give real float32 or float64 numbers.")
        return tensor.to(dtype or torch.float64)
    return tensor if dtype in (None, tensor.dtype) else tensor.to(dtype)


def as_integers(value: Array, name: str) -> Tensor:
    """`value` as int64 on the runtime's device. Floats must be whole numbers."""
    tensor = _as_tensor(value, name).detach()
    if tensor.is_complex() or tensor.dtype == torch.bool:
        raise InputError(f"{name} has type {type_name(tensor)}. Give integers.")
    if tensor.is_floating_point() and not bool((tensor.isfinite() & (tensor == tensor.round())).all()):
        raise InputError(f"{name} holds numbers that are not whole. Give integers.")
    return tensor.to(torch.int64)


def as_points(value: Array, name: str, dtype: torch.dtype | None = None) -> Tensor:
    """Like `as_real`, for coordinates of shape (n, 3)."""
    tensor = as_real(value, name, dtype)
    if tensor.shape == (0,):
        return tensor.reshape(0, 3)
    if tensor.ndim != 2 or tensor.shape[1] != 3:
        raise InputError(f"{name} has shape {tuple(tensor.shape)}. Give one row of x, y, z a point: shape (n, 3).")
    return tensor


def check_finite(tensor: Tensor, name: str) -> None:
    """Refuses NaN and infinity, naming the first row that has one. Waits for the device."""
    if not bool(tensor.isfinite().all()):
        row = int((~tensor.isfinite().reshape(tensor.shape or 1)).nonzero()[0, 0])
        raise InputError(f"{name} has NaN or infinity in row {row}. Give finite numbers.")


def check_memory(n_bytes: float, what: str, fix: str) -> None:
    """Refuses work that cannot fit on the runtime's device, before the system kills the process."""
    if n_bytes < 2**28:
        return
    if runtime().on_gpu and n_bytes < torch.cuda.get_device_properties(0).total_memory / 4:
        return  # asking would take longer than much of the work, and a full GPU raises a clear error itself
    free = free_bytes()
    if n_bytes > free:
        raise InputError(f"{what} needs {n_bytes / 2**30:,.1f} GiB, and {free / 2**30:,.1f} GiB are free. {fix}")


def type_name(tensor: Tensor) -> str:
    return str(tensor.dtype).removeprefix("torch.")


def _as_tensor(value: Array, name: str) -> Tensor:
    device = runtime().device
    if isinstance(value, Tensor):
        if value.device == device:
            return value
        if value.device.type != "cpu":
            raise InputError(f"{name} is on {value.device}, but pliant runs on {device}. Move it there first.")
        return value.to(device)
    if isinstance(value, ti.Field):
        tensor: Tensor = value.to_torch(device=device)
        return tensor
    try:
        array = value.to_numpy() if isinstance(value, ti.Ndarray) else np.asarray(value)
        # torch takes no read-only, reversed or byte-swapped memory.
        if not (array.flags.writeable and array.dtype.isnative) or any(step < 0 for step in array.strides):
            array = np.array(array, dtype=array.dtype.newbyteorder("="), order="C")
        return torch.from_numpy(array).to(device)
    except (TypeError, ValueError) as error:
        raise InputError(f"{name} is not an array of numbers, but a {type(value).__name__}.") from error
