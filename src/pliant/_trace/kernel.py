"""Compiles traced code with Taichi, and launches it on torch tensors with little overhead."""

import os
import weakref
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import taichi as ti
import torch

from pliant._errors import InputError
from pliant._memory import collector_paused
from pliant._trace import access, program, ptx
from pliant._trace.arguments import argument_layout
from pliant._trace.code_cache import CachedCode
from pliant._trace.cpu_memory import TEAM_MEMORY, place_shared_arrays, widen_addresses
from pliant._trace.emit import taichi_kernel
from pliant._trace.trace import Argument, Trace, trace
from pliant._trace.values import Value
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
    "check_out_of_bound": False,
    "default_ip": ti.i32,
}


class Kernel:
    """A kernel traced from `body`, which takes its arguments by name and opens `teams` or `parallel` loops.

    A tensor argument arrives as `Memory`, and must be contiguous and on Taichi's device. The first call fixes the
    arguments' types; all real tensors share one precision. Arguments that the body never uses cost nothing.
    `fast_math` lets the compiler reorder products, which undoes any scaling that was meant to prevent overflow.
    A GPU's multiprocessor shares its registers among 1, 2, 4 or 5 `residents`, which are thread blocks.
    The tensors named in `by_value` are small and on the host, and are only read, at indices that are known in tracing.
    """

    def __init__(
        self,
        name: str,
        body: Callable[..., None],
        fast_math: bool = True,
        residents: int = 2,
        by_value: tuple[str, ...] = (),
    ) -> None:
        self.name, self.body, self._fast_math, self._by_value = name, body, fast_math, by_value
        self._compiled_name = name if residents == 2 else access.RESIDENT_NAMES[residents]
        # Weak, as Taichi writes its cache only when the program is dropped, and an autograd graph may never be.
        self._program: Callable[[], Any] = lambda: None
        self.is_compiled = False
        self._on_gpu = False
        self._used: list[str] = []
        self._launch: Callable[[Sequence[Any]], None]

    def __call__(self, **arguments: Argument) -> None:
        running = program.current()
        if running is self._program():  # after a new `ti.init` it compiles again, and torch still has the memory
            return self._launch(self._values(arguments))
        on_gpu = program.device_type() == "cuda"
        options = {"force_scalarize_matrix": on_gpu, "real_matrix_scalarize": on_gpu}  # a CPU keeps its vectors whole
        with program.configured(_OPTIONS | options | {"fast_math": self._fast_math, "print_kernel_asm": on_gpu}):
            if running is not self._program():  # another thread may have got here first
                with collector_paused():
                    self._on_gpu = on_gpu
                    self._compile(running.config(), trace(self.body, arguments))
            self._launch(self._values(arguments))  # at which Taichi loads what calls a CPU's code
            self._program, self.is_compiled = weakref.ref(running), True

    def _values(self, arguments: Mapping[str, Argument]) -> list[Any]:
        """Those that are used, a tensor as its address."""
        values = []
        for name in self._used:
            value = arguments[name]
            if type(value) is not int and isinstance(value, torch.Tensor):
                if value.is_cuda != (self._on_gpu and name not in self._by_value):
                    raise InputError(
                        f"Taichi runs on {program.device_type()}, but the kernel {self.name} was given `{name}` on "
                        f"{value.device}. If you call ti.init, give it the device that pliant runs on."
                    )
                value = value.data_ptr()
            values.append(value)
        return values

    def _compile(self, config: Any, traced: Trace) -> None:
        self._used = [name for name, symbol in traced.symbols.items() if symbol in traced.live]
        parameters = [traced.symbols[name] for name in self._used]
        (self._compile_for_gpu if self._on_gpu else self._compile_for_cpu)(config, traced, parameters)

    def _compile_for_cpu(self, config: Any, traced: Trace, parameters: list[Value]) -> None:
        from pliant._trace import machine_code  # with an LLVM that a GPU does not need

        parameters = [*parameters, TEAM_MEMORY]
        layout = argument_layout(parameters, traced)
        entry = CachedCode(self._compiled_name, traced, config, machine_code.processor())
        if stored := entry.read():
            digits, code = stored.split(b"\n", 1)
            shared_bytes = int(digits)
        else:
            widen_addresses(traced.live)
            live = vectorise(traced.root)
            shared_bytes = place_shared_arrays(traced.root, live, traced.double)
            with program.changed(config, {"offline_cache": False}):
                code = machine_code.object_file(taichi_kernel(self._compiled_name, traced, live, parameters))
        self._launch = machine_code.Module(code, traced, layout, shared_bytes).launch
        if not stored:  # and now it is known to load
            entry.write(b"%d\n%b" % (shared_bytes, code))

    def _compile_for_gpu(self, config: Any, traced: Trace, parameters: list[Value]) -> None:
        """Taichi makes PTX only at a launch, so it is given one that does nothing."""
        traced, parameters = ptx.with_switch(traced), [*parameters, ptx.GOES]
        layout = argument_layout(parameters, traced, self._by_value)
        name = f"{self._compiled_name}{self._by_value}"
        entry = CachedCode(name, traced, config, torch.cuda.get_device_capability(0))
        if (code := entry.read()) is None:
            with program.changed(config, {"offline_cache": False}):  # and the salt keeps it from its own memory
                kernel = taichi_kernel(self._compiled_name, traced, traced.live, parameters, layout, os.urandom(8))
                first_launch = partial(program.current().launch_kernel, *program.bound(kernel))
            entry.write(code := ptx.captured(first_launch))
        if ptx.ARGUMENTS not in code:  # it has nothing to do, as the adjoint of a stage without gradients
            self._launch = lambda _: None
            return
        module = ptx.Module(code, traced, layout, config.saturating_grid_dim)
        self._launch = partial(program.in_stream_order, module.launch)
