"""Starts Taichi once a process, and says where and how precisely simulations run."""

import contextlib
import io
import os
import tempfile
import time
import warnings
from dataclasses import dataclass
from pathlib import Path

import taichi as ti
import torch

from pliant._errors import InputError, suggest
from pliant._memory import free_host_bytes
from pliant._trace import program
from pliant.solvers.runtime import driver

MOST_BLOCKS = 2048  # of a launch on a GPU; Taichi keeps a random state for every thread of the largest
_DEVICES = ("auto", "cpu", "cuda")
_CACHE_BYTES = 2**30  # Taichi's default would hold a few dozen scenes
_LONGEST_LOCK = 60  # s; a process holds the cache's lock only while it reads the index, or writes at its exit
_PRECISIONS = {"f32": torch.float32, "f64": torch.float64}


@dataclass(frozen=True)
class Runtime:
    """What `init` settled."""

    device: torch.device
    precision: str
    threads: int

    @property
    def dtype(self) -> torch.dtype:
        return _PRECISIONS[self.precision]

    @property
    def on_gpu(self) -> bool:
        return self.device.type == "cuda"

    @property
    def name(self) -> str:
        return torch.cuda.get_device_name(self.device) if self.on_gpu else f"CPU, {self.threads} threads"


_runtime: Runtime | None = None
_joined: str | None = None  # the device of a Taichi that the caller started


def init(device: str = "auto", precision: str = "f32") -> None:
    """Chooses the device ("auto", "cpu", "cuda") and the simulations' precision ("f32", "f64") for this process.

    If you have called `ti.init` yourself, pliant joins it, and your fields stay valid.
    """
    global _runtime, _joined
    if device not in _DEVICES:
        raise InputError(f"Unknown device {device!r}. {suggest(device, _DEVICES)}")
    if precision not in _PRECISIONS:
        raise InputError(f"Unknown precision {precision!r}. {suggest(precision, _PRECISIONS)}")
    if _runtime is None:
        _joined = program.device_type() if program.is_started() else None
        if _joined and (_joined not in _DEVICES or device not in ("auto", _joined)):
            usable = "ti.cpu or ti.cuda" if device == "auto" else f"ti.{device}"
            raise InputError(f"Taichi has been started on {_joined}. Give ti.init {usable}, or leave it to pliant.")
    device = _settled(_joined if device == "auto" and _joined else device)
    wanted = Runtime(torch.device("cuda:0" if device == "cuda" else "cpu"), precision, _usable_cores())
    if _runtime is None:
        if not _joined:
            _start_taichi(wanted)
        program.prepare_for_threads()
        _runtime = wanted
    elif (_runtime.device, _runtime.precision) != (wanted.device, wanted.precision):
        raise InputError(
            f"pliant already runs on {_runtime.device.type} in {_runtime.precision}, and cannot change to "
            f"{device} in {precision}. Call pliant.init once, before anything else, or use another process."
        )


def is_started() -> bool:
    return _runtime is not None


def runtime() -> Runtime:
    """The current runtime; starts the default one if `init` was never called."""
    if _runtime is None:
        init()
    assert _runtime is not None
    return _runtime


def synchronize() -> None:
    """Waits until the device has finished all queued work."""
    if runtime().on_gpu:
        torch.cuda.synchronize(0)


def free_bytes() -> int:
    """What may still be allocated on the device."""
    if runtime().on_gpu:
        return torch.cuda.mem_get_info(0)[0] + torch.cuda.memory_reserved(0) - torch.cuda.memory_allocated(0)
    return free_host_bytes()


def _settled(device: str) -> str:
    if device == "cpu":
        return device
    if torch.cuda.is_available() and not torch.version.hip:  # torch calls AMD's GPUs "cuda" too
        return "cuda"
    driver.explain_idle_gpu(wanted=device == "cuda")
    if device == "cuda":
        raise InputError("Device 'cuda' is not available: torch finds no NVIDIA GPU. Use 'cpu' or 'auto'.")
    return "cpu"


def _warn_of_another_gpu() -> None:
    if torch.cuda.current_device() or (os.environ.get("LOCAL_RANK", "0") != "0" and torch.cuda.device_count() > 1):
        warnings.warn(
            "pliant runs on the first visible GPU, whatever this process's rank or torch's current device. "
            "Set CUDA_VISIBLE_DEVICES, or start with pliant.scenes.tasks.distributed.join.",
            stacklevel=4,
        )


def _usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def _cache_folder() -> str:
    """The compile cache: the one chosen, or one under the user's cache folder; failing that, a temporary one."""
    chosen = os.environ.get("TI_OFFLINE_CACHE_FILE_PATH")
    folder = Path(chosen or Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "pliant"))
    with contextlib.suppress(OSError):
        folder.mkdir(parents=True, exist_ok=True)
    if os.path.isdir(folder) and (chosen or os.access(folder, os.W_OK)):
        return str(folder)
    if chosen:  # with which Taichi would crash at the exit
        warnings.warn(
            f"{chosen}: cannot be made a folder, so kernels compile in every run. Change TI_OFFLINE_CACHE_FILE_PATH.",
            stacklevel=4,
        )
    return tempfile.mkdtemp(prefix="pliant-")


def _break_stale_lock(folder: str) -> None:
    """After a process is killed while it holds the lock, Taichi would never again read or write the cache."""
    lock = Path(folder, "ticache.lock")
    with contextlib.suppress(OSError):
        if time.time() - lock.stat().st_mtime > _LONGEST_LOCK:
            lock.unlink()


def _start_taichi(wanted: Runtime) -> None:
    arch, folder = ti.cuda if wanted.on_gpu else ti.cpu, _cache_folder()
    if wanted.on_gpu:
        driver.show_to_taichi()
        if not ti.lang.misc.is_arch_supported(ti.cuda):
            raise InputError("Taichi cannot use the GPU. Unset TI_ENABLE_CUDA if it is set, or give the device 'cpu'.")
    _break_stale_lock(folder)
    room = {"offline_cache_max_size_of_files": _CACHE_BYTES}
    with contextlib.redirect_stdout(io.StringIO()):  # its banner would spoil --json
        ti.init(
            arch=arch,
            default_fp=ti.f64 if wanted.precision == "f64" else ti.f32,
            enable_fallback=False,
            log_level=ti.ERROR,
            force_scalarize_matrix=True,
            make_cpu_multithreading_loop=False,  # or short loops, as over environments, run on one thread
            cpu_max_num_threads=wanted.threads,
            saturating_grid_dim=MOST_BLOCKS,
            **{name: value for name, value in room.items() if not os.environ.get(f"TI_{name.upper()}")},
        )
    if program.device_type() != wanted.device.type:
        ti.reset()
        raise InputError(f"TI_ARCH overrides the device {wanted.device.type!r}. Unset it.")
    program.current().config().offline_cache_file_path = folder
    if wanted.on_gpu:
        driver.shrink_stacks()
        _warn_of_another_gpu()
