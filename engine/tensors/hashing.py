"""Random numbers as hashes of 64-bit integers, which need no generator on the host."""

import math
import zlib
from collections.abc import Iterable

import torch

from pliant.solvers.runtime.device import runtime

STRIDE = 0x9E3779B97F4A7C15 - 2**64  # 2⁶⁴ over the golden ratio, as a signed integer


def mix(x: torch.Tensor) -> torch.Tensor:
    """SplitMix64's finaliser. The masks turn torch's signed shifts into unsigned ones."""
    for shift, factor in ((30, 0xBF58476D1CE4E5B9 - 2**64), (27, 0x94D049BB133111EB - 2**64)):
        x = (x ^ ((x >> shift) & (2 ** (64 - shift) - 1))) * factor
    return x ^ ((x >> 31) & (2**33 - 1))


def labels(names: Iterable[str]) -> torch.Tensor:
    return mix(torch.tensor([zlib.crc32(name.encode()) for name in names], dtype=torch.int64, device=runtime().device))


def uniform(x: torch.Tensor) -> torch.Tensor:
    """In [0, 1), as doubles."""
    return (mix(x) & (2**53 - 1)).double() * 2.0**-53


def normal(x: torch.Tensor) -> torch.Tensor:
    """By Box and Muller's transform."""
    return (-2 * (1 - uniform(x)).log()).sqrt() * (2 * math.pi * uniform(x + STRIDE)).cos()
