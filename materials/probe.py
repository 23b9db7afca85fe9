"""Tries a law on one deformation, or prints it, without compiling anything."""

import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from pliant._errors import InputError
from pliant._trace import Memory, Table, TraceError, parallel, printer
from pliant._trace.interpreter import Interpreter
from pliant._trace.maths import zeros
from pliant._trace.trace import trace
from pliant.materials.deformation import Deformation
from pliant.materials.material import Material, Response, law_of

_EPSILON = float(np.finfo(float).eps)
_SKEW = 1e-6  # of the stress; more is not rounding


def evaluate(
    material: Material,
    F: Any,
    history: float = 0.0,
    *,
    carried: dict[str, Any] | None = None,
    elapsed: float = 0.0,
    fibre: Any = (0.0, 0.0, 1.0),
    activation: float = 0.0,
) -> Response:
    """What a law makes of the trial deformation gradient `F`, shape (3, 3), at rest and in float64.

    The keywords are those of `Deformation`. A field that `carried` lacks has its starting value. The result has
    `stress` (Kirchhoff) [Pa], the elastic `F`, `history` and `carried`, in NumPy. One that is not finite raises an
    error that names the line at fault.
    """
    given = {"F": F, "history": history, "elapsed": elapsed, "fibre": fibre, "activation": activation}
    body, tensors = _program(material, given | {f"carried {name}": value for name, value in (carried or {}).items()})
    interpreter = Interpreter(trace(body, tensors, notes_lines=True))
    interpreter.run(tensors)
    found = {name: tensor.numpy() for name, tensor in tensors.items()}
    for statement in interpreter.not_finite if not all(np.isfinite(x).all() for x in found.values()) else ():
        raise TraceError(f"This gives NaN or infinity at F = {np.asarray(F).tolist()}.", statement.line)
    raw = found["raw"]
    if np.abs(raw - raw.T).max() > _SKEW * np.abs(raw).max():
        warnings.warn(
            f"{type(material).__name__}.stress is not symmetric, and only its upper triangle is used. It should be "
            "the Kirchhoff stress. From the first Piola–Kirchhoff stress P, that is P @ F.T.",
            stacklevel=2,
        )
    carried = {name: found[f"carried {name}"][()] for name in material.carries}
    return Response(found["stress"], found["F"], float(found["history"]), carried)


def listing(material: Material) -> str:
    """The arithmetic that a kernel does for a law, one operation a line, with the source lines that gave it."""
    return printer.listing(trace(*_program(material, {}), notes_lines=True))


def _program(material: Material, given: dict[str, Any]) -> tuple[Callable[..., None], dict[str, torch.Tensor]]:
    """Every input is read from memory, as in a kernel, so that none is folded away. Results replace them."""
    if not isinstance(material, Material):
        raise InputError(f"material should be a law, such as NeoHookean(youngs_modulus=1e4), but is {material!r:.60}.")
    values: dict[str, Any] = {"F": np.eye(3), "history": 0.0, "elapsed": 0.0, "fibre": np.zeros(3), "activation": 0.0}
    values |= {f"carried {name}": start for name, start in material.carries.items()}
    for name, value in given.items():
        if name not in values:
            raise InputError(f"{type(material).__name__} has no {name}. It carries {list(material.carries)}.")
        if np.shape(value) != np.shape(values[name]) or not np.isfinite(np.asarray(value, dtype=float)).all():
            raise InputError(f"{name} should be finite and have shape {np.shape(values[name])}, but is {value!r:.80}.")
    values |= given | {"parameters": [getattr(material, name) for name in material.parameters()]}
    values |= dict.fromkeys(("stress", "raw"), np.zeros((3, 3)))

    def body(**memory: Memory) -> None:
        tables = {name: Table(memory[name], np.shape(value)) for name, value in values.items()}
        for _ in parallel(1, 1):
            read = {name: table[()] for name, table in tables.items()}
            law = law_of(material).with_parameters(read["parameters"])
            carried = {name: read[f"carried {name}"] for name in material.carries}
            muscle = read["fibre"], read["activation"]
            trial = Deformation(read["F"], _EPSILON, *muscle, carried=carried, elapsed=read["elapsed"])
            response = law.respond(trial, zeros(3, 3), read["history"])
            results = {"stress": response.stress, "F": response.F, "history": response.history}
            results |= {f"carried {name}": value for name, value in response.carried.items()}
            for name, value in (results if law.needs_svd else results | {"raw": law.stress(trial)}).items():
                tables[name][()] = value

    return body, {name: torch.from_numpy(np.array(value, dtype=float, order="C")) for name, value in values.items()}
