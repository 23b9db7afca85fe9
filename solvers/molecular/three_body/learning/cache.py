"""Tensors kept in memory or on disk under a hash of what they were computed from."""

import contextlib
import hashlib
from collections import OrderedDict
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from pliant._errors import InputError
from pliant._files import PathLike
from pliant.solvers.molecular.three_body.formats.archive import read_archive, write_archive
from pliant.solvers.molecular.three_body.kernels.backends import choice

_VERSION = 1
MEMORY_BYTES = 2**29  # past this a memory cache drops its oldest entries, though never its newest


def content_hash(parts: Iterable[object]) -> str:
    """Arrays enter with their type and shape, and everything else by its repr."""
    digest = hashlib.sha256()
    for part in parts:
        if isinstance(part, np.ndarray):
            digest.update(f"{part.dtype}{part.shape}".encode() + part.tobytes())
        else:
            digest.update(f"{part!r};".encode())
    return digest.hexdigest()


class Cache:
    """`mode` is "none", "memory", "disk" or "auto", which means disk if there is a folder."""

    def __init__(self, name: str, mode: str = "none", folder: PathLike | None = None) -> None:
        mode = choice(mode, ("auto", "none", "memory", "disk"), f"{name} cache mode")
        self.name, self.mode = name, mode if mode != "auto" else "memory" if folder is None else "disk"
        self._entries: OrderedDict[str, Sequence[Tensor]] = OrderedDict()
        self._folder = Path(folder or "")
        if self.mode == "disk" and folder is None:
            raise InputError(f"The {name} cache is on disk, but has no folder. Give cache_folder.")

    def fetch(
        self, inputs: Iterable[object], device: torch.device, build: Callable[[], Sequence[Tensor]]
    ) -> Sequence[Tensor]:
        """What `build` gives for these inputs. Callers must not write to it."""
        if self.mode == "none":
            return build()
        key = content_hash([self.name, _VERSION, "float64", *inputs])
        tensors = self._from_disk(key, build) if self.mode == "disk" else self._from_memory(key, build)
        return [tensor.to(device) for tensor in tensors]

    def _from_memory(self, key: str, build: Callable[[], Sequence[Tensor]]) -> Sequence[Tensor]:
        if key not in self._entries:
            self._entries[key] = build()
            while len(self._entries) > 1 and sum(t.nbytes for e in self._entries.values() for t in e) > MEMORY_BYTES:
                self._entries.popitem(last=False)
        self._entries.move_to_end(key)
        return self._entries[key]

    def _from_disk(self, key: str, build: Callable[[], Sequence[Tensor]]) -> Sequence[Tensor]:
        path = self._folder / f"{self.name}-{key[:32]}.npz"
        with contextlib.suppress(InputError):  # a missing or damaged entry is built again
            header, stored = read_archive(path)
            if header.get("key") == key:
                return stored
        try:
            self._folder.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise InputError(f"{self._folder}: cannot hold a cache ({error.strerror}). Choose another.") from error
        tensors = build()
        write_archive(path, {"key": key}, tensors)
        return tensors
