"""Flat device memory, as traced code sees it. Kernels check no bounds; the interpreter does."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

from pliant._trace.values import Scalar, Value, apply, pure, record, split_constant, widened

_MAX_OFFSET = 2**20
MAX_ELEMENTS = 2**31 - 1 - _MAX_OFFSET  # Taichi's indices have 32 bits
LARGE_SHARED_BYTES = 48 * 1024  # all shared arrays have this much room; but one that is larger has its own


@dataclass(frozen=True, eq=False)
class Memory:
    """A view of a kernel's argument or of shared memory, from `offset` on.

    Attributes:
        constant: Nothing writes it during the launch, so equal loads are merged.
        atomic: Threads may `add` to one element at once.
        adjoint: Holds the gradient of each element. Without it, the contents count as constants.
        region: Names a part of the buffer that no other name overlaps, so that the verifier can tell them apart.
        settled: A promise that the verifier cannot check: no write changes an element after it has been read.
        contended: Other items of a loop may write what is read, so the load must stay where it is.
        hint: For a GPU. "streamed" elements are the first to leave its caches. "aligned" promises that the part of each
            index which is not a constant is a multiple of 4, so that four neighbours move at once. In shared memory,
            "masked" promises that each index is a sum of integers that are masked to below 2**18.
    """

    buffer: Value
    offset: Scalar = 0
    constant: bool = False
    atomic: bool = False
    adjoint: Memory | None = None
    region: str | None = None
    settled: bool = False
    contended: bool = False
    hint: str = ""

    def at(self, offset: Scalar, region: str | None = None) -> Memory:
        adjoint = None if self.adjoint is None else self.adjoint.at(offset)
        kept = (self.constant, self.atomic, adjoint, region or self.region, self.settled)
        return Memory(self.buffer, self.offset + offset, *kept, hint=self.hint)

    def but(self, **changes: Any) -> Memory:
        return replace(self, **changes)

    def __getitem__(self, index: Scalar) -> Scalar:
        if self.constant and self.adjoint is None:
            return pure("load", (self.buffer, _address(self.offset + index), 0), self.buffer.kind)
        return self._access("load", index)

    def __setitem__(self, index: Scalar, value: Scalar) -> None:
        self._access("store", index, value)

    def add(self, index: Scalar, value: Scalar) -> None:
        if isinstance(value, Value) or value != 0:
            self._access("atomic_add" if self.atomic else "add_to", index, value)

    def update(self, op: str, index: Scalar, value: Scalar) -> Scalar:
        """Applies "add", "min", "max" or "or" to an integer element, and returns what it held before."""
        if self.atomic:
            return self._access("fetch", index, value, op)
        before = self.but(contended=True)[index]
        self[index] = apply(op, before, value)
        return before

    def prefetch(self, index: Scalar) -> None:
        """Starts a tensor's element on its way to a GPU's cache, without waiting for it."""
        record("prefetch", (self.buffer, _address(self.offset + index), 0), self.buffer.kind)

    def _access(self, op: str, index: Scalar, value: Scalar = None, *more: str) -> Value:
        """Its arguments are the buffer, the address, the adjoint's address and what is written; its detail is self."""
        adjoint, kind = self.adjoint, self.buffer.kind
        address = self.offset + index if self.hint == "masked" else _address(self.offset + index)
        places = (self.buffer, address, 0 if adjoint is None else adjoint.offset + index)
        written = () if op == "load" else (widened(value, kind, "an element of this memory"), *more)
        is_between = self.hint == "aligned" and split_constant(self.offset + index)[1] % 4
        return record(
            op, (*places, *written), kind, self.but(hint="") if is_between else self, varies=adjoint is not None
        )


def _address(index: Scalar) -> Scalar:
    """Taichi's sums may wrap, so LLVM works out each address anew. A bounded base lets it share one among many."""
    index = widened(index, "int", "an index")
    base, constant = split_constant(index)
    if base is None or not 0 <= constant <= _MAX_OFFSET:
        return index
    return apply("min", base, MAX_ELEMENTS) + constant


def shared_memory(size: int, kind: str) -> Memory:
    """Memory that the lanes of one GPU team share. A CPU's team has it to itself."""
    return Memory(record("shared", (), kind, size), atomic=True)


def shared_bytes(array: Value, double: bool) -> int:
    """Of the statement that `shared_memory` records."""
    return array.detail * {"int": 4, "long": 8, "real": 8 if double else 4}[array.kind]
