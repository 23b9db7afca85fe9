"""Named arrays packed into a few flat tensors, because each kernel argument costs launch time."""

import dataclasses
import math
from collections.abc import Mapping, Sequence
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch

from pliant._trace import Memory, Scalar

Shape = tuple[int, ...]


def padded(size: int) -> int:
    """Whole cache lines, so that two CPU threads never write to one."""
    return -(-size // 32) * 32


class Table:
    """An array in traced memory. A partial index, or `[()]`, reads or writes a whole row; unused loads cost nothing."""

    def __init__(self, memory: Memory, shape: Shape, stride: int = 1) -> None:
        self._memory, self._shape, self._stride = memory, shape, stride

    def _places(self, index: Any) -> Any:
        index = index if isinstance(index, tuple) else (index,)
        first: Scalar = 0
        for axis, i in enumerate(index):
            first = first + i * (math.prod(self._shape[axis + 1 :]) * self._stride)
        rest = self._shape[len(index) :]
        return np.array([first + k * self._stride for k in range(math.prod(rest))], dtype=object).reshape(rest)

    def __getitem__(self, index: Any) -> Any:
        places = self._places(index)
        return np.array([self._memory[place] for place in places.flat], dtype=object).reshape(places.shape)[()]

    def __setitem__(self, index: Any, values: Any) -> None:
        for place, value in np.broadcast(self._places(index), np.asarray(values, dtype=object)):
            self._memory[place] = value

    def row(self, index: Scalar) -> "Table":
        """A view, where indexing would load the row."""
        rest = self._shape[1:]
        return Table(self._memory.at(index * (math.prod(rest) * self._stride)), rest, self._stride)

    def add(self, index: Any, values: Any) -> None:
        for place, value in np.broadcast(self._places(index), np.asarray(values, dtype=object)):
            self._memory.add(place, value)

    def prefetch(self, index: Any = ()) -> None:
        for place in self._places(index).flat:
            self._memory.prefetch(place)

    def update(self, op: str, index: Any, value: Scalar) -> Scalar:
        return self._memory.update(op, self._places(index)[()], value)


class Layout:
    """The places of named arrays within one flat row."""

    def __init__(self, **shapes: Shape) -> None:
        self.shapes = shapes
        self.offsets: dict[str, int] = {}
        self.size = 0
        for name, shape in shapes.items():
            self.offsets[name] = self.size
            self.size += math.prod(shape)

    def bind(self, memory: Memory, stride: int = 1) -> SimpleNamespace:
        """A `Table` for each name."""
        tables = {name: Table(memory.at(at * stride), self.shapes[name], stride) for name, at in self.offsets.items()}
        return SimpleNamespace(**tables)

    def span(self, name: str) -> slice:
        return slice(self.offsets[name], self.offsets[name] + math.prod(self.shapes[name]))

    def view(self, rows: torch.Tensor, name: str) -> torch.Tensor:
        """One array of each row, without a copy: shape (rows, *shape)."""
        return rows[:, self.span(name)].view(len(rows), *self.shapes[name])


class Constants:
    """Packs a model's description for the device: lists of dataclass records, and long arrays.

    A kernel depends on `signature` alone, which leaves out all values and the lengths of the long arrays.
    """

    def __init__(self, records: Mapping[str, Sequence[Any]], arrays: Mapping[str, np.ndarray]) -> None:
        columns = {
            f"{name}.{field.name}": np.array(
                [getattr(row, field.name) for row in rows], dtype=float if field.type is float else None
            )
            for name, rows in records.items()
            if rows
            for field in dataclasses.fields(rows[0])
        }
        self._is_real = {name: array.dtype.kind == "f" for name, array in {**columns, **arrays}.items()}
        columns |= {name: np.zeros((), dtype=int) for name in arrays}  # where each long array starts
        short = [{n: a for n, a in columns.items() if (a.dtype.kind == "f") == real} for real in (False, True)]
        self._layouts = [Layout(**{name: array.shape for name, array in part.items()}) for part in short]
        parts = [list(part.values()) for part in short]
        for name, array in arrays.items():
            part = parts[self._is_real[name]]
            columns[name][()] = sum(piece.size for piece in part)
            part.append(array)
        self.integers, self.reals = (np.concatenate([a.ravel() for a in part]) for part in parts)
        self.signature = tuple((name, array.shape, self._is_real[name]) for name, array in columns.items())

    def bind(self, integers: Memory, reals: Memory) -> "BoundConstants":
        memories = [memory.but(constant=True) for memory in (integers, reals)]
        tables = vars(self._layouts[0].bind(memories[0])) | vars(self._layouts[1].bind(memories[1]))
        return BoundConstants(tables, {name: memories[real] for name, real in self._is_real.items()})

    def without_values(self) -> "Constants":
        """A copy for a cached kernel to keep."""
        copy = object.__new__(Constants)
        copy.__dict__ = self.__dict__ | {"integers": None, "reals": None}
        return copy


class BoundConstants:
    """`Constants` as traced code sees them."""

    def __init__(self, tables: dict[str, Table], memories: dict[str, Memory]) -> None:
        self._tables, self._memories = tables, memories

    def record(self, name: str, index: Scalar) -> Any:
        """A record whose attributes load as they are read."""
        return _Record(self._tables, name, index)

    def array(self, name: str, *row_shape: int) -> Table:
        return Table(self._memories[name].at(self._tables[name][()]), (0, *row_shape))


class _Record:
    def __init__(self, tables: dict[str, Table], name: str, index: Scalar) -> None:
        self._tables, self._name, self._index = tables, name, index

    def __getattr__(self, field: str) -> Any:
        return self._tables[f"{self._name}.{field}"][self._index]
