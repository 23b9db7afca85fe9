"""Named arrays packed into one flat row, because each kernel argument costs launch time.

A shape may begin with the names of counts, such as ("links", 7). Kernels read counts as they run, so that one kernel
serves scenes of any size. Arrays that share a count are interleaved, which leaves few starts to look up.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from pliant._trace import Memory, Scalar, Table

Shape = tuple[int | str, ...]
_FIXED = "fixed"  # the group of the arrays that have no count


def padded(size: Scalar) -> Scalar:
    """Whole cache lines, so that two CPU threads never write to one."""
    return (size + 31) // 32 * 32


@dataclass
class _Group:
    """Arrays whose rows are interleaved: `width` numbers for each value of the `counts`."""

    counts: tuple[str, ...]
    width: int = 0


class Layout:
    """What a row holds, whatever the counts. `name` starts the names of its sizes, such as "state.links"."""

    def __init__(self, name: str, shapes: Mapping[str, Shape]) -> None:
        self.name, self.shapes = name, dict(shapes)
        self.groups, self.homes = {_FIXED: _Group(())}, dict[str, tuple[str, int]]()
        for array, shape in shapes.items():
            counts = tuple(length for length in shape if isinstance(length, str))
            key = array if len(counts) > 1 else counts[0] if counts else _FIXED
            group = self.groups.setdefault(key, _Group(counts))
            self.homes[array] = key, group.width
            group.width += math.prod(map(int, shape[len(counts) :]))

    @property
    def fixed_size(self) -> int:
        """Of the arrays that have no count. They come first."""
        return self.groups[_FIXED].width

    @property
    def size_names(self) -> list[str]:
        return [f"{self.name}.{key}" for key in (*self.groups, "size")]

    def only(self, name: str, groups: frozenset[str]) -> "Layout":
        return Layout(name, {array: shape for array, shape in self.shapes.items() if self.homes[array][0] in groups})

    def table(self, array: str, memory: Memory, sizes: Any = None, stride: int = 1) -> Table:
        """One array, for traced code. `sizes[name]` gives a count, or one of `size_names`."""
        key, column = self.homes[array]
        if key == _FIXED:
            return Table(memory.at(column * stride, array), self.shapes[array], stride)
        start = self.fixed_size if key == list(self.groups)[1] else sizes[f"{self.name}.{key}"]
        group, shape = self.groups[key], self.shapes[array]
        if len(group.counts) == 1:
            return Table(memory.at(start + column, array), shape, row=group.width)
        return Table(memory.at(start, array), (0, *(sizes[n] if isinstance(n, str) else n for n in shape[1:])))


class Tables:
    """A layout in traced memory: each array is an attribute. Those that it lacks are looked for in `otherwise`."""

    def __init__(
        self, layout: Layout, memory: Memory, sizes: Any = None, stride: int = 1, otherwise: "Tables | None" = None
    ) -> None:
        self._layout, self._place, self._otherwise = layout, (memory, sizes, stride), otherwise

    def __contains__(self, array: str) -> bool:
        return array in self._layout.shapes

    def __getattr__(self, array: str) -> Table:
        """Made at each use, so that its start is loaded near that use rather than kept in a register."""
        if array not in self and self._otherwise is not None:
            return getattr(self._otherwise, array)
        return self._layout.table(array, *self._place)


class Placement:
    """A layout with its counts filled in, for the host."""

    def __init__(self, layout: Layout, counts: Mapping[str, int]) -> None:
        self._layout = layout
        self.shapes = {
            array: tuple(counts[n] if isinstance(n, str) else n for n in shape)
            for array, shape in layout.shapes.items()
        }
        self._rows = {key: math.prod(counts[name] for name in group.counts) for key, group in layout.groups.items()}
        self.lengths = {key: self._rows[key] * group.width for key, group in layout.groups.items()}
        self._starts, self.size = dict[str, int](), 0
        for key, length in self.lengths.items():
            self._starts[key], self.size = self.size, self.size + length
        self._places = {array: self._place(array) for array in self.shapes}

    @property
    def sizes(self) -> dict[str, int]:
        """What a kernel looks up."""
        return dict(zip(self._layout.size_names, [*self._starts.values(), self.size], strict=True))

    def indices(self, array: str) -> np.ndarray:
        """Where each entry of an array lies in the row."""
        (key, column), shape = self._layout.homes[array], self.shapes[array]
        firsts = self._starts[key] + column + np.arange(self._rows[key]) * self._layout.groups[key].width
        return (firsts[:, None] + np.arange(self._length(array))).reshape(shape)

    def view(self, rows: torch.Tensor, array: str) -> torch.Tensor:
        """One array of each row, without a copy: shape (rows, *shape)."""
        start, strides, end = self._places[array]
        assert end <= rows.shape[1] and (rows.stride(1) == 1 or end <= 1), "these are not such rows"
        shape = rows.shape[0], *self.shapes[array]
        return rows.as_strided(shape, (rows.stride(0), *strides), int(rows.storage_offset()) + start)

    def _place(self, array: str) -> tuple[int, list[int], int]:
        """Its start in a row, its strides, and the end of its group."""
        (key, column), shape = self._layout.homes[array], self.shapes[array]
        strides, group = [math.prod(shape[axis + 1 :]) for axis in range(len(shape))], self._layout.groups[key]
        if len(group.counts) == 1:
            strides[0] = group.width
        return self._starts[key] + column, strides, self._starts[key] + self.lengths[key]

    def _length(self, array: str) -> int:
        return math.prod(self.shapes[array][len(self._layout.groups[self._layout.homes[array][0]].counts) :])
