"""Spells out all that a kernel's trace is made from, so that a later process can find its code without tracing."""

import hashlib
import sys
from dataclasses import fields, is_dataclass
from functools import cache, cached_property, partial
from pathlib import Path
from types import FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np

from pliant import _files
from pliant.solvers.stepping.binding import Program

_TRACED, _NEVER_TRACED = ("pliant._trace", "pliant.materials", "pliant.solvers"), "pliant.solvers.molecular"
_LIBRARIES = {"numpy", "pydantic", "pydantic_core", "scipy", "taichi", "torch", "typing_extensions"}
_KNOWN = {"pliant", *_LIBRARIES, *sys.stdlib_module_names}
_PARTS = {  # of what wraps a function
    property: ["fget"],
    cached_property: ["func"],
    classmethod: ["__func__"],
    staticmethod: ["__func__"],
    MethodType: ["__func__"],
    type(cache(int)): ["__wrapped__"],
}


class _UnknownCode(Exception):
    """A user's function or class, which may read anything."""


def recipe(program: Program, place: tuple[Any, ...]) -> str | None:
    """Of one of a program's kernels: the source, and the constants in force, as a script may have changed some.

    There is none if the source may not be what is running; or if a user's code may take part, as a law or in place of
    some of pliant's.
    """
    if not _is_source_as_imported():
        return None
    modules = sorted(name for name in list(sys.modules) if name.startswith(_TRACED))
    try:
        in_force = [_members(sys.modules[name]) for name in modules if not name.startswith(_NEVER_TRACED)]
        return repr((_source_checksum(), _spelled(program), place, in_force))
    except _UnknownCode:
        return None


@cache
def _source_files() -> list[Path]:
    return [path for package in _TRACED for path in sorted(Path(sys.modules[package].__path__[0]).rglob("*.py"))]


def _is_source_as_imported() -> bool:
    try:
        changes = [max(status.st_mtime, status.st_ctime) for status in map(Path.stat, _source_files())]
    except OSError:
        return False
    return Path(__file__) in _source_files() and max(changes) < _files.IMPORTED_AT


@cache
def _source_checksum() -> str:
    return hashlib.sha256(b"".join(path.read_bytes() for path in _source_files())).hexdigest()


def _members(owner: Any) -> list[Any]:
    """Of a module, and of the classes that it defines; but not the notes that Python keeps, such as `_fields_`."""
    return [
        (name, _members(value) if isinstance(value, type) and value.__module__ == owner.__name__ else _spelled(value))
        for name, value in list(vars(owner).items())
        if isinstance(value, FunctionType) or not (name.endswith("_") or isinstance(value, ModuleType))
    ]


def _spelled(value: Any) -> Any:
    """The same in every process. Lists, dicts and sets change as it runs, so they count by their type alone."""
    if isinstance(value, int | float | str | None):
        return value
    if isinstance(value, FunctionType):
        return _known(value.__globals__.get("__name__", ""), value.__qualname__), _spelled(value.__defaults__)
    if isinstance(value, type):
        return _known(value.__module__, value.__qualname__)
    if isinstance(value, tuple):
        return [_spelled(item) for item in value]
    if isinstance(value, frozenset):
        return sorted(repr(_spelled(item)) for item in value)
    if isinstance(value, np.ndarray | np.generic):
        return _spelled(tuple(value.ravel().tolist()))
    if isinstance(value, partial):
        return _spelled((value.func, value.args, *value.keywords.items()))
    parts = [field.name for field in fields(value)] if is_dataclass(value) else _PARTS.get(type(value), [])
    return _spelled((type(value), *(getattr(value, name) for name in parts)))


def _known(module: str, name: str) -> str:
    if module.partition(".")[0] not in _KNOWN:
        raise _UnknownCode(f"{module}.{name}")
    return f"{module}.{name}"
