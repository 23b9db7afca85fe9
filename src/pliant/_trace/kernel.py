"""Compiles traced code with Taichi, and launches it on torch tensors with little overhead."""

import gc
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import taichi as ti
import torch
from taichi._lib import core

from pliant._errors import InputError
from pliant._trace import access, program
from pliant._trace.cpu_memory import TEAM_MEMORY, place_shared_arrays, widen_addresses
from pliant._trace.emit import Emitter
from pliant._trace.trace import Argument, trace
from pliant._trace.vectorise import vectorise

_OPTIONS = {
    # Tracing has already folded, merged and pruned, and LLVM does the rest. Taichi's passes take time quadratic in a
    # kernel's length, and the last two assume that threads do not talk through memory.
    "advanced_optimization": False,
    "cfg_optimization": False,
    "cache_loop_invariant_global_vars": False,
    "make_thread_local": False,
    "make_cpu_multithreading_loop": False,  # or short loops, as over environments, run on one thread
    "debug": False,
    "default_ip": ti.i32,
}


class Kernel:
    """A kernel traced from `body`, which takes its arguments by name and opens `teams` or `parallel` loops.

    A tensor argument arrives as `Memory`, and must be contiguous and on Taichi's device. The first call fixes the
    arguments' types; all real tensors share one precision. Arguments that the body never uses cost nothing.
    `fast_math` lets the compiler reorder products, which undoes any scaling that was meant to prevent overflow.
    A GPU's multiprocessor shares its registers among 1, 2 or 4 `residents`, which are thread blocks.
    """

    def __init__(self, name: str, body: Callable[..., None], fast_math: bool = True, residents: int = 2) -> None:
        self.name, self.body, self._fast_math = name, body, fast_math
        self._compiled_name = name if residents == 2 else access.RESIDENT_NAMES[residents]
        self._program: Any = None
        self._kernel: Any = None
        self._compiled: Any = None
        self._on_gpu = False
        self._team_memory: torch.Tensor | None = None
        self._used: list[tuple[tuple[int], str]] = []

    @property
    def is_compiled(self) -> bool:
        return self._program is not None

    def __call__(self, **arguments: Argument) -> None:
        running = program.current()
        if running is self._program:  # after a new `ti.init` it compiles again, and torch still has the memory
            return self._launch(running, arguments)
        on_gpu = program.device_type() == "cuda"  # a CPU keeps its vectors whole
        scalars = {"force_scalarize_matrix": on_gpu, "real_matrix_scalarize": on_gpu}
        with program.configured(_OPTIONS | scalars | {"fast_math": self._fast_math}):
            if running is not self._program:  # another thread may have got here first
                with _collector_paused():
                    self._compile(running, arguments)
            self._launch(running, arguments)  # machine code is made at the first launch
            self._program = running

    def _launch(self, running: Any, arguments: Mapping[str, Argument]) -> None:
        context = self._kernel.make_launch_context()
        for slot, name in self._used:
            value = arguments[name]
            if type(value) is int:
                context.set_arg_int(slot, value)
            elif isinstance(value, torch.Tensor):
                if value.is_cuda != self._on_gpu:
                    raise InputError(
                        f"Taichi runs on {program.device_type()}, but the kernel {self.name} was given `{name}` on "
                        f"{value.device}. If you call ti.init, give it the device that pliant runs on."
                    )
                context.set_arg_int(slot, value.data_ptr())
            else:
                context.set_arg_float(slot, value)
        if self._team_memory is not None:
            context.set_arg_int((len(self._used),), self._team_memory.data_ptr())
        if self._on_gpu:
            return program.in_stream_order(running.launch_kernel, self._compiled, context)
        running.launch_kernel(self._compiled, context)

    def _compile(self, running: Any, arguments: Mapping[str, Argument]) -> None:
        traced = trace(self.body, arguments)
        self._on_gpu, live = program.device_type() == "cuda", traced.live
        if not self._on_gpu:
            widen_addresses(live)
            live = vectorise(traced.root)
        team_bytes = 0 if self._on_gpu else place_shared_arrays(traced.root, live, traced.double)
        used = {name: symbol for name, symbol in traced.symbols.items() if symbol in live}

        def build(kernel: Any) -> None:
            emitter = Emitter(kernel.ast_builder(), ti.f64 if traced.double else ti.f32, live)
            kernel.finalize_rets()
            for name, symbol in used.items():
                emitter.declare(kernel, name, symbol)
            if team_bytes:
                emitter.declare(kernel, "team_memory", TEAM_MEMORY)
            kernel.finalize_params()
            emitter.kernel(traced.root)

        self._team_memory = torch.empty(team_bytes, dtype=torch.uint8, device="cpu") if team_bytes else None
        self._kernel = running.create_kernel(build, self._compiled_name, core.AutodiffMode.NONE)
        self._compiled = running.compile_kernel(running.config(), running.get_device_caps(), self._kernel)
        self._used = [((slot,), name) for slot, name in enumerate(used)]


@contextmanager
def _collector_paused() -> Iterator[None]:
    """Tracing makes many objects and drops few, so a search for garbage would only slow it."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()
