"""The repulsion and its analytic gradient, in one pass over the pairs.

The kernel's arguments:
    xyz: (N, 3) [Å].
    rows: (P, 2) of i and j; or (P, 6) of i, j, the operator and the cell offset.
    sizes: (P, 2) of the contact distance [Å] and the weight.
    operators: The matrix `ortho` (9), then each Cartesian operator as a matrix (9) and a translation (3).
    settings: sigma, r_exp, c_rep and buffer.
    constant_weight: The weight of the likelihood's constant: all pairs' for the NLL, 0 for the repulsion.
    out: Gets each pair's term (P,), or else their sum.
    upstream: For the gradient of the terms, the factor of each, (P,).
    xyz_grad, settings_grad: Get the gradients, `n_coordinates` and 4 numbers.
    parts: Scratch for each warp's share of the sum and of the settings' gradient, `parts_size()` numbers.

The shares are added in a fixed order, so a value does not depend on the order in which threads ran. The kernel clears
and adds up for itself, because on a GPU each of torch's launches takes the host longer than all that work.
"""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import torch

from pliant._trace import Array, Memory, Scalar, Variable, loop, when
from pliant._trace.maths import array, exp, log, minimum, sqrt, where
from pliant.solvers.runtime.launch import each, each_by_warp, non_finite, warp_count, warps
from pliant.solvers.runtime.warp import Warp

_GPU_TEAMS = 1024
_SOFTENING = 1e-8  # [Å²] under the root, so that coincident atoms have a gradient


class Variant(NamedTuple):
    """What a kernel is specialised for."""

    symmetric: bool
    tied: bool  # c_rep follows from sigma
    per_pair: bool
    gradient: bool


def parts_size() -> int:
    return 5 * warp_count(_GPU_TEAMS)


def repulsion(dtype: torch.dtype, variant: Variant, constant_weight: Scalar, **given: Any) -> None:
    count = warp_count(_GPU_TEAMS)
    if variant.gradient:
        for place in each(given["n_coordinates"], gpu_teams=256):
            given["xyz_grad"][place] = 0.0

    for number, warp in warps(dtype, _GPU_TEAMS):
        sigma, power, scale, buffer = _settings(variant, given["settings"])
        sums = Variable([0.0, 0.0, 0.0], differentiable=False)
        for pair in _share(given["n_pairs"], number, warp):
            contact, term = _Contact(dtype, variant, pair, buffer, **given), Variable(0.0, differentiable=False)
            with when(contact.active):
                log_overlap = log(contact.overlap)
                lowered = contact.weight * exp((power - 1) * log_overlap)
                if variant.per_pair and variant.gradient:
                    lowered *= given["upstream"][pair]
                raised, slope = lowered * contact.overlap, scale * power * lowered
                term.set(scale * raised)
                sums.add([raised, raised * log_overlap, slope])
                if variant.gradient:
                    contact.push(slope, given["xyz_grad"].but(atomic=True))
            if variant.per_pair and not variant.gradient:
                given["out"][pair] = term.get()

        (by_scale, logs, by_buffer), weight = map(warp.total, sums.get()), where(number == 0, constant_weight, 0.0)
        by_sigma, by_power = weight / sigma, scale * logs
        if variant.tied:
            by_sigma -= power * scale * by_scale / sigma
            by_power -= scale * by_scale * (1 / power + log(sigma))
        value = scale * by_scale + weight * (log(sigma) + 0.5 * math.log(2 * math.pi))
        shares = [value, by_sigma, by_power, 0.0 if variant.tied else by_scale, by_buffer]
        with warp.alone():
            for slot, share in enumerate(shares if variant.gradient else shares[:1]):
                given["parts"][slot * count + number] = share

    if variant.gradient or not variant.per_pair:
        _add_shares(dtype, variant, given)


def _add_shares(dtype: torch.dtype, variant: Variant, given: dict[str, Any]) -> None:
    count = warp_count(_GPU_TEAMS)
    for slot, warp in each_by_warp(5 if variant.gradient else 1, dtype, gpu_teams=2):
        own = Variable(0.0, differentiable=False)
        for number in warp.each(0, count):
            own.add(given["parts"][slot * count + number])
        total = warp.total(own.get())
        with warp.alone():
            if not variant.per_pair:
                with when(slot == 0):
                    given["out"][0] = total
            if variant.gradient:
                with when(slot > 0):
                    given["settings_grad"][slot - 1] = total


class _Contact:
    """The geometry of one row."""

    def __init__(
        self,
        dtype: torch.dtype,
        variant: Variant,
        pair: Scalar,
        buffer: Scalar,
        xyz: Memory,
        rows: Memory,
        sizes: Memory,
        operators: Memory,
        **_: Any,
    ) -> None:
        row = rows.at(pair * (6 if variant.symmetric else 2))
        self.i, self.j, self.turn = row[0], row[1], None
        mate = _read(xyz.at(3 * self.j), 3)
        if variant.symmetric:
            operator = operators.at(9 + 12 * row[2])
            self.turn = _read(operator, 9).reshape(3, 3)
            shift = _read(operator.at(9), 3) + _read(operators, 9).reshape(3, 3) @ _read(row.at(3), 3)
            mate = self.turn @ mate + shift
        self.delta = mate - _read(xyz.at(3 * self.i), 3)
        self.distance = sqrt(self.delta @ self.delta + _SOFTENING)
        self.overlap, self.weight = sizes[2 * pair] + buffer - self.distance, sizes[2 * pair + 1]
        self.active = (self.overlap > 0) | non_finite(self.overlap, dtype)  # NaN must not pass for "no clash"

    def push(self, slope: Scalar, gradient: Memory) -> None:
        """Adds the gradient of a term that falls by `slope` [1/Å] as the distance grows."""
        on_i = self.delta * (slope / self.distance)
        on_j = -on_i if self.turn is None else -(self.turn.T @ on_i)
        for axis in range(3):
            gradient.add(3 * self.i + axis, on_i[axis])
            gradient.add(3 * self.j + axis, on_j[axis])


def _read(memory: Memory, count: int) -> Array:
    return array([memory[k] for k in range(count)])


def _settings(variant: Variant, settings: Memory) -> tuple[Scalar, Scalar, Scalar, Scalar]:
    sigma, power, scale, buffer = _read(settings, 4)
    return sigma, power, exp(-power * log(sigma)) / power if variant.tied else scale, buffer


def _share(n_pairs: Scalar, number: Scalar, warp: Warp) -> Iterator[Scalar]:
    """A loop over a lane's pairs: interleaved on a GPU, in a run on a CPU."""
    count = warp_count(_GPU_TEAMS)
    if warp.lanes > 1:
        return loop(number * warp.lanes + warp.lane, n_pairs, count * warp.lanes)
    length = (n_pairs + (count - 1)) // count
    return loop(number * length, minimum(number * length + length, n_pairs))
