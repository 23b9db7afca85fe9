"""Arrays in traced memory."""

import math
from typing import Any

import numpy as np

from pliant._trace.memory import Memory
from pliant._trace.values import Scalar


class Table:
    """A partial index, or `[()]`, reads or writes a whole row; unused loads cost nothing.

    The lengths of the axes that are indexed may be run-time values. The first is never used.

    Args:
        stride: Between neighbouring elements.
        row: Between neighbouring rows, where other numbers lie between them.
        tiled: Each `stride` rows are interleaved, so that neighbouring lanes read whole cache lines.
    """

    def __init__(
        self, memory: Memory, shape: tuple[Scalar, ...], stride: int = 1, row: int | None = None, tiled: bool = False
    ) -> None:
        self.memory, self._shape, self._stride, self._row, self._tiled = memory, shape, stride, row, tiled

    def __getitem__(self, index: Any) -> Any:
        places = self._places(index)
        return np.array([self.memory[place] for place in places.flat], dtype=object).reshape(places.shape)[()]

    def __setitem__(self, index: Any, values: Any) -> None:
        for place, value in np.broadcast(self._places(index), np.asarray(values, dtype=object)):
            self.memory[place] = value

    def add(self, index: Any, values: Any) -> None:
        for place, value in np.broadcast(self._places(index), np.asarray(values, dtype=object)):
            self.memory.add(place, value)

    def update(self, op: str, index: Any, value: Scalar) -> Scalar:
        return self.memory.update(op, self._places(index)[()], value)

    def prefetch(self, index: Any = ()) -> None:
        for place in self._places(index).flat:
            self.memory.prefetch(place)

    def row(self, index: Scalar) -> "Table":
        """A view of one row."""
        return Table(self.after(index).memory, self._shape[1:], self._stride)

    def after(self, index: Scalar) -> "Table":
        """A view of the rows from `index` on."""
        first = self._places((index, *[0] * (len(self._shape) - 1)))[()]
        return Table(self.memory.at(first), self._shape, self._stride, self._row)

    def but(self, **changes: Any) -> "Table":
        """With other attributes of its `Memory`."""
        return Table(self.memory.but(**changes), self._shape, self._stride, self._row, self._tiled)

    @property
    def adjoint(self) -> "Table":
        """The gradient of each element, for code that gives its own adjoint."""
        assert self.memory.adjoint is not None
        return Table(self.memory.adjoint, self._shape, self._stride, self._row, self._tiled)

    def _places(self, index: Any) -> Any:
        index = index if isinstance(index, tuple) else (index,)
        first: Scalar = 0
        for axis, i in enumerate(index):
            step = self._row if self._row and not axis else math.prod(self._shape[axis + 1 :]) * self._stride
            first = first + (i // self._stride * step + i % self._stride if self._tiled and not axis else i * step)
        rest = self._shape[len(index) :]
        return np.array([first + k * self._stride for k in range(math.prod(rest))], dtype=object).reshape(rest)
