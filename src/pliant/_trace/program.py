"""Taichi's one program of the process, which the caller may have started too, or may replace with `ti.init`."""

import copy
import os
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, TypeVar

import taichi as ti
import torch
from taichi.lang import impl

from pliant._errors import InputError

_Result = TypeVar("_Result")
_forked = False  # Taichi's threads, and CUDA, do not outlive a fork
_configuring = threading.Lock()


def is_started() -> bool:
    return impl.pytaichi.prog is not None


def was_forked() -> bool:
    return _forked


def current() -> Any:
    """The program that the last `ti.init` made."""
    if _forked:
        raise InputError(
            "This process was forked from one in which pliant had started, and Taichi would hang in it. "
            'Start it with multiprocessing.get_context("spawn"), or batch the work with n_envs.'
        )
    if (program := impl.pytaichi.prog) is None:
        raise InputError("Taichi has been reset. Call ti.init again, with the device that pliant runs on.")
    return program


def prepare_for_threads() -> None:
    """Taichi sets up its fields at the first launch, and fails if that is in another thread than `ti.init` was."""
    impl.pytaichi.materialize()


def device_type() -> str:
    """As torch names it: "cpu" or "cuda". Any other architecture keeps Taichi's name."""
    arch = current().config().arch
    return "cpu" if arch == ti.cpu else arch.name


@contextmanager
def configured(options: Mapping[str, Any]) -> Iterator[None]:
    """Compiles the block's kernels with these options, whatever `ti.init` or the environment chose."""
    with _configuring, changed(current().config(), options):
        yield


@contextmanager
def changed(config: Any, options: Mapping[str, Any]) -> Iterator[None]:
    """Changes more options, within `configured`."""
    before = {name: copy.deepcopy(getattr(config, name)) for name in options}  # a type is a view of its field
    try:
        for name, value in options.items():
            setattr(config, name, value)
        yield
    finally:
        for name, value in before.items():
            setattr(config, name, value)


@contextmanager
def silenced() -> Iterator[None]:
    """Keeps Taichi's mere remarks out of the log, where a caller's `ti.init` has let them in."""
    before = next((level for level in (ti.TRACE, ti.DEBUG, ti.INFO) if ti.is_logging_effective(level)), None)
    if before:
        ti.set_logging_level(ti.WARN)
    try:
        yield
    finally:
        if before:
            ti.set_logging_level(before)


def bound(kernel: Any, addresses: Sequence[int] = ()) -> tuple[Any, Any]:
    """Compiles one of Taichi's kernels. Returns what `launch_kernel` takes, to run it on these arguments."""
    running, context = current(), kernel.make_launch_context()
    for slot, address in enumerate(addresses):
        context.set_arg_int((slot,), address)
    return running.compile_kernel(running.config(), running.get_device_caps(), kernel), context


def in_stream_order(launch: Callable[..., _Result], *arguments: Any) -> _Result:
    """Taichi launches on CUDA's default stream. This keeps a launch in order with torch's work on another."""
    if not torch._C._cuda_getCurrentRawStream(0):  # the public way to ask costs microseconds
        return launch(*arguments)
    own, default = torch.cuda.current_stream(0), torch.cuda.default_stream(0)
    default.wait_stream(own)
    result = launch(*arguments)
    own.wait_stream(default)
    return result


def _note_fork() -> None:
    global _forked
    _forked = is_started()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_note_fork)
