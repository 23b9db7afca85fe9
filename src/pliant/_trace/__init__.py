"""Turns plain Python into Taichi kernels, and into their adjoints.

Physics is written once, on symbolic scalars held in NumPy object arrays. Running it records statements (`values`,
`control`, `memory`), and `reverse` derives their adjoint. `verifier` refuses what a kernel would get wrong. The trace
then goes to Taichi's compiler (`kernel`), to NumPy (`interpreter`) or to text (`printer`).
"""

from pliant._trace.control import (
    Variable,
    barrier,
    frozen,
    independent,
    loop,
    of_lane,
    parallel,
    rank_in_warp,
    reconverge,
    repeat,
    stop_if,
    teams,
    when,
)
from pliant._trace.derivatives import derivative
from pliant._trace.kernel import Kernel
from pliant._trace.memory import Memory, shared_memory
from pliant._trace.reverse import backward
from pliant._trace.source import TraceError
from pliant._trace.table import Table
from pliant._trace.values import Array, Scalar, Value

__all__ = [
    "Array",
    "Kernel",
    "Memory",
    "Scalar",
    "Table",
    "TraceError",
    "Value",
    "Variable",
    "backward",
    "barrier",
    "derivative",
    "frozen",
    "independent",
    "loop",
    "of_lane",
    "parallel",
    "rank_in_warp",
    "reconverge",
    "repeat",
    "shared_memory",
    "stop_if",
    "teams",
    "when",
]
