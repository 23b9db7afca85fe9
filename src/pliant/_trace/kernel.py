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
from pliant._trace.arguments import argument_layout, fields_of
from pliant._trace.code_cache import CachedCode
from pliant._trace.compiled import Compiled
from pliant._trace.cpu_memory import TEAM_MEMORY, place_shared_arrays, widen_addresses
from pliant._trace.emit import taichi_kernel
from pliant._trace.trace import Argument, Trace, trace, types_of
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
    A `recipe` may spell out all that the trace depends on, but for the arguments' types. Cached code then needs none.
    """

    def __init__(
        self,
        name: str,
        body: Callable[..., None],
        fast_math: bool = True,
        residents: int = 2,
        by_value: tuple[str, ...] = (),
        recipe: Callable[[], str | None] = lambda: None,
    ) -> None:
        self.name, self.body, self._fast_math, self._by_value = name, body, fast_math, by_value
        self._recipe = recipe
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
                    self._load(running.config(), arguments)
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

    def _load(self, config: Any, arguments: Mapping[str, Argument]) -> None:
        """Takes the code that is cached for its recipe; or else that for its trace; or else compiles it."""
        processor = torch.cuda.get_device_capability(0) if self._on_gpu else _cpu().processor()
        entry = partial(CachedCode, f"{self._compiled_name}{self._by_value}", config=config, processor=processor)
        recipe = self._recipe()
        by_recipe = entry(f"{recipe}{types_of(arguments)}") if recipe else None
        if by_recipe and (stored := by_recipe.read()):
            return self._use(Compiled.from_bytes(stored), config)

        traced = trace(self.body, arguments)
        by_trace = entry(traced)
        if stored := by_trace.read():
            self._use(Compiled.from_bytes(stored), config)
        else:
            with program.changed(config, {"offline_cache": False}):
                compiled = self._compile_for_gpu(traced) if self._on_gpu else self._compile_for_cpu(traced)
            self._use(compiled, config)
            by_trace.write(stored := compiled.to_bytes())  # now that it is known to load
        if by_recipe:
            by_recipe.write(stored)

    def _use(self, compiled: Compiled, config: Any) -> None:
        self._used = compiled.arguments
        self._launch = ptx.launcher(compiled, config) if self._on_gpu else _cpu().Module(compiled).launch

    def _compile_for_cpu(self, traced: Trace) -> Compiled:
        parameters = [*traced.parameters, TEAM_MEMORY]
        widen_addresses(traced.live)
        live = vectorise(traced.root)
        team_bytes = place_shared_arrays(traced.root, live, traced.double)
        code = _cpu().object_file(taichi_kernel(self._compiled_name, traced, live, parameters))
        return Compiled(
            code, fields_of(parameters, traced), [(loop.args[1], 1, 0) for loop in traced.loops], team_bytes
        )

    def _compile_for_gpu(self, traced: Trace) -> Compiled:
        """Taichi makes PTX only at a launch, so it is given one that does nothing. A salt keeps it from its memory."""
        traced = ptx.with_switch(traced)
        fields, code = fields_of(traced.parameters, traced, self._by_value), b""
        if traced.loops:  # the adjoint of a stage without gradients has none
            layout, salt = argument_layout(fields), os.urandom(8)
            kernel = taichi_kernel(self._compiled_name, traced, traced.live, traced.parameters, layout, salt)
            code = ptx.captured(partial(program.current().launch_kernel, *program.bound(kernel)))
        return Compiled(code, fields, ptx.launch_sizes(traced))


def _cpu() -> Any:
    from pliant._trace import machine_code  # with an LLVM that a GPU does not need

    return machine_code
