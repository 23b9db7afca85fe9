"""Compiles traced code with Taichi, and launches it on torch tensors with little overhead."""

import os
import weakref
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import taichi as ti
import torch
from taichi._lib import core

from pliant._errors import InputError
from pliant._memory import collector_paused
from pliant._trace import access, program, ptx
from pliant._trace.cpu_memory import TEAM_MEMORY, place_shared_arrays, widen_addresses
from pliant._trace.emit import Emitter
from pliant._trace.ptx_cache import CachedPtx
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
                    (self._compile_for_gpu if on_gpu else self._compile_for_cpu)(running, trace(self.body, arguments))
            self._launch(self._values(arguments))  # at which Taichi makes a CPU's machine code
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

    def _parameters(self, traced: Trace, live: set[Value]) -> list[Value]:
        self._used = [name for name, symbol in traced.symbols.items() if symbol in live]
        return [traced.symbols[name] for name in self._used]

    def _compile_for_cpu(self, running: Any, traced: Trace) -> None:
        widen_addresses(traced.live)
        live = vectorise(traced.root)
        memory = torch.empty(place_shared_arrays(traced.root, live, traced.double), dtype=torch.uint8, device="cpu")
        own = [memory] if len(memory) else []
        parameters = [*self._parameters(traced, live), *[TEAM_MEMORY] * len(own)]

        def declare(emitter: Emitter, kernel: Any) -> None:
            for symbol in parameters:
                emitter.declare(kernel, symbol.detail, symbol)

        bound = _compiled(running, self._compiled_name, traced, live, declare)
        self._launch = lambda values: bound([*values, *map(torch.Tensor.data_ptr, own)])()

    def _compile_for_gpu(self, running: Any, traced: Trace) -> None:
        """Taichi makes PTX only at a launch, so it is given one that does nothing."""
        config, parameters = running.config(), [*self._parameters(traced, traced.live), ptx.GOES]
        traced = ptx.with_switch(traced)
        layout = ptx.argument_layout(parameters, traced, self._by_value)

        def place(emitter: Emitter, _: Any) -> None:
            for symbol, (field, *_) in zip(parameters, layout._fields_, strict=True):
                emitter.place(symbol, getattr(layout, field).offset, symbol.detail in self._by_value)

        entry = CachedPtx(f"{self._compiled_name}{self._by_value}", traced, config, torch.cuda.get_device_capability(0))
        if (code := entry.read()) is None:
            with program.changed(config, {"offline_cache": False}):  # and the salt keeps it from its own memory
                bound = _compiled(running, self._compiled_name, traced, traced.live, place, salt=os.urandom(8))
            entry.write(code := ptx.captured(bound([])))
        if ptx.ARGUMENTS not in code:  # it has nothing to do, as the adjoint of a stage without gradients
            self._launch = lambda _: None
            return
        module = ptx.Module(code, traced, layout, config.saturating_grid_dim)
        self._launch = partial(program.in_stream_order, module.launch)


def _compiled(
    running: Any, name: str, traced: Trace, live: set[Value], declare: Callable[[Emitter, Any], None], salt: bytes = b""
) -> Callable[[Sequence[Any]], Callable[[], None]]:
    """Has Taichi compile. Returns what binds the parameters' values to a launch."""

    def build(kernel: Any) -> None:
        emitter = Emitter(kernel.ast_builder(), ti.f64 if traced.double else ti.f32, live, salt)
        kernel.finalize_rets()
        declare(emitter, kernel)
        kernel.finalize_params()
        emitter.kernel(traced.root)

    kernel = running.create_kernel(build, name, core.AutodiffMode.NONE)
    compiled = running.compile_kernel(running.config(), running.get_device_caps(), kernel)

    def bind(values: Sequence[Any]) -> Callable[[], None]:
        context = kernel.make_launch_context()
        for slot, value in enumerate(values):
            (context.set_arg_int if type(value) is int else context.set_arg_float)((slot,), value)
        return partial(program.current().launch_kernel, compiled, context)

    return bind
