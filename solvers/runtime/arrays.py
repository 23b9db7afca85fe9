"""Taichi fields, torch tensors and NumPy arrays in; the caller's kind out. Solvers work on tensors in between."""

import math
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import taichi as ti
import torch
from torch import Tensor

from pliant._errors import InputError
from pliant._trace.memory import MAX_ELEMENTS as MAX_ELEMENTS
from pliant.solvers.runtime import taichi_views
from pliant.solvers.runtime.autograd import differentiated
from pliant.solvers.runtime.device import free_bytes, runtime

Array = Any  # a torch tensor, NumPy array, Taichi field or ndarray, or nested list

_TAICHI_TYPES = {torch.float32: ti.f32, torch.float64: ti.f64, torch.int32: ti.i32, torch.int64: ti.i64}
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
        return Output(self, tuple(tensor.shape), tensor.dtype).finish(tensor)

    def _new(self, shape: tuple[int, ...], dtype: torch.dtype) -> Array:
        """A field or an ndarray."""
        if math.prod(shape) > MAX_ELEMENTS:
            raise InputError(f"The result has {math.prod(shape):,} entries, too many for Taichi. Pass a torch tensor.")
        if self.container == "ndarray":
            return ti.ndarray(_TAICHI_TYPES[dtype], shape)
        if ti.lang.impl.get_runtime().prog.get_snode_tree_size() >= _MAX_FIELD_TREES:
            raise InputError(
                f"Taichi never frees fields, and this process has made {_MAX_FIELD_TREES} groups of them. "
                "In a loop, pass `out`, or ti.ndarray, torch or NumPy arrays."
            )
        return ti.field(_TAICHI_TYPES[dtype], shape)


class Output:
    """Where a result goes: to the caller's array `out`, or else to a new one of the caller's kind.

    Args:
        inputs: What a kernel reads as it writes the result.
    """

    def __init__(
        self, kind: Kind, shape: tuple[int, ...], dtype: torch.dtype, out: Array = None, *inputs: Tensor
    ) -> None:
        self._kind, self._shape, self._dtype, self._array = kind, shape, dtype, out
        self._view = None if out is None else _writable(out, shape, dtype, inputs)
        if out is None and kind.container in ("field", "ndarray") and shape and 0 not in shape:
            self._array = kind._new(shape, dtype)
            self._view = taichi_views.view(self._array, "The result")

    def memory(self) -> Tensor:
        """Contiguous and on the device, for a kernel to write: the result's own, if that is so too."""
        if self._view is not None and self._view.is_contiguous() and self._view.device == runtime().device:
            return self._view
        return torch.empty(self._shape, dtype=self._dtype, device=runtime().device)

    def finish(self, result: Tensor) -> Array:
        if self._view is None:
            return self._kind.wrap(result)
        if result is not self._view:
            self._view.copy_(result.detach())
        elif isinstance(self._array, Tensor) and not result.is_inference():
            torch.autograd.graph.increment_version(result)
        taichi_views.order_streams()
        return self._array


def kind_of(*values: Array) -> Kind:
    """The kind of the result for these arguments. Torch wins over Taichi, and Taichi over NumPy."""
    for value in values:
        if isinstance(value, Tensor):
            return Kind("torch", value.device)
    if any(isinstance(value, ti.Field) for value in values):
        return Kind("field")
    return Kind("ndarray" if any(isinstance(value, ti.Ndarray) for value in values) else "numpy")


def steady(value: Array, name: str, *beside: Array) -> Array:
    """A copy of a Taichi array that is to be kept, as for the gradient of an argument `beside` it, if any are given.

    Torch would not notice a later write to it. Other values are returned as they are.
    """
    if not isinstance(value, ti.Field | ti.Ndarray):
        return value
    is_kept = not beside or any(isinstance(other, Tensor) and differentiated(other) for other in beside)
    return _as_tensor(value, name).clone() if is_kept else value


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


def _writable(out: Array, shape: tuple[int, ...], dtype: torch.dtype, inputs: tuple[Tensor, ...]) -> Tensor:
    view = out
    if isinstance(out, ti.Field | ti.Ndarray):
        view = taichi_views.view(out, "out")
    elif isinstance(out, np.ndarray) and out.dtype.kind == "f" and _torch_can_share(out):
        view = torch.from_numpy(out)
    if not isinstance(view, Tensor) or view.layout != torch.strided:
        raise InputError("out cannot be written in place. Give a tensor, a NumPy array, an ndarray or a dense field.")
    if (view.shape, view.dtype) != (shape, dtype):
        given, wanted = f"{tuple(view.shape)} of {type_name(view)}", f"{shape} of {str(dtype).removeprefix('torch.')}"
        raise InputError(f"out is {given}, but the result is {wanted}. Give an array like the result.")
    if differentiated(view, *inputs):
        raise InputError("out cannot carry a gradient. Leave it out, or use torch.no_grad().")
    (start, end), spans = _span(view), (_span(tensor) for tensor in inputs if tensor.device == view.device)
    if view.is_contiguous() and any(start < other_end and other_start < end for other_start, other_end in spans):
        raise InputError("out shares memory with an input. Give an array of its own.")
    return view


def _span(tensor: Tensor) -> tuple[int, int]:
    """The bytes of a contiguous tensor."""
    return tensor.data_ptr(), tensor.data_ptr() + tensor.nbytes


def _torch_can_share(array: np.ndarray) -> bool:
    """Torch takes no read-only, reversed or byte-swapped memory."""
    return array.flags.writeable and array.dtype.isnative and all(step >= 0 for step in array.strides)


def _as_tensor(value: Array, name: str) -> Tensor:
    device = runtime().device
    if isinstance(value, Tensor):
        if value.device == device:
            return value
        if value.device.type != "cpu":
            raise InputError(f"{name} is on {value.device}, but pliant runs on {device}. Move it there first.")
        return value.to(device)
    if isinstance(value, ti.Field | ti.Ndarray) and (view := taichi_views.view(value, name)) is not None:
        return view
    if isinstance(value, ti.Field):
        tensor: Tensor = value.to_torch(device=device)
        return tensor
    try:
        array = value.to_numpy() if isinstance(value, ti.Ndarray) else np.asarray(value)
        if not _torch_can_share(array):
            array = np.array(array, dtype=array.dtype.newbyteorder("="), order="C")
        return torch.from_numpy(array).to(device)
    except (TypeError, ValueError) as error:
        raise InputError(f"{name} is not an array of numbers, but a {type(value).__name__}.") from error
