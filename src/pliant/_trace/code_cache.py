"""Keeps a kernel's PTX or machine code on disk. Taichi's cache stops seconds short of either.

A file is named for all that its code depends on: the trace, or a recipe for that. It ends with its own checksum, and
one that is damaged counts as missing.
"""

import hashlib
import os
from contextlib import suppress
from pathlib import Path
from typing import Any

import taichi as ti

from pliant._errors import InputError
from pliant._files import atomic_write
from pliant._trace.memory import Memory
from pliant._trace.statements import Block
from pliant._trace.trace import Trace
from pliant._trace.values import Value

_CHECKSUM = 64  # characters
_IRRELEVANT = "_", "offline_cache", "cpu_", "print_"  # options; Taichi leaves one of the last uninitialised
# All that lies between a trace and its code, as it was when it was imported.
_SOURCES = sorted(path for pattern in ("*.py", "access/*.bc") for path in Path(__file__).parent.glob(pattern))
_COMPILER = ti.__version__, *(hashlib.sha256(path.read_bytes()).hexdigest() for path in _SOURCES)


class CachedCode:
    """The entry of a trace or a recipe, for Taichi's `config` as it is now and a description of the `processor`."""

    def __init__(self, name: str, source: Trace | str, config: Any, processor: tuple[Any, ...]) -> None:
        names = (option for option in dir(config) if not option.startswith(_IRRELEVANT))
        options = [(option, str(getattr(config, option))) for option in names]
        described = source if isinstance(source, str) else _described(source)
        key = _checksum(repr((name, options, processor, _COMPILER, described)).encode())
        self._folder = Path(config.offline_cache_file_path, "code") if config.offline_cache else None
        self._name, self._room = key.decode(), config.offline_cache_max_size_of_files

    def read(self) -> bytes | None:
        if self._folder is None:
            return None
        try:
            stored = (self._folder / self._name).read_bytes()
        except OSError:
            return None
        with suppress(OSError):
            os.utime(self._folder / self._name)  # the longest unused go first
        return stored[:-_CHECKSUM] if stored[-_CHECKSUM:] == _checksum(stored[:-_CHECKSUM]) else None

    def write(self, code: bytes) -> None:
        """A folder that is full or read-only only costs time, as with Taichi's own cache."""
        if self._folder is None:
            return
        with suppress(OSError, InputError):
            self._folder.mkdir(parents=True, exist_ok=True)
            with atomic_write(self._folder / self._name) as draft:
                draft.write_bytes(code + _checksum(code))
            used = 0
            for path in sorted(self._folder.glob("[!.]*"), key=lambda path: -path.stat().st_mtime_ns):
                if (used := used + path.stat().st_size) > self._room:
                    path.unlink()


def _checksum(data: bytes) -> bytes:
    return hashlib.sha256(data).hexdigest().encode()


def _described(traced: Trace) -> list[Any]:
    """What `vectorise` and `emit` read of a trace, with numbers in place of its values."""
    numbers: dict[Value, tuple[int]] = {}
    rows: list[Any] = [traced.double]

    def describe(statement: Value) -> None:
        numbers[statement] = (len(numbers),)
        args = [numbers[a] if isinstance(a, Value) else a for a in statement.args]
        detail = statement.detail
        if isinstance(detail, Memory):  # its buffer and offsets are among the arguments
            detail = [value for name, value in vars(detail).items() if name not in ("buffer", "offset", "adjoint")]
        rows.append((statement.op, statement.kind, detail, *args))
        if statement.body is not None:
            describe_all(statement.body)

    def describe_all(block: Block) -> None:
        for statement in block.statements:
            if statement in traced.live:
                describe(statement)
        rows.append(None)

    for symbol in traced.parameters:
        describe(symbol)
    describe_all(traced.root)
    return rows
