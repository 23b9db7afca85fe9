# mypy: disable-error-code="no-untyped-def"
"""Tensors that share the memory of a Taichi field or ndarray. Taichi 1.7 has no DLPack, but it tells addresses."""

from dataclasses import dataclass
from functools import cache
from typing import TYPE_CHECKING, Any
from weakref import WeakKeyDictionary

import numpy as np
import taichi as ti
import torch
from numpy.typing import NDArray
from torch import Tensor

from pliant._errors import InputError
from pliant._trace import program
from pliant.solvers.runtime.device import runtime

if TYPE_CHECKING:
    Template = Any
    Ndarray = Any
else:
    Template, Ndarray = ti.template(), ti.types.ndarray()

_TYPES = {ti.f32: "<f4", ti.f64: "<f8", ti.i32: "<i4", ti.i64: "<i8"}
_Layout = tuple[int, tuple[int, ...], tuple[int, ...] | None]  # an address, a shape, and strides in bytes
_layouts: WeakKeyDictionary[Any, _Layout | None] = WeakKeyDictionary()
_programs: WeakKeyDictionary[Any, Any] = WeakKeyDictionary()  # in which each layout was found


def view(array: Any, name: str) -> Tensor | None:
    """In the shape of `to_torch`. None for a type not in `_TYPES`, or a field that is sparse or in blocks."""
    running = program.current()
    if getattr(array, "dtype", None) not in _TYPES:
        return None
    if isinstance(array, ti.Ndarray):
        if array.arr is None:
            raise _stale(name)
        layout: _Layout | None = running.get_ndarray_data_ptr_as_int(array.arr), tuple(array.arr.total_shape()), None
    else:
        if _programs.setdefault(array, running) is not running:
            raise _stale(name)
        if array not in _layouts:
            _layouts[array] = _layout_of(array)
        layout = _layouts[array]
    if layout is None or 0 in layout[1]:
        return None
    address, shape, strides = layout
    interface = {"data": (address, False), "shape": shape, "strides": strides, "typestr": _TYPES[array.dtype]}
    if not runtime().on_gpu:
        return torch.from_numpy(np.asarray(_OnHost(array, interface | {"version": 3})))
    order_streams()
    return torch.as_tensor(_OnDevice(array, interface | {"version": 2}), device=runtime().device)


def order_streams() -> None:
    """Taichi works on CUDA's default stream. If torch is on another, each now waits for what the other has queued."""
    if runtime().on_gpu:
        program.in_stream_order(lambda: None)


def _stale(name: str) -> InputError:
    return InputError(f"{name} was made before the last ti.init, which freed it. Make it again.")


@dataclass
class _OnHost:
    owner: Any  # which a tensor thus keeps alive
    __array_interface__: dict[str, Any]


@dataclass
class _OnDevice:
    owner: Any
    __cuda_array_interface__: dict[str, Any]


def _layout_of(field: Any) -> _Layout | None:
    """Strides follow from the first steps along each axis. They hold throughout if they lead to its last element."""
    members = [ti.ScalarField(member) for member in field._get_field_members()]
    if not all(_is_dense(member.snode.ptr.parent) for member in members):
        return None
    shape, rank = np.array(field.shape, dtype=np.int64), len(field.shape)
    steps = np.concatenate([np.zeros((1, rank), np.int64), np.diag(np.minimum(shape - 1, 1)), np.diag(shape - 1)])
    found = np.zeros((len(members), len(steps)), dtype=np.uint64)
    _kernel()(tuple(members), tuple(map(tuple, steps.tolist())), found)  # from 0, whatever its offset
    offsets: NDArray[np.int64] = found.astype(np.int64) - int(found[0, 0])
    strides, between = offsets[0, 1 : rank + 1], int(offsets[1, 0]) if len(members) > 1 else 0
    if between < 0 or (offsets != between * np.arange(len(members))[:, None] + steps @ strides).any():
        return None
    own = () if not isinstance(field, ti.MatrixField) else (field.n,) if field.m == 1 else (field.n, field.m)
    own_strides = (between * field.m, between) if len(own) == 2 else (between,) * len(own)
    return int(found[0, 0]), (*field.shape, *own), (*strides.tolist(), *own_strides)


def _is_dense(node: Any) -> bool:
    kinds = ti._lib.core.SNodeType
    return node.type == kinds.root or (node.type == kinds.dense and _is_dense(node.parent))


@cache
def _kernel() -> Any:
    """Made when it is needed, as Taichi's decorator looks through every loaded module."""
    return ti.ad.no_grad(ti.kernel(_addresses))  # or a caller's tape would record it


def _addresses(members: Template, places: Template, found: Ndarray):
    for member, place in ti.static(ti.ndrange(len(members), len(places))):
        found[member, place] = ti.get_addr(members[member], places[place])
