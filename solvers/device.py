"""A module path that release 0.1.0 named, and so keeps importing. Its names live in `pliant.solvers.runtime.device`."""

from pliant.solvers.runtime.device import runtime, synchronize

__all__ = ["runtime", "synchronize"]
