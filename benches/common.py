"""What the simulation benchmarks share: timing, memory, and the checks on their final state."""

import gc
import resource
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from pathlib import Path

import torch

from pliant.solvers.runtime.device import runtime, synchronize


def time_steps(
    restart: Callable[[], None], step: Callable[[int], None], warmup: int, steps: int, runs: int = 3
) -> float:
    """The median of several runs' seconds for `steps` steps, waiting for the device at both ends."""
    seconds = []
    for _ in range(runs):
        restart()
        for index in range(warmup):
            step(index)
        synchronize()
        began = time.perf_counter()
        for index in range(warmup, warmup + steps):
            step(index)
        synchronize()
        seconds.append(time.perf_counter() - began)
    return statistics.median(seconds)


def release_memory() -> None:
    """Drops what earlier simulations held, so that the next peak is one simulation's alone."""
    gc.collect()
    torch.cuda.empty_cache()


def peak_memory_mib() -> float:
    """On a GPU, all that is in use on the card, with Taichi's share and the CUDA context; torch frees nothing unasked.

    On a CPU, the process's peak resident memory.
    """
    if runtime().on_gpu:
        free, total = torch.cuda.mem_get_info()
        return (total - free) / 2**20
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)


def git_sha() -> str:
    try:
        command = ["git", "-C", str(Path(__file__).parent), "rev-parse", "--short", "HEAD"]
        return subprocess.run(command, capture_output=True, text=True, check=True).stdout.strip()
    except (OSError, subprocess.CalledProcessError):
        return "unknown"


def require_within(what: str, values: Sequence[float], lower: Sequence[float], upper: Sequence[float]) -> None:
    """Ends the benchmark if its final state is wrong, so that a run that went astray reports no speed."""
    if not all(low <= x <= high for x, low, high in zip(values, lower, upper, strict=True)):
        sys.exit(f"error: {what} is {list(values)}, outside {list(lower)} to {list(upper)}. No speed is reported.")
