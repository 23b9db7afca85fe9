"""The names that scripts copied from the benchmarks import. They live in `pliant.solvers.runtime.device`."""

from pliant.solvers.runtime.device import runtime, synchronize

__all__ = ["runtime", "synchronize"]
