"""NVIDIA's driver, asked directly for what torch and Taichi do not tell."""

import ctypes
import shlex
import sys
import warnings
from functools import cache
from typing import Any

import torch

from pliant._errors import InputError
from pliant._trace.ptx import DRIVER
from pliant.solvers.runtime.library_alias import load_alias

_STACK_SIZE_LIMIT, _MAX_SHARED_MEMORY_PER_BLOCK_OPTIN = 0, 97  # CUDA's numbers for them
_TORCH_FOR_CUDA = {12: "torch==2.10.0", 13: "torch==2.13.0"}  # a build runs on any driver of its major version or later


@cache
def _library() -> Any:
    try:
        return ctypes.CDLL(DRIVER)
    except OSError:
        return None


def _integer(function: Any, *arguments: int) -> int:
    answer = ctypes.c_int(0)
    function(ctypes.byref(answer), *arguments)
    return answer.value


def has_gpu() -> bool:
    """Starts the driver, which then no longer reads `CUDA_VISIBLE_DEVICES`."""
    return _library() is not None and _library().cuInit(0) == 0 and _integer(_library().cuDeviceGetCount) > 0


def gpu_identity() -> str:
    """The UUID of the first GPU, or of that slice of one; empty without any."""
    if not has_gpu():
        return ""
    identity = ctypes.create_string_buffer(16)
    _library().cuDeviceGetUuid_v2(identity, 0)
    return identity.raw.hex()


def most_shared_bytes() -> int:
    """That one of the GPU's blocks may have. Torch tells it only from version 2.7."""
    return _integer(_library().cuDeviceGetAttribute, _MAX_SHARED_MEMORY_PER_BLOCK_OPTIN, 0)


def explain_idle_gpu(wanted: bool) -> None:
    """For when torch finds no GPU. If there is one all the same, says how to use it.

    That is an error, unless torch is a build for the CPU alone and the GPU was not `wanted`.
    """
    if not has_gpu():
        return
    version, built_for = _integer(_library().cuDriverGetVersion), torch.version.cuda
    major, supported = version // 1000, f"{version // 1000}.{version % 1000 // 10}"
    fitting = _TORCH_FOR_CUDA.get(min(major, max(_TORCH_FOR_CUDA)))
    command = f"{shlex.quote(sys.executable)} -m pip install --force-reinstall {fitting}"
    fix = f"Run: {command}" if fitting else "Update the driver, to 525 or later."
    if built_for is None:
        cause = f"torch {torch.__version__} is built without CUDA"
    elif int(built_for.split(".")[0]) > major:
        cause = f"torch {torch.__version__} needs CUDA {built_for}, and the driver supports only {supported}"
    else:
        cause, fix = "torch cannot start it", "To learn why, call torch.cuda.init()."
    message = f"There is an NVIDIA GPU, but {cause}. {fix}\nTo use the CPU, give the device 'cpu'."
    if wanted or built_for is not None:
        raise InputError(message)
    warnings.warn(f"pliant runs on the CPU. {message}", stacklevel=4)


def show_to_taichi() -> None:
    """Taichi opens `libcuda.so`, which is a link for developers. WSL2 and many containers have only `libcuda.so.1`."""
    if sys.platform == "linux":
        try:
            ctypes.CDLL("libcuda.so")
        except OSError:
            load_alias("libcuda.so", DRIVER)


def shrink_stacks() -> None:
    """CUDA sets aside 1 KiB of stack for every thread that the card can hold. It adds more if a kernel needs it."""
    _library().cuCtxSetLimit(_STACK_SIZE_LIMIT, ctypes.c_size_t(256))
