"""Makes a CPU's machine code of the LLVM code that Taichi makes of a kernel, and runs it on Taichi's threads.

Taichi can make machine code too, but not keep it, so every process would spend seconds on that.
"""

import ctypes
import os
import re
import tempfile
import threading
import uuid
import weakref
from collections import deque
from collections.abc import Sequence
from functools import cache, partial
from itertools import starmap
from pathlib import Path
from typing import Any

import llvmlite
import llvmlite.binding as llvm
import taichi as ti
import torch

from pliant._errors import InputError
from pliant._trace import program
from pliant._trace.arguments import argument_layout, packer
from pliant._trace.compiled import Compiled
from pliant._trace.control import teams
from pliant._trace.emit import taichi_kernel
from pliant._trace.memory import Memory
from pliant._trace.trace import trace
from pliant._trace.values import record

_HAS_JIT_LINK = os.name != "nt"  # LLVM's linker that keeps constants near their code
_callers = weakref.WeakKeyDictionary[Any, dict[int, Any]]()  # of each of Taichi's programs, by the count of teams


def processor() -> tuple[str, ...]:
    """All that machine code depends on, beside its LLVM code."""
    return (
        llvm.get_host_cpu_name(),
        llvm.get_host_cpu_features().flatten(),
        llvm.get_default_triple(),
        llvmlite.__version__,
    )


def object_file(kernel: Any) -> bytes:
    """Of one of Taichi's kernels. The function `loop_k` does one team of top-level loop k."""
    with llvm.create_context() as context, llvm.parse_assembly(_llvm_text(kernel), context) as module:
        for task in module.functions:
            if number := re.search(r"_kernel_(\d+)_range_for$", task.name):
                (name,) = re.findall(r"@(function_body[.\d]*)", str(task))  # which the task hands to the threads
                body = module.get_function(name)
                body.name, body.linkage = f"loop_{number[1]}", "external"
        return _machine().emit_object(module)


def _llvm_text(kernel: Any) -> str:
    exported = program.current().make_aot_module_builder(ti.cpu, [])
    exported.add("kernel", kernel)
    with tempfile.TemporaryDirectory(prefix="pliant-") as folder:
        exported.dump(os.fsencode(folder), "")
        text = Path(folder, "kernel.ll").read_text(encoding="utf-8")
    if not text.endswith("\n"):  # Taichi ignores a write that fails
        raise InputError(f"{tempfile.gettempdir()}: has no room to compile a kernel. Free some, or set TMPDIR.")
    return text


class Module:
    """A kernel's `object_file`, loaded. Its last argument is the address of the teams' shared arrays."""

    def __init__(self, compiled: Compiled) -> None:
        self._shared = torch.empty(compiled.team_bytes, dtype=torch.uint8, device="cpu")
        self._pack, self._lock = packer(argument_layout(compiled.fields), self._shared.data_ptr()), threading.Lock()
        self._context = (ctypes.c_void_p * 4)()  # Taichi's RuntimeContext; a loop reads only its arguments' address

        counts = {f"loop_{k}": count for k, (count, *_) in enumerate(compiled.loops)}
        library = llvm.JITLibraryBuilder().add_object_img(compiled.code).add_current_process()
        for name in counts:
            library.export_symbol(name)
        self._functions = library.link(_linker(), uuid.uuid4().hex)  # which are unloaded with it
        context = ctypes.addressof(self._context)
        self._launches = [program.bound(_caller(n), [self._functions[name], context]) for name, n in counts.items()]

    def launch(self, values: Sequence[Any]) -> None:
        arguments = self._pack(values)
        with self._lock:
            self._context[0] = ctypes.addressof(arguments)
            deque(starmap(program.current().launch_kernel, self._launches), 0)  # in C, so no interrupt parts them


def _caller(count: int) -> Any:
    """A kernel of Taichi's own, whose threads call a function for each of `count` teams."""
    known = _callers.setdefault(program.current(), {})
    if count not in known:
        address = torch.empty(0, dtype=torch.int64, device="cpu")  # which is how a kernel takes a tensor
        traced = trace(partial(_call, count), {"function": address, "context": address})
        known[count] = taichi_kernel("caller", traced, traced.live, list(traced.symbols.values()))
    return known[count]


def _call(count: int, function: Memory, context: Memory) -> None:
    for team, _ in teams(count):
        record("call", (function.buffer, context.buffer, team))


@cache
def _machine() -> Any:
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    name, features, *_ = processor()
    addressing = {"reloc": "pic", "codemodel": "small"} if _HAS_JIT_LINK else {}
    return llvm.Target.from_default_triple().create_target_machine(name, features, opt=2, jit=True, **addressing)


@cache
def _linker() -> Any:
    return llvm.create_lljit_compiler(_machine(), use_jit_link=_HAS_JIT_LINK)
