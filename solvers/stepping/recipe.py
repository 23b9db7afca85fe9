"""Spells out all that a kernel's trace is made from, so that a later process can find its code without tracing."""

import hashlib
import sys
from dataclasses import fields, is_dataclass
from functools import cached_property
from pathlib import Path
from types import FunctionType
from typing import Any

from pliant.solvers.stepping.binding import Program

_TRACED = "pliant._trace", "pliant.materials", "pliant.solvers"
_KNOWN = {"pliant", "numpy", "pydantic", "scipy", "taichi", "torch", "typing_extensions", *sys.stdlib_module_names}
_WRAPPED = {property: "fget", cached_property: "func", classmethod: "__func__", staticmethod: "__func__"}


class _UnknownCode(Exception):
    """A user's function, which may read anything."""


def _source_checksum() -> str:
    paths = (path for package in _TRACED for path in sorted(Path(sys.modules[package].__path__[0]).rglob("*.py")))
    return hashlib.sha256(b"".join(path.read_bytes() for path in paths)).hexdigest()


_SOURCE = _source_checksum()  # as it is imported


def recipe(program: Program, which: tuple[Any, ...]) -> str | None:
    """Of one of a program's kernels: the source, and the constants in force, as a script may have changed some.

    There is none where a user's code may take part, as a law or in place of one of pliant's functions.
    """
    if not all(law.kind.__module__.startswith(_TRACED) for law in program.features.laws):
        return None
    modules = sorted(name for name in list(sys.modules) if name.startswith(_TRACED))
    try:
        return repr((_SOURCE, _spelled(program), which, [_members(sys.modules[name], name) for name in modules]))
    except _UnknownCode:
        return None


def _members(owner: Any, module: str) -> list[Any]:
    """Of a module, and of the classes that it defines."""
    return [
        (name, _members(value, "") if isinstance(value, type) and value.__module__ == module else _spelled(value))
        for name, value in list(vars(owner).items())
        if not name.startswith("__") or isinstance(value, FunctionType)
    ]


def _spelled(value: Any) -> Any:
    """The same in every process. Containers that may change count by their type alone."""
    if isinstance(value, int | float | str | None):
        return value
    if isinstance(value, FunctionType):
        module = value.__globals__.get("__name__", "pliant")
        if module.partition(".")[0] not in _KNOWN:
            raise _UnknownCode
        return f"{module}.{value.__qualname__}"
    if inner := _WRAPPED.get(type(value)):
        return _spelled(getattr(value, inner))
    if isinstance(value, tuple):
        return [_spelled(item) for item in value]
    if isinstance(value, frozenset):
        return sorted(repr(_spelled(item)) for item in value)
    if isinstance(value, type):
        return value.__qualname__
    if is_dataclass(value):
        return [_spelled(getattr(value, field.name)) for field in fields(value)]
    return type(value).__qualname__
