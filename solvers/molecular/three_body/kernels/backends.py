"""Which code runs on which device: `auto` takes the fastest that works, and an explicit request never falls back."""

import contextlib
import os
from dataclasses import dataclass

import torch

from pliant._errors import InputError
from pliant.solvers.runtime.device import init, runtime

_BACKENDS = ("auto", "taichi", "reference")
_DEVICES = ("auto", "cpu", "cuda", "gpu")


@dataclass(frozen=True)
class Backend:
    requested: str
    selected: str  # "taichi", "reference" or "unavailable"
    device: torch.device
    reason: str

    def require(self) -> None:
        if self.selected == "unavailable":
            raise InputError(f"Backend {self.requested!r} is unavailable on {self.device.type}: {self.reason}.")


def choice(value: str, valid: tuple[str, ...], what: str) -> str:
    """One of the valid names, whatever its case and outer spaces."""
    name = str(value).strip().lower()
    if name not in valid:
        raise InputError(f"Unknown {what} {value!r}. Choose from: {', '.join(valid)}.")
    return name


def requested_backend(job: str, argument: str | None, default: str = "auto") -> str:
    """The argument, else the job's environment variable, else the default."""
    if argument is not None:
        return choice(argument, _BACKENDS, f"{job} backend")
    variable = f"PLIANT_THREE_BODY_{job.upper()}"
    return choice(os.environ.get(variable, "").strip() or default, _BACKENDS, f"{job} backend in {variable},")


def select(job: str, backend: str | None, device: str) -> Backend:
    """Settles the "evaluator" or the "assembly". Starts Taichi on `device` if it is not running yet."""
    requested, wanted = requested_backend(job, backend), choice(device, _DEVICES, "device").replace("gpu", "cuda")
    if wanted == "cuda" and not torch.cuda.is_available():
        return Backend(requested, "unavailable", torch.device("cuda:0"), "torch finds no CUDA GPU; ask for 'cpu'")
    kernels = _start_taichi(wanted)
    place = kernels if wanted in ("auto", kernels.type) else torch.device("cuda:0" if wanted == "cuda" else "cpu")
    if requested == "reference":
        return Backend(requested, "reference", place, "requested")
    if place == kernels:
        return Backend(requested, "taichi", place, "requested" if requested == "taichi" else "the fastest that works")
    reason = f"this process runs Taichi on {kernels.type}"
    return Backend(requested, "reference" if requested == "auto" else "unavailable", place, reason)


def _start_taichi(device: str) -> torch.device:
    """Where Taichi really runs, once it has been asked to start on `device`, and failing that on the CPU."""
    for attempt in (device, "cpu"):
        # InputError: it runs already, elsewhere or in another precision. RuntimeError: it cannot start there.
        with contextlib.suppress(InputError, RuntimeError):
            init(attempt)
            break
    return runtime().device
