"""The functions that a law may use on its symbolic numbers and arrays, besides arithmetic and `@`."""

from pliant._trace.derivatives import gradient
from pliant._trace.maths import IDENTITY, clamp, cos, determinant, exp, log, maximum, minimum, norm, sin, sqrt, where

__all__ = [
    "IDENTITY",
    "clamp",
    "cos",
    "determinant",
    "exp",
    "gradient",
    "log",
    "maximum",
    "minimum",
    "norm",
    "sin",
    "sqrt",
    "where",
]
