"""What a solve reports, and the one rule that decides a system's status."""

from dataclasses import dataclass
from enum import IntEnum

import numpy as np
import torch

from pliant._errors import InputError
from pliant._trace import Scalar, Variable
from pliant._trace.maths import maximum, minimum, where
from pliant.solvers.runtime.arrays import Array
from pliant.solvers.runtime.launch import non_finite


class Status(IntEnum):
    """The values of `Result.status`. Where several apply, the first failure listed here is reported."""

    OK = 0
    NON_FINITE = 1
    NOT_POSITIVE_DEFINITE = 2
    SINGULAR = 3
    ILL_CONDITIONED = 4


@dataclass(frozen=True, eq=False)
class Result:
    """The solution of a batch of systems. The arrays are of the caller's kind.

    Attributes:
        x: All NaN for a system that failed.
        method: "triangular", "cholesky", "lu", "qr_tall" or "qr_wide".
        rcond: Each system's smallest over largest singular value, in the batch's shape.
        status: Each system's `Status`, as int32 in the batch's shape.
        duration: Wall time of the solve [s], if `timed` asked for it.
    """

    x: Array
    method: str
    rcond: Array
    status: Array
    duration: float | None = None


class SolveError(InputError, np.linalg.LinAlgError):
    """A system has no trustworthy solution. The message gives the reason, the method, the system and its rcond."""


def failure(status: Status, method: str, index: tuple[int, ...], rcond: float, min_rcond: float) -> SolveError:
    reason, fix = {
        Status.NON_FINITE: ("is non-finite", "Remove NaN and infinity from A and B"),
        Status.NOT_POSITIVE_DEFINITE: ("is not positive definite", "Leave out posdef"),
        Status.SINGULAR: ("is singular", "Remove dependent rows or columns"),
        Status.ILL_CONDITIONED: (f"is ill-conditioned, below min_rcond={min_rcond:.3g}", "Rescale or regularise A"),
    }[status]
    system = f"The system at batch index {index[0] if len(index) == 1 else index}" if index else "The system"
    return SolveError(f"{system} {reason} (method {method}, rcond {rcond:.3g}). {fix}, or pass check=False to go on.")


class Span:
    """The smallest and largest magnitude on a factor's diagonal, in a traced kernel."""

    def __init__(self, dtype: torch.dtype) -> None:
        self.low, self.high = Variable(torch.finfo(dtype).max, False), Variable(0.0, False)

    def include(self, entry: Scalar) -> None:
        self.low.set(minimum(self.low.get(), abs(entry)))
        self.high.set(maximum(self.high.get(), abs(entry)))

    def ratio(self, squared: bool) -> Scalar:
        return (self.low.get() / self.high.get()) ** (2 if squared else 1)


def verdict(
    dtype: torch.dtype, invalid: Scalar, indefinite: Scalar, diagonal: Span, rcond: Scalar, min_rcond: Scalar
) -> tuple[Scalar, Scalar]:
    """The status and the rcond to report, in a traced kernel."""
    singular = diagonal.low.get() == 0
    rcond = where(indefinite | singular | non_finite(rcond, dtype), 0.0, minimum(rcond, 1.0))
    status = where(rcond < min_rcond, int(Status.ILL_CONDITIONED), int(Status.OK))
    status = where(indefinite, int(Status.NOT_POSITIVE_DEFINITE), where(singular, int(Status.SINGULAR), status))
    return where(invalid, int(Status.NON_FINITE), status), where(invalid, np.nan, rcond)
