"""Tries a law on one deformation, or prints it, without compiling anything."""

import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from pliant._errors import InputError
from pliant._trace import Memory, Table, TraceError, parallel, printer
from pliant._trace.interpreter import Interpreter
from pliant._trace.maths import array, zeros
from pliant._trace.trace import trace
from pliant.materials.deformation import Deformation
from pliant.materials.material import Material, Response, evolved, law_of

_SKEW = 1e-6  # of the stress; more is not rounding


def evaluate(material: Material, F: Any, history: float = 0.0) -> Response:
    """What a law makes of the trial deformation gradient `F`, shape (3, 3), at rest and in float64.

    The result has `stress` (Kirchhoff) [Pa], the elastic `F` and `history`, in NumPy. A result that is not finite
    raises an error that names the line at fault.
    """
    if np.shape(F) != (3, 3):
        raise InputError(f"F should have shape (3, 3), but has {np.shape(F)}.")
    body, arguments = _program(material, F, history)
    interpreter = Interpreter(trace(body, arguments, notes_lines=True))
    interpreter.run(arguments)
    stress, kept, raw = (arguments[name].numpy() for name in ("stress", "kept", "raw"))
    for statement in interpreter.not_finite if not np.isfinite([stress, kept]).all() else ():
        raise TraceError(f"This gives NaN or infinity at F = {np.asarray(F).tolist()}.", statement.line)
    if np.abs(raw - raw.T).max() > _SKEW * np.abs(raw).max():
        warnings.warn(
            f"{type(material).__name__}.stress is not symmetric, and only its upper triangle is used. It should be "
            "the Kirchhoff stress. From the first Piola–Kirchhoff stress P, that is P @ F.T.",
            stacklevel=2,
        )
    return Response(stress, kept, float(arguments["history"]))


def listing(material: Material) -> str:
    """The arithmetic that a kernel does for a law, one operation a line, with the source lines that gave it."""
    return printer.listing(trace(*_program(material, np.eye(3), 0.0), notes_lines=True))


def _program(material: Material, F: Any, history: float) -> tuple[Callable[..., None], dict[str, torch.Tensor]]:
    names = material.parameters()

    def body(F: Memory, history: Memory, stress: Memory, kept: Memory, raw: Memory, parameters: Memory) -> None:
        for _ in parallel(1, 1):
            law = law_of(material).with_parameters(Table(parameters, (len(names),))[()])
            carried = {name: array(start)[()] for name, start in material.carries.items()}
            trial = Deformation(Table(F, (3, 3))[()], float(np.finfo(float).eps), zeros(3), carried=carried)
            trial.carried = evolved(law, trial)
            response = law.respond(trial, zeros(3, 3), history[0])
            Table(stress, (3, 3))[()], Table(kept, (3, 3))[()], history[0] = (
                response.stress,
                response.F,
                response.history,
            )
            if not law.needs_svd:
                Table(raw, (3, 3))[()] = law.stress(trial)

    given = {"F": F, "history": history, "parameters": [getattr(material, name) for name in names]}
    given |= dict.fromkeys(("stress", "kept", "raw"), np.zeros((3, 3)))
    return body, {name: torch.from_numpy(np.array(value, dtype=float, order="C")) for name, value in given.items()}
