"""Takes the PTX that Taichi makes of a kernel, and launches PTX through NVIDIA's driver."""

import ctypes
import os
import re
import tempfile
import threading
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from typing import Any

from pliant._trace import program
from pliant._trace.arguments import argument_layout, packer
from pliant._trace.compiled import Compiled
from pliant._trace.control import when
from pliant._trace.memory import LARGE_SHARED_BYTES, shared_bytes
from pliant._trace.statements import current_block, live_statements, new_trace
from pliant._trace.trace import Trace
from pliant._trace.values import Value

DRIVER = "nvcuda.dll" if os.name == "nt" else "libcuda.so.1"
GOES = Value("argument", (), "int", "goes")
_ARGUMENTS = b"pliant_arguments"  # the constant memory of `access/cuda.ll`
_MAX_DYNAMIC_SHARED_SIZE = 8  # CUDA's number for that attribute


def with_switch(traced: Trace) -> Trace:
    """With a last argument, `GOES`. It does nothing if that is 0."""
    for teams in traced.loops:
        assert teams.body is not None
        with new_trace(notes_lines=False) as outer, when(GOES):
            current_block().statements = teams.body.statements
        teams.body = outer
    return replace(traced, symbols=traced.symbols | {"": GOES}, live=live_statements(traced.root) | {GOES})


def captured(first_launch: Callable[[], None]) -> bytes:
    """Makes a kernel's `first_launch`, a C function, while `print_kernel_asm` is set.

    Taichi then writes the PTX to the working folder, so that is changed for the launch. The three calls hold the GIL,
    and no Python runs between them. So only a thread that is already outside Python can meet the wrong folder.
    """
    system, home = ctypes.PyDLL("kernel32" if os.name == "nt" else None), os.getcwd()
    change, as_path = (system.SetCurrentDirectoryW, str) if os.name == "nt" else (system.chdir, os.fsencode)
    with tempfile.TemporaryDirectory(prefix="pliant-") as folder, program.silenced():
        calls = [partial(change, as_path(folder)), partial(first_launch), partial(change, as_path(home))]
        try:
            list(map(partial.__call__, calls))
        finally:
            calls[-1]()
        (file,) = Path(folder).glob("*.ptx")
        return file.read_bytes().rstrip(b"\0")


def launch_sizes(traced: Trace) -> list[tuple[int, int, int]]:
    """As `Compiled.loops`."""
    return [(int(teams.args[1]), teams.detail, _dynamic_bytes(teams, traced)) for teams in traced.loops]


def launcher(compiled: Compiled, config: Any) -> Callable[[Sequence[Any]], None]:
    if not compiled.loops:
        return lambda _: None
    return partial(program.in_stream_order, Module(compiled, config.saturating_grid_dim).launch)


class Module:
    """The PTX of a kernel `with_switch`, loaded. Each top-level loop is a function.

    Args:
        most_blocks: Of a launch. A function goes round until it has done all its teams.
    """

    def __init__(self, compiled: Compiled, most_blocks: int) -> None:
        ptx, layout = compiled.code, argument_layout(compiled.fields)
        self._pack, self._size, self._lock = packer(layout, 1), ctypes.c_size_t(ctypes.sizeof(layout)), threading.Lock()
        self._sent = b""
        self._context = (ctypes.c_void_p * 4)()  # Taichi's RuntimeContext, which they take but never read
        self._by_address = (ctypes.c_void_p * 1)(ctypes.addressof(self._context))

        module, launches, self._address, room = ctypes.c_void_p(), [], ctypes.c_void_p(), ctypes.c_size_t()
        _call("cuCtxSetCurrent", _primary_context())
        _call("cuModuleLoadDataEx", ctypes.byref(module), ptx, 0, None, None)
        _call("cuModuleGetGlobal_v2", ctypes.byref(self._address), ctypes.byref(room), module, _ARGUMENTS)
        assert self._size.value <= room.value
        entries = sorted(re.findall(rb"\.entry (\w+_kernel_(\d+)_\w+)", ptx), key=lambda entry: int(entry[1]))
        for (name, _), (threads, lanes, shared) in zip(entries, compiled.loops, strict=True):
            function = ctypes.c_void_p()
            _call("cuModuleGetFunction", ctypes.byref(function), module, name)
            if shared:
                _call("cuFuncSetAttribute", function, _MAX_DYNAMIC_SHARED_SIZE, shared)
            blocks = min(-(-threads // lanes), most_blocks)
            launches.append(_KernelNode(function, (blocks, 1, 1), (lanes, 1, 1), shared, self._by_address))
        self._start = _as_one_call(launches)

    def launch(self, values: Sequence[Any]) -> None:
        """On CUDA's default stream, whose order keeps the arguments from changing too soon."""
        arguments = self._pack(values)
        with self._lock:
            _call("cuCtxSetCurrent", _primary_context())
            if (given := bytes(arguments)) != self._sent:
                self._sent = b""  # in case of an interrupt
                _call("cuMemcpyHtoDAsync_v2", self._address, given, self._size, None)
                self._sent = given
            _call(*self._start)


class _KernelNode(ctypes.Structure):
    """CUDA_KERNEL_NODE_PARAMS_v1."""

    _fields_ = (
        ("function", ctypes.c_void_p),
        ("blocks", ctypes.c_uint * 3),
        ("lanes", ctypes.c_uint * 3),
        ("shared_bytes", ctypes.c_uint),
        ("parameters", ctypes.POINTER(ctypes.c_void_p)),
        ("extra", ctypes.c_void_p),
    )


def _as_one_call(launches: list[_KernelNode]) -> tuple[Any, ...]:
    """The driver's function that makes them in turn, and its arguments. Several go as a CUDA graph."""
    if len(launches) == 1:
        (only,) = launches
        sizes = *only.blocks, *only.lanes, only.shared_bytes
        return "cuLaunchKernel", ctypes.c_void_p(only.function), *sizes, None, only.parameters, None
    graph, node, ready = ctypes.c_void_p(), ctypes.c_void_p(), ctypes.c_void_p()
    _call("cuGraphCreate", ctypes.byref(graph), 0)
    for launch in launches:
        earlier = (ctypes.c_void_p * 1)(node) if node else None
        count = ctypes.c_size_t(earlier is not None)
        _call("cuGraphAddKernelNode", ctypes.byref(node), graph, earlier, count, ctypes.byref(launch))
    _call("cuGraphInstantiateWithFlags", ctypes.byref(ready), graph, ctypes.c_ulonglong(0))
    _call("cuGraphDestroy", graph)
    return "cuGraphLaunch", ready, None


def _dynamic_bytes(teams: Value, traced: Trace) -> int:
    """A large shared array is sized by the launch, which Taichi's own fails to do."""
    assert teams.body is not None
    sizes = (shared_bytes(s, traced.double) for s in teams.body.walk() if s.op == "shared" and s in traced.live)
    return sum(size for size in sizes if size > LARGE_SHARED_BYTES)


@cache
def _driver() -> Any:
    return ctypes.PyDLL(DRIVER)  # which keeps the GIL: giving it up would cost more than these calls


@cache
def _primary_context() -> ctypes.c_void_p:
    """The one that torch and Taichi use. A new thread has none until it is told."""
    context = ctypes.c_void_p()
    _call("cuDevicePrimaryCtxRetain", ctypes.byref(context), 0)
    return context


def _call(function: str, *arguments: Any) -> None:
    if code := getattr(_driver(), function)(*arguments):
        reason = ctypes.c_char_p()
        _driver().cuGetErrorString(code, ctypes.byref(reason))
        raise RuntimeError(f"CUDA error {code} in {function}: {(reason.value or b'unknown').decode()}")
