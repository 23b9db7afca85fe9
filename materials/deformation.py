"""Measures of a deformation gradient. Each is computed only if a law asks for it."""

from functools import cached_property
from typing import Any

import numpy as np

from pliant._trace import Array, Scalar, Variable, derivative, repeat, stop_if
from pliant._trace.maths import IDENTITY, array, constant, determinant, maximum, sign, sqrt, symmetric, tangent, where
from pliant._trace.values import is_varying

_PLANES = ((0, 1), (0, 2), (1, 2))


class Spectrum:
    """The left half of the SVD of F, which is all that an isotropic law needs: F Fᵀ = U diag(stretches²) Uᵀ."""

    def __init__(self, b: Array, epsilon: float) -> None:
        self._axes, values = _eigen(constant(b), epsilon)
        self._change = self._axes.T @ tangent(b) @ self._axes
        self._squares = values + np.diag(self._change)
        self._close = epsilon ** (1 / 3)
        self.stretches: Array = sqrt(maximum(self._squares, 1e-12))

    def compose(self, values: Array) -> Array:
        """U diag(values) Uᵀ, for values that are a symmetric function of the stretches.

        The gradient of U alone is infinite at equal stretches. That of the product is not, so it is taken whole.
        """
        inner = np.diag(values)
        for i, j in _PLANES:
            if is_varying(self._change[i, j]):
                first, second = self._squares[i], self._squares[j]
                gap = values[i] - values[j]
                apart = abs(first - second) > self._close * (first + second) / 2
                limit = (derivative(gap, first) - derivative(gap, second)) / 2
                slope = where(apart, gap / where(apart, first - second, 1.0), limit)
                inner[i, j] = inner[j, i] = constant(slope) * self._change[i, j]
        return symmetric(self._axes @ inner @ self._axes.T)


class Deformation:
    """A trial deformation gradient.

    Attributes:
        F: Shape (3, 3).
        fibre: The particle's muscle fibre at rest, a unit vector; zero outside muscle.
        activation: That muscle's activation.
        carried: The fields that the law declares in `carries`, by name.
        elapsed: The time since those were last brought up to date [s].
    """

    def __init__(
        self,
        F: Array,
        epsilon: float,
        fibre: Array = None,
        activation: Scalar = 0.0,
        *,
        carried: dict[str, Any] | None = None,
        elapsed: Scalar = 0.0,
    ) -> None:
        self.F, self.fibre, self.activation, self._epsilon = F, fibre, activation, epsilon
        self.carried, self.elapsed = carried or {}, elapsed

    @cached_property
    def b(self) -> Array:
        """F Fᵀ."""
        return symmetric(self.F @ self.F.T)

    @cached_property
    def J(self) -> Scalar:
        """The volume ratio, det F."""
        return determinant(self.F)

    @cached_property
    def spectrum(self) -> Spectrum:
        return Spectrum(self.b, self._epsilon)

    @cached_property
    def V(self) -> Array:
        """The left stretch tensor of the polar decomposition F = V R, without an SVD.

        With the invariants i₁, i₂ and J of V, Cayley–Hamilton gives V = ((i₁² − i₂) b − b² + i₁ J I) / (i₁ i₂ − J).
        """
        b, J = self.b, self.J
        b2 = symmetric(b @ b)
        first = np.trace(b)
        second = (first * first - np.trace(b2)) / 2
        # tr V is the largest root of a quartic. Newton's method descends to it from a close upper bound.
        trace = sqrt(first + 2 * sqrt(maximum(second + 2 * abs(J) * sqrt(3 * first), 0.0)))
        for _ in range(2 if self._epsilon > 1e-10 else 4):
            trace = constant(trace)
            excess = trace * trace - first
            trace -= (excess * excess - 8 * J * trace - 4 * second) / maximum(4 * trace * excess - 8 * J, 1e-9)
        pairs = (trace * trace - first) / 2
        return ((trace * trace - pairs) * b - b2 + IDENTITY * (trace * J)) * (1 / maximum(trace * pairs - J, 1e-9))


def _eigen(b: Array, epsilon: float) -> tuple[Array, Array]:
    """Eigenvectors (columns) and eigenvalues of a symmetric 3 × 3 matrix, by cyclic Jacobi rotations."""
    matrix, axes = Variable(b, differentiable=False), Variable(IDENTITY, differentiable=False)
    negligible = (epsilon * np.trace(b) / 3) ** 2
    for _ in repeat(8):
        a, u = symmetric(matrix.get()), axes.get()
        stop_if(sum(a[plane] ** 2 for plane in _PLANES) <= negligible)
        for p, q in _PLANES:
            r, half_gap = 3 - p - q, (a[q, q] - a[p, p]) / 2
            tan = a[p, q] * sign(half_gap) / (abs(half_gap) + sqrt(half_gap**2 + a[p, q] ** 2 + 1e-36))
            cos = 1 / sqrt(1 + tan * tan)
            turn = array([[cos, tan * cos], [-tan * cos, cos]])
            a[p, p], a[q, q] = a[p, p] - tan * a[p, q], a[q, q] + tan * a[p, q]
            a[p, q] = a[q, p] = 0.0
            a[r, [p, q]] = a[[p, q], r] = a[r, [p, q]] @ turn
            u[:, [p, q]] = u[:, [p, q]] @ turn
        matrix.set(a)
        axes.set(u)
    return axes.get(), np.diag(matrix.get())
